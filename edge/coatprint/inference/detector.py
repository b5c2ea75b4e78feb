"""Finds torsos: scales pictures to the size that the model knows, and merges its cells' votes."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import bundle_for
from coatprint.inference.runner import load_runner
from coatprint.tracking.geometry import Detection, Size, Torso, covered

MAX_BATCH = 4  # Larger batches gain nothing on a CPU, and their buffers are kept for good.
MAX_INPUT_PIXELS = 4096 * 2304
SIZE_SPAN = 1.6  # One pass finds torsos that differ in length by this factor, besides the hint's own error.
VOTERS = 3  # A score is the mean of this many cells. Clutter seldom convinces several.
MIN_SHRINK = 0.95
SAME_COW = 0.35  # Torsos are solid, so a box that overlaps a better one this much is a second find of her.


class Detector:
    def __init__(self, models: Path | None = None) -> None:
        bundle = bundle_for("detector", models)
        assert bundle.manifest.detector
        self.spec = bundle.manifest.detector
        side = 3 * self.spec.size_multiple
        self._run = load_runner(bundle, self.spec, MAX_BATCH, (side, side), values=7)

    def scale(
        self, grey: Callable[[Size], Image], size: Size, torso_length: tuple[float, float]
    ) -> list[Image]:
        """Return the picture at each size that must be searched: one, unless the view is steeply tilted.

        `grey` gives the picture, whose own size is `size`, at any other.
        """
        far, near = torso_length
        passes = max(1, math.ceil(math.log(near / far) / math.log(SIZE_SPAN)))
        lengths = [far * (near / far) ** ((index + 0.5) / passes) for index in range(passes)]
        sizes = [self._size(self.spec.torso_pixels / length, size[1] / size[0]) for length in lengths]
        if math.prod(sizes[0]) > MAX_INPUT_PIXELS:
            raise CoatprintError(
                f"A {size[0]}x{size[1]} picture is too tall for a torso length of {far}. Check both."
            )
        return [grey(each) for each in sizes]

    def _size(self, width: float, aspect: float) -> Size:
        """Shrink a little further where that saves a whole strip of padding."""
        sides = np.array([width, width * aspect])
        fits = 1 - sides % self.spec.size_multiple / sides
        width = math.floor(width * min(fits[fits >= MIN_SHRINK], default=1) + 1e-6)
        return width, max(1, round(width * aspect))

    def __call__(self, pictures: Sequence[Sequence[Image]]) -> list[list[Detection]]:
        """Return the torsos, weak ones included, in each picture from `scale`."""
        by_shape: dict[tuple[int, ...], list[tuple[int, Image]]] = defaultdict(list)
        for index, scales in enumerate(pictures):
            for scaled in scales:
                by_shape[scaled.shape].append((index, scaled))
        found: list[list[Detection]] = [[] for _ in pictures]
        for (height, width), batch in by_shape.items():
            padding = (0, -height % self.spec.size_multiple, 0, -width % self.spec.size_multiple)
            padded = [cv2.copyMakeBorder(scaled, *padding, cv2.BORDER_REPLICATE) for _, scaled in batch]
            for (index, _), cells in zip(batch, self._run(np.stack(padded)[..., None]), strict=True):
                found[index] += read_cells(cells, (width, height), self.spec.weak_score)
        return [
            [each for each in without_repeats(scored) if each.score >= self.spec.weak_score]
            for scored in found
        ]


def read_cells(cells: Floats, size: Size, min_score: float) -> list[Detection]:
    """Merge the cells that point at the same centre. Their mean is steadier than the best alone."""
    cells = cells[cells[:, 5] >= min_score / 2]
    detections = []
    while len(cells) and (best := cells[cells[:, 5].argmax()])[5] >= min_score:
        agree = np.hypot(*(cells[:, :2] - best[:2]).T) <= best[3] / 2
        votes, cells = cells[agree], cells[~agree]
        weights = votes[:, 5] ** 2 / (votes[:, 5] ** 2).sum()
        x, y, length, width = (weights @ votes[:, :4] / size[0]).tolist()
        turns = (votes[:, 4] - best[4] + 90) % 360 - 90  # 90 and more: the cell has her the other way round.
        ahead = float(weights @ np.where(turns < 90, votes[:, 6], 1 - votes[:, 6]))
        heading = float(best[4] + weights @ ((turns + 90) % 180 - 90)) + 180 * (ahead < 0.5)
        score = float(np.sort(votes[:, 5])[-VOTERS:].sum()) / VOTERS
        if 0 <= x <= 1 and 0 <= y <= size[1] / size[0]:
            detections.append(
                Detection(Torso(x, y, length, width, heading % 360), score, max(ahead, 1 - ahead))
            )
    return detections


def without_repeats(detections: Sequence[Detection]) -> list[Detection]:
    """Drop second finds of a cow, and doubt a torso that lies where a better one has her body or head."""
    kept: list[Detection] = []
    for detection in sorted(detections, key=lambda each: -each.score):
        pairs = ((detection.torso, better.torso) for better in kept)
        if all(max(covered(*pair), covered(*pair[::-1])) < SAME_COW for pair in pairs):
            taken = sum(covered(detection.torso, _with_head(better.torso)) for better in kept)
            kept.append(detection._replace(score=detection.score * max(0, 1 - taken)))
    return kept


def _with_head(torso: Torso) -> Torso:
    cos, sin = torso.direction()
    reach = torso.length / 2
    return Torso(torso.x + cos * reach / 2, torso.y + sin * reach / 2, torso.length + reach, *torso[3:])
