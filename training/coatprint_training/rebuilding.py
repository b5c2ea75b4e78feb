"""Trainable weights from a bundle of one of this project's own networks."""

import numpy as np
import onnx
import pydantic
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from coatprint.errors import CoatprintError
from coatprint.inference import parity
from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import Role
from coatprint.inference.runner import Mismatch
from coatprint_training.runs import Settings


def settings_of(bundle: Bundle, role: Role) -> Settings:
    try:
        return Settings.model_validate(bundle.manifest.specs[role].provenance["settings"])
    except (KeyError, pydantic.ValidationError):
        raise CoatprintError(
            f"{bundle.folder} holds no {role} that coatprint-train made. Name another."
        ) from None


@torch.no_grad()
def rebuild(model: nn.Module, bundle: Bundle, role: Role, typical: Tensor) -> None:
    """Give `model` the bundle's weights.

    Export folds each batch norm into the layer before it. Here the norms are set up again from `typical`
    inputs, so that the model computes the same and goes on doing so when training begins.
    """
    spec = bundle.manifest.specs[role]
    graph = onnx.load_from_string(bundle.read(spec.model)).graph
    arrays = {each.name: torch.tensor(numpy_helper.to_array(each)).float() for each in graph.initializer}
    layers = {
        node.input[1].removesuffix(".half"): [arrays[name] for name in node.input[1:]]
        for node in graph.node
        if node.op_type in ("Conv", "Gemm") and arrays.keys() >= set(node.input[1:])
    }
    folded: list[Tensor] = []

    def restore(norm: nn.BatchNorm2d, given: tuple[Tensor]) -> None:
        assert norm.running_mean is not None
        assert norm.running_var is not None
        bias, values = folded.pop(), given[0].transpose(0, 1).flatten(1)
        if norm.affine:
            norm.running_mean.copy_(values.mean(1))
            norm.running_var.copy_(values.var(1) + 1e-4)
            norm.weight.copy_((norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(norm.running_mean + bias)
        else:
            norm.running_mean.copy_(-bias)
            norm.running_var.fill_(1 - norm.eps)

    hooks = []
    try:
        for name, module in model.eval().named_modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                weight, *bias = layers[f"{name}.weight"]
                module.weight.copy_(weight)
                if module.bias is not None:
                    module.bias.copy_(bias[0])
                hooks.append(module.register_forward_hook(lambda *_, bias=bias: folded.extend(bias)))
            elif isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                hooks.append(module.register_forward_pre_hook(restore))
        model(typical)
        for hook in hooks:
            hook.remove()
        parity.check(
            role, lambda inputs: np.asarray(model(torch.from_numpy(inputs))), *bundle.reference(spec), (2,)
        )
    except (KeyError, IndexError, RuntimeError, Mismatch):
        raise CoatprintError(
            f"The {role} in {bundle.folder} cannot be made trainable again. Start from its training run."
        ) from None
