"""Batches of a few pictures of a few animals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats, Rng
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input
from coatprint_training.embedder import simulated
from coatprint_training.embedder.batches import SIMULATED_SHARE, VIEWS, disguised
from coatprint_training.mfa.photos import Photos


def choose(rng: Rng, by_animal: Sequence[Floats], size: int) -> Floats:
    animals = rng.permutation(len(by_animal))[: max(2, -(-size // VIEWS))]
    views = -(-size // len(animals))
    return np.concatenate([np.resize(rng.permutation(by_animal[each]), views) for each in animals])[:size]


@dataclass(frozen=True)
class Batches:
    photos: Photos
    size: int
    fed: Input

    def __call__(self, rng: Rng, steps: Iterator[int]) -> Iterator[Sequence[Floats]]:
        """Yield pictures and their indices. None is mirrored, which would change its coat and direction."""
        by_animal = self.photos.by_animal()
        for _ in steps:
            chosen = choose(rng, by_animal, self.size)
            pictures = (disguised(rng, self.photos.picture(each), False, self.fed.size) for each in chosen)
            yield np.stack([fitted(self.fed, each) for each in pictures]), chosen


@dataclass(frozen=True)
class Lessons:
    """For distilling: pictures and then simulated crops, the teacher's vectors, and the simulated cows."""

    pictures: Batches
    taught: Floats

    def __call__(self, rng: Rng, steps: Iterator[int]) -> Iterator[Sequence[Floats]]:
        rehearsal = simulated.batches(rng, steps, round(self.pictures.size * SIMULATED_SHARE))
        for (real, chosen), (drawn, cows) in zip(self.pictures(rng, steps), rehearsal, strict=False):
            yield np.concatenate([real, drawn]), self.taught[chosen], cows
