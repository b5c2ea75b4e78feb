"""Batches for adapting an embedder, with what is known of each pair of crops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input
from coatprint.simulation.noise import smooth
from coatprint_training.adapt.sample import Sample
from coatprint_training.embedder import simulated
from coatprint_training.embedder.batches import SIMULATED_SHARE, VIEWS, disguised

SAME, UNKNOWN, DIFFERENT = 1, 0, -1


@dataclass(frozen=True)
class Batches:
    folder: Path  # Of the sample. Workers map its files.
    used: Floats  # The looks to learn from.
    size: int
    fed: Input

    def __call__(self, rng: Rng, steps: Iterator[int]) -> Iterator[Sequence[Floats]]:
        """Yield real and simulated crops, and for each pair whether it is one cow."""
        sample = Sample.load(self.folder)
        rehearsal = simulated.batches(rng, steps, round(self.size * SIMULATED_SHARE))
        visits = np.unique(sample.visit[self.used])
        looks = {visit: self.used[sample.visit[self.used] == visit] for visit in visits}
        apart = np.asarray(sample.apart[np.ix_(visits, visits)])
        for _ in steps:
            chosen = _company(rng, apart, self.size // VIEWS)
            views = [
                look for each in chosen for look in np.resize(rng.permutation(looks[visits[each]]), VIEWS)
            ]
            real = [_varied(rng, rng.choice(sample.crops_of(look))) for look in views]
            drawn, labels = next(rehearsal)
            pairs = np.full((len(real) + len(drawn),) * 2, DIFFERENT, np.int8)
            whose = np.repeat(chosen, VIEWS)
            pairs[: len(real), : len(real)] = np.where(
                whose[:, None] == whose, SAME, DIFFERENT * apart[np.ix_(whose, whose)]
            )
            pairs[len(real) :, len(real) :][labels[:, None] == labels] = SAME
            plain = len(real) + np.flatnonzero(labels < 0)  # A real plain cow belongs with these.
            pairs[: len(real), plain], pairs[plain, : len(real)] = UNKNOWN, UNKNOWN
            np.fill_diagonal(pairs, UNKNOWN)
            yield np.concatenate([[fitted(self.fed, each) for each in real], drawn]), pairs


def _company(rng: Rng, apart: Floats, count: int) -> Floats:
    """Choose visits, each by preference one that is known to differ from many of those before it."""
    chosen, weights = [], np.ones(len(apart))
    for _ in range(min(count, len(apart))):
        chosen.append(rng.choice(len(apart), p=weights / weights.sum()))
        weights *= np.where(apart[chosen[-1]], 1, 0.3)
        weights[chosen[-1]] = 0
        weights /= weights.max() or 1
    return np.array(chosen)


def _varied(rng: Rng, grey: Image) -> Image:
    """A track's crops share one pose, so she is also bent and rolled as on another day."""
    rows, columns = np.indices(grey.shape, np.float32)
    reach = rng.uniform(0, 0.09) * grey.shape[0]
    across, down = (reach * smooth(rng, grey.shape, grey.shape[0] * 0.6) for _ in range(2))
    bent = cv2.remap(grey, columns + across, rows + down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return disguised(rng, cv2.cvtColor(bent, cv2.COLOR_GRAY2BGR), any_heading=False)
