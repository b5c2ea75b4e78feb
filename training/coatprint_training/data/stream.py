"""Feeds the trainer from a generator, which runs in worker processes beside it.

Each worker imports the generator's module afresh, so those modules leave the networks' libraries out.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from coatprint.arrays import Floats, Rng
from coatprint.cores import CORES
from coatprint_training import distributed

MAX_WORKERS = 12
Generate = Callable[[Rng, Iterator[int]], Iterator[Sequence[Floats]]]  # It makes a batch for each step given.


class _Generated(IterableDataset[Sequence[Floats]]):
    def __init__(self, generate: Generate, seed: int, first_step: int) -> None:
        self.generate, self.seed, self.first_step = generate, (seed, distributed.rank()), first_step

    def __iter__(self) -> Iterator[Sequence[Floats]]:
        cv2.setNumThreads(0)
        worker = get_worker_info()
        assert worker
        first = self.first_step + worker.id
        return self.generate(
            np.random.default_rng([*self.seed, first]), itertools.count(first, worker.num_workers)
        )


def first_batch(generate: Generate, seed: int) -> Sequence[Floats]:
    return next(generate(np.random.default_rng(seed), itertools.count()))


def stream(generate: Generate, seed: int, first_step: int) -> Iterable[Sequence[Tensor]]:
    spare = CORES // distributed.neighbours() - 2
    # A forked worker would inherit OpenCV's thread pool without its threads, and hang.
    return DataLoader(
        _Generated(generate, seed, first_step),
        batch_size=None,
        num_workers=min(max(1, spare), MAX_WORKERS),
        prefetch_factor=4,
        multiprocessing_context="spawn",
    )
