"""What every back end offers: a batch of pictures in, a batch of numbers out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.manifest import Input

Shape = tuple[int, ...]  # batch, height, width, channels

GPU_BATCH = 16
# On a CPU larger batches gain nothing, and their buffers are kept for good.
CPU_BATCH_PIXELS = 200_000
LEAST_SHARED_PIXELS = 15_000  # Less is not worth handing to another core.
SMALL_SIDE = 640  # A picture up to this size shares a batch. A larger one fills a GPU alone.
LARGE_SIDE = 2560  # TensorRT 10.3 reserves memory for the largest picture, which a Jetson must have.


class DeviceError(CoatprintError):
    """A device cannot run a model. The message is only the cause."""


class Mismatch(DeviceError):
    """It runs, but computes something else."""


class ShapeRange(NamedTuple):
    least: Shape
    usual: Shape
    most: Shape


def shape_ranges(spec: Input, size_multiple: int = 1) -> list[ShapeRange]:
    """Return the inputs that a model can be given."""

    def shape(batch: int, *sides: int) -> Shape:
        rounded = (max(1, side // size_multiple) * size_multiple for side in sides)
        return spec.batch or batch, *rounded, spec.channels

    if spec.size:
        return [ShapeRange(*(shape(batch, *spec.size[::-1]) for batch in (1, 2, GPU_BATCH)))]
    return [
        ShapeRange(shape(1, 1, 1), shape(2, 160, 288), shape(GPU_BATCH, SMALL_SIDE, SMALL_SIDE)),
        ShapeRange(shape(1, 1, 1), shape(1, 576, 1024), shape(1, LARGE_SIDE, LARGE_SIDE)),
    ]


class Runner(ABC):
    """Runs one model that has one input and one output. One thread may use it at a time."""

    def __init__(self, name: str, ranges: Sequence[ShapeRange], on_gpu: bool, cores: int = 1) -> None:
        """With several `cores`, `run_batch` is called from as many threads at once."""
        self.name, self._ranges, self.on_gpu, self._cores = name, ranges, on_gpu, cores
        self._threads = ThreadPoolExecutor(cores, "inference")

    def __call__(self, inputs: Image, profile: int | None = None) -> Floats:
        """Take any number of inputs. `profile` picks a shape range, in place of the first that fits."""
        return next(self.each([inputs], profile))

    def each(self, groups: Sequence[Image], profile: int | None = None) -> Iterator[Floats]:
        """Take groups of one shape each, and split or pad them into batches that suit the device.

        Several cores go on with the later groups while the caller uses the first.
        """
        pixels = sum(math.prod(inputs.shape[:3]) for inputs in groups)
        share = min(CPU_BATCH_PIXELS, max(pixels / self._cores, LEAST_SHARED_PIXELS))
        plans = [list(self._batches(inputs, profile, share)) for inputs in groups]
        batches = [batch for plan in plans for batch in plan]
        spread = self._threads.map if self._cores > 1 and len(batches) > 1 else map
        outputs = iter(spread(lambda batch: self.run_batch(*batch), batches))
        for inputs, plan in zip(groups, plans, strict=True):
            yield np.concatenate([next(outputs) for _ in plan])[: len(inputs)]

    def _batches(self, inputs: Image, profile: int | None, cpu_pixels: float) -> Iterator[tuple[Image, int]]:
        profile = self._range_of(inputs.shape) if profile is None else profile
        least, _, most = self._ranges[profile]
        limit = most[0] if self.on_gpu else round(cpu_pixels / (inputs.shape[1] * inputs.shape[2]))
        limit = max(least[0], min(limit, most[0]))
        for start in range(0, len(inputs), limit):
            batch = inputs[start : start + limit]
            count = len(batch)
            # A GPU prepares for each shape that it meets, so it is shown only powers of two.
            size = min(limit, max(least[0], 1 << (count - 1).bit_length() if self.on_gpu else count))
            if size > count:
                batch = np.resize(batch, (size, *batch.shape[1:]))
            yield np.ascontiguousarray(batch), profile

    def _range_of(self, shape: Shape) -> int:
        fits = (max(np.subtract(shape[1:], each.most[1:])) <= 0 for each in self._ranges)
        return next((index for index, does in enumerate(fits) if does), 0)

    @abstractmethod
    def run_batch(self, batch: Image, profile: int = 0) -> Floats:
        """Run exactly this batch."""

    def forget_shapes(self) -> None:  # noqa: B027  Most keep nothing.
        """Free what was prepared for the shapes seen so far."""
