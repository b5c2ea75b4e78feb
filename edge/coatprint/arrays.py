"""Array types that the stages share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# OpenCV's stubs do not keep element types, so the names document them instead.
Image: TypeAlias = NDArray[Any]  # uint8, height x width (grey) or height x width x 3 (BGR)
Floats: TypeAlias = NDArray[Any]
Rng: TypeAlias = np.random.Generator


def spread_over(count: int, most: int) -> list[int]:
    """Return up to `most` indices below `count`, evenly spaced from the first to the last."""
    return [round(each) for each in np.linspace(0, count - 1, min(count, most)).tolist()]
