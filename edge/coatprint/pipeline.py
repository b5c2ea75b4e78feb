"""Wires the stages together: frames to torsos, to tracks, to names, to events."""

import math
import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from coatprint.bookmark import Bookmark
from coatprint.config import Camera
from coatprint.frame import Frame
from coatprint.herd.herd import Herd
from coatprint.herd.store import PART_SECONDS, Stay
from coatprint.herd.verdicts import UNKNOWN, Sighted, Verdict, Visit
from coatprint.inference.detector import Detector
from coatprint.inference.embedder import Embedder
from coatprint.messaging.events import new_id
from coatprint.messaging.reporter import Reporter
from coatprint.tracking.coat import Shot, without_margin
from coatprint.tracking.crops import take_crop
from coatprint.tracking.track import Track
from coatprint.tracking.tracker import Tracker

WALKED = 0.5  # torso lengths


@dataclass
class _View:
    """One camera's part of the pipeline."""

    settings: Camera
    tracker: Tracker
    bookmark: Bookmark | None
    time: float = -math.inf
    ended: list[Track] = field(default_factory=list)

    @property
    def is_repeating(self) -> bool:
        return self.bookmark is not None and self.time <= self.bookmark.done_until


class Pipeline:
    def __init__(
        self,
        cameras: Mapping[str, Camera],
        bookmarks: Mapping[str, Bookmark],
        detector: Detector,
        embedder: Embedder,
        herd: Herd,
        reporter: Reporter,
        database: sqlite3.Connection,
    ) -> None:
        self._detector, self._embedder, self._herd = detector, embedder, herd
        self._reporter, self._database = reporter, database
        run = secrets.token_hex(5)  # Makes track ids unique across restarts.
        self._views = {
            name: _View(
                camera,
                Tracker(name, f"{name}-{run}", detector.spec.sure_score, camera.region),
                bookmarks.get(name),
            )
            for name, camera in cameras.items()
        }

    def needs(self, camera: str, time: float) -> bool:
        """Tell whether a frame would be looked at. It only reads, so a camera's thread may ask."""
        return not self._views[camera].tracker.can_carry(time)

    def analyse(self, frames: Sequence[Frame]) -> None:
        """Take at most one frame from each camera. They share each model's batch."""
        frames = [frame for frame in frames if self.needs(frame.camera, frame.time)]
        views = [self._views[frame.camera] for frame in frames]
        pictures = [
            self._detector.scale(f.grey, f.size, v.settings.torso_length)
            for f, v in zip(frames, views, strict=True)
        ]
        crops = []
        for frame, view, scales, found in zip(frames, views, pictures, self._detector(pictures), strict=True):
            view.time, view.ended = frame.time, view.tracker.update(frame.time, found, scales[0])
            for track in view.tracker.tracks:
                crop = take_crop(
                    frame, track, view.tracker.neighbours(track, frame.time), self._detector.spec.sure_score
                )
                if crop is not None:
                    crops.append((view, track, crop))

        vectors = self._embedder(without_margin(crop) for *_, crop in crops)
        for (view, track, crop), vector in zip(crops, vectors, strict=True):
            track.coat.add(Shot(view.time, crop, vector), self._embedder.spec.calibration.same_track)
            if track.coat.has_changed:
                view.tracker.split(track)
                view.ended.append(track)

        for view in views:
            self._conclude(view)
            if not view.is_repeating:
                tracks = view.tracker.tracks
                self._reporter.identities(
                    view.time, tracks, self._herd.name([_visit(track) for track in tracks])
                )

    def end_tracks(self, camera: str) -> None:
        """Record the cows in view of a camera that has stopped, or of a recording that is over."""
        self._conclude(self._views[camera], closing=True)

    def abandon_tracks(self, camera: str) -> None:
        """Leave the cows in view of an interrupted recording to the run that resumes it."""
        view = self._views[camera]
        for track in view.tracker.close():
            if not view.is_repeating:
                self._reporter.ended(track, UNKNOWN)

    def _conclude(self, view: _View, closing: bool = False) -> None:
        """Record each track that has ended, and each part of a long stay that is full."""
        resume_from = view.tracker.oldest_start(view.time)
        ended, view.ended = view.tracker.close() if closing else view.ended, []
        long_stays = [track for track in view.tracker.tracks if track.seen - track.start >= PART_SECONDS]
        if (ended or long_stays or closing) and not view.is_repeating:
            # The herd, the record and the bookmark change together or not at all.
            with self._database:
                verdicts = self._record(view, ended, long_stays)
                if view.bookmark:
                    view.bookmark.save(resume_from, view.time, finished=closing)
            with self._database:
                self._reporter.send()
            for track in ended:
                self._reporter.ended(track, verdicts.get(track, UNKNOWN))
        for track in long_stays:
            track.begin_next_part()

    def _record(self, view: _View, ended: list[Track], long_stays: list[Track]) -> dict[Track, Verdict]:
        pending = {track: _visit(track, new_id()) for track in (*ended, *view.tracker.tracks)}
        verdicts = {}
        for track in (*ended, *long_stays):
            if view.bookmark and view.bookmark.has_counted(track.start):
                continue
            final = track in ended
            changes = self._herd.conclude(pending.pop(track), list(pending.values()), final)
            self._reporter.record(view.time, track, final, changes)
            verdicts[track] = next(change.verdict for change in changes if isinstance(change, Sighted))
        return verdicts


def _visit(track: Track, sighting: str = "") -> Visit:
    stay = Stay(sighting, track.id, track.camera, track.start, track.seen, track.arrived, track.footage)
    return Visit(stay, track.coat, track.travelled >= WALKED)
