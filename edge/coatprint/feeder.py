"""Feeds the pipeline from recordings or live cameras, until they end or it is told to stop."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from coatprint.bookmark import Bookmark
from coatprint.clock import Clock
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.messaging.publisher import STATUS_SECONDS
from coatprint.messaging.reporter import Reporter
from coatprint.pipeline import Pipeline
from coatprint.progress import PROGRESS_SECONDS
from coatprint.supervision import Supervisor
from coatprint.times import format_time
from coatprint.video.decoders import Decoders
from coatprint.video.health import SILENT_SECONDS, Health, Monitor
from coatprint.video.live import LiveCameras
from coatprint.video.recording import Recording, in_time_order

log = logging.getLogger(__name__)

ERRAND_SECONDS = 0.1  # The longest that an edit waits for a frame that does not come.


@dataclass(frozen=True)
class Feeder:
    """A `greeting` is logged once something works, so that a start which fails says only why."""

    pipeline: Pipeline
    reporter: Reporter
    decoders: Decoders
    supervisor: Supervisor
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
            reporter.camera_status(recording.camera, Health("healthy"))
        shown = time.monotonic()
        with closing(in_time_order(unfinished, self.decoders, pipeline.demand)) as batches:
            for index, batch in enumerate(batches):
                if index == 0:
                    log.info("%s", greeting)
                if self.supervisor.stopping.is_set():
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
        if not self.supervisor.stopping.is_set():
            pipeline.finish(is_over=True)
        for recording in unfinished:
            pipeline.abandon_tracks(recording.camera)
            reporter.camera_status(recording.camera, Health("stopped"))

    def watch(self, settings: Settings, clock: Clock, greeting: str, monitors: dict[str, Monitor]) -> None:
        """`monitors` gets one for each camera."""
        pipeline, board = self.pipeline, _StatusBoard(self.reporter, greeting)
        hung: list[str] = []
        with closing(
            LiveCameras(settings.cameras, settings.analysis_hz, self.decoders, clock, pipeline.demand)
        ) as cameras:
            monitors |= {name: Monitor(link) for name, link in cameras.links.items()}
            while not (self.supervisor.stopping.is_set() or (hung := cameras.hung())):
                self.between_frames()
                frames, now = cameras.take(timeout=ERRAND_SECONDS), time.monotonic()
                frames = [frame for frame in frames if monitors[frame.camera].take(frame, now)]
                if not self.supervisor.is_service:
                    _give_up_if_all_refuse(monitors)
                board.update(monitors, now)
                pipeline.analyse(frames)
                for name, monitor in monitors.items():
                    if pipeline.tracker(name).tracks:
                        monitor.saw_cows(now)
                        if not monitor.is_current(now):
                            pipeline.end_tracks(name)
                if not frames:
                    pipeline.catch_up(clock.now() - SILENT_SECONDS)
                self.supervisor.progress()
        for name, monitor in monitors.items():
            pipeline.end_tracks(name)
            self.reporter.camera_status(name, Health("stopped"), monitor.last_frame, monitor.link.skipped)
        pipeline.finish(is_over=False)
        if hung:
            raise CoatprintError(f"The decoder of camera {hung[0]} hangs, and only a new start can free it.")


def _give_up_if_all_refuse(monitors: Mapping[str, Monitor]) -> None:
    """Nothing can come of waiting, and whoever has just typed the password is still there."""
    if all(
        each.last_frame is None and each.link.health.state == "login_refused" for each in monitors.values()
    ):
        raise CoatprintError(
            " ".join(f"Camera {name}: {each.link.health.detail}" for name, each in monitors.items())
        )


class _StatusBoard:
    """Publishes each camera's health when it changes and now and then, and logs what a person should know."""

    def __init__(self, reporter: Reporter, greeting: str) -> None:
        self._reporter, self._greeting = reporter, greeting
        self._published: dict[str, tuple[Health, float]] = {}
        self._logged: dict[str, str] = {}

    def update(self, monitors: Mapping[str, Monitor], now: float) -> None:
        for name, monitor in monitors.items():
            health, (published, when) = monitor.health(now), self._published.get(name, (None, now))
            if health != published or now - when >= STATUS_SECONDS:
                self._published[name] = health, now
                self._reporter.camera_status(name, health, monitor.last_frame, monitor.link.skipped)
            news = health.detail or ("online." if health.has_frames else None)
            if news and news != self._logged.get(name):
                if not self._logged:
                    log.info("%s", self._greeting)
                log.info("Camera %s: %s", name, news)
                self._logged[name] = news
