"""Finds out how long a torso is in pictures, where nobody has said."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress

from coatprint.errors import CoatprintError
from coatprint.frame import Picture
from coatprint.inference.detector import Detector
from coatprint.tracking.geometry import Detection

TRIED = (0.06, 0.09, 0.13, 0.19, 0.28, 0.42, 0.62)  # The detector copes with a third more or less.
# Searched too finely, any patch of a coat or a floor is a little like a cow. So a small find must score more.
SIZE_WEIGHT, LEAST_WORTH = 0.2, 0.28


def find_at_any_size(
    detector: Detector, pictures: Sequence[Picture]
) -> tuple[float | None, list[list[Detection]]]:
    """Return a torso's share of the pictures' width, if they show a cow, and the torsos in each."""
    has_one_size = detector.spec.torso_pixels is None

    def search(length: float) -> list[list[Detection]]:
        with suppress(CoatprintError):  # A tall picture is too large to search for the smallest.
            found = (detector.sure(each, (length, length)) for each in pictures)
            return [[e for e in torsos if has_one_size or _worth(e) >= LEAST_WORTH] for torsos in found]
        return []

    def best_of(found: list[list[Detection]]) -> Detection | None:
        return max((each for torsos in found for each in torsos), key=_worth, default=None)

    finds = [
        (best, found)
        for found in map(search, TRIED[: 1 if has_one_size else None])
        if (best := best_of(found))
    ]
    if not finds:
        return None, [[] for _ in pictures]
    best, found = max(finds, key=lambda each: _worth(each[0]))
    found = again if any(again := search(min(best.torso.length, 1))) else found
    return statistics.median(each.torso.length for torsos in found for each in torsos), found


def _worth(found: Detection) -> float:
    return found.score + SIZE_WEIGHT * math.log(found.torso.length)
