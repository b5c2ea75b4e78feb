"""Wires the stages together: frames to torsos, to tracks, to names, to events."""

import logging
import math
import secrets
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from coatprint.arrays import Image
from coatprint.attention import Attention, around_cows, around_region
from coatprint.bookmark import Bookmark
from coatprint.clips import ClipKeeper
from coatprint.conditions import Conditions, Daylight, Thermometer
from coatprint.config import Camera
from coatprint.cores import CORES
from coatprint.drawing import Mark
from coatprint.errors import CoatprintError
from coatprint.frame import Frame, Still, as_grey
from coatprint.herd.editor import Editor
from coatprint.herd.edits import Edit
from coatprint.herd.herd import Herd
from coatprint.herd.reader import Reader
from coatprint.herd.store import PART_SECONDS, Stay
from coatprint.herd.verdicts import UNKNOWN, Change, Passage, Sighted, Verdict
from coatprint.messaging.events import new_id
from coatprint.messaging.reporter import Reporter
from coatprint.models.loading import Models
from coatprint.stopwatch import Stopwatch
from coatprint.storage import Storage
from coatprint.tag_reads import TagReads
from coatprint.tracking.coat import Coat, Shot, without_margin
from coatprint.tracking.crops import take_crop
from coatprint.tracking.geometry import Detection, Size, Window
from coatprint.tracking.track import Track
from coatprint.tracking.tracker import Tracker
from coatprint.video.decoding import Calm, Demand
from coatprint.video.sleep import HEARTBEAT_SECONDS
from coatprint.viewfinder import Viewfinder

log = logging.getLogger(__name__)

WALKED = 0.5  # torso lengths
LATE_READS = 64  # A read may arrive after this many more tracks have ended.


@dataclass
class _View:
    """One camera's part of the pipeline."""

    settings: Camera
    tracker: Tracker
    bookmark: Bookmark | None
    reader: Reader
    attention: Attention
    daylight: Daylight = field(default_factory=Daylight)
    time: float = -math.inf
    size: Size | None = None
    carried: Sequence[Track] = ()  # Through the frame in hand.
    ended: list[Track] = field(default_factory=list)
    gone: deque[Track] = field(default_factory=lambda: deque(maxlen=LATE_READS))

    @property
    def is_repeating(self) -> bool:
        return self.bookmark is not None and self.time <= self.bookmark.done_until


