"""Finds torsos: scales pictures to the size that the model knows, and reads boxes from its cells."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.frame import Picture
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.fitting import Placement, fitted, placement
from coatprint.inference.manifest import DetectorSpec
from coatprint.inference.runner import LARGE_SIDE, Runner
from coatprint.tracking.geometry import WHOLE, Detection, Size, Torso, Window, covered

SIZE_SPAN = 1.6  # One pass finds torsos that differ in length by this factor, besides the hint's own error.
VOTERS = 3  # A score is the mean of this many cells. Clutter seldom convinces several.
MIN_SHRINK = 0.95
MAX_BOXES = 1000  # Of one picture, before repeats are dropped.
SAME_COW = 0.35  # Torsos are solid, so a box that overlaps a better one this much is a second find of her.
SAME_COW_UPRIGHT = 0.6  # Upright boxes of cows who stand aslant, flank to flank, overlap by half.


class _Search(NamedTuple):
    picture: int
    size: Size  # Of the whole scaled picture.
    origin: tuple[int, int]
    given: Image


class Detector:
    def __init__(self, spec: DetectorSpec, runner: Runner) -> None:
        self.spec, self.runner = spec, runner

    @classmethod
    def load(cls, bundle: Bundle, devices: Devices) -> "Detector":
        assert bundle.manifest.detector
        return cls(bundle.manifest.detector, devices.load(bundle, bundle.manifest.detector))

    @property
    def likes_any_size(self) -> bool:
        """A GPU prepares for each shape that it meets, and gains little from a small one."""
        return not (self.spec.size or self.runner.on_gpu)

    def scale(
        self, picture: Picture, torso_length: tuple[float, float], window: Window = WHOLE
    ) -> list[Image]:
        """Return the picture at each size that must be searched: one, unless the view is steeply tilted.

        What a search of the `window` would not see may be left black.
        """
        width, height = picture.size
        if self.spec.torso_pixels is None:
            place = placement(self.spec, picture.size)
            factor = max(place.width / width, place.height / height)
            sizes = [(max(1, round(width * factor)), max(1, round(height * factor)))]
        else:
            far, near = torso_length
            passes = max(1, math.ceil(math.log(near / far) / math.log(SIZE_SPAN)))
            lengths = [far * (near / far) ** ((index + 0.5) / passes) for index in range(passes)]
            sizes = [self._size(self.spec.torso_pixels / length, height / width) for length in lengths]
        if max(sizes[0]) > max(LARGE_SIDE, *(self.spec.size or ()), 0):
            raise CoatprintError(
                f"A {width}x{height} picture is too tall or wide for a torso length of {torso_length[0]}. "
                "Check both."
            )
        return [self._scaled(picture, each, window) for each in sizes]

    def _scaled(self, picture: Picture, size: Size, window: Window) -> Image:
        (width, height), is_grey = size, self.spec.colour == "grey"
        if window == WHOLE or self.spec.size:
            return picture.grey(size) if is_grey else picture.bgr(size)
        # A smaller window inside this one is widened too, and must not reach the black.
        spare = self.spec.size_multiple / 2 / np.array(size)
        wider = Window(*(window[:2] - spare), *(window[2:] + spare)).within(WHOLE)
        rows, columns = wider.pixels(size)
        part = picture.part(
            Window(columns.start / width, rows.start / height, columns.stop / width, rows.stop / height)
        )
        scaled = np.zeros((height, width) if is_grey else (height, width, 3), np.uint8)
        scaled[rows, columns] = self._scaled(part, scaled[rows, columns].shape[1::-1], WHOLE)
        return scaled

    def _size(self, width: float, aspect: float) -> Size:
        """Shrink a little further where that saves a whole strip of padding."""
        sides = np.array([width, width * aspect])
        fits = 1 - sides % self.spec.size_multiple / sides
        width = math.floor(width * min(fits[fits >= MIN_SHRINK], default=1) + 1e-6)
        return width, max(1, round(width * aspect))

    def __call__(
        self, pictures: Sequence[Sequence[Image]], windows: Sequence[Window | None] | None = None
    ) -> list[list[Detection]]:
        """Return the torsos, weak ones included, in each picture from `scale`, or in its window."""
        return list(self.each(pictures, windows or [WHOLE] * len(pictures)))

    def each(
        self, pictures: Sequence[Sequence[Image]], windows: Sequence[Window | None]
    ) -> Iterator[list[Detection]]:
        """Yield the same as soon as it is known."""
        by_shape: dict[tuple[int, ...], list[_Search]] = defaultdict(list)
        for index, (scales, window) in enumerate(zip(pictures, windows, strict=True)):
            if window is None:
                continue
            for scaled in scales:
                size = scaled.shape[1], scaled.shape[0]
                rows, columns = (WHOLE if self.spec.size else window).pixels(size, self.spec.size_multiple)
                given = self._input(scaled[rows, columns])
                by_shape[given.shape].append(_Search(index, size, (columns.start, rows.start), given))
        found: list[list[Detection]] = [[] for _ in pictures]
        outputs = self.runner.each([np.stack([each.given for each in batch]) for batch in by_shape.values()])
        batches = deque(by_shape.values())  # In the order of their first pictures.
        for index, scored in enumerate(found):
            while batches and batches[0][0].picture <= index:
                for search, cells in zip(batches.popleft(), next(outputs), strict=True):
                    cells[:, :2] += search.origin
                    found[search.picture] += self._read(cells, search.size)
            yield [each for each in without_repeats(scored) if each.score >= self.spec.weak_score]

    def sure(self, picture: Picture, torso_length: tuple[float, float]) -> list[Detection]:
        (found,) = self([self.scale(picture, torso_length)])
        return [each for each in found if each.score >= self.spec.sure_score]

    def _input(self, scaled: Image) -> Image:
        if self.spec.size:
            return fitted(self.spec, scaled)
        below, right = (-side % self.spec.size_multiple for side in scaled.shape[:2])
        return np.atleast_3d(cv2.copyMakeBorder(scaled, 0, below, 0, right, cv2.BORDER_REPLICATE))

    def _read(self, cells: Floats, size: Size) -> list[Detection]:
        spec = self.spec
        if spec.size:
            cells = _in_picture(cells[cells[:, 5] >= spec.weak_score / 2], placement(spec, size), size)
        if spec.boxes == "headed":
            return read_cells(cells, size, spec.weak_score)
        return read_boxes(cells, size, spec.weak_score, upright=spec.boxes == "upright")


def _in_picture(cells: Floats, place: Placement, size: Size) -> Floats:
    """Undo the fitting of a picture, which may have stretched lengths and angles."""
    x, y, length, width, heading, *scores = cells.T
    across, down = size[0] / place.width, size[1] / place.height
    cos, sin = np.cos(np.radians(heading)), np.sin(np.radians(heading))
    box = (
        (x - place.left) * across,
        (y - place.top) * down,
        length * np.hypot(cos * across, sin * down),
        width * np.hypot(sin * across, cos * down),
        np.degrees(np.arctan2(sin * down, cos * across)),
    )
    return np.stack([*box, *scores], axis=1)


def read_boxes(cells: Floats, size: Size, min_score: float, upright: bool) -> list[Detection]:
    """Take each cell as a whole box, whose long side is the cow's axis and whose head is at either end."""
    detections = []
    cells = cells[(cells[:, 5] >= min_score) & (cells[:, 2:4].min(axis=1) >= 1)]
    for x, y, length, width, heading, score, _ in cells[np.argsort(-cells[:, 5])[:MAX_BOXES]].tolist():
        if width > length:
            length, width, heading = width, length, heading + 90
        if 0 <= x <= size[0] and 0 <= y <= size[1]:
            torso = Torso(x, y, length, width, heading % 180).scaled(1 / size[0])
            detections.append(Detection(torso, score, 0.5, upright))
    return detections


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
        limit = SAME_COW_UPRIGHT if detection.upright else SAME_COW
        if all(max(covered(*pair), covered(*pair[::-1])) < limit for pair in pairs):
            headed = (better.torso for better in kept if better.head_certainty > 0.5)
            taken = sum(covered(detection.torso, _with_head(torso)) for torso in headed)
            kept.append(detection._replace(score=detection.score * max(0, 1 - taken)))
    return kept


def _with_head(torso: Torso) -> Torso:
    cos, sin = torso.direction()
    reach = torso.length / 2
    return Torso(torso.x + cos * reach / 2, torso.y + sin * reach / 2, torso.length + reach, *torso[3:])
