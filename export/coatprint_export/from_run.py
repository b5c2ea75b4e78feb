"""A training run as a candidate. This is the only part of exporting that needs torch."""

import warnings
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto

from coatprint.arrays import Image
from coatprint.inference.manifest import Role
from coatprint_export.candidate import Candidate, example_inputs
from coatprint_export.graphs import OPSET, TENSORS, cast_first
from coatprint_training.architectures import input_of, load_model, outputs_of
from coatprint_training.runs import Run
from coatprint_training.teacher.training import SHIPPED


def candidate_of_teacher(backbone: str) -> Candidate:
    return candidate_of_run(SHIPPED.folder, backbone)


def candidate_of_run(folder: Path, backbone: str | None = None) -> Candidate:
    run = Run(folder)
    settings, model, metrics = run.settings(), load_model(run, backbone), run.metrics()
    role, fields = settings.role, model.manifest_fields | metrics.pop("thresholds")
    fields["provenance"] = {"settings": settings.model_dump(), "metrics": metrics}
    spec = input_of(model)
    inputs = [example_inputs(role, spec)]
    if not spec.size:
        height, width = (side - side % fields["size_multiple"] for side in inputs[0].shape[1:3])
        inputs[0] = np.ascontiguousarray(inputs[0][:, :height, :width])
        inputs.append(np.ascontiguousarray(inputs[0][:1].swapaxes(1, 2)))
    return Candidate(
        role,
        "PyTorch",
        to_onnx(model, role, inputs[0], any_size=not spec.size),
        [(each, outputs_of(model, each)) for each in inputs],
        fields,
        run.strangers.read_bytes() if role == "embedder" else None,
    )


def to_onnx(model: torch.nn.Module, role: Role, examples: Image, any_size: bool) -> ModelProto:
    axes = ("batch", "height", "width") if any_size else ("batch",)
    input_name, output_name = TENSORS[role]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            model.eval(),
            (torch.from_numpy(examples[:2]),),  # With a batch of one, the exporter would fix that axis.
            input_names=[input_name],
            output_names=[output_name],
            dynamic_shapes=(dict(enumerate(axes)),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    graph: ModelProto = program.model_proto
    cast_first(graph)
    return graph
