"""A training run as a candidate. This is the only part of exporting that needs torch."""

import functools
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from onnx import ModelProto

from coatprint.arrays import Image
from coatprint.calibration.simulated import calibrate
from coatprint.inference.embedder import embed
from coatprint.inference.manifest import Role
from coatprint_export.candidate import Candidate, example_inputs, photographer
from coatprint_export.graphs import OPSET, TENSORS, cast_first
from coatprint_training import distributed
from coatprint_training.architectures import input_of, load_model, outputs_of
from coatprint_training.runs import Run
from coatprint_training.teacher.training import SHIPPED

log = logging.getLogger(__name__)

CALIBRATION_COWS = 200


def candidate_of_teacher(backbone: str) -> Candidate:
    return candidate_of_run(SHIPPED.folder, backbone)


def candidate_of_run(folder: Path, backbone: str | None = None) -> Candidate:
    run = Run(folder)
    settings, model, metrics = run.settings(), load_model(run, backbone), run.metrics()
    role, fields = settings.role, model.manifest_fields | metrics.pop("thresholds", {})
    fields["provenance"] = {"settings": settings.model_dump(mode="json"), "metrics": metrics}
    spec = input_of(model)
    inputs = [example_inputs(role, spec)]
    if not spec.size:
        height, width = (side - side % fields["size_multiple"] for side in inputs[0].shape[1:3])
        inputs[0] = np.ascontiguousarray(inputs[0][:, :height, :width])
        inputs.append(np.ascontiguousarray(inputs[0][:1].swapaxes(1, 2)))
    graph = to_onnx(model, role, inputs[0], any_size=not spec.size)
    examples = [(each, outputs_of(model, each)) for each in inputs]
    strangers: bytes | None
    if settings.method == "mfa":  # Most such runs are of wildlife, so training spends no time on cows.
        log.info("Calibrating the embedder on %d simulated cows.", CALIBRATION_COWS)
        quickly = functools.partial(outputs_of, model.to(distributed.device()), quick=True)
        result = calibrate(
            functools.partial(embed, spec, quickly), photographer(spec), CALIBRATION_COWS, foreign=True
        )
        fields["calibration"], strangers = result.calibration, result.strangers_file()
    else:
        strangers = run.strangers.read_bytes() if role == "embedder" else None
    return Candidate(role, "PyTorch", graph, examples, fields, strangers)


def to_onnx(model: torch.nn.Module, role: Role, examples: Image, any_size: bool) -> ModelProto:
    axes = ("batch", "height", "width") if any_size else ("batch",)
    input_name, output_name = TENSORS[role]
    for module in model.modules():
        if isinstance(module, torch.nn.Hardswish):
            module.inplace = (
                False  # Otherwise the exporter takes each apart, slowly, and then joins it again.
            )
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
