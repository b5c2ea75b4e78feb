"""Assembles a bundle: each run's model, its reference outputs and the manifest."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.inference.manifest import FILE_NAME, BundledFile, Manifest
from coatprint.simulation.cow import random_cow
from coatprint.simulation.stills import random_scene
from coatprint_export.compiling import BATCHES, check_parity, to_onnx, torch_outputs
from coatprint_training.architectures import load_model
from coatprint_training.detector import model as detector
from coatprint_training.embedder import model as embedder
from coatprint_training.embedder.simulated import Photographer
from coatprint_training.runs import Role, Run

REFERENCE_EXAMPLES = 2


def export_bundle(folders: Sequence[Path], out: Path) -> list[str]:
    """Write a bundle, once every model has passed, and return a line about each."""
    runs = {Run(folder).settings().role: Run(folder) for folder in folders}
    if len(runs) < len(folders):
        raise CoatprintError("A bundle holds one detector and one embedder. Name at most one run of each.")
    files: dict[str, bytes] = {}

    def add(name: str, content: bytes) -> BundledFile:
        files[name] = content
        return BundledFile(name=name, sha256=hashlib.sha256(content).hexdigest())

    specs, report = {}, []
    for role, run in runs.items():
        model, examples, metrics = load_model(run), _examples(role), run.metrics()
        compiled = to_onnx(model, role, examples)
        difference = check_parity(model, compiled, role, examples)
        inputs, reference = examples[:REFERENCE_EXAMPLES], io.BytesIO()
        np.savez_compressed(reference, inputs=inputs, outputs=torch_outputs(model, inputs))
        spec: dict[str, Any] = {
            "model": add(f"{role}.onnx", compiled),
            "reference": add(f"{role}.reference.npz", reference.getvalue()),
            **metrics.pop("thresholds"),
            "provenance": {"settings": run.settings().model_dump(), "metrics": metrics},
        }
        if role == "detector":
            spec |= {"torso_pixels": detector.TORSO_PIXELS, "size_multiple": detector.SIZE_MULTIPLE}
        else:
            width, height = embedder.CROP_SIZE
            strangers = add("strangers.npy", run.strangers.read_bytes())
            spec |= {
                "width": width,
                "height": height,
                "dimensions": embedder.DIMENSIONS,
                "strangers": strangers,
            }
        specs[role] = spec
        report.append(f"{role}: {len(compiled) / 1e6:.1f} MB, within {difference:.1e} of PyTorch")

    manifest = Manifest.model_validate(specs).model_dump_json(indent=1, exclude_none=True)
    for name, content in (files | {FILE_NAME: f"{manifest}\n".encode()}).items():
        write_atomically(out / name, content)
    return report


def _examples(role: Role) -> Image:
    rng, count = np.random.default_rng(0), max(BATCHES)
    if role == "embedder":
        return Photographer(rng).crops([random_cow(rng) for _ in range(count)], 1)[:, 0]
    scenes = (random_scene(rng, (160, 288), detector.TORSO_PIXELS)[0] for _ in range(count))
    return np.stack([cv2.cvtColor(scene, cv2.COLOR_BGR2GRAY) for scene in scenes])[..., None]
