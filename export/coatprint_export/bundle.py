"""Proves each candidate, and writes the bundle only once all have passed."""

import hashlib
import io
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coatprint.arrays import Image
from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.inference import parity
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.manifest import FILE_NAME, BundledFile, Manifest, Precision, Role
from coatprint.inference.onnx_runner import OnnxRunner
from coatprint.inference.precision import to_half
from coatprint.inference.runner import DeviceError, Runner, shape_ranges
from coatprint_export.candidate import Candidate
from coatprint_export.graphs import rounded_as_on_a_gpu, serialised

REFERENCE_EXAMPLES = {"detector": 2, "embedder": 7}
_TIMED_RUNS, _TIMED_SECONDS = 30, 1.0
_NAMES = (
    "detector.onnx",
    "detector.reference.npz",
    "embedder.onnx",
    "embedder.reference.npz",
    "strangers.npy",
)


def check_destination(out: Path) -> None:
    """An earlier bundle may be replaced. Anything else of the same name is the user's."""
    if out.exists() and not out.is_dir():
        raise CoatprintError(f"{out} is a file. Give --out a folder.")
    try:
        specs = Bundle.open(out).manifest.specs.values()
        ours = {FILE_NAME, *(file.name for spec in specs for file in spec.files)}
    except CoatprintError:
        ours = set()
    for name in (FILE_NAME, *_NAMES):
        if name not in ours and (out / name).exists():
            raise CoatprintError(
                f"{out / name} is no part of a bundle, and could be lost. Give another --out."
            )


def write_bundle(candidates: Sequence[Candidate], precision: Precision | None, out: Path) -> list[str]:
    """Return a line about each model."""
    files: dict[str, bytes] = {}

    def add(name: str, content: bytes) -> BundledFile:
        files[name] = content
        return BundledFile(name=name, sha256=hashlib.sha256(content).hexdigest())

    specs: dict[Role, Any] = {}
    for candidate in candidates:
        role, fields = candidate.role, dict(candidate.fields)
        fields["precision"] = precision or fields.get("precision")
        if fields["precision"] == "fp16":
            to_half(candidate.graph)
        inputs, outputs = (each[: REFERENCE_EXAMPLES[role]] for each in candidate.examples[0])
        np.savez_compressed(reference := io.BytesIO(), inputs=inputs, outputs=outputs)
        fields["model"] = add(f"{role}.onnx", serialised(candidate.graph))
        fields["reference"] = add(f"{role}.reference.npz", reference.getvalue())
        if candidate.strangers:
            fields["strangers"] = add("strangers.npy", candidate.strangers)
        specs[role] = fields
    earlier = Bundle.open(out).manifest.specs if (out / FILE_NAME).exists() else {}
    kept = {role: spec for role, spec in earlier.items() if role not in specs}
    manifest = Manifest.model_validate({**kept, **specs})
    report = [_prove(candidate, manifest, files[f"{candidate.role}.onnx"]) for candidate in candidates]

    files[FILE_NAME] = f"{manifest.model_dump_json(indent=1, exclude_none=True)}\n".encode()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as staging:  # A full disk then harms nothing.
        for name, content in files.items():
            write_atomically(Path(staging) / name, content)
        for name in files:
            (Path(staging) / name).replace(out / name)
    return report + [f"{role}: kept as it was in {out}." for role in kept]


def _prove(candidate: Candidate, manifest: Manifest, content: bytes) -> str:
    role, spec = candidate.role, manifest.specs[candidate.role]
    precision = (spec.precision or "fp32").upper()
    limit = 1 if spec.precision == "fp16" else candidate.limit
    try:
        runner = OnnxRunner("CPU", content, shape_ranges(spec))
        runners = [runner]
        if spec.precision == "fp16":
            runners.append(
                OnnxRunner("CPU", serialised(rounded_as_on_a_gpu(candidate.graph)), shape_ranges(spec))
            )
        results = [
            parity.check(role, each if spec.batch else each.run_batch, *examples, limit=limit)
            for each in runners
            for examples in candidate.examples
        ]
    except DeviceError as error:
        remedy = "Try --precision fp32." if spec.precision == "fp16" else "Check that it is in eval mode."
        raise CoatprintError(
            f"The {precision} {role} differs from {candidate.origin} ({error}), "
            f"so nothing was written. {remedy}"
        ) from None
    split = f", run {spec.batch} at a time" if spec.batch else ""
    worst = max(results, key=lambda each: each.strain)
    return (
        f"{role}: {precision}, {len(content) / 1e6:.1f} MB. Parity with {candidate.origin} "
        f"at batches 1, 2 and 7{split}: {worst.words}. "
        f"Latency: {_latency(runner, candidate.examples[0][0])}."
    )


def build_engines(bundle: Bundle, engines: Path) -> list[str]:
    """Put each model's engine where the box will find it, and return a line about each."""
    report = []
    for role, spec in bundle.manifest.specs.items():
        runner, (inputs, outputs) = Devices("tensorrt", engines).load(bundle, spec), bundle.reference(spec)
        words = parity.check(role, runner, inputs, outputs).words
        report.append(f"{role}: engine in {engines}. Parity: {words}. Latency: {_latency(runner, inputs)}.")
    return report


def _latency(runner: Runner, inputs: Image) -> str:
    seconds: list[float] = []
    while len(seconds) < 3 or (len(seconds) < _TIMED_RUNS and sum(seconds) < _TIMED_SECONDS):
        started = time.perf_counter()
        runner(inputs[:1])
        seconds.append(time.perf_counter() - started)
    _, height, width, _ = inputs.shape
    return f"{1000 * statistics.median(seconds):.2f} ms for one {width}x{height} on {runner.name}"
