"""Reads picture files, and packs the pictures that are stored."""

from pathlib import Path

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.errors import CoatprintError

MAX_BYTES = 200_000_000


def read_picture(name: str) -> Image:
    """Return 8-bit BGR, turned upright as its EXIF data says."""
    path = Path(name)
    if path.stat().st_size > MAX_BYTES:
        raise CoatprintError(f"{name} is over 200 MB, too large for a picture. Check the path.")
    try:
        picture = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:  # Empty, or with more pixels than the limit.
        picture = None
    if picture is None:
        raise CoatprintError(
            f"{name} is not a whole picture of at most 200 megapixels. Give a JPEG or PNG file."
        )
    return picture


def as_jpeg(image: Image) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def from_jpeg(content: bytes) -> Image | None:
    """Return None for a stored picture that has rotted, which then costs only itself."""
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) if content else None
