"""Torso crops of simulated herds, to train and to calibrate embedders."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation import barn
from coatprint.simulation.cow import Cow, random_cow
from coatprint.simulation.stills import random_crop

LOOK_ALIKES = 0.35  # This share of the cows resemble the one before, which makes the task hard enough.


class Photographer:
    """Takes crops that are `pixels` long, on floors that keep changing."""

    def __init__(self, rng: Rng, pixels: int, textures: Sequence[Image] = ()) -> None:
        self.rng, self._pixels, self._textures = rng, pixels, textures
        self._floors: deque[Floats] = deque(maxlen=300)

    def crops(self, cows: Sequence[Cow], views: int) -> Image:
        """Return [cows * views, height, width, 3] in BGR, each cow's views together."""
        pixels = self._pixels
        self._floors.extend(
            barn.floor(self.rng, (pixels, 2 * pixels), pixels, self._textures) for _ in range(8)
        )
        return np.array(
            [random_crop(self.rng, cow, self._floors, pixels) for cow in cows for _ in range(views)]
        )


def random_herd(rng: Rng, size: int) -> list[Cow]:
    cows = [random_cow(rng)]
    while len(cows) < size:
        cows.append(cows[-1].look_alike(rng) if rng.random() < LOOK_ALIKES else random_cow(rng))
    return cows


def is_plain(cow: Cow) -> bool:
    return cow.white_share < 0.002
