"""Turns head-right torso crops into unit vectors."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.inference.bundle import bundle_for
from coatprint.inference.runner import load_runner
from coatprint.tracking.geometry import resize

MAX_BATCH = 16


class Embedder:
    def __init__(self, models: Path | None = None) -> None:
        bundle = bundle_for("embedder", models)
        assert bundle.manifest.embedder
        self.spec = bundle.manifest.embedder
        self.strangers: Floats = bundle.arrays(self.spec.strangers).astype(np.float32)
        self._size = (self.spec.width, self.spec.height)
        self._run = load_runner(bundle, self.spec, MAX_BATCH, self._size, self.spec.dimensions)

    def __call__(self, crops: Iterable[Image]) -> Floats:
        """Take BGR crops of any size, without a margin, and return a row for each."""
        inputs = [resize(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY), self._size) for crop in crops]
        return (
            self._run(np.stack(inputs)[..., None])
            if inputs
            else np.empty((0, self.spec.dimensions), np.float32)
        )
