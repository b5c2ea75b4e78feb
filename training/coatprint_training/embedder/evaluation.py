"""Scores and calibrates a trained embedder on simulated herds."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from coatprint.arrays import Floats, Image, Rng
from coatprint.calibration.simulated import calibrate
from coatprint.files import write_atomically
from coatprint.simulation.portraits import Photographer
from coatprint_training.data.textures import open_textures
from coatprint_training.embedder.model import CROP_SIZE
from coatprint_training.embedder.simulated import grey


def evaluate(model: torch.nn.Module, rng: Rng, count: int, strangers_file: Path) -> dict[str, Any]:
    """Return metrics and thresholds from `count` new cows, and write the strangers' vectors."""

    @torch.no_grad()
    def embed(crops: Image) -> Floats:
        return np.asarray(model(torch.from_numpy(grey(crops))))

    result = calibrate(embed, Photographer(rng, CROP_SIZE[0], open_textures()), count)
    write_atomically(strangers_file, result.strangers_file())
    return {**result.metrics, "thresholds": {"calibration": result.calibration.model_dump()}}
