"""`coatprint-train embedder`: supervised, self-supervised, or a classifier on a frozen embedder."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_metric_learning.losses import NTXentLoss
from pytorch_metric_learning.miners import MultiSimilarityMiner
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input
from coatprint_training import distributed
from coatprint_training.architectures import embedders_input, first_model, settings_in
from coatprint_training.data.crops import CropSet
from coatprint_training.data.files import TEST, TRAIN, VAL
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.embedder import evaluation
from coatprint_training.embedder.batches import VIEWS, Batches, epoch_steps, pseudo_labels
from coatprint_training.embedder.loss import TEMPERATURE, embedding_loss
from coatprint_training.evaluation.runs import evaluate_embedder
from coatprint_training.runs import Run, Settings
from coatprint_training.starting import starting_point
from coatprint_training.trainer import Losses, Validate, cpu_has_bfloat16, fit

PAPER_EPOCHS = 201
MAX_VALIDATED = 1024
RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "backbone": "resnet18.a1_in1k",
        "dimensions": 128,
        "batch": 64,
        "learning_rate": 3e-4,
        "weight_decay": 0.05,
    },
    # The paper used torchvision's first ImageNet weights, and AdamW as torch sets it up.
    "paper": {
        "backbone": "resnet18.tv_in1k",
        "dimensions": 32,
        "batch": 64,
        "learning_rate": 1e-3,
        "weight_decay": 0.01,
    },
}
_NT_XENT, _MINER = NTXentLoss(temperature=TEMPERATURE), MultiSimilarityMiner()


class Learner(nn.Module):
    """An embedder, with a classifier unless it is self-supervised."""

    def __init__(self, network: Any, settings: Settings, cows: int) -> None:
        super().__init__()
        self.network, self._settings = network, settings
        if settings.method == "classifier":
            network.requires_grad_(False)
        if settings.method != "self-supervised":
            self.classifier = nn.Linear(settings.dimensions, 2 * cows)  # The second half are mirror images.
            self._classes = (
                2 * cows if (settings.recipe, settings.method) == ("default", "supervised") else cows
            )

    def train(self, mode: bool = True) -> "Learner":
        super().train(mode)
        self.network.train(mode and self._settings.method != "classifier")  # Frozen means its norms too.
        return self

    def losses(self, crops: Tensor, labels: Tensor, *replay: Tensor) -> Losses:
        """`replay` are simulated crops and their labels."""
        features = self.network.features(torch.cat([crops, *replay[:1]]))
        real, plain = features[: len(crops)], self._settings.recipe == "paper"
        with torch.autocast(real.device.type, enabled=False):  # Similarities need more digits.
            if self._settings.method == "self-supervised":
                mined = _MINER(real, labels) if plain and self.training else None
                losses = {"NT-Xent": _NT_XENT(real, labels, mined)}
            else:
                logits = self.classifier(real)[:, : self._classes]
                losses = {
                    "cross-entropy": F.cross_entropy(logits, labels, label_smoothing=0.1 * bool(replay))
                }
        if replay:
            losses["simulated cows"] = embedding_loss(features[len(crops) :], replay[1])
        return losses


def train_embedder(data: CropSet, out: Path, start: Path | None, epochs: int | None, **chosen: Any) -> Run:
    """`chosen` are settings; those that are None come from the recipe."""
    settings, start = _settle(data, start, chosen)
    seen = data.of_camera(settings.camera)
    seen = seen.where(~seen.is_unseen(settings.unseen_fold))
    train = seen.split(TRAIN)
    if len(set(train["cow"])) < 2 or not len(seen.split(VAL)) or not len(seen.split(TEST)):
        raise CoatprintError(
            f"{data.root} has too few crops to train, validate and test on. "
            "Give three days, or four crops a cow."
        )
    if settings.method == "self-supervised" and not (pseudo_labels(train) and pseudo_labels(seen.split(VAL))):
        raise CoatprintError(
            f"Self-supervision compares the cows of one day, and {data.root} has only one a day."
        )
    # A classifier cannot know a newcomer, and her loss would favour whichever model is least sure.
    val, test = (
        each if settings.method == "self-supervised" else each.where(np.isin(each["cow"], train["cow"]))
        for each in (seen.split(VAL), seen.split(TEST))
    )
    if not (len(val) and len(test)):
        raise CoatprintError(
            f"No cow of the {'test' if len(val) else 'validation'} split of {data.root} is in its training "
            "split. Check the names, or give --method self-supervised."
        )
    epoch = epoch_steps(train, settings)
    usual = PAPER_EPOCHS * epoch if settings.recipe == "paper" else int(np.clip(len(train) / 4, 2000, 30_000))
    settings.steps = epochs * epoch if epochs else usual
    if not (run := Run(out)).begin(settings, data.root):
        return run

    batches = Batches(train, settings, embedders_input(settings))
    network = first_model(settings, start, np.concatenate(first_batch(batches, settings.seed)[::2]))
    learner = Learner(network, settings, len(data.cows))
    validate = _validation(val, settings, batches.fed)
    progress = fit(learner, functools.partial(stream, batches, settings.seed), settings, run, validate)
    if distributed.is_leader():
        run.save_weights(network)
        if settings.method != "self-supervised":
            run.save_weights(learner.classifier, "classifier")
            write_atomically(run.folder / "classes.json", json.dumps(data.cows).encode())
        evaluate_embedder(
            run, data, run.record(progress) | evaluation.calibrate_run(network, run, progress.step)
        )
    return run


def _settle(data: CropSet, start: Path | None, chosen: dict[str, Any]) -> tuple[Settings, Path | None]:
    frozen = chosen["method"] == "classifier"
    if frozen and start is None:
        raise CoatprintError("--method classifier needs --start, with the self-supervised run to freeze.")
    chosen, start = starting_point("embedder", start, chosen)
    recipe: dict[str, Any] = RECIPES[chosen.get("recipe", "default")] | (
        {"learning_rate": 1e-3} if frozen or not start else {}
    )
    settings = Settings(
        role="embedder",
        data=data.root.resolve().name,
        data_digest=data.digest(),
        steps=1,
        bfloat16=cpu_has_bfloat16(),
        **recipe | chosen,
    )
    if start and settings.unseen_fold:
        earlier = settings_in(start, "embedder")
        if earlier.data_digest == settings.data_digest and earlier.unseen_fold != settings.unseen_fold:
            raise CoatprintError(
                f"{start} has seen the cows of this fold. Start from a run of the same fold."
            )
    return settings, start


def _validation(crops: CropSet, settings: Settings, fed: Input) -> Validate:
    """Validate by the training's own loss, so that self-supervision sees no name here either."""
    if settings.method == "self-supervised":
        # Tracklets are in order of their pictures' hashes, so the first few of each are a fair sample.
        tracklets = [each[:VIEWS] for each in pseudo_labels(crops)[-1]][: MAX_VALIDATED // VIEWS]
        indices = np.concatenate(tracklets)
        labels = np.repeat(np.arange(len(tracklets)), [len(each) for each in tracklets])
    else:
        crops = crops.at_most(MAX_VALIDATED)
        indices, labels = np.arange(len(crops)), crops["cow"].astype(np.int64)
    pictures = torch.from_numpy(np.stack([fitted(fed, crops.picture(index)) for index in indices]))
    chunks: list[tuple[Tensor, Tensor]] = list(
        zip(pictures.split(128), torch.from_numpy(labels).split(128), strict=True)
    )

    def validate(learner: Any) -> dict[str, float]:
        device = distributed.device()
        losses = [sum(learner.losses(*(each.to(device) for each in chunk)).values()) for chunk in chunks]
        sizes = [len(chunk[1]) for chunk in chunks]
        return {"validation loss": float(np.average([float(each) for each in losses], weights=sizes))}

    return validate
