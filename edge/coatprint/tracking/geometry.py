"""A torso as a rotated box, and the crop that it defines. Training and serving share this."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from coatprint.arrays import Floats, Image

Size = tuple[int, int]  # width, height
TYPICAL_WIDTH = 0.42  # A torso's, as a share of its length.
Angle = TypeVar("Angle", float, Floats)


class Torso(NamedTuple):
    """Tail head to shoulders. All four lengths are shares of the picture's *width*.

    One unit on both axes keeps angles and distances true; `published` gives the public form.
    """

    x: float
    y: float
    length: float
    width: float
    heading: float  # Where the head points: degrees clockwise, 0 to the right.

    @property
    def centre(self) -> complex:
        """Points are complex numbers, which are far quicker than arrays of two."""
        return complex(self.x, self.y)

    def towards(self, point: complex) -> complex:
        """Return how far a point lies ahead of her and to her right, in torso lengths."""
        return (point - self.centre) / complex(*self.direction()) / self.length

    def scaled(self, factor: float) -> "Torso":
        return Torso(
            self.x * factor, self.y * factor, self.length * factor, self.width * factor, self.heading
        )

    def grown(self, factor: float) -> "Torso":
        return self._replace(length=self.length * factor, width=self.width * factor)

    def reversed(self) -> "Torso":
        return self._replace(heading=(self.heading + 180) % 360)

    def direction(self) -> tuple[float, float]:
        angle = math.radians(self.heading)
        return math.cos(angle), math.sin(angle)

    def distance(self, other: "Torso") -> float:
        return math.hypot(self.x - other.x, self.y - other.y)

    def corners(self) -> Floats:
        return cv2.boxPoints(((self.x, self.y), (self.length, self.width), self.heading))

    def published(self, aspect: float) -> list[float]:
        """Return the public form, in which y is a share of the height. `aspect` is height / width."""
        shares = (self.x, self.y / aspect, self.length, self.width)
        return [*(round(share, 4) for share in shares), round(self.heading, 1) % 360]


class Window(NamedTuple):
    """An upright part of a picture, in shares of its width and of its height."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, points: Floats, margin: float, aspect: float) -> "Window":
        """Take points and a margin in a torso's unit."""
        ends = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin]) / (1, aspect)
        return cls(*ends.ravel().tolist()).within(WHOLE)

    def within(self, other: "Window") -> "Window":
        return Window(*np.clip(self, other[:2] * 2, other[2:] * 2).tolist())

    def pixels(self, size: Size, multiple: int = 1) -> tuple[slice, slice]:
        """Return its rows and columns. Where the picture has room, they are widened to a `multiple`."""

        def span(start: float, end: float, side: int) -> slice:
            length = min(side, multiple * max(1, math.ceil(round((end - start) * side) / multiple)))
            first = min(max(0, round(((start + end) * side - length) / 2)), side - length)
            return slice(first, first + length)

        return span(self.top, self.bottom, size[1]), span(self.left, self.right, size[0])


WHOLE = Window(0, 0, 1, 1)


class Detection(NamedTuple):
    torso: Torso
    score: float
    head_certainty: float  # From 0.5, when head and tail look alike, to 1.
    upright: bool = False  # The box only encloses her, and does not show her axis.


def turn(start: Angle, end: Angle) -> Angle:
    """Return the shortest clockwise turn between two headings, from -180 to 180 degrees."""
    degrees: Angle = (end - start + 180) % 360 - 180
    return degrees


def covered(torso: Torso, other: Torso) -> float:
    """Return the share of `torso` that lies under `other`."""
    if torso.distance(other) > (torso.length + torso.width + other.length + other.width) / 2:
        return 0.0
    # OpenCV's tolerances are made for pixels, so measure at a size where they do not matter.
    a, b = (box.scaled(100 / torso.length) for box in (torso, other))
    return min(1.0, cv2.intersectConvexConvex(a.corners(), b.corners())[0] / (a.length * a.width))


def enclosed(box: Torso, heading: float) -> Torso:
    """Return the torso of this heading that just fits into a box."""
    cos, sin = map(abs, box._replace(heading=heading - box.heading).direction())
    total = (box.length + box.width) / (cos + sin)
    # On the diagonal the box is square whatever her build, so a typical build takes over there.
    typical, trust = total * (1 - TYPICAL_WIDTH) / (1 + TYPICAL_WIDTH), 0.03
    excess = ((box.length - box.width) * (cos - sin) + trust * typical) / ((cos - sin) ** 2 + trust)
    excess = min(max(excess, 0.1 * total), 0.7 * total)
    return Torso(box.x, box.y, (total + excess) / 2, (total - excess) / 2, heading % 360)


def in_view(torso: Torso, aspect: float) -> float:
    """Return the share of the torso that lies inside the picture."""
    reach = math.hypot(torso.length, torso.width) / 2
    if reach <= torso.x <= 1 - reach and reach <= torso.y <= aspect - reach:
        return 1.0
    return covered(torso, Torso(0.5, aspect / 2, 1, aspect, 0))


def inside(polygon: Sequence[tuple[float, float]], x: float, y: float) -> bool:
    return cv2.pointPolygonTest(np.array(polygon, np.float32), (x, y), False) >= 0


def resize(image: Image, size: Size) -> Image:
    """Scale without aliasing, in a time that hardly depends on the size of the source."""
    width, height = size
    if image.shape[1] <= width * 1.25 and image.shape[0] <= height * 1.25:
        return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    # Averaging is fast only for a factor of two, so sample to a multiple of the size and halve.
    for factor in (4, 2) if image.shape[1] > 10 * width else (2,):
        image = cv2.resize(image, (width * factor, height * factor), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def cut_out(image: Image, torso: Torso, size: Size, fill: int = 0) -> Image:
    """Return the torso with its head to the right. It is turned, and never mirrored."""
    box = torso.scaled(image.shape[1])
    cos, sin = box.direction()
    along, across = box.length / size[0], box.width / size[1]
    rows = (cos * along, -sin * across, box.x), (sin * along, cos * across, box.y)
    to_image = np.array([(a, b, at - 0.5 - (a * (size[0] - 1) + b * (size[1] - 1)) / 2) for a, b, at in rows])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image, size, flags=flags, borderValue=(fill, fill, fill))
