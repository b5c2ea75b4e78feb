"""Runs a trained embedder on crops, and calibrates it on simulated herds."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.calibration.simulated import calibrate
from coatprint.files import write_atomically
from coatprint.inference.embedder import embed
from coatprint.simulation.portraits import Photographer
from coatprint_training.architectures import Network, input_of, outputs_of
from coatprint_training.data.textures import open_textures
from coatprint_training.runs import Run

CALIBRATION_COWS = (60, 600)  # A short run gets fewer, so that calibrating stays a small part of it.


def vectors_of(model: Network, crops: Iterable[Image]) -> Floats:
    return embed(input_of(model), functools.partial(outputs_of, model), crops)


def calibrate_run(model: Network, run: Run, steps: int) -> dict[str, Any]:
    """Return a run's `thresholds`, and its scores `on_the_simulator`."""
    settings, count = run.settings(), int(np.clip(steps, *CALIBRATION_COWS))
    scores = evaluate(
        model, np.random.default_rng(settings.seed), count, run.strangers, settings.recipe == "paper"
    )
    return {"thresholds": scores.pop("thresholds"), "on_the_simulator": scores}


def evaluate(
    model: Network, rng: Rng, count: int, strangers_file: Path, foreign: bool = False
) -> dict[str, Any]:
    """Return metrics and thresholds from `count` new cows, and write the strangers' vectors."""
    photographer = Photographer(rng, model.manifest_fields["width"], open_textures())
    result = calibrate(functools.partial(vectors_of, model), photographer, count, foreign)
    write_atomically(strangers_file, result.strangers_file())
    return {**result.metrics, "thresholds": {"calibration": result.calibration.model_dump()}}
