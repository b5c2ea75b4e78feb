"""Brings a picture to a model's colours and size, in the same way for serving, export and calibration."""

from typing import NamedTuple

import cv2

from coatprint.arrays import Image
from coatprint.frame import as_grey
from coatprint.inference.manifest import Input
from coatprint.tracking.geometry import Size, resize


class Placement(NamedTuple):
    """Where a picture lies in the model's input, in pixels. With `crop` it overhangs."""

    left: int
    top: int
    width: int
    height: int


def placement(spec: Input, size: Size) -> Placement:
    assert spec.size
    width, height = spec.size
    if spec.resize == "stretch":
        return Placement(0, 0, width, height)
    scale = (min if spec.resize == "letterbox" else max)(width / size[0], height / size[1])
    across, down = (max(1, round(side * scale)) for side in size)
    return Placement((width - across) // 2, (height - down) // 2, across, down)


def fitted(spec: Input, picture: Image) -> Image:
    """Take a BGR picture, or for a grey model also a grey one, and return [height, width, channels]."""
    assert spec.size
    width, height = spec.size
    if spec.colour == "grey":
        picture = as_grey(picture)
    left, top, across, down = placement(spec, (picture.shape[1], picture.shape[0]))
    if spec.resize == "crop":  # Cutting first keeps a very long picture from becoming huge.
        x, y = -left * picture.shape[1] // across, -top * picture.shape[0] // down
        picture = resize(picture[y : picture.shape[0] - y, x : picture.shape[1] - x], spec.size)
    else:
        bars = (top, height - down - top, left, width - across - left)
        picture = cv2.copyMakeBorder(
            resize(picture, (across, down)), *bars, cv2.BORDER_CONSTANT, value=(spec.fill,) * 3
        )
    return picture.reshape(height, width, spec.channels)
