"""`coatprint-train distil`: the ResNet18 embedder learns how a vision-language one ranks pictures."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.arrays import Floats
from coatprint.errors import CoatprintError
from coatprint_training import distributed
from coatprint_training.architectures import embedders_input, first_model, input_of, load_model
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.embedder import evaluation
from coatprint_training.embedder.loss import TEMPERATURE, embedding_loss
from coatprint_training.embedder.training import RECIPES
from coatprint_training.mfa import scoring
from coatprint_training.mfa.batches import Batches, Lessons
from coatprint_training.mfa.model import ImageEncoder
from coatprint_training.mfa.photos import TRAIN, Photos
from coatprint_training.mfa.tokens import Tokens, features_of
from coatprint_training.runs import Run, Settings
from coatprint_training.starting import starting_point
from coatprint_training.trainer import Losses, cpu_has_bfloat16, fit

EPOCHS = 60


def ranking_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """How differently the two spread each picture over the batch's others. Their sizes need not agree."""
    others = ~torch.eye(len(student), dtype=torch.bool, device=student.device)
    with torch.autocast(student.device.type, enabled=False):
        ours, theirs = (
            ((each @ each.T)[others].view(len(each), -1) / TEMPERATURE).log_softmax(1)
            for each in (student, teacher)
        )
        return F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


class _Student(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def losses(self, crops: Tensor, taught: Tensor, cows: Tensor) -> Losses:
        """The last crops are simulated `cows`, which keep it fit for cows that the teacher never saw."""
        vectors = self.network(crops)
        return {
            "ranking loss": ranking_loss(vectors[: len(taught)], taught),
            "simulated cows": embedding_loss(vectors[len(taught) :], cows),
        }


def distil(teacher: Run, photos: Photos, out: Path, epochs: int | None, **chosen: Any) -> Run:
    mfa = teacher.settings().mfa
    assert mfa
    chosen, start = starting_point("embedder", None, chosen)
    train, values = photos.of(mfa.species, TRAIN), RECIPES["default"] | chosen
    if len(train.by_animal()) < 2:
        raise CoatprintError(f"{photos.root} has fewer than two animals to train on.")
    settings = Settings(
        role="embedder",
        method="distilled",
        data=teacher.settings().data,
        data_digest=photos.digest(),
        steps=(epochs or EPOCHS) * -(-len(train) // values["batch"]),
        bfloat16=cpu_has_bfloat16(),
        mfa=mfa,
        **values,
    )
    encoder = load_model(teacher)
    assert isinstance(encoder, ImageEncoder)
    if not (run := Run(out)).begin(settings, photos.root):
        return run
    tokens = Tokens(encoder, settings.bfloat16, None)
    taught = features_of(encoder, tokens, train, input_of(encoder), settings.bfloat16)
    taught = encoder.cpu().vectors(taught)
    # With the paper's recipe they all point much the same way, which would flatten the rankings.
    taught = F.normalize(taught - taught.mean(0))
    lessons = Lessons(Batches(train, settings.batch, embedders_input(settings)), taught.numpy())
    network = first_model(settings, start, first_batch(lessons, settings.seed)[0])
    progress = fit(_Student(network), functools.partial(stream, lessons, settings.seed), settings, run)
    if distributed.is_leader():
        run.save_weights(network)
        calibrated = evaluation.calibrate_run(network, run, progress.step)

        def embed(some: Photos) -> Floats:
            return evaluation.vectors_of(network, map(some.picture, range(len(some))))

        scoring.finish(run, photos, mfa.test_species, embed, run.record(progress) | calibrated)
    return run
