"""Whole pictures with the cows in them marked, whichever tool marked them."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from coatprint.errors import CoatprintError
from coatprint.inference.manifest import Boxes
from coatprint.tracking.geometry import Size, Torso
from coatprint_training.data.files import SPLITS, TEST, TRAIN, VAL, is_model_labelled

WHOLE_COW = 0.75  # An upright box is taken to hold her head and neck too, and this share of it her torso.

Kind = Boxes | Literal["ignored"]  # A cow may or may not be in an ignored box, so it is not judged.


class Label(NamedTuple):
    torso: Torso  # An upright box has heading 0, and its width in the picture as its length.
    kind: Kind


class BadLabel(Exception):
    """Says what is wrong with one label, but not where it is."""


@dataclass
class Marked:
    path: Path
    size: Size
    hash: int
    split: int | None
    labels: list[Label] = field(default_factory=list)
    torso_length: tuple[float, float] | None = None  # Its camera's own, if the labels give that.

    @property
    def cows(self) -> list[Label]:
        return [label for label in self.labels if label.kind != "ignored"]

    def add(self, in_pixels: Torso, kind: Kind) -> None:
        if not np.isfinite(in_pixels).all() or min(in_pixels[2:4]) < 1:
            raise BadLabel("the box has no size")
        width, height = self.size
        reach = max(in_pixels[2:4]) / 2
        if not (-reach < in_pixels.x < width + reach and -reach < in_pixels.y < height + reach):
            raise BadLabel(f"the box lies outside the {width}x{height} picture")
        if kind in ("headed", "rotated") and in_pixels.width > in_pixels.length:
            # Her long side is her axis, and the angle of the short one says nothing about her head.
            x, y, width_, length, heading = in_pixels
            in_pixels, kind = Torso(x, y, length, width_, heading + 90), "rotated"
        self.labels.append(Label(in_pixels._replace(heading=in_pixels.heading % 360).scaled(1 / width), kind))


@dataclass(frozen=True)
class FrameSet:
    frames: list[Marked]
    boxes: Boxes  # What a detector can learn from them.
    model_labelled: bool

    @classmethod
    def of(cls, frames: list[Marked], root: Path) -> "FrameSet":
        kinds = [label.kind for frame in frames for label in frame.cows]
        if 0 < kinds.count("upright") < len(kinds):
            odd = next(frame for frame in frames if any(label.kind == "upright" for label in frame.labels))
            raise CoatprintError(f"{odd.path} has an upright box among rotated ones. Mark all cows one way.")
        _settle_splits(frames)
        data = cls(
            frames,
            "upright" if "upright" in kinds else "headed" if "headed" in kinds else "rotated",
            is_model_labelled({frame.path.parent for frame in frames}),
        )
        for split, name in enumerate(SPLITS):
            if not any(frame.cows for frame in data.split(split)):
                raise CoatprintError(
                    f"{root} has no marked cow for its {name} split. "
                    "Mark a dozen pictures, and move away those that nobody has marked."
                )
        return data

    def split(self, split: int) -> list[Marked]:
        return [frame for frame in self.frames if frame.split == split]

    def torso_length(self) -> float:
        """Return the usual share of a picture's width."""
        lengths = [max(label.torso[2:4]) for frame in self.split(TRAIN) for label in frame.cows]
        return round(float(np.median(lengths)) * (WHOLE_COW if self.boxes == "upright" else 1), 3)

    def digest(self) -> str:
        facts = [(frame.hash, frame.split, frame.labels) for frame in self.frames]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _settle_splits(frames: list[Marked]) -> None:
    """What is reported on never also chooses the model, so a lone `val` is the test."""
    given = {frame.split for frame in frames}
    for frame in frames:
        frame.split = TEST if frame.split == VAL and TEST not in given else frame.split or TRAIN
    for missing in [each for each in (TEST, VAL) if all(frame.split != each for frame in frames)]:
        for with_cows in (True, False):
            left = [frame for frame in frames if frame.split == TRAIN and bool(frame.cows) == with_cows]
            # In blocks, because neighbouring frames are almost the same picture.
            block = max(1, min(len(left) // 28, 50))
            for index, frame in enumerate(left):
                if index // block % 7 == (3 if missing == TEST else 2):
                    frame.split = missing
