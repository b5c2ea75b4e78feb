"""Builds the network that a run's settings name, and gives it its first weights."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import timm
import torch

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import FILE_NAME, Input, Role
from coatprint_training import rebuilding
from coatprint_training.detector.model import TorsoDetector
from coatprint_training.detector.retinanet import RetinaNet
from coatprint_training.embedder.model import CoatEmbedder, PaperEmbedder
from coatprint_training.mfa.backbone import empty_model
from coatprint_training.mfa.model import ImageEncoder, migrated
from coatprint_training.runs import Run, Settings
from coatprint_training.teacher.model import Teacher
from coatprint_training.trainer import cpu_has_bfloat16, mixed_precision

# Each takes bytes, gives the tensor of its role, and has `manifest_fields`. Export needs no more.
Network = TorsoDetector | RetinaNet | Teacher | CoatEmbedder | PaperEmbedder | ImageEncoder


def new_model(settings: Settings, pretrained: bool) -> Network:
    name, paper = settings.backbone, settings.recipe == "paper"
    if settings.recipe == "teacher":
        return Teacher(name)
    if not timm.is_model(name):
        raise CoatprintError(f"timm has no model {name}. Give --backbone a name such as resnet50.")
    try:
        if settings.role == "detector":
            return (RetinaNet if paper else TorsoDetector)(name, pretrained, settings.boxes)
        return (PaperEmbedder if paper else CoatEmbedder)(name, pretrained, settings.dimensions)
    except (OSError, RuntimeError) as error:
        if not pretrained:
            raise CoatprintError(f"{name} cannot be this model's backbone: {error}") from None
        new_model(settings, pretrained=False)
        raise CoatprintError(
            f"Cannot download timm/{name}. Check that huggingface.co can be reached, or give --from-scratch."
        ) from None


def load_model(run: Run, backbone: str | None = None) -> Network:
    """A teacher's run holds only its head. `backbone` is where the rest is, if not on the hub."""
    settings = run.settings()
    if settings.method == "mfa" and settings.mfa:
        model: Network = ImageEncoder(empty_model(run.architecture), settings.mfa)
    else:
        model = new_model(settings.model_copy(update={"backbone": backbone or settings.backbone}), False)
    weights = migrated(run.weights(), model) if isinstance(model, ImageEncoder) else run.weights()
    try:
        trained_part(model).load_state_dict(weights, strict=True)
    except RuntimeError:
        raise CoatprintError(
            f"The weights in {run.folder} do not fit its settings.json. Train it again."
        ) from None
    return model.eval()


def trained_part(model: Network) -> torch.nn.Module:
    return model.head if isinstance(model, Teacher) else model


def settings_in(folder: Path, role: Role) -> Settings:
    """Return how the model in a run or a bundle was made."""
    if (folder / FILE_NAME).exists():
        return rebuilding.settings_of(Bundle.open(folder), role)
    if (settings := Run(folder).settings()).role != role:
        raise CoatprintError(f"{folder} holds no {role}. Name another.")
    return settings


def first_model(settings: Settings, start: Path | None, typical: Image) -> Network:
    """Return the network with the weights of `start`, or of its pretrained backbone. `typical` is a batch."""
    torch.manual_seed(settings.seed)
    model = new_model(settings, settings.pretrained and start is None)
    if start is not None:
        if (start / FILE_NAME).exists():
            source = new_model(settings_in(start, settings.role), pretrained=False)
            rebuilding.rebuild(source, Bundle.open(start), settings.role, torch.from_numpy(typical))
        else:
            source = load_model(Run(start))
        # With other `dimensions` the last layer begins afresh.
        ours, theirs = model.state_dict(), source.state_dict()
        model.load_state_dict(
            {key: theirs[key] if theirs[key].shape == ours[key].shape else ours[key] for key in ours}
        )
    return model


def input_of(model: Network) -> Input:
    return Input.model_validate(
        {key: value for key, value in model.manifest_fields.items() if key in Input.model_fields}
    )


def embedders_input(settings: Settings) -> Input:
    """What `input_of` would return, without building the network."""
    return Input.model_validate((PaperEmbedder if settings.recipe == "paper" else CoatEmbedder).FED)


@torch.no_grad()
def outputs_of(model: torch.nn.Module, inputs: Image, quick: bool = False) -> Floats:
    """A `quick` run is in mixed precision."""
    device = next((each.device for each in model.parameters()), "cpu")
    with mixed_precision(cpu_has_bfloat16()) if quick else nullcontext():
        return np.asarray(model.eval()(torch.from_numpy(inputs).to(device)).cpu())
