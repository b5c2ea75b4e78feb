"""Batches of simulated crops for the embedder."""

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import as_grey
from coatprint.simulation.camera import retoned
from coatprint.simulation.cow import Cow
from coatprint.simulation.portraits import Photographer, is_plain, random_herd
from coatprint_training.data.textures import open_textures

CROP_SIZE = (96, 48)  # width, height
VIEWS = 3
POOL = 24  # Batches' worth of cows that each batch is chosen from.
ALIKE = 8  # Cows of one batch that are each other's nearest in the pool.
KEPT = 100  # Batches that may be shown again.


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


def batches(rng: Rng, _steps: Iterator[int], size: int, uses: int = 3) -> Iterator[tuple[Floats, Floats]]:
    """Each batch that is drawn is shown about `uses` times, in several guises."""
    photographer = Photographer(rng, CROP_SIZE[0], open_textures())
    recent: deque[tuple[Image, Floats]] = deque(maxlen=KEPT)
    for cows in _hard_herds(rng, size // VIEWS):
        # Plain coats share one label. Their vectors then lie together, which is how the herd knows them.
        labels = np.repeat([-1 if is_plain(cow) else index for index, cow in enumerate(cows)], VIEWS)
        recent.append((grey(photographer.crops(cows, VIEWS)), labels))
        yield recent[-1]
        for index in rng.integers(len(recent), size=min(uses, len(recent)) - 1):
            crops, labels = recent[index]
            # A mirrored coat is another cow, so a batch is mirrored as a whole.
            crops = crops[:, ::-1] if rng.random() < 0.5 else crops
            yield np.array([_recut(rng, retoned(rng, crop)) for crop in crops])[..., None], labels


def _recut(rng: Rng, crop: Image) -> Image:
    """Move the box a little, as the next frame's would be."""
    centre = np.subtract(CROP_SIZE, 1) / 2
    warp: Floats = cv2.getRotationMatrix2D(centre.tolist(), rng.normal(0, 1.5), np.exp(rng.normal(0, 0.03)))
    warp[:, 2] += rng.normal(0, (1.5, 0.8))
    return cv2.warpAffine(crop, warp, CROP_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
