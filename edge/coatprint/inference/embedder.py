"""Turns head-right torso crops into unit vectors."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input

_CHUNK = 64  # Crops in memory at once.


class Embedder:
    def __init__(self, bundle: Bundle, devices: Devices) -> None:
        assert bundle.manifest.embedder
        self.spec = bundle.manifest.embedder
        self.runner = devices.load(bundle, self.spec)
        self.strangers = bundle.strangers(self.spec)

    @property
    def identity(self) -> str:
        """Vectors may meet only if this is the same."""
        spec = self.spec
        return spec.model.sha256 + ("" if spec.resize == "stretch" else f" {spec.resize} {spec.fill}")

    def __call__(self, crops: Iterable[Image]) -> Floats:
        """Take BGR crops of any size, without a margin, and return a row for each."""
        return embed(self.spec, self.runner, crops).reshape(-1, self.spec.dimensions)


def embed(spec: Input, run: Callable[[Image], Floats], crops: Iterable[Image]) -> Floats:
    inputs, vectors = (fitted(spec, crop) for crop in crops), []
    while chunk := list(itertools.islice(inputs, _CHUNK)):
        vectors.append(run(np.stack(chunk)))
    return np.concatenate(vectors) if vectors else np.empty(0, np.float32)
