"""Opens all that a run needs, and closes it in order."""

import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from importlib.metadata import version
from pathlib import Path

import cv2
import pydantic

from coatprint import backups, control, state
from coatprint.address import DEFAULT_PORTS
from coatprint.bookmark import Bookmark
from coatprint.clips import ClipKeeper
from coatprint.clock import Clock
from coatprint.conditions import Thermometer
from coatprint.config import DEFAULT_LISTEN, Settings
from coatprint.errands import Errands
from coatprint.errors import CoatprintError
from coatprint.feeder import Feeder
from coatprint.herd.edits import Edit, EditRequest
from coatprint.herd.routes import HORIZON
from coatprint.herd.store import HerdStore
from coatprint.messaging.events import Status
from coatprint.messaging.events_file import EventsFile
from coatprint.messaging.home_assistant import Discovery
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.publisher import Input, Publisher
from coatprint.messaging.reporter import Reporter
from coatprint.models import shelf
from coatprint.models.changing import Change, Request, prepare, told
from coatprint.models.loading import load_models
from coatprint.opening import name_of_this_run, open_decoders, open_herd
from coatprint.pipeline import Pipeline
from coatprint.placements import with_placements
from coatprint.progress import checkpoint
from coatprint.reserve import holding_the_logs_room
from coatprint.storage import Storage
from coatprint.supervision import Supervisor
from coatprint.tag_reads import TagReads
from coatprint.times import is_plausible
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording
from coatprint.video_out import destinations, draw_on
from coatprint.web.hosts import Host, Running

log = logging.getLogger(__name__)

STOP_PATIENCE, FINISH_PATIENCE = 2.0, 120.0  # Seconds that the broker gets for the last events.


def run_box(
    settings: Settings,
    supervisor: Supervisor,
    start: float | None = None,
    tags: Path | None = None,
    video_out: Path | None = None,
    player: Callable[..., Recording] = Recording,
) -> None:
    """Run until the recordings end or the supervisor stops it. The other arguments are for recordings."""
    recordings, reads = _open_recordings(settings, start, player), TagReads(settings.cameras)
    videos = destinations(video_out, recordings) if video_out else []
    if tags and not recordings:
        raise CoatprintError("--tags is for recordings. With live cameras, publish the reads on input/tag.")
    if tags:
        reads.load(tags)
    cv2.setNumThreads(1)  # Its pictures are too small to share between cores.
    decoders, folder = open_decoders(settings), settings.state
    with state.owning(folder), nullcontext() if recordings else holding_the_logs_room(folder):
        backups.recover(settings)
        try:
            with state.opened(folder) as database, ExitStack() as stack:
                placed = with_placements(settings, database)
                for each in recordings:
                    each.torso_length = placed.cameras[each.camera].torso_length[0]
                box = _Box(settings, placed, supervisor, database, decoders, recordings, reads, stack)
                box.run()
                stack.close()
                checkpoint.set(supervisor.go_on)
                for recording, video in zip(recordings, videos, strict=False):
                    draw_on(recording, database, video)
                box.sum_up(tags)
        except state.DatabaseDamaged as error:
            raise CoatprintError(
                f"{error} It was moved to {backups.set_aside(folder, 'damaged')}. "
                "The next start goes on from the latest backup, or else with a new herd."
            ) from None


