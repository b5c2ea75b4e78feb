"""Batches of simulated crops for the embedder. No cow is ever drawn for two batches."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import as_grey
from coatprint.simulation.cow import Cow
from coatprint.simulation.portraits import Photographer, is_plain, random_herd
from coatprint_training.data.textures import open_textures
from coatprint_training.embedder.model import CROP_SIZE

VIEWS = 3
POOL = 24  # Batches' worth of cows that each batch is chosen from.
ALIKE = 8  # Cows of one batch that are each other's nearest in the pool.


def grey(crops: Image) -> Image:
    """Take [N, height, width, 3] and return [N, height, width, 1]."""
    return np.array([as_grey(crop) for crop in crops])[..., None]


def _hard_herds(rng: Rng, size: int) -> Iterator[list[Cow]]:
    """A few random cows differ at a glance. Those who are alike teach the detail that a large herd needs."""
    pool: list[tuple[Cow, Floats]] = []
    while True:
        pool += [(cow, cow.sketch) for cow in random_herd(rng, size * (2 if len(pool) < POOL * size else 1))]
        sketches, chosen = np.array([sketch for _, sketch in pool]), list[int]()
        while len(chosen) < size:
            distances = np.square(sketches - sketches[min({*range(size)} - {*chosen})]).sum(axis=1)
            distances[chosen] = np.inf
            chosen += np.argsort(distances)[: min(ALIKE, size - len(chosen))].tolist()
        yield [pool[index][0] for index in chosen]
        for index in sorted(chosen, reverse=True):
            del pool[index]


def batches(rng: Rng, _steps: Iterator[int], size: int) -> Iterator[tuple[Floats, Floats]]:
    photographer = Photographer(rng, CROP_SIZE[0], open_textures())
    mirrored: deque[tuple[Image, Floats]] = deque()
    for cows in _hard_herds(rng, size // VIEWS):
        # Plain coats share one label. Their vectors then lie together, which is how the herd knows them.
        labels = np.repeat([-1 if is_plain(cow) else index for index, cow in enumerate(cows)], VIEWS)
        crops = grey(photographer.crops(cows, VIEWS))
        yield crops, labels
        # A mirrored coat is another cow, so the mirror image of a whole batch is a new batch.
        mirrored.append((crops[:, ::-1].copy(), labels))
        if len(mirrored) > 20:
            yield mirrored.popleft()
