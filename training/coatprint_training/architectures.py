"""Builds the network that a run's settings name."""

from coatprint.errors import CoatprintError
from coatprint_training.detector.model import TorsoDetector
from coatprint_training.embedder.model import CoatEmbedder
from coatprint_training.runs import Run, Settings

# Each takes bytes, gives the tensor of its role, and has `manifest_fields`. Export needs no more.
Network = TorsoDetector | CoatEmbedder


def new_model(settings: Settings, pretrained: bool) -> Network:
    return (TorsoDetector if settings.role == "detector" else CoatEmbedder)(settings.backbone, pretrained)


def load_model(run: Run) -> Network:
    model = new_model(run.settings(), pretrained=False)
    try:
        model.load_state_dict(run.weights(), strict=True)
    except RuntimeError:
        raise CoatprintError(
            f"The weights in {run.folder} do not fit its settings.json. Train it again."
        ) from None
    return model.eval()