class _Box:
    def __init__(
        self,
        given: Settings,
        settings: Settings,
        supervisor: Supervisor,
        database: sqlite3.Connection,
        decoders: Decoders,
        recordings: Sequence[Recording],
        reads: TagReads,
        stack: ExitStack,
    ) -> None:
        """`settings` are the `given` ones with what was drawn on the page."""
        self._settings, self._supervisor, self._decoders = settings, supervisor, decoders
        self._recordings, self._reads = recordings, reads
        self._models = load_models(settings, shelf.standing(database)[0])
        self._name, self._outbox = name_of_this_run(settings, database), Outbox(database)
        self._herd = herd = open_herd(database, HerdStore(database), self._models, settings)
        # Nobody knows how long a box with a wrong clock was off, so no cow is handed off across that.
        latest = herd.store.latest_time()
        self._clock = Clock(latest + 2 * HORIZON if time.time() < latest else 0)
        clips, is_live = ClipKeeper(database, settings.frame_megabytes * 1e6), not recordings
        self._storage = Storage(settings, herd, clips, is_live)
        self._storage.prepare()
        self._told_of_storage, self._tag_checks = self._storage.status, herd.tags.agreement()

        file = stack.enter_context(closing(EventsFile(settings.events, is_live))) if settings.events else None
        thermometer = Thermometer()
        inputs = {"input/tag": reads.receive, "input/temperature": thermometer.receive}
        self._publisher = publisher = self._open_publisher(stack, inputs)
        guessed = [each.camera for each in recordings if not each.clock_ok]
        clock = self._clock if is_live else None
        discovery = (
            Discovery(settings.home_assistant, self._name, settings.cameras, database) if publisher else None
        )
        self._reporter = Reporter(self._name, self._outbox, publisher, file, guessed, True, clock, discovery)
        self._reporter.restore(herd.store)
        self._bookmarks = {recording.camera: Bookmark(database, recording) for recording in recordings}
        self._pipeline = Pipeline(
            given.cameras, self._bookmarks, self._models, herd, self._reporter, database, reads, clips,
            thermometer, self._storage,
        )  # fmt: skip
        for name, camera in settings.cameras.items():
            self._pipeline.place(name, camera)
        self._pipeline.send()
        self._errands = Errands()
        self._running = Running(
            given, settings, database, self._pipeline, self._reporter, publisher, self._errands,
            lambda: publisher.status(True) if publisher else self._status(True),
        )  # fmt: skip

    def run(self) -> None:
        feeder = Feeder(
            self._pipeline, self._reporter, self._decoders, self._supervisor, self._between_frames
        )
        hardware = f"Device: {self._models.device}. Decoder: {self._decoders.name}."
        greeting = f"Publishing {self._publisher}. {hardware}" if self._publisher else hardware
        with control.serving(self._settings.state, self._answer), ExitStack() as stack:
            greeting += self._open_page(stack) + self._word_on_placements()
            self._supervisor.ready(is_live=not self._recordings)
            if self._recordings:
                feeder.replay(self._recordings, self._bookmarks, greeting)
            else:
                feeder.watch(self._settings, self._clock, greeting, self._running.monitors)
        self._storage.take_stock()
        self._tag_checks = self._pipeline.tag_checks

    def _open_page(self, stack: ExitStack) -> str:
        """Return what to say of it. A second box on one machine runs without, unless it asked for one."""
        wanted = self._settings.http.listen
        if wanted == "off" or (self._recordings and not wanted):
            return ""
        from coatprint.web.server import PortTaken, serving  # Slow to import, and recordings do without.

        try:
            page = serving(self._settings, Host(self._edit, self._running), wanted or DEFAULT_LISTEN)
            return f" The page is at {stack.enter_context(page)}"
        except PortTaken as error:
            if wanted:
                raise
            return f" {error}"

    def _word_on_placements(self) -> str:
        cameras, given = self._settings.cameras, self._running.given.cameras
        drawn = ", ".join(name for name in cameras if cameras[name] != given[name])
        return f" (What was drawn on the page overrides the settings of {drawn}.)" if drawn else ""

    def sum_up(self, tags: Path | None) -> None:
        self._raise_damage()
        counts = Counter(status for _, status in self._reporter.sightings.elements())
        log.info(
            "%d sightings: %d known, %d new, %d unknown.",
            counts.total(),
            *(counts[status] for status in ("known", "new", "unknown")),
        )
        if tags and not self._reads.were_used:
            log.warning(
                "No read in %s was made while a cow was in view. Check its times and their zone.", tags
            )
        if sum(self._tag_checks):
            log.info(
                "At recent reads of bound tags, the cameras named that cow %d times, another %d, none %d.",
                *self._tag_checks,
            )
        if self._publisher and (waiting := self._outbox.last_seq() - self._publisher.acknowledged):
            message = (
                f"{waiting} events did not reach the broker. They are stored, and go out at the next run."
            )
            if not self._supervisor.stopping.is_set():
                raise CoatprintError(message)
            log.warning(message)

    def _raise_damage(self) -> None:
        if self._publisher and self._publisher.damage:
            raise self._publisher.damage

    def _between_frames(self) -> None:
        self._raise_damage()
        self._running.progressed = time.monotonic()
        self._errands.run_one()
        self._pipeline.follow_edit()
        self._storage.tidy(self._publisher.acknowledged if self._publisher else 0)
        storage, before = self._storage.status, self._told_of_storage
        if (storage.state, storage.lost, self._pipeline.tag_checks) != (
            before.state,
            before.lost,
            self._tag_checks,
        ):
            self._told_of_storage, self._tag_checks = storage, self._pipeline.tag_checks
            self._reporter.announce()

    def _answer(self, message: bytes) -> str:
        """Take another command's request. New models are prepared in its thread, beside the cameras."""
        try:
            request = pydantic.TypeAdapter[EditRequest | Request](EditRequest | Request).validate_json(
                message
            )
        except pydantic.ValidationError:
            raise CoatprintError("The box does not know that request. Restart it after an upgrade.") from None
        if isinstance(request, EditRequest):
            return self._edit(request.edit)
        with state.reading(self._settings.state) as snapshot:
            change = prepare(request, self._settings, snapshot)
        return self._errands.ask(lambda: self._switch(change))

    def _edit(self, edit: Edit) -> str:
        return self._errands.ask(lambda: self._pipeline.edit(self._now(), edit))

    def _switch(self, change: Change) -> str:
        try:
            outcome = change.commit(self._herd.store.database)
        except (CoatprintError, sqlite3.OperationalError) as error:
            raise CoatprintError(f"The switch failed ({error}), so the old models run on.") from None
        self._models = change.models
        self._pipeline.use(change.models)
        self._reporter.announce()
        if findings := change.findings:
            outcome = told(
                outcome, self._pipeline.change(self._now(), None, lambda: self._herd.act_on(findings))
            )
        log.info("%s", outcome)
        return outcome

    def _now(self) -> float:
        return time.time() - self._reporter.skew

    def _status(self, online: bool) -> Status:
        """The publisher's thread calls this, so it must not touch the database."""
        now = time.time()
        return Status(
            box=self._name,
            time=now,
            clock_ok=is_plausible(now),
            online=online,
            stream=self._outbox.stream,
            release=version("coatprint"),
            device=self._models.device,
            decoder=self._decoders.name,
            tag_checks=self._tag_checks._asdict(),
            storage=self._storage.status,
            damaged=[each.name for each in backups.numbered(self._settings.state, backups.DAMAGED)],
            last_backup=backups.last_backup_time(self._settings.state),
        )

    def _open_publisher(self, stack: ExitStack, inputs: Mapping[str, Input]) -> Publisher | None:
        broker, supervisor = self._settings.broker, self._supervisor
        if broker is None and not self._recordings:
            from coatprint.messaging.embedded import embedded_broker  # Slow to import, and often not needed.

            broker = stack.enter_context(embedded_broker(DEFAULT_PORTS["mqtt"]))
        if broker is None:
            return None
        publisher = Publisher(
            broker, self._settings.state, self._name, self._status, inputs, not supervisor.is_service
        )
        stack.callback(
            lambda: publisher.close(
                FINISH_PATIENCE if self._recordings and not supervisor.stopping.is_set() else STOP_PATIENCE
            )
        )
        return publisher


def _open_recordings(
    settings: Settings, start: float | None, player: Callable[..., Recording]
) -> list[Recording]:
    if not settings.cameras:
        raise CoatprintError("No camera is set. Give --camera NAME=rtsp://… or a settings file.")
    files = {
        name: camera.source for name, camera in settings.cameras.items() if isinstance(camera.source, Path)
    }
    recordings = [
        player(name, path, start, settings.analysis_hz, camera.torso_length[0], camera.aspect)
        for name, camera in settings.cameras.items()
        if (path := files.get(name))
    ]
    if 0 < len(files) < len(settings.cameras):
        raise CoatprintError("Recordings and live cameras cannot run together. Run the recordings first.")
    if start is not None and not files:
        raise CoatprintError("--start is for recordings; live cameras use the box's clock. Leave it out.")
    for recording in recordings:
        recording.warn_if_undated("Give --start for true times.")
    return recordings
