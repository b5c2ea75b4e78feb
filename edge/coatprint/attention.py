"""Chooses the part of a frame that the detector must search: where cows are, and what has changed."""

import math
from collections.abc import Sequence

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.config import Camera
from coatprint.tracking.geometry import WHOLE, Torso, Window
from coatprint.video import activity
from coatprint.video.decoding import Calm

WHOLE_SECONDS = 4.0  # All is searched this often, as in sleep, for a cow who came in unnoticed.
MARGIN = 0.18  # Torso lengths around a cow or a change. The detector needs to see where she ends.


def around_region(camera: Camera, aspect: float) -> Window:
    if not camera.region:
        return WHOLE
    corners = np.array(camera.region) * (1, aspect)
    return Window.around(corners, activity.REGION_MARGIN * camera.torso_length[1], aspect)


def around_cows(cows: Sequence[Torso], camera: Camera, aspect: float, *more: Floats) -> Window | None:
    """Return the window that holds these cows and `more` points, or None if there are none."""
    points = np.concatenate([np.zeros((0, 2)), *more, *(cow.corners() for cow in cows)])
    if not len(points):
        return None
    return Window.around(points, MARGIN * camera.torso_length[1], aspect).within(
        around_region(camera, aspect)
    )


class Attention:
    def __init__(self, phase: float = 0) -> None:
        """`phase` shifts the searches of everything by a share of their interval."""
        self._phase = phase
        self._before: Image | None = None
        self._slot = math.nan

    def window(self, time: float, grey: Image, cows: Sequence[Torso], camera: Camera) -> Window | None:
        """Take the picture at the detector's scale. Return None if nothing need be searched."""
        aspect, slot = grey.shape[0] / grey.shape[1], ((time + 0.01) / WHOLE_SECONDS + self._phase) // 1
        if slot != self._slot or self._before is None or self._before.shape != grey.shape:
            self._before, self._slot = grey, slot
            return around_region(camera, aspect)
        changes = activity.changes(grey, self._before, Calm(camera.torso_length, camera.region))
        return around_cows(cows, camera, aspect, changes)
