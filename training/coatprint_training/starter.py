"""The recipes of the starter models, which learn from the simulator alone."""

import functools
from pathlib import Path

import numpy as np

from coatprint.errors import CoatprintError
from coatprint.inference.manifest import ROLES
from coatprint_training import distributed
from coatprint_training.architectures import first_model, settings_in, trained_part
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.detector import simulated as scenes
from coatprint_training.detector.evaluation import on_the_simulator
from coatprint_training.embedder import simulated as crops
from coatprint_training.embedder.evaluation import evaluate
from coatprint_training.report import finish_run, results
from coatprint_training.runs import Run, Settings
from coatprint_training.teacher import training as teaching
from coatprint_training.teacher.model import BACKBONE, Teacher
from coatprint_training.trainer import cpu_has_bfloat16, fit

RECIPES = {
    "detector": Settings(
        role="detector",
        backbone="mobilenetv3_large_100.ra_in1k",
        data="simulator",
        steps=12_000,
        batch=24,
        learning_rate=1.5e-3,
        weight_decay=0.03,
    ),
    "embedder": Settings(
        role="embedder",
        backbone="resnet18.a1_in1k",
        data="simulator",
        steps=6_000,
        batch=192,
        learning_rate=2e-3,
        weight_decay=0.05,
    ),
    "teacher": Settings(
        role="detector",
        recipe="teacher",
        backbone=BACKBONE,
        data="simulator",
        steps=2_300,
        batch=24,
        learning_rate=3e-3,
        weight_decay=0.05,
    ),
}
# A GPU learns far faster than the simulator draws, so it takes larger batches and repeats more.
ON_A_GPU = {"detector": {"steps": 36_000, "batch": 48}, "embedder": {"steps": 36_000, "batch": 576}}
USES = {"cpu": 3, "cuda": 7}
# Scenes or cows to validate on. A short run gets fewer, so that validating stays a small part of it.
VALIDATION_SIZES = (60, 1500)


def train_starter(
    out: Path, only: str | None, minutes: float | None, seed: int, pretrained: bool, start: Path | None
) -> list[Run]:
    """Train each model that is not finished yet. `minutes` is shared equally between them."""
    names = [only] if only else list(ROLES)
    runs = [Run(out / name) for name in names]
    if start:
        for name in names:
            _require_starter(start, name)
    for name, run in zip(names, runs, strict=True):
        chosen = {
            "minutes": minutes and minutes / len(names),
            "seed": seed,
            "pretrained": pretrained,
            "start": start and start.resolve().name,
            "bfloat16": name != "detector" and cpu_has_bfloat16(),
        }
        if distributed.device().type == "cuda":
            chosen |= ON_A_GPU.get(name, {})
        if run.begin(settings := RECIPES[name].model_copy(update=chosen)):
            _train(run, settings, start)
    return runs


def _require_starter(start: Path, name: str) -> None:
    ours = RECIPES[name]
    theirs = settings_in(start, ours.role)
    if (theirs.recipe, theirs.backbone, theirs.data) != (ours.recipe, ours.backbone, ours.data):
        raise CoatprintError(f"{start} holds no starter {name}. Name one that does, or give --only.")


def _train(run: Run, settings: Settings, start: Path | None) -> None:
    is_detector = settings.role == "detector"
    generate = functools.partial(
        (scenes if is_detector else crops).batches, size=settings.batch, uses=USES[distributed.device().type]
    )
    model = first_model(settings, start, first_batch(generate, settings.seed)[0])
    if isinstance(model, Teacher):
        progress = fit(model.head, functools.partial(teaching.batches, model, settings), settings, run)
    else:
        progress = fit(model, functools.partial(stream, generate, settings.seed), settings, run)
    if not distributed.is_leader():
        return
    run.save_weights(trained_part(model))
    size = int(np.clip(progress.step // (6 if isinstance(model, Teacher) else 1), *VALIDATION_SIZES))
    unseen = np.random.default_rng(np.random.SeedSequence(settings.seed).spawn(1)[0])
    scores = (
        on_the_simulator(model, unseen, size) if is_detector else evaluate(model, unseen, size, run.strangers)
    )
    metrics = run.record(progress) | scores
    finish_run(run, metrics, results(run, f"Starter {run.folder.name}", "the simulator", metrics))
