"""`coatprint-train detector`: the fast detector or the paper's, on marked pictures."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from coatprint.config import TORSO_LENGTHS
from coatprint.errors import CoatprintError
from coatprint_training import distributed
from coatprint_training.architectures import first_model, load_model
from coatprint_training.data.files import TEST, TRAIN, VAL
from coatprint_training.data.frames import FrameSet
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.detector.batches import Batches
from coatprint_training.detector.evaluation import draw_examples, in_torch, search, thresholds
from coatprint_training.detector.scoring import Tally, mean_precision
from coatprint_training.report import AGREEMENT_ONLY, finish_run, results
from coatprint_training.runs import Run, Settings
from coatprint_training.starting import starting_point
from coatprint_training.trainer import cpu_has_bfloat16, fit

PAPER_SCORE = 0.3
MAX_VALIDATED = 200
RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "backbone": "mobilenetv3_large_100.ra_in1k",
        "batch": 24,
        "learning_rate": 5e-4,
        "weight_decay": 0.03,
    },
    "paper": {"backbone": "resnet152.tv_in1k", "batch": 4, "learning_rate": 1e-4, "weight_decay": 0},  # Adam
}


def train_detector(
    data: FrameSet, root: Path, out: Path, start: Path | None, epochs: int | None, **chosen: Any
) -> Run:
    """`chosen` are settings; those that are None come from the recipe or the data."""
    chosen, start = starting_point("detector", start, chosen)
    recipe, train = chosen.get("recipe", "default"), data.split(TRAIN)
    fields: dict[str, Any] = {"torso_length": data.torso_length()}
    settings = Settings(
        role="detector",
        data=root.resolve().name,
        data_digest=data.digest(),
        boxes=data.boxes,
        steps=1,
        bfloat16=recipe == "paper" and cpu_has_bfloat16(),
        **fields | RECIPES[recipe] | chosen,
    )
    assert settings.torso_length
    if not TORSO_LENGTHS[0] <= settings.torso_length <= TORSO_LENGTHS[1]:
        raise CoatprintError(
            f"A torso is {settings.torso_length} of a picture's width, and must be from 0.03 to 1. "
            "Check the labels."
        )
    epoch = math.ceil(len(train) / settings.batch)
    settings.steps = epochs * epoch if epochs else int(np.clip(100 * epoch, 4000, 100_000))
    if not (run := Run(out)).begin(settings, root):
        return run

    batches = Batches(train, settings)
    model = first_model(settings, start, first_batch(batches, settings.seed)[0])
    validated = data.split(VAL)[:: math.ceil(len(data.split(VAL)) / MAX_VALIDATED)]

    def validate(network: Any) -> dict[str, float]:
        scores = mean_precision(search(in_torch(network), validated, settings.torso_length or 0))
        return {
            "validation 1 - mAP": 1 - scores["map"],
            "validation mAP": scores["map"],
            "validation mAR": scores["mar"],
        }

    progress = fit(model, functools.partial(stream, batches, settings.seed), settings, run, validate)
    if distributed.is_leader():
        run.save_weights(model)
        evaluate_detector(run, data, run.record(progress))
    return run


def evaluate_detector(run: Run, data: FrameSet, training: dict[str, Any]) -> None:
    """Choose the score on the validation split, unless that is done, and report on the test split."""
    settings, model = run.settings(), in_torch(load_model(run))
    length = settings.torso_length or data.torso_length()
    if "thresholds" in training:
        sure = training["thresholds"]["sure_score"]
    elif settings.recipe == "paper":
        sure = PAPER_SCORE
    else:
        sure = Tally(search(model, data.split(VAL), length)).best_threshold()
    found = search(model, data.split(TEST), length)
    metrics: dict[str, Any] = {
        "test_pictures": len(found),
        **mean_precision(found),
        **Tally(found).rates(sure),
        "torso_length": length,
    }
    if data.model_labelled:
        scores = {
            key: metrics.pop(key) for key in list(metrics) if key not in ("test_pictures", "torso_length")
        }
        metrics["agreement_with_model_labels"] = scores
    metrics |= {key: training[key] for key in ("steps", "best_step") if key in training} | thresholds(sure)
    caveat = AGREEMENT_ONLY if data.model_labelled else None
    report = results(run, f"Detector {run.folder.resolve().name}", "the test split", metrics, caveat)
    draw_examples(report, data.split(TEST), found, sure)
    finish_run(run, metrics, report)
