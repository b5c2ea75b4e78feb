"""Loads the models that the settings and the state select."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import Bundle, Damaged
from coatprint.inference.detector import Detector
from coatprint.inference.devices import Devices
from coatprint.inference.embedder import Embedder
from coatprint.inference.manifest import Calibration, Role
from coatprint.models.shelf import FOLDER, Install, bundle_for

Model = TypeVar("Model", Detector, Embedder)


class InstallDamaged(CoatprintError):
    pass


@dataclass(frozen=True)
class Models:
    detector: Detector
    embedder: Embedder
    calibration: Calibration

    @property
    def device(self) -> str:
        names = self.detector.runner.name, self.embedder.runner.name
        return (
            names[0]
            if len(set(names)) == 1
            else "{} for the detector, and {} for the embedder".format(*names)
        )


def load_detector(settings: Settings, install: Install) -> Detector:
    return _load("detector", Detector.load, settings, install)


def load_embedder(settings: Settings, install: Install) -> Embedder:
    return _load("embedder", Embedder, settings, install)


def load_models(settings: Settings, install: Install) -> Models:
    embedder = load_embedder(settings, install)
    return Models(load_detector(settings, install), embedder, calibration_for(embedder, settings, install))


def calibration_for(embedder: Embedder, settings: Settings, install: Install) -> Calibration:
    """The farm's thresholds belong to the installed embedder, and not to one that overrides it."""
    overridden = settings.models is not None and Bundle.open(settings.models).manifest.embedder
    return embedder.spec.calibration if overridden or not install.calibration else install.calibration


def _load(
    role: Role, kind: Callable[[Bundle, Devices], Model], settings: Settings, install: Install
) -> Model:
    try:
        bundle = bundle_for(role, install, settings.state, settings.models)
        return kind(bundle, Devices(settings.device, settings.engines))
    except Damaged as error:
        if error.path.is_relative_to(settings.state / FOLDER):
            raise InstallDamaged(
                f"The installed {role} is damaged ({error.path}: {error.cause}). "
                "Install it again, or run `coatprint models rollback`."
            ) from None
        raise