class Pipeline:
    carries = True  # Otherwise every cow is detected in every frame.

    def __init__(
        self,
        cameras: Mapping[str, Camera],
        bookmarks: Mapping[str, Bookmark],
        models: Models,
        herd: Herd,
        reporter: Reporter,
        database: sqlite3.Connection,
        reads: TagReads | None = None,
        clips: ClipKeeper | None = None,
        thermometer: Thermometer | None = None,
        storage: Storage | None = None,
    ) -> None:
        self.models, self._herd, self.stopwatch = models, herd, Stopwatch()
        self._reporter, self._database = reporter, database
        self._reads, self._clips = reads or TagReads(()), clips
        self._thermometer, self._storage = thermometer or Thermometer(), storage
        self.tag_checks, self.viewfinder = herd.tags.agreement(), Viewfinder()
        self._edited: set[str] | None = None
        self._given = dict(cameras)
        # A GPU likes all live cameras in one batch. On a CPU that would only make the last of them wait.
        is_live = not bookmarks
        takes_turns = is_live and not models.detector.runner.on_gpu
        self._phases = {name: index / len(cameras) for index, name in enumerate(cameras) if takes_turns}
        run = secrets.token_hex(5)  # Makes track ids unique across restarts.
        self._views = {
            name: _View(
                camera,
                Tracker(
                    name,
                    f"{name}-{run}",
                    models.detector.spec.sure_score,
                    camera.region,
                    bookmarks[name].source if name in bookmarks else "",
                    self._phases.get(name, 0),
                ),
                bookmarks.get(name),
                Reader(database, name),
                Attention(self._phases.get(name, 0)),
            )
            for name, camera in cameras.items()
        }

    def tracker(self, camera: str) -> Tracker:
        return self._views[camera].tracker

    def try_out(self, camera: str, settings: Camera) -> None:
        """Raise CoatprintError if the camera's frames could not be analysed with these settings."""
        if size := self._views[camera].size:
            self.models.detector.scale(Still(np.zeros(size[::-1], np.uint8)), settings.torso_length)

    def place(self, camera: str, settings: Camera) -> None:
        view = self._views[camera]
        view.settings, view.tracker.region = settings, settings.region

    @property
    def demand(self) -> Demand:
        return Demand(self.needs, self._calm, self._phases)

    def needs(self, camera: str, time: float) -> bool:
        return not (self.carries and self._views[camera].tracker.can_carry(time))

    def _calm(self, camera: str) -> Calm | None:
        view = self._views[camera]
        # A resumed recording must be awake where its analysis begins.
        if (
            view.size is None
            or self.viewfinder.is_watched(camera)
            or (cows := view.tracker.at_rest()) is None
        ):
            return None
        # And it must cut a long stay where the interrupted run did.
        if any(
            track.seen - track.start > PART_SECONDS - 2 * HEARTBEAT_SECONDS for track in view.tracker.tracks
        ):
            return None
        return Calm(view.settings.torso_length, view.settings.region, cows)

    def use(self, models: Models) -> None:
        """Switch models between two frames. The stored vectors must be the new embedder's already."""
        is_another = models.embedder.identity != self.models.embedder.identity
        self.models = models
        self._herd.load(models.calibration, models.embedder.strangers)
        for view in self._views.values():
            view.tracker.sure_score = models.detector.spec.sure_score
            for track in view.tracker.tracks if is_another else ():
                track.coat.recompute(models.embedder)

    def analyse(self, frames: Sequence[Frame]) -> None:
        """Take at most one frame from each camera.

        On a GPU they share one batch. On a CPU this thread follows and names the cows of one group of
        frames while the other cores search the next.
        """
        frames = [frame for frame in frames if self.needs(frame.camera, frame.time)]
        views = [self._views[frame.camera] for frame in frames]
        detector, timed = self.models.detector, self.stopwatch
        with timed("scale", len(frames)):
            pictures = list(map(self._scale, frames, views))
            greys = [as_grey(scales[0]) for scales in pictures]
            finds = detector.each(pictures, list(map(self._window, frames, views, greys)))
        size = max(1, len(frames) if detector.runner.on_gpu else CORES - 1)
        for group in (slice(start, start + size) for start in range(0, len(frames), size)):
            for frame, view, grey in zip(frames[group], views[group], greys[group], strict=True):
                with timed("detect", 1):
                    detections = next(finds)
                with timed("track", 1):
                    self._track(frame, view, grey, detections)
            self._take_shots(frames[group], views[group])
            for frame, view in zip(frames[group], views[group], strict=True):
                with timed("name", 1):
                    self._name(frame, view)

    def _track(self, frame: Frame, view: _View, grey: Image, detections: Sequence[Detection]) -> None:
        view.time, view.ended = frame.time, view.tracker.update(frame.time, detections, grey, view.carried)
        if view.size not in (None, frame.size):
            log.info("Camera %s now sends %dx%d.", frame.camera, *frame.size)
        view.size = frame.size
        if self._clips and not view.is_repeating:
            with self._transaction():
                self._clips.offer(frame, grey, bool(view.tracker.tracks), view.settings.torso_length)

    def _take_shots(self, frames: Sequence[Frame], views: Sequence[_View]) -> None:
        with self.stopwatch("crop", len(frames)):
            crops = [
                (view, track, self._conditions(view, frame, track), crop)
                for frame, view in zip(frames, views, strict=True)
                for track in view.tracker.tracks
                if (crop := _crop(frame, view.tracker, track)) is not None
            ]
        with self.stopwatch("embed", len(crops)):
            vectors = self.models.embedder(without_margin(crop) for *_, crop in crops)
        for (view, track, conditions, crop), vector in zip(crops, vectors, strict=True):
            track.coat.add(Shot(view.time, crop, vector, conditions), self.models.calibration.same_track)
            if track.coat.has_changed:
                view.tracker.split(track)
                view.ended.append(track)

    def _name(self, frame: Frame, view: _View) -> None:
        self._read_tags(view)
        self._conclude(view)
        if view.is_repeating:
            return
        self.catch_up(view.time, frame.camera)
        tracks = view.tracker.tracks
        verdicts = self._herd.name([self._passage(track) for track in tracks])
        self._reporter.identities(view.tracker.sweep_of(view.time), view.time, tracks, verdicts)
        if self.viewfinder.is_watched(frame.camera):
            marks = [
                Mark(track.predicted(frame.time), verdict.cow, verdict.tag, verdict.name)
                for track, verdict in zip(tracks, verdicts, strict=True)
                if not track.missed
            ]
            self.viewfinder.show(frame, marks)

    def _scale(self, frame: Frame, view: _View) -> list[Image]:
        """What was drawn for another picture must not stop the box, since only its page can take it back."""
        try:
            return self.models.detector.scale(
                frame, view.settings.torso_length, around_region(view.settings, frame.aspect)
            )
        except CoatprintError as error:
            if view.settings.torso_length == (given := self._given[frame.camera].torso_length):
                raise
            log.warning("Camera %s goes by its settings, and not by the page. %s", frame.camera, error)
            view.settings = view.settings.model_copy(update={"torso_length": given})
            return self._scale(frame, view)

    def _window(self, frame: Frame, view: _View, grey: Image) -> Window | None:
        view.carried = ()
        if not self.models.detector.likes_any_size:
            return around_region(view.settings, frame.aspect)
        if self.carries and view.size == frame.size:
            view.carried = view.tracker.carried(frame.time)
        cows = view.tracker.whereabouts(frame.time, view.carried)
        if view.carried:
            return around_cows(cows, view.settings, frame.aspect)
        return view.attention.window(frame.time, grey, cows, view.settings)

    def _conditions(self, view: _View, frame: Frame, track: Track) -> Conditions:
        is_night = view.daylight.is_night(frame, frame.time)
        celsius = self._thermometer.at(frame.time + self._reporter.skew)
        return Conditions(celsius, is_night, round(track.torso.heading % 360))

    def end_tracks(self, camera: str) -> None:
        """Record the cows in view of a camera that has stopped, or of a recording that is over."""
        self._conclude(self._views[camera], closing=True)

    def abandon_tracks(self, camera: str) -> None:
        """Leave the cows in view of an interrupted recording to the run that resumes it."""
        view = self._views[camera]
        for track in view.tracker.close():
            if not view.is_repeating:
                self._reporter.ended(track, UNKNOWN)

    def catch_up(self, time: float, camera: str | None = None) -> None:
        """Decide about newcomers who have not reached their next camera, and rounds that are over."""
        if self._herd.is_due(time) and not (self._storage and self._storage.is_resting):
            self.change(time, camera, lambda: self._herd.catch_up(time))

    def finish(self, is_over: bool) -> None:
        """Decide about all newcomers. Unless the traffic `is_over`, the roll is left to the next run."""
        if self._herd.is_due(math.inf):
            view = max(self._views.values(), key=lambda each: each.time)
            self.change(
                max(view.time, self._herd.last_seen),
                view.tracker.camera,
                lambda: self._herd.catch_up(math.inf, is_over),
            )

    def change(
        self, time: float, camera: str | None, decide: Callable[[], Sequence[Change]]
    ) -> Sequence[Change]:
        """Record and send what the herd decides, apart from any sighting."""
        recorded: Sequence[Change] = []
        with self._transaction():
            self._reporter.record(time, camera, changes := decide())
            self._database.commit()
            recorded = changes
        self.send()
        return recorded

    def edit(self, time: float, edit: Edit) -> str:
        """Store a person's edit, and say what was done. Call `follow_edit` before the next frame."""
        store, embedder = self._herd.store, self.models.embedder
        editor = Editor(store, embedder.spec.dimensions, embedder, time)
        try:
            with self._database:
                done, changes = editor.apply(edit)
                self._reporter.record(time, None, changes)
        except sqlite3.OperationalError:
            self._reload()
            raise
        except CoatprintError:
            store.count_crop_bytes()
            raise
        self._edited = editor.touched
        return done

    def follow_edit(self) -> None:
        """This is the slower half, so whoever asked for the edit does not wait for it."""
        edited, self._edited = self._edited, None
        if edited is not None:
            self._herd.refresh(edited)
            self._reporter.restore(self._herd.store)
            self.send()

    def _reload(self) -> None:
        self._herd.load(self.models.calibration, self.models.embedder.strangers)
        self._reporter.restore(self._herd.store)

    @contextmanager
    def _transaction(self, sightings: int = 0) -> Iterator[None]:
        """If the disk fails, a live box forgets what it could not store, and goes on from what it has."""
        try:
            with self._database:
                yield
        except sqlite3.OperationalError as error:
            if self._storage is None:
                raise
            self._database.rollback()
            self._storage.failed(error, sightings)
            self._reload()

    def send(self) -> None:
        with self._transaction():
            self._reporter.send()
        self.tag_checks = self._herd.tags.agreement()

    def _read_tags(self, view: _View) -> None:
        skew = self._reporter.skew
        for read_at, tag in self._reads.due(view.tracker.camera, view.time + skew):
            time = read_at - skew
            tracks = [*view.gone, *view.ended, *view.tracker.tracks]
            if torsos := {track.id: torso for track in tracks if (torso := track.place_at(time))}:
                self._reads.were_used = True
                with self._transaction():
                    if track := view.reader.attribute(torsos, tracks[-1].aspect):
                        self._reporter.record(
                            view.time, view.tracker.camera, self._herd.read_tag(track, tag, time)
                        )
                self.send()

    def _conclude(self, view: _View, closing: bool = False) -> None:
        """Record each track that has ended, and each part of a long stay that is full."""
        resume_from = view.tracker.oldest_start(view.time)
        ended, view.ended = view.tracker.close() if closing else view.ended, []
        long_stays = [track for track in view.tracker.tracks if track.seen - track.start >= PART_SECONDS]
        if (ended or long_stays or closing) and not view.is_repeating:
            # The herd, the record and the bookmark change together or not at all.
            verdicts: dict[Track, Verdict] = {}
            with self._transaction(len(ended) + len(long_stays)):
                decided = self._record(view, ended, long_stays)
                if view.bookmark:
                    view.bookmark.save(resume_from, view.time, finished=closing)
                self._database.commit()
                verdicts = decided  # An id that was not stored must not be heard of.
            self.send()
            for track in ended:
                self._reporter.ended(track, verdicts.get(track, UNKNOWN))
                view.gone.append(replace(track, coat=Coat()))
                view.gone[-1].path = track.path
        for track in long_stays:
            track.begin_next_part()

    def _record(self, view: _View, ended: list[Track], long_stays: list[Track]) -> dict[Track, Verdict]:
        pending = {track: self._passage(track, new_id()) for track in (*ended, *view.tracker.tracks)}
        verdicts = {}
        for track in (*ended, *long_stays):
            if view.bookmark and view.bookmark.has_counted(track.start):
                continue
            final = track in ended
            changes = self._herd.conclude(pending.pop(track), list(pending.values()), final)
            self._reporter.record(view.time, track.camera, changes, track, final)
            verdicts[track] = next(change.verdict for change in changes if isinstance(change, Sighted))
        return verdicts

    def _passage(self, track: Track, sighting: str = "") -> Passage:
        times = track.start, track.seen, track.arrived
        stay = Stay(sighting, track.id, track.camera, *times, track.footage, self._reporter.skew)
        return Passage(stay, track.coat, track.travelled >= WALKED)


def _crop(frame: Frame, tracker: Tracker, track: Track) -> Image | None:
    return take_crop(frame, track, tracker.neighbours(track, frame.time), tracker.sure_score)
