"""The folder that a training run leaves: settings, weights, metrics and a report."""

import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pydantic
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.inference.manifest import Role
from coatprint.schema import Strict, explain


class Settings(Strict):
    format: Literal[1] = 1
    role: Role
    backbone: str
    pretrained: bool = True
    data: str
    seed: int = 0
    steps: int
    minutes: float | None = None  # If set, the schedule is fitted into this time instead of `steps`.
    batch: int
    learning_rate: float
    weight_decay: float
    bfloat16: bool = False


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
    def finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def begin(self, settings: Settings) -> None:
        """Record the settings or, when resuming, insist that they are the same."""
        if not (self.folder / "settings.json").exists():
            write_atomically(self.folder / "settings.json", settings.model_dump_json(indent=1).encode())
        elif self.settings() != settings:
            raise CoatprintError(f"{self.folder} holds a run with other settings. Choose another --out.")

    def settings(self) -> Settings:
        try:
            return Settings.model_validate_json((self.folder / "settings.json").read_bytes())
        except FileNotFoundError:
            raise CoatprintError(
                f"{self.folder} has no settings.json. Name a folder made by coatprint-train."
            ) from None
        except pydantic.ValidationError as error:
            raise CoatprintError(f"{self.folder}/settings.json: {explain(error)}") from None

    def weights(self) -> dict[str, torch.Tensor]:
        try:
            return load_file(self.folder / "weights.safetensors")
        except (FileNotFoundError, SafetensorError):
            raise CoatprintError(
                f"{self.folder} has no readable weights. Run its training to the end."
            ) from None

    def metrics(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "metrics.json").read_bytes()))

    def finish(self, model: torch.nn.Module, metrics: dict[str, Any], losses: list[float]) -> None:
        weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
        write_atomically(self.folder / "weights.safetensors", save(weights))
        write_atomically(self.folder / "report.html", _report(self.settings(), metrics, losses).encode())
        write_atomically(self.folder / "metrics.json", json.dumps(metrics, indent=1).encode())
        self.checkpoint.unlink(missing_ok=True)


def _report(settings: Settings, metrics: dict[str, Any], losses: list[float]) -> str:
    rows = "".join(
        f"<tr><th align=left>{html.escape(name)}<td>{html.escape(str(value))}"
        for name, value in (metrics | settings.model_dump()).items()
    )
    curve = [float(part.mean()) for part in torch.tensor(losses).chunk(200)]
    top = max(curve)
    points = " ".join(
        f"{600 * n / len(curve):.1f},{200 * (1 - loss / top):.1f}" for n, loss in enumerate(curve)
    )
    return (
        f"<!doctype html><meta charset=utf-8><title>{settings.role}</title><h1>{settings.role}</h1>"
        f"<table>{rows}</table><h2>Training loss: {curve[0]:.3f} to {curve[-1]:.3f}</h2>"
        f'<svg width=600 height=200><polyline points="{points}" fill="none" stroke="black"/></svg>'
    )
