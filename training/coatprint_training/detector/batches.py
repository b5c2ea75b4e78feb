"""Batches for a detector from marked pictures: square windows at random places, scales and turns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import as_grey
from coatprint.inference.manifest import Boxes
from coatprint.pictures import read_picture
from coatprint.tracking.geometry import Torso, cut_out, resize
from coatprint_training.data.frames import Label, Marked
from coatprint_training.detector import anchors, loss, simulated
from coatprint_training.runs import Settings

WINDOW = 2.5  # torso lengths
SCALE_SPREAD = 0.45  # In logarithms. A camera's hint may be a third off, and cows differ.
WINDOWS_A_PICTURE = 2  # Decoding costs more than cutting.


@dataclass(frozen=True)
class Batches:
    frames: list[Marked]
    settings: Settings

    def __call__(self, rng: Rng, steps: Iterator[int]) -> Iterator[Sequence[Floats]]:
        # A box's few frames would make it forget all that they do not show, so simulated ones go with them.
        examples, drawn = self._examples(rng), self.settings.batch // 4 * (self.settings.method == "adapted")
        rehearsal = simulated.batches(rng, steps, drawn)
        for _ in steps:
            real = zip(*(next(examples) for _ in range(self.settings.batch - drawn)), strict=True)
            batch = [np.stack(each) for each in real]
            yield (
                [np.concatenate(pair) for pair in zip(batch, next(rehearsal), strict=True)]
                if drawn
                else batch
            )

    def _examples(self, rng: Rng) -> Iterator[tuple[Image, Floats]]:
        settings, paper = self.settings, self.settings.recipe == "paper"
        side = round(WINDOW * (anchors if paper else loss).TORSO_PIXELS)
        while True:
            frame = self.frames[rng.integers(len(self.frames))]
            picture = read_picture(str(frame.path))
            picture = picture if paper else as_grey(picture)
            length = math.sqrt(math.prod(frame.torso_length)) if frame.torso_length else settings.torso_length
            assert length
            for _ in range(WINDOWS_A_PICTURE):
                image, labels = window(rng, picture, frame.labels, settings.boxes, length, side)
                if paper:
                    yield image, anchors.targets(labels, side, settings.boxes)
                else:
                    yield image[..., None], loss.targets(labels, (side, side))


def window(
    rng: Rng, picture: Image, labels: Sequence[Label], boxes: Boxes, torso_length: float, side: int
) -> tuple[Image, list[Label]]:
    span = WINDOW * torso_length * math.exp(rng.uniform(-SCALE_SPREAD, SCALE_SPREAD))
    aspect, upright = picture.shape[0] / picture.shape[1], boxes == "upright"
    x, y = rng.uniform(0, (1, aspect))
    if labels and rng.random() < 0.6:  # Most of a picture is often floor.
        x, y = labels[int(rng.integers(len(labels)))].torso[:2] + rng.uniform(-0.4, 0.4, 2) * span
    # Mostly inside the picture, as the runtime will see it.
    x, y = (
        np.clip(at, min(0.4 * span, end / 2), max(end - 0.4 * span, end / 2))
        for at, end in ((x, 1), (y, aspect))
    )
    # An upright box survives only quarter turns.
    turn = 90 * rng.integers(4) * (rng.random() < 0.5) + (
        0 if upright else rng.uniform(-45, 45) * (rng.random() < 0.5)
    )
    view = Torso(float(x), float(y), span, span, float(turn))
    width = min(picture.shape[1], math.ceil(side / span))
    small = resize(picture, (width, max(1, round(width * aspect))))
    image, (cos, sin) = cut_out(small, view, (side, side), fill=int(rng.integers(160))), view.direction()
    mirrored, seen = rng.random() < 0.5, []
    for torso, kind in labels:
        dx, dy, heading = (torso.x - view.x) / span, (torso.y - view.y) / span, torso.heading - view.heading
        along, length, width_ = dx * cos + dy * sin, torso.length / span, torso.width / span
        if upright:
            length, width_, heading = (width_, length, 0) if turn % 180 else (length, width_, 0)
        elif mirrored:
            heading = 180 - heading
        seen.append(
            Label(
                Torso(
                    0.5 + (-along if mirrored else along), 0.5 + dy * cos - dx * sin, length, width_, heading
                ),
                kind,
            )
        )
    return _relit(rng, image[:, ::-1] if mirrored else image), seen


def _relit(rng: Rng, image: Image) -> Image:
    """Other times of day: dark and grainy, washed out, or in patches of sun."""
    size = image.shape[1::-1]
    light = cv2.resize(
        np.exp(rng.normal(rng.normal(-0.15, 0.45), rng.uniform(0, 0.35), (3, 3))).astype(np.float32), size
    )
    levels: Floats = (image.astype(np.float32) / 255) ** math.exp(rng.normal(0, 0.25))
    levels *= light if image.ndim == 2 else light[..., None] * np.exp(rng.normal(0, 0.08, 3))
    if rng.random() < 0.25:
        levels = cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.4, 1.2))
    levels += rng.uniform(0, 0.015) * rng.standard_normal(image.shape, np.float32)
    return np.asarray(np.clip(levels * 255, 0, 255), np.uint8)
