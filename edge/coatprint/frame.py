"""Pictures from video and from files, which give themselves at any size."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.tracking.geometry import Size, Torso, Window, cut_out, resize


def _stretch(low: float, high: float) -> Image:
    return np.clip((np.arange(256) - low) * 255 / (high - low), 0, 255).round().astype(np.uint8)


_FULL_LUMA = _stretch(16, 235)
_FULL_COLOUR = np.dstack([_FULL_LUMA, _stretch(15.5, 239.5), _stretch(15.5, 239.5)])


@dataclass(frozen=True)
class Frame:
    """It stays in the decoder's own planes, so that only small parts are ever converted."""

    camera: str
    time: float  # of capture
    luma: Image
    chroma: tuple[Image, Image]  # U and V, each at any resolution.
    full_range: bool  # Otherwise black is 16 and white 235.

    @property
    def size(self) -> Size:
        return self.luma.shape[1], self.luma.shape[0]

    @property
    def aspect(self) -> float:
        return float(self.luma.shape[0] / self.luma.shape[1])

    def with_aspect(self, aspect: float | None) -> "Frame":
        """Undo the squeeze of a stream whose pixels are not square."""
        if aspect is None or abs(aspect / self.aspect - 1) < 0.02:
            return self
        luma, blue, red = (
            cv2.resize(plane, (plane.shape[1], max(1, round(plane.shape[1] * aspect))))
            for plane in (self.luma, *self.chroma)
        )
        return replace(self, luma=luma, chroma=(blue, red))

    def part(self, window: Window) -> "Frame":
        luma, blue, red = (plane[window.pixels(plane.shape[::-1])] for plane in (self.luma, *self.chroma))
        return replace(self, luma=luma, chroma=(blue, red))

    def grey(self, size: Size) -> Image:
        """Return the whole picture at this size, from 0 to 255."""
        small = resize(self.luma, size)
        return small if self.full_range else cv2.LUT(small, _FULL_LUMA)

    def bgr(self, size: Size) -> Image:
        half = (size[0] + 1) // 2, (size[1] + 1) // 2
        blue, red = (cv2.resize(resize(plane, half), size) for plane in self.chroma)
        return self._to_bgr(resize(self.luma, size), blue, red)

    def colour(self, torso: Torso, size: Size) -> Image:
        """Return a head-right BGR crop."""
        blue, red = (cut_out(plane, torso, size, fill=128) for plane in self.chroma)
        return self._to_bgr(cut_out(self.luma, torso, size), blue, red)

    def _to_bgr(self, luma: Image, blue: Image, red: Image) -> Image:
        image = cv2.merge([luma, red, blue])
        return cv2.cvtColor(image if self.full_range else cv2.LUT(image, _FULL_COLOUR), cv2.COLOR_YCrCb2BGR)


@dataclass(frozen=True)
class Still:
    image: Image  # BGR

    @property
    def size(self) -> Size:
        return self.image.shape[1], self.image.shape[0]

    def part(self, window: Window) -> "Still":
        return Still(self.image[window.pixels(self.size)])

    def grey(self, size: Size) -> Image:
        return resize(as_grey(self.image), size)

    def bgr(self, size: Size) -> Image:
        return resize(self.image, size)

    def colour(self, torso: Torso, size: Size) -> Image:
        # Turning does not average, so a large photo is first brought down to the crop's scale.
        factor = min(1, size[0] / (torso.length * self.size[0]))
        return cut_out(self.bgr((round(self.size[0] * factor), round(self.size[1] * factor))), torso, size)


Picture: TypeAlias = Frame | Still


def as_grey(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
