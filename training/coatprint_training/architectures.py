"""Builds the network that a run's settings name."""

from torch import nn

from coatprint.errors import CoatprintError
from coatprint_training.detector.model import TorsoDetector
from coatprint_training.embedder.model import CoatEmbedder
from coatprint_training.runs import Run, Settings


def new_model(settings: Settings, pretrained: bool) -> nn.Module:
    return (TorsoDetector if settings.role == "detector" else CoatEmbedder)(settings.backbone, pretrained)


def load_model(run: Run) -> nn.Module:
    model = new_model(run.settings(), pretrained=False)
    try:
        model.load_state_dict(run.weights(), strict=True)
    except RuntimeError:
        raise CoatprintError(
            f"The weights in {run.folder} do not fit its settings.json. Train it again."
        ) from None
    return model.eval()
