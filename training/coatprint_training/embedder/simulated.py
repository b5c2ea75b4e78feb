"""Batches of simulated crops for the embedder. No cow is ever drawn for two batches."""

from collections import deque
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation import barn
from coatprint.simulation.cow import Cow, random_cow
from coatprint.simulation.stills import random_crop
from coatprint_training.data.textures import open_textures
from coatprint_training.embedder.model import CROP_SIZE

VIEWS = 3
LOOK_ALIKES = 0.35  # This share of the cows resemble the one before, which makes the task hard enough.


class Photographer:
    """Takes grey crops of cows, on floors that keep changing."""

    def __init__(self, rng: Rng) -> None:
        self.rng, self.textures = rng, open_textures()
        self.floors: deque[Floats] = deque(maxlen=300)

    def crops(self, cows: Sequence[Cow], views: int) -> Image:
        """Return [cows, views, height, width, 1]."""
        pixels = CROP_SIZE[0]
        self.floors.extend(
            barn.floor(self.rng, (pixels, 2 * pixels), pixels, self.textures) for _ in range(8)
        )
        crops = [[random_crop(self.rng, cow, self.floors, pixels) for _ in range(views)] for cow in cows]
        return np.array([[cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY) for crop in hers] for hers in crops])[
            ..., None
        ]


def random_herd(rng: Rng, size: int) -> list[Cow]:
    cows = [random_cow(rng)]
    while len(cows) < size:
        cows.append(cows[-1].look_alike(rng) if rng.random() < LOOK_ALIKES else random_cow(rng))
    return cows


def is_plain(cow: Cow) -> bool:
    return cow.white_share < 0.002


def batches(rng: Rng, size: int) -> Iterator[tuple[Floats, Floats]]:
    photographer = Photographer(rng)
    mirrored: deque[tuple[Image, Floats]] = deque()
    while True:
        cows = random_herd(rng, size // VIEWS)
        # Plain coats share one label. Their vectors then lie together, which is how the herd knows them.
        labels = np.repeat([-1 if is_plain(cow) else index for index, cow in enumerate(cows)], VIEWS)
        crops = np.concatenate(list(photographer.crops(cows, VIEWS)))
        yield crops, labels
        # A mirrored coat is another cow, so the mirror image of a whole batch is a new batch.
        mirrored.append((crops[:, ::-1].copy(), labels))
        if len(mirrored) > 20:
            yield mirrored.popleft()
