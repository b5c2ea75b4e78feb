"""Feeds the trainer from a generator, which runs in worker processes beside it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from coatprint.arrays import Floats, Rng

Generate = Callable[[Rng], Iterator[Sequence[Floats]]]


class _Generated(IterableDataset[Sequence[Floats]]):
    def __init__(self, generate: Generate, seed: Sequence[int]) -> None:
        self.generate, self.seed = generate, seed

    def __iter__(self) -> Iterator[Sequence[Floats]]:
        cv2.setNumThreads(0)
        worker = get_worker_info()
        return self.generate(np.random.default_rng([*self.seed, worker.id if worker else 0]))


def stream(generate: Generate, seed: int, first_step: int) -> Iterable[Sequence[Tensor]]:
    workers = max(1, (os.cpu_count() or 1) - 2)
    # A forked worker would inherit OpenCV's thread pool without its threads, and hang.
    examples = _Generated(generate, (seed, first_step))
    return DataLoader(
        examples, batch_size=None, num_workers=workers, prefetch_factor=4, multiprocessing_context="spawn"
    )
