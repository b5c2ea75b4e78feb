"""Finds out how long a torso is in pictures, where nobody has said."""

import statistics
from collections.abc import Sequence
from contextlib import suppress

from coatprint.errors import CoatprintError
from coatprint.frame import Picture
from coatprint.inference.detector import Detector
from coatprint.tracking.geometry import Detection

TRIED = (0.06, 0.09, 0.13, 0.19, 0.28, 0.42, 0.62)  # The detector copes with a third more or less.


def find_at_any_size(
    detector: Detector, pictures: Sequence[Picture]
) -> tuple[float | None, list[list[Detection]]]:
    """Return a torso's share of the pictures' width, if they show a cow, and the torsos in each."""

    def search(length: float) -> list[list[Detection]]:
        with suppress(CoatprintError):  # A tall picture is too large to search for the smallest.
            return [detector.sure(each, (length, length)) for each in pictures]
        return []

    def conviction(found: list[list[Detection]]) -> float:
        """Only each picture's best counts. At too fine a scale, many things look a little like a cow."""
        return sum(max((each.score for each in torsos), default=0) for torsos in found)

    best = max(map(search, TRIED if detector.spec.torso_pixels else TRIED[:1]), key=conviction)
    if not any(best):
        return None, [[] for _ in pictures]
    length = statistics.median(max(each, key=lambda e: e.score).torso.length for each in best if each)
    found = again if any(again := search(min(length, 1))) else best
    return statistics.median(each.torso.length for torsos in found for each in torsos), found
