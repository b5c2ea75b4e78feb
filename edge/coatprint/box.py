"""Opens all that a run needs, and feeds the pipeline from cameras or recordings until told to stop."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

import cv2

from coatprint import state
from coatprint.address import DEFAULT_PORTS
from coatprint.bookmark import Bookmark
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.herd.herd import UNNAMED_LOOKS, Herd
from coatprint.herd.store import HerdStore
from coatprint.inference.detector import Detector
from coatprint.inference.embedder import Embedder
from coatprint.messaging.events import Status
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.publisher import Publisher
from coatprint.messaging.reporter import Reporter
from coatprint.pipeline import Pipeline
from coatprint.times import format_time, is_plausible
from coatprint.tracking.coat import mean_vector, without_margin
from coatprint.video.live import Health, LiveCameras
from coatprint.video.recording import Recording, in_time_order

log = logging.getLogger(__name__)

SILENT_SECONDS = 5.0  # A live camera's tracks end when it has sent no frame for this long.
PROGRESS_SECONDS = 10.0
STOP_PATIENCE, FINISH_PATIENCE = 2.0, 120.0  # Seconds that the broker gets for the last events.


def run_box(settings: Settings, start: float | None, stopping: threading.Event) -> None:
    """Run until the recordings end or `stopping` is set. `start` is when the recordings began."""
    recordings = _open_recordings(settings, start)
    cv2.setNumThreads(1)  # Its pictures are too small to share between cores.
    detector, embedder = Detector(settings.models), Embedder(settings.models)
    with state.writing(settings.state) as database, ExitStack() as stack:
        box = settings.box or state.settled_fact(database, "box", f"box-{secrets.token_hex(4)}")
        outbox, store = Outbox(database), HerdStore(database)
        herd = _open_herd(database, store, embedder, settings)
        file = (
            stack.enter_context(settings.events.open("a", buffering=1, encoding="utf-8"))
            if settings.events
            else None
        )
        publisher = _open_publisher(stack, settings, box, outbox.stream, live=not recordings)
        if publisher:
            stack.callback(
                lambda: publisher.close(
                    STOP_PATIENCE if stopping.is_set() or not recordings else FINISH_PATIENCE
                )
            )
        reporter = Reporter(
            box, outbox, publisher, file, [each.camera for each in recordings if not each.clock_ok]
        )
        reporter.restore(store.last_stays(), store.aliases())
        with database:
            reporter.send()

        bookmarks = {recording.camera: Bookmark(database, recording) for recording in recordings}
        pipeline = Pipeline(settings.cameras, bookmarks, detector, embedder, herd, reporter, database)
        if recordings:
            if publisher:
                log.info("Publishing %s.", publisher)
            _replay(recordings, bookmarks, pipeline, reporter, stopping)
        else:
            _watch(settings, pipeline, reporter, stopping, f"online; publishing {publisher}.")
        stack.close()

        counts = reporter.sightings
        log.info(
            "%d sightings: %d known, %d new, %d unknown.",
            counts.total(),
            counts["known"],
            counts["new"],
            counts["unknown"],
        )
        if publisher and (waiting := outbox.last_seq() - outbox.delivered("broker")):
            message = (
                f"{waiting} events did not reach the broker. They are stored, and go out at the next run."
            )
            if not stopping.is_set():
                raise CoatprintError(message)
            log.warning(message)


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
    return recordings


def _open_herd(
    database: sqlite3.Connection, store: HerdStore, embedder: Embedder, settings: Settings
) -> Herd:
    model = embedder.spec.model.sha256
    with database:
        if state.settled_fact(database, "embedder", model) != model:
            log.info("The embedder has changed; recomputing the gallery from its crops.")
            store.recompute(lambda crops: mean_vector(embedder(map(without_margin, crops))), UNNAMED_LOOKS)
            state.write_fact(database, "embedder", model)
        herd = Herd(store, embedder.spec.calibration, embedder.strangers, settings.crop_megabytes * 1e6)
        herd.keep_to_budget()
    return herd


def _open_publisher(
    stack: ExitStack, settings: Settings, box: str, stream: str, live: bool
) -> Publisher | None:
    broker = settings.broker
    if broker is None and live:
        from coatprint.messaging.embedded import embedded_broker  # Slow to import, and often not needed.

        broker = stack.enter_context(embedded_broker(DEFAULT_PORTS["mqtt"]))
    if broker is None:
        return None
    release = version("coatprint")

    def status(online: bool) -> Status:
        now = time.time()
        return Status(
            box=box, time=now, clock_ok=is_plausible(now), online=online, stream=stream, release=release
        )

    return Publisher(broker, settings.state, box, status)


def _replay(
    recordings: Sequence[Recording],
    bookmarks: dict[str, Bookmark],
    pipeline: Pipeline,
    reporter: Reporter,
    stopping: threading.Event,
) -> None:
    for recording in recordings:
        if bookmarks[recording.camera].finished:
            log.info(
                "%s has been analysed before, and is skipped. Use another --state to start afresh.",
                recording.path,
            )
    unfinished = [recording for recording in recordings if not bookmarks[recording.camera].finished]
    for recording in unfinished:
        reporter.camera_status(time.time(), recording.camera, "online")
    shown = time.monotonic()
    with closing(in_time_order(unfinished, pipeline.needs)) as batches:
        for batch in batches:
            if stopping.is_set():
                break
            if isinstance(batch, Recording):
                pipeline.end_tracks(batch.camera)
                continue
            pipeline.analyse([frame for frame in batch if frame.time >= bookmarks[frame.camera].resume_from])
            if time.monotonic() - shown >= PROGRESS_SECONDS:
                log.info("At %s, with %d sightings.", format_time(batch[0].time), reporter.sightings.total())
                shown = time.monotonic()
    for recording in unfinished:
        pipeline.abandon_tracks(recording.camera)
        reporter.camera_status(time.time(), recording.camera, "stopped")


def _watch(
    settings: Settings, pipeline: Pipeline, reporter: Reporter, stopping: threading.Event, online: str
) -> None:
    reported: dict[str, Health] = {}
    heard: dict[str, float] = {}
    ever_worked = False
    with closing(LiveCameras(settings.cameras, settings.analysis_hz, pipeline.needs)) as cameras:
        while not stopping.is_set():
            frames = cameras.take(timeout=0.25)
            ever_worked |= bool(frames)
            healths = dict(cameras.health)
            for name, health in healths.items():
                if health != reported.get(name):
                    reporter.camera_status(time.time(), name, health.state, health.detail)
            # Nothing can come of waiting, and whoever has just typed the password is still there.
            if not ever_worked and all(health.state == "login_refused" for health in healths.values()):
                raise CoatprintError(
                    " ".join(f"Camera {name}: {health.detail}" for name, health in healths.items())
                )
            for name, health in healths.items():
                if health != reported.get(name) and health.state != "connecting":
                    log.info("Camera %s: %s", name, health.detail or online)
            reported = healths

            pipeline.analyse(frames)
            heard |= {frame.camera: time.monotonic() for frame in frames}
            for name in [name for name, when in heard.items() if time.monotonic() - when > SILENT_SECONDS]:
                pipeline.end_tracks(name)
                del heard[name]
    for name in settings.cameras:
        pipeline.end_tracks(name)
        reporter.camera_status(time.time(), name, "stopped")
