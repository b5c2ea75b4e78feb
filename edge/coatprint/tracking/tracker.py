"""Joins one camera's detections into tracks, by motion, heading and appearance."""

import itertools
import math
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.tracking.coat import Coat
from coatprint.tracking.geometry import Detection, Torso, covered, cut_out, enclosed, in_view, inside, turn
from coatprint.tracking.track import LONG_GAP, Track, head_log_odds

# Seconds that a track outlives its last detection.
BRIEF_PATIENCE = 0.7  # Not yet confirmed, or walking out of view.
MOVING_PATIENCE = 3.0
STANDING_PATIENCE = 10.0
SWEEP_SECONDS = 0.5  # All cows are looked for this often, as each then gets an `identity`.
RETRY_SECONDS = 0.9  # Since she was seen, in which a missed cow is looked for in every frame.
RUNNING_SPEED = 1.2  # torso lengths a second
TAKEN = 0.35  # A find that lies this far on a tracked cow is no other cow.
UNLIKE = 0.55  # A thumbnail distance that one cow does not reach.
WHOLE_PICTURE = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))


class Tracker:
    def __init__(
        self,
        camera: str,
        id_prefix: str,
        sure_score: float,
        region: Sequence[tuple[float, float]] | None = None,
        source: str = "",
        phase: float = 0,
    ) -> None:
        """`source` begins the name of its footage. `phase` shifts its sweeps by a share of one."""
        self.camera, self._source, self._phase = camera, source, phase
        self._ids = (f"{id_prefix}-{number}" for number in itertools.count(1))
        self.sure_score = sure_score
        self._time, self._footage = math.inf, ""
        self.region = region
        self._tracks: list[Track] = []
        self._outside_region: list[Torso] = []

    @property
    def tracks(self) -> list[Track]:
        """The confirmed tracks, also those that were missed in the last frame."""
        return [track for track in self._tracks if track.confirmed]

    def sweep_of(self, time: float) -> int:
        """Sweeps go by the clock, so they fall on the same frames wherever in a recording a run begins."""
        return math.floor((time + 0.01) / SWEEP_SECONDS + self._phase)

    def carried(self, time: float) -> list[Track]:
        """Return those who can wait for the next sweep: they go as predicted, or were missed for long."""
        if time < self._time or self.sweep_of(time) != self.sweep_of(self._time):
            return []
        return [track for track in self._tracks if self._is_settled(track, time)]

    def can_carry(self, time: float) -> bool:
        """Tell whether this frame need not be looked at."""
        return 0 < len(self.carried(time)) == len(self._tracks)

    def at_rest(self) -> list[Torso] | None:
        """Return where all cows are, unless one of them moves or is in doubt."""
        tracks = self._tracks
        if all(e.confirmed and not e.missed and e.is_at_rest for e in tracks):
            return [each.torso for each in tracks]
        return None

    def _is_settled(self, track: Track, time: float) -> bool:
        expected = track.predicted(time)
        if track.missed:
            return time - track.seen > RETRY_SECONDS or not self._watches(expected, track.aspect)
        wants_crop = track.coat.is_wanting and in_view(expected, track.aspect) > 0.95
        return track.steady and track.confirmed and not (wants_crop or track.speed > RUNNING_SPEED)

    def whereabouts(self, time: float, carried: Collection[Track] = ()) -> list[Torso]:
        """Return where each cow may be who is not carried. She has walked on, or halted."""
        sought = [track for track in self._tracks if track not in carried]
        return [
            torso for track in sought for torso in (track.torso, track.predicted(time))
        ] + self._outside_region

    def oldest_start(self, default: float) -> float:
        return min((track.start for track in self._tracks), default=default)

    def neighbours(self, track: Track, time: float) -> list[Torso]:
        """Return where all other cows are, or are thought to be."""
        return [other.predicted(time) for other in self._tracks if other is not track] + self._outside_region

    def update(
        self, time: float, detections: Sequence[Detection], grey: Image, carried: Collection[Track] = ()
    ) -> list[Track]:
        """Take the next frame, as a small grey picture, and return the tracks that have ended.

        The `carried` were not looked for, so a find on one shows only a part of her, unless she was missed.
        """
        if time < self._time:
            self._footage = self._source + secrets.token_hex(8)
        self._time, aspect = time, grey.shape[0] / grey.shape[1]
        detections = [self._oriented(each, time) if each.upright else each for each in detections]
        unsought = [track.predicted(time) for track in carried if not track.missed]
        detections = [e for e in detections if all(covered(e.torso, cow) <= TAKEN for cow in unsought)]
        watched = [each for each in detections if self._watches(each.torso, aspect)]
        self._outside_region = [
            e.torso for e in detections if e not in watched and e.score >= self.sure_score
        ]
        thumbnails = [_thumbnail(grey, each.torso) for each in watched]
        # After a stall, a clock step or a change of view, the cow in an old place may be another.
        ended = self._drop(
            [
                t
                for t in self._tracks
                if t.aspect != aspect or not 0 < time - t.seen <= self._patience(t, time) + BRIEF_PATIENCE
            ]
        )

        pairs = [
            (cost, track, index)
            for track in self._tracks
            if track.missed or track not in carried
            for index, detection in enumerate(watched)
            if (cost := self._cost(track, time, detection, thumbnails[index])) is not None
        ]
        free = set(range(len(watched)))
        for _, track, index in sorted(pairs, key=lambda pair: pair[0]):
            if index in free and track.seen < time:
                free.remove(index)
                track.follow(time, watched[index], thumbnails[index], self.sure_score)
        for track in self._tracks:
            track.missed = track.seen < time and (track.missed or track not in carried)

        for index in sorted(free):
            found = watched[index]
            taken = (
                covered(found.torso, track.torso) > TAKEN for track in self._tracks if track.seen == time
            )
            if found.score >= self.sure_score and not any(taken):
                track = Track(
                    next(self._ids),
                    self.camera,
                    self._footage,
                    aspect,
                    found.torso,
                    time,
                    found.score,
                    thumbnails[index],
                )
                track.conviction = found.score - self.sure_score
                track.head_evidence = 0.5 * head_log_odds(found)
                self._tracks.append(track)
        return ended + self._drop([track for track in self._tracks if self._is_gone(track, time)])

    def close(self) -> list[Track]:
        return self._drop(self._tracks)

    def split(self, track: Track) -> Track:
        """End a track whose coat has turned into another cow's, and go on with her under a new id."""
        last_agreed, first_other = track.coat.shots[-1].time, track.coat.strays[0].time
        successor = replace(track, id=next(self._ids), coat=Coat(track.coat.strays), travelled=0.0)
        successor.path = [point for point in track.whole_path() if point[0] >= first_other]
        track.path = [point for point in track.path if point[0] <= last_agreed] or track.path[:1]
        successor.arrived = successor.start
        track.seen, track.torso = max(last_agreed, track.start), track.path[-1][1]
        track.coat = Coat(track.coat.shots)
        self._tracks[self._tracks.index(track)] = successor
        return successor

    def _oriented(self, detection: Detection, time: float) -> Detection:
        """Give an upright box the axis of the track that it lies on."""
        box = detection.torso
        track = min(self._tracks, key=lambda each: each.predicted(time).distance(box), default=None)
        if track is None or track.predicted(time).distance(box) > track.torso.length / 2:
            return detection
        return detection._replace(torso=enclosed(box, track.course()))

    def _drop(self, tracks: Sequence[Track]) -> list[Track]:
        ended = [track for track in self.tracks if track in tracks]
        self._tracks = [track for track in self._tracks if track not in tracks]
        return ended

    def _watches(self, torso: Torso, aspect: float) -> bool:
        return inside(self.region or WHOLE_PICTURE, torso.x, torso.y / aspect)

    def _patience(self, track: Track, time: float) -> float:
        if not track.confirmed:
            return BRIEF_PATIENCE
        if not track.moving:
            return STANDING_PATIENCE
        return MOVING_PATIENCE if self._watches(track.predicted(time), track.aspect) else BRIEF_PATIENCE

    def _is_gone(self, track: Track, time: float) -> bool:
        mostly_weak = not track.confirmed and time - track.start > MOVING_PATIENCE
        return mostly_weak or time - track.seen > self._patience(track, time)

    def _cost(self, track: Track, time: float, detection: Detection, thumbnail: Floats) -> float | None:
        """Return how badly a detection fits a track, or None if it cannot be her."""
        last, found, elapsed = track.torso, detection.torso, time - track.seen
        if detection.score < self.sure_score and not self._watches(track.predicted(time), track.aspect):
            return None  # She has walked out of view, and her rump must not draw her back.
        # While unseen she may have walked on or halted, so anywhere between the two will do.
        stride = track.velocity * elapsed
        progress = min(max(((found.centre - last.centre) / stride).real, 0), 1) if stride else 0
        error = last.towards(found.centre - progress * stride)
        # Cows surge forwards but hardly step sideways, which is what keeps neighbours apart.
        reach_along = min(0.3 + (2.5 if track.hits == 1 else 0.6) * elapsed, 0.9)
        reach_across = min(0.22 + 0.15 * elapsed, 0.36)
        miss = math.hypot(error.real / reach_along, error.imag / reach_across)
        twist = abs(turn(2 * last.heading, 2 * found.heading)) / 2 / min(40 + 30 * elapsed, 70)
        growth = abs(math.log(found.length / last.length)) / 0.55
        if max(miss, twist, growth) > 1:
            return None

        same_way = track.faces_same_way(found)
        unlike = float(np.square(track.thumbnail - (thumbnail if same_way else thumbnail[::-1])).sum()) / 2
        if (
            elapsed > LONG_GAP
            and unlike > UNLIKE
            and min(in_view(t, track.aspect) for t in (last, found)) > 0.9
        ):
            return None
        halted = (1 - progress) * min(1, track.speed * elapsed)
        reversal = 0 if same_way else detection.head_certainty - 0.5
        doubt = (detection.score < self.sure_score) + (not track.confirmed) + min(elapsed, 1)
        return float(miss + halted + unlike + reversal + 0.5 * (twist + growth + doubt))


def _thumbnail(grey: Image, torso: Torso) -> Floats:
    """Return her markings in a few numbers: near unit length for a patched coat, near zero for a plain one.

    Reversing the vector turns her round.
    """
    patch = cv2.resize(cut_out(grey, torso.grown(0.85), (32, 12)), (8, 3), interpolation=cv2.INTER_AREA)
    levels = patch.ravel().astype(np.float32)
    mean = cv2.mean(patch)[0]
    markings: Floats = levels - mean
    return markings / math.hypot(cv2.norm(markings), 0.5 * mean + 20)
