"""The teacher's finds in a few frames, cleaned by the box's tracker into labels."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from coatprint import clips
from coatprint.arrays import Image
from coatprint.frame import Still, as_grey
from coatprint.inference.detector import Detector
from coatprint.pictures import read_picture
from coatprint.tracking.crops import MIN_HEAD_EVIDENCE
from coatprint.tracking.geometry import Detection, Torso, covered, turn
from coatprint.tracking.track import Track
from coatprint.tracking.tracker import Tracker
from coatprint_training.architectures import load_model
from coatprint_training.data.frames import Kind, Label
from coatprint_training.detector.evaluation import in_torch
from coatprint_training.teacher.model import Teacher
from coatprint_training.teacher.training import SHIPPED

MIRRORS = ((1, 1), (-1, -1), (-1, 1), (1, -1))  # A still is seen in each, as if they were frames.
LENIENCE = 0.12  # A find that holds from frame to frame needs this much less score than one alone.
_SAME_COW = 0.5


class Labeller:
    def __init__(self, backbone: str | None = None) -> None:
        thresholds = SHIPPED.metrics()["thresholds"]
        self._sure = thresholds["sure_score"]
        teacher = load_model(SHIPPED, backbone)
        assert isinstance(teacher, Teacher)
        teacher.looks_twice = False  # Here each frame is seen in another mirror.
        self._detector: Detector = in_torch(teacher, thresholds["weak_score"], quick=True)

    def still(self, path: Path, torso_length: tuple[float, float]) -> tuple[Image, list[Label]]:
        picture = _shrunk(read_picture(str(path)), torso_length)
        found = [self._find(picture, torso_length, mirror) for mirror in MIRRORS]
        tracks = self._follow([(0.2 * index, picture) for index in range(len(found))], found)
        labels = [Label(track.torso, _kind(track)) for track in tracks]
        return picture, labels + _doubts(
            [each for finds in found for each in finds], labels, found, self._sure
        )

    def clip(
        self, frames: Sequence[tuple[float, Image]], torso_length: tuple[float, float]
    ) -> list[list[Label]]:
        """Return the labels of each frame."""
        # Nothing moved during a long gap, but a track would not outlive it.
        gaps = np.diff([time for time, _ in frames], prepend=frames[0][0] if frames else 0)
        times = np.cumsum(np.where(gaps < clips.MAX_GAP, gaps, clips.SPACING)).tolist()
        frames = [(time, picture) for time, (_, picture) in zip(times, frames, strict=True)]
        found = [
            self._find(picture, torso_length, MIRRORS[index % len(MIRRORS)])
            for index, (_, picture) in enumerate(frames)
        ]
        tracks, labelled = self._follow(frames, found), []
        for (time, _), finds in zip(frames, found, strict=True):
            labels = []
            for track in tracks:
                expected = track.place_at(time) or track.predicted(time)
                torso = max(
                    (each.torso for each in finds), key=lambda each: covered(expected, each), default=None
                )
                if torso is None or covered(expected, torso) < _SAME_COW:
                    # She is there, though this frame does not show how.
                    labels.append(Label(expected, "ignored"))
                else:  # The track has walked, and knows her head better than one frame does.
                    is_reversed = abs(turn(expected.heading, torso.heading)) > 90
                    labels.append(Label(torso.reversed() if is_reversed else torso, _kind(track)))
            labelled.append(labels + _doubts(finds, labels, found, self._sure))
        return labelled

    def _find(
        self, picture: Image, torso_length: tuple[float, float], mirror: tuple[int, int]
    ) -> list[Detection]:
        (across, down), aspect = mirror, picture.shape[0] / picture.shape[1]
        mirrored = Still(np.ascontiguousarray(picture[::down, ::across]))
        (found,) = self._detector([self._detector.scale(mirrored, torso_length)])

        def restored(torso: Torso) -> Torso:
            cos, sin = torso.direction()
            return torso._replace(
                x=0.5 + across * (torso.x - 0.5),
                y=aspect / 2 + down * (torso.y - aspect / 2),
                heading=math.degrees(math.atan2(down * sin, across * cos)) % 360,
            )

        return [each._replace(torso=restored(each.torso)) for each in found]

    def _follow(self, frames: Sequence[tuple[float, Image]], found: Sequence[list[Detection]]) -> list[Track]:
        tracker, tracks = Tracker("", "", self._sure - LENIENCE), []
        for (time, picture), finds in zip(frames, found, strict=True):
            tracks += tracker.update(time, finds, as_grey(picture))
        return tracks + tracker.close()


def _kind(track: Track) -> Kind:
    return "headed" if track.head_evidence >= MIN_HEAD_EVIDENCE else "rotated"


def _doubts(
    finds: Iterable[Detection], labels: list[Label], found: Sequence[list[Detection]], sure: float
) -> list[Label]:
    """A find that made no track is taught as floor only if it was a flicker. Otherwise it is left open."""
    doubts: list[Label] = []
    for find in finds:
        if all(covered(find.torso, label.torso) < _SAME_COW for label in labels + doubts):
            frames = sum(any(covered(find.torso, other.torso) > 0.2 for other in each) for each in found)
            if frames > 1 or find.score >= sure:
                doubts.append(Label(find.torso, "ignored"))
    return doubts


def _shrunk(picture: Image, torso_length: tuple[float, float]) -> Image:
    return Still(picture).bgr(clips.kept_size(Still(picture).size, torso_length))
