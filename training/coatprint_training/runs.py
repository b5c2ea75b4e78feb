"""The folder that a training run leaves: settings, weights, metrics and a report."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pydantic
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.inference.manifest import Boxes, Role
from coatprint.schema import Strict, explain
from coatprint_training import distributed

WARM_UP = 0.03  # of the schedule
MFA_PERIODS = 5  # Its paper divides the rate by ten after every 10 of 50 epochs.

Method = Literal["supervised", "self-supervised", "classifier", "adapted", "mfa", "distilled"]
Recipe = Literal["default", "paper", "teacher"]
Baseline = Literal["zero-shot", "fine-tune", "clip-reid", "reid-aw"]
Fusion = Literal["none", "basic", "cross", "gated"]


class Mfa(Strict):
    """The settings of a vision-language embedder. docs/mfa.md explains them."""

    baseline: Baseline
    fusion: Fusion  # With `none` there is no adapter.
    metadata: str  # Any of T, C and F.
    shuffled: bool
    equation_3: Literal["printed", "reversed", "off"]
    tuned_blocks: int | None  # The last ones. None is the whole image encoder.
    size: tuple[int, int]  # width, height
    species: list[str]
    test_species: list[str]
    descriptions: list[str]


class Settings(Strict):
    format: Literal[1] = 1
    role: Role
    recipe: Recipe = "default"  # Also chooses the network.
    backbone: str
    pretrained: bool = True
    start: str | None = None  # The name of the bundle or run whose weights it began with.
    data: str
    data_digest: str | None = None
    seed: int = 0
    steps: int
    # If set, the schedule is fitted into this time instead of `steps`; adapting keeps to both.
    minutes: float | None = None
    batch: int  # For each process.
    learning_rate: float
    weight_decay: float
    bfloat16: bool = False  # Where the CPU has it. A GPU always trains in mixed precision.

    # An embedder's
    method: Method | None = None
    dimensions: int = 128
    camera: str | None = None
    unseen_fold: int | None = None
    unaligned: bool = False
    mfa: Mfa | None = None

    # A detector's
    boxes: Boxes = "headed"
    torso_length: float | None = None

    @property
    def is_plain(self) -> bool:
        """The papers' embedders learn with no warm-up, clipping or averaging."""
        return (self.recipe, self.role) == ("paper", "embedder")

    def rate(self, share: float) -> float:
        """Return the learning rate at this share of the schedule."""
        if self.is_plain:
            return self.learning_rate * (0.1 ** int(MFA_PERIODS * share) if self.method == "mfa" else 1)
        return (
            self.learning_rate * min(1, (share + 1e-3) / WARM_UP) * (0.51 + 0.49 * math.cos(math.pi * share))
        )


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    curves: dict[str, list[list[float]]] = field(default_factory=dict)  # Pairs of a step and a value.
    best: float = math.inf
    best_step: int = 0

    def share(self, settings: Settings) -> float:
        by_time, by_steps = self.seconds / (60 * (settings.minutes or math.inf)), self.step / settings.steps
        return by_time if settings.minutes and settings.method != "adapted" else max(by_time, by_steps)

    def note(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.curves.setdefault(name, []).append([self.step, value])


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def strangers(self) -> Path:
        return self.folder / "strangers.npy"

    @property
    def architecture(self) -> Path:
        """A vision-language model's, so that its run opens without the hub."""
        return self.folder / "backbone.json"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def begin(self, settings: Settings, data: Path | None = None) -> bool:
        """Record the settings or, when resuming, insist that they are the same. Tell whether work is left."""
        if distributed.is_leader():
            if not (self.folder / "settings.json").exists():
                if self.folder.exists() and any(
                    not each.name.startswith(".") for each in self.folder.iterdir()
                ):
                    raise CoatprintError(f"{self.folder} holds other files. Give --out a new folder.")
                write_atomically(self.folder / "settings.json", settings.model_dump_json(indent=1).encode())
            elif changed := [
                key for key, value in self.settings() if key != "bfloat16" and getattr(settings, key) != value
            ]:
                raise CoatprintError(
                    f"{self.folder} holds a run with other settings ({', '.join(changed)}). "
                    "Choose another --out."
                )
            if data:  # Apart from the settings, because those go into bundles that others may get.
                write_atomically(self.folder / "data.path", bytes(data.resolve()))
        return not distributed.leaders_number(self.finished)

    def data(self) -> Path:
        try:
            return Path((self.folder / "data.path").read_text(errors="surrogateescape"))
        except FileNotFoundError:
            raise CoatprintError(f"{self.folder} does not say where its data is. Give --data.") from None

    def settings(self) -> Settings:
        try:
            return Settings.model_validate_json((self.folder / "settings.json").read_bytes())
        except FileNotFoundError:
            raise CoatprintError(
                f"{self.folder} has no settings.json. Name a folder made by coatprint-train."
            ) from None
        except pydantic.ValidationError as error:
            raise CoatprintError(f"{self.folder}/settings.json: {explain(error)}") from None

    def weights(self, name: str = "weights") -> dict[str, torch.Tensor]:
        try:
            return load_file(self.folder / f"{name}.safetensors")
        except (FileNotFoundError, SafetensorError):
            raise self._unfinished() from None

    def metrics(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / "metrics.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            raise self._unfinished() from None

    def save_weights(self, model: torch.nn.Module, name: str = "weights") -> None:
        write_atomically(self.folder / f"{name}.safetensors", packed(model.state_dict()))

    def record(self, progress: Progress) -> dict[str, Any]:
        """Keep the training's curves, and return its part of the metrics."""
        write_atomically(self.folder / "curves.json", json.dumps(progress.curves).encode())
        return {"steps": progress.step, "best_step": progress.best_step}

    def curves(self) -> dict[str, list[list[float]]]:
        return dict(json.loads((self.folder / "curves.json").read_bytes()))

    def finish(self, metrics: dict[str, Any]) -> None:
        write_atomically(self.folder / "metrics.json", json.dumps(metrics, indent=1).encode())
        self.checkpoint.unlink(missing_ok=True)

    def _unfinished(self) -> CoatprintError:
        return CoatprintError(
            f"{self.folder} has no readable weights and metrics. Run its training to the end."
        )


def packed(tensors: Mapping[str, torch.Tensor]) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
