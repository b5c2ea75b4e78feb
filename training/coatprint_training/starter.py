"""The recipes of the starter models, which learn from the simulator alone."""

import functools
from pathlib import Path

import numpy as np
import torch

from coatprint.errors import CoatprintError
from coatprint.inference.manifest import Role
from coatprint_training.architectures import new_model
from coatprint_training.data.stream import stream
from coatprint_training.detector import evaluation as detector_evaluation
from coatprint_training.detector import simulated as scenes
from coatprint_training.detector.loss import detection_loss
from coatprint_training.embedder import evaluation as embedder_evaluation
from coatprint_training.embedder import simulated as crops
from coatprint_training.embedder.loss import embedding_loss
from coatprint_training.runs import Run, Settings
from coatprint_training.trainer import Batch, fit

RECIPES = (
    Settings(
        role="detector",
        backbone="mobilenetv3_large_100.ra_in1k",
        data="simulator",
        steps=12_000,
        batch=24,
        learning_rate=1.5e-3,
        weight_decay=0.03,
    ),
    Settings(
        role="embedder",
        backbone="resnet18.a1_in1k",
        data="simulator",
        steps=2_200,
        batch=192,
        learning_rate=2e-3,
        weight_decay=0.05,
    ),
)
# Scenes or cows to validate on. A short run gets fewer, so that validating stays a small part of it.
VALIDATION_SIZES = (60, 1500)


def train_starter(
    out: Path, only: Role | None, minutes: float | None, seed: int, pretrained: bool
) -> list[Run]:
    """Train each model that is not finished yet. `minutes` is shared equally between them."""
    recipes = [recipe for recipe in RECIPES if only in (None, recipe.role)]
    runs = [Run(out / recipe.role) for recipe in recipes]
    for recipe, run in zip(recipes, runs, strict=True):
        # bfloat16 speeds up dense convolutions, but only on hardware that has it.
        bfloat16 = recipe.role == "embedder" and _has_bfloat16()
        chosen = {
            "minutes": minutes and minutes / len(recipes),
            "seed": seed,
            "pretrained": pretrained,
            "bfloat16": bfloat16,
        }
        run.begin(recipe.model_copy(update=chosen))
        if not run.finished:
            _train(run)
    return runs


def _train(run: Run) -> None:
    settings = run.settings()
    torch.manual_seed(settings.seed)
    try:
        model = new_model(settings, settings.pretrained and not run.checkpoint.exists())
    except OSError:
        raise CoatprintError(
            f"Cannot download timm/{settings.backbone}. Check that huggingface.co can be reached."
        ) from None
    is_detector = settings.role == "detector"
    generate = functools.partial((scenes if is_detector else crops).batches, size=settings.batch)

    def loss_of(network: torch.nn.Module, batch: Batch) -> torch.Tensor:
        inputs, wanted = batch
        if is_detector:
            return detection_loss(network.maps(inputs), wanted)  # type: ignore[operator]
        return embedding_loss(network(inputs), wanted)

    progress = fit(model, functools.partial(stream, generate, settings.seed), loss_of, run)
    size = int(np.clip(len(progress.losses), *VALIDATION_SIZES))
    unseen = np.random.default_rng(np.random.SeedSequence(settings.seed).spawn(1)[0])
    if is_detector:
        metrics = detector_evaluation.evaluate(model, unseen, size)
    else:
        metrics = embedder_evaluation.evaluate(model, unseen, size, run.strangers)
    run.finish(model, {"steps": len(progress.losses), **metrics}, progress.losses)


def _has_bfloat16() -> bool:
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
