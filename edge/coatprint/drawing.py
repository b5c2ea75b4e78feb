"""Draws torsos, headings and names on a picture, for the page, `doctor` and `--video-out`."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.frame import Picture
from coatprint.tracking.geometry import Torso

NAMED, UNNAMED, INK = (120, 230, 90), (40, 190, 255), (20, 20, 20)  # BGR
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class Mark(NamedTuple):
    torso: Torso
    cow: str | None = None
    tag: str | None = None
    name: str | None = None

    @property
    def label(self) -> str:
        """OpenCV 4 draws only ASCII. Accents are dropped, and a name in another script gives way."""
        letters = unicodedata.normalize("NFKD", self.name or "")
        name = "".join(each for each in letters if not unicodedata.combining(each))
        return (name if name.isascii() else "") or self.tag or self.cow or self.name or "unknown"


def drawn(picture: Picture, marks: Iterable[Mark], most_width: int) -> Image:
    """Return BGR with even sides, as video needs."""
    factor = min(1, most_width / picture.size[0])
    width, height = (max(2, round(side * factor / 2) * 2) for side in picture.size)
    image, pen = picture.bgr((width, height)).copy(), max(1, round(width / 400))
    for mark in marks:
        torso, colour = mark.torso.scaled(width), NAMED if mark.cow else UNNAMED
        corners = torso.corners().round().astype(np.int32)
        cv2.polylines(image, [corners], True, colour, pen, cv2.LINE_AA)
        front, tip = (
            np.add(torso[:2], np.multiply(torso.direction(), torso.length * e)) for e in (0.5, 0.72)
        )
        ends = np.array([front, tip]).round().astype(int).tolist()
        cv2.arrowedLine(image, ends[0], ends[1], colour, pen, cv2.LINE_AA, tipLength=0.45)
        # Beside her, it would lie on her neighbour.
        _write(image, mark.label, round(torso.x), round(torso.y - torso.width / 2), colour)
    return image


def _write(image: Image, text: str, middle: int, top: int, colour: tuple[int, int, int]) -> None:
    scale = max(0.4, image.shape[1] / 1600)
    pen = max(1, round(1.6 * scale))
    (width, height), _ = cv2.getTextSize(text, _FONT, scale, pen)
    edge = height // 3
    left = max(edge, min(middle - width // 2, image.shape[1] - width - edge))
    base = max(height + edge, top + height)
    cv2.rectangle(image, (left - edge, base - height - edge), (left + width + edge, base + edge), colour, -1)
    cv2.putText(image, text, (left, base), _FONT, scale, INK, pen, cv2.LINE_AA)
