"""Feeds the pipeline from recordings or live cameras, until they end or it is told to stop."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from coatprint.bookmark import Bookmark
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.messaging.reporter import Reporter
from coatprint.pipeline import Pipeline
from coatprint.progress import PROGRESS_SECONDS
from coatprint.times import format_time
from coatprint.video.decoders import Decoders
from coatprint.video.live import Health, LiveCameras
from coatprint.video.recording import Recording, in_time_order

log = logging.getLogger(__name__)

SILENT_SECONDS = 5.0  # A live camera's tracks end when it has sent no frame for this long.


@dataclass(frozen=True)
class Feeder:
    """A `greeting` is logged once something works, so that a start which fails says only why."""

    pipeline: Pipeline
    reporter: Reporter
    decoders: Decoders
    stopping: threading.Event
    between_frames: Callable[[], None]

    def replay(
        self, recordings: Sequence[Recording], bookmarks: Mapping[str, Bookmark], greeting: str
    ) -> None:
        pipeline, reporter = self.pipeline, self.reporter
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
        with closing(in_time_order(unfinished, self.decoders, pipeline.needs)) as batches:
            for index, batch in enumerate(batches):
                if index == 0:
                    log.info("%s", greeting)
                if self.stopping.is_set():
                    break
                self.between_frames()
                if isinstance(batch, Recording):
                    pipeline.end_tracks(batch.camera)
                    continue
                pipeline.analyse([each for each in batch if each.time >= bookmarks[each.camera].resume_from])
                if time.monotonic() - shown >= PROGRESS_SECONDS:
                    log.info(
                        "At %s, with %d sightings.", format_time(batch[0].time), reporter.sightings.total()
                    )
                    shown = time.monotonic()
        if not self.stopping.is_set():
            pipeline.finish(is_over=True)
        for recording in unfinished:
            pipeline.abandon_tracks(recording.camera)
            reporter.camera_status(time.time(), recording.camera, "stopped")

    def watch(self, settings: Settings, greeting: str) -> None:
        pipeline, reporter = self.pipeline, self.reporter
        reported: dict[str, Health] = {}
        heard: dict[str, float] = {}
        ever_worked = greeted = False
        with closing(
            LiveCameras(settings.cameras, settings.analysis_hz, self.decoders, pipeline.needs)
        ) as cameras:
            while not self.stopping.is_set():
                self.between_frames()
                frames = cameras.take(timeout=0.25)
                ever_worked |= bool(frames)
                healths = dict(cameras.health)
                changed = {name: health for name, health in healths.items() if health != reported.get(name)}
                for name, health in changed.items():
                    reporter.camera_status(time.time(), name, health.state, health.detail)
                # Nothing can come of waiting, and whoever has just typed the password is still there.
                if not ever_worked and all(health.state == "login_refused" for health in healths.values()):
                    raise CoatprintError(
                        " ".join(f"Camera {name}: {health.detail}" for name, health in healths.items())
                    )
                for name, health in changed.items():
                    if health.state != "connecting":
                        if not greeted:
                            log.info("%s", greeting)
                            greeted = True
                        log.info("Camera %s: %s", name, health.detail or "online.")
                reported = healths

                pipeline.analyse(frames)
                heard |= {frame.camera: time.monotonic() for frame in frames}
                for name in [
                    name for name, when in heard.items() if time.monotonic() - when > SILENT_SECONDS
                ]:
                    pipeline.end_tracks(name)
                    del heard[name]
        for name in settings.cameras:
            pipeline.end_tracks(name)
            reporter.camera_status(time.time(), name, "stopped")
        pipeline.finish(is_over=False)
