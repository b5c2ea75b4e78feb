"""Opens all that a run needs, and closes it in order."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import cv2

from coatprint import control, state
from coatprint.address import DEFAULT_PORTS
from coatprint.bookmark import Bookmark
from coatprint.clips import ClipKeeper
from coatprint.conditions import Thermometer
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.feeder import Feeder
from coatprint.herd import verdicts
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore
from coatprint.messaging.events import Status
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.publisher import Input, Publisher
from coatprint.messaging.reporter import Reporter
from coatprint.models import shelf
from coatprint.models.changing import Change
from coatprint.models.loading import Models, load_models
from coatprint.models.recomputing import Recomputation
from coatprint.models.switching import Switchboard
from coatprint.pipeline import Pipeline
from coatprint.tag_reads import TagReads
from coatprint.times import is_plausible
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording

log = logging.getLogger(__name__)

STOP_PATIENCE, FINISH_PATIENCE = 2.0, 120.0  # Seconds that the broker gets for the last events.


def run_box(
    settings: Settings, start: float | None, stopping: threading.Event, tags: Path | None = None
) -> None:
    """Run until the recordings end or `stopping` is set. `start` and `tags` are for recordings."""
    recordings, reads = _open_recordings(settings, start), TagReads(settings.cameras)
    if tags and not recordings:
        raise CoatprintError("--tags is for recordings. With live cameras, publish the reads on input/tag.")
    if tags:
        reads.load(tags)
    cv2.setNumThreads(1)  # Its pictures are too small to share between cores.
    decoders = open_decoders(settings)
    with state.writing(settings.state) as database, ExitStack() as stack:
        models = load_models(settings, shelf.standing(database)[0])
        box = box_name(settings, database)
        outbox, store = Outbox(database), HerdStore(database)
        herd = open_herd(database, store, models, settings)
        file = (
            stack.enter_context(settings.events.open("a", buffering=1, encoding="utf-8"))
            if settings.events
            else None
        )

        checks = herd.tags.agreement()
        pipeline: Pipeline | None = None  # The publisher asks for the status before there is one.

        def status(online: bool) -> Status:
            now = time.time()
            return Status(
                box=box,
                time=now,
                clock_ok=is_plausible(now),
                online=online,
                stream=outbox.stream,
                release=version("coatprint"),
                device=models.device,
                decoder=decoders.name,
                tag_checks=(pipeline.tag_checks if pipeline else checks)._asdict(),
            )

        thermometer = Thermometer()
        inputs = {"input/tag": reads.receive, "input/temperature": thermometer.receive}
        publisher = _open_publisher(stack, settings, box, status, inputs, live=not recordings)
        if publisher:
            stack.callback(
                lambda: publisher.close(
                    STOP_PATIENCE if stopping.is_set() or not recordings else FINISH_PATIENCE
                )
            )
        reporter = Reporter(
            box, outbox, publisher, file, [each.camera for each in recordings if not each.clock_ok]
        )
        reporter.restore(store)
        with database:
            reporter.send()

        bookmarks = {recording.camera: Bookmark(database, recording) for recording in recordings}
        clips = ClipKeeper(database, settings.frame_megabytes * 1e6)
        pipeline = Pipeline(
            settings.cameras, bookmarks, models, herd, reporter, database, reads, clips, thermometer
        )

        def use(change: Change) -> Sequence[verdicts.Change]:
            nonlocal models
            assert pipeline
            pipeline.use(models := change.models)
            reporter.announce()
            findings = change.findings
            return pipeline.change(time.time(), None, lambda: herd.act_on(findings)) if findings else []

        switchboard = Switchboard(settings, database, use)
        hardware = f"Device: {models.device}. Decoder: {decoders.name}."
        feeder = Feeder(pipeline, reporter, decoders, stopping, switchboard.switch)
        with control.serving(settings.state, switchboard.answer):
            if recordings:
                feeder.replay(
                    recordings, bookmarks, f"Publishing {publisher}. {hardware}" if publisher else hardware
                )
            else:
                feeder.watch(settings, f"Publishing {publisher}. {hardware}")
        stack.close()

        counts = reporter.sightings
        log.info(
            "%d sightings: %d known, %d new, %d unknown.",
            counts.total(),
            counts["known"],
            counts["new"],
            counts["unknown"],
        )
        if tags and not reads.were_used:
            log.warning(
                "No read in %s was made while a cow was in view. Check its times and their zone.", tags
            )
        if sum(checks := pipeline.tag_checks):
            log.info(
                "At recent reads of bound tags, the cameras named that cow %d times, another %d, none %d.",
                *checks,
            )
        if publisher and (waiting := outbox.last_seq() - outbox.delivered("broker")):
            message = (
                f"{waiting} events did not reach the broker. They are stored, and go out at the next run."
            )
            if not stopping.is_set():
                raise CoatprintError(message)
            log.warning(message)


def box_name(settings: Settings, database: sqlite3.Connection) -> str:
    return settings.box or state.settled_fact(database, "box", f"box-{secrets.token_hex(4)}")


def _open_recordings(settings: Settings, start: float | None) -> list[Recording]:
    if not settings.cameras:
        raise CoatprintError("No camera is set. Give --camera NAME=rtsp://… or a settings file.")
    files = {
        name: camera.source for name, camera in settings.cameras.items() if isinstance(camera.source, Path)
    }
    recordings = [
        Recording(name, path, start, settings.analysis_hz, settings.cameras[name].torso_length[0])
        for name, path in files.items()
    ]
    if 0 < len(files) < len(settings.cameras):
        raise CoatprintError("Recordings and live cameras cannot run together. Run the recordings first.")
    if start is not None and not files:
        raise CoatprintError("--start is for recordings; live cameras use the box's clock. Leave it out.")
    for recording in recordings:
        recording.warn_if_undated("Give --start for true times.")
    return recordings


def open_decoders(settings: Settings) -> Decoders:
    """Call this before loading models; see `Nvdec`. Whoever asks for the CPU wants the GPU left alone."""
    return Decoders(
        "software" if (settings.decoder, settings.device) == ("auto", "cpu") else settings.decoder
    )


def open_herd(database: sqlite3.Connection, store: HerdStore, models: Models, settings: Settings) -> Herd:
    recomputation = Recomputation(models.embedder)
    with database:
        if recomputation.is_needed(database) and store.crop_bytes:
            log.info("The embedder has changed; recomputing the gallery from its crops.")
        recomputation.commit(database)
        herd = Herd(store, models.calibration, models.embedder.strangers, settings.crop_megabytes * 1e6)
        herd.register.keep_to_budget()
    return herd


def _open_publisher(
    stack: ExitStack,
    settings: Settings,
    box: str,
    status: Callable[[bool], Status],
    inputs: Mapping[str, Input],
    live: bool,
) -> Publisher | None:
    broker = settings.broker
    if broker is None and live:
        from coatprint.messaging.embedded import embedded_broker  # Slow to import, and often not needed.

        broker = stack.enter_context(embedded_broker(DEFAULT_PORTS["mqtt"]))
    return Publisher(broker, settings.state, box, status, inputs) if broker else None
