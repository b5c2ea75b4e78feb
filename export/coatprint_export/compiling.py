"""PyTorch to ONNX, and the proof that both compute the same."""

import warnings
from typing import Any

import numpy as np
import torch

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.runner import Runner
from coatprint.tracking.geometry import turn
from coatprint_training.runs import Role

OPSET, IR_VERSION = 18, 8  # Old enough for the runtimes on a Jetson.
BATCHES = (1, 2, 7)
TOLERANCE = 0.002
_TENSORS = {"detector": ("images", "torsos"), "embedder": ("crops", "vectors")}


def to_onnx(model: torch.nn.Module, role: Role, examples: Image) -> bytes:
    """Return one self-contained model with a variable batch and, for a detector, variable size."""
    varying = (0, 1, 2) if role == "detector" else (0,)
    input_name, output_name = _TENSORS[role]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            model.eval(),
            (torch.from_numpy(examples[:2]),),  # With a batch of one, the exporter would fix that axis.
            input_names=[input_name],
            output_names=[output_name],
            dynamic_shapes=({axis: ("batch", "height", "width")[axis] for axis in varying},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    proto.ir_version = IR_VERSION
    # The exporter notes source files and stack traces, which would leak the trainer's paths.
    graph = proto.graph
    tensors = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    parts: list[Any] = [proto, graph, *graph.node, *tensors]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return bytes(proto.SerializeToString())


def torch_outputs(model: torch.nn.Module, inputs: Image) -> Floats:
    with torch.no_grad():
        return np.asarray(model.eval()(torch.from_numpy(inputs)))


def check_parity(model: torch.nn.Module, compiled: bytes, role: Role, examples: Image) -> float:
    """Return the largest difference between the two, or refuse if it is too large."""
    runner = Runner(compiled, max(BATCHES))
    inputs = [examples[:batch] for batch in BATCHES]
    if role == "detector":
        inputs.append(np.ascontiguousarray(examples[:1].swapaxes(1, 2)))
    worst = float(np.max([_difference(torch_outputs(model, each), runner(each), role) for each in inputs]))
    if not worst <= TOLERANCE:
        raise CoatprintError(
            f"The exported {role} differs from PyTorch by {worst:.3g}, so nothing was written."
        )
    return worst


def _difference(expected: Floats, found: Floats, role: Role) -> float:
    difference = np.abs(found - expected)
    if role == "detector":
        # Positions count in torso lengths and headings in turns. An empty cell's box means nothing.
        difference[..., :4] /= expected[..., 2:3]
        difference[..., 4] = np.abs(turn(expected[..., 4], found[..., 4])) / 360 * (2 * expected[..., 6] - 1)
        difference[..., :5] *= expected[..., 5:6]
    return float(difference.max())
