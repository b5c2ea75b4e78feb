"""Edits to ONNX graphs that make them portable: to other batch sizes, old runtimes and TensorRT."""

import copy
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import ModelProto, TensorProto, helper, numpy_helper

from coatprint.inference.precision import keep_needed, tensors_of_type, to_full

OPSET = 18  # Old enough for the runtimes on a Jetson.
TENSORS = {"detector": ("images", "torsos"), "embedder": ("crops", "vectors")}


def opset_of(model: ModelProto) -> int:
    return int(next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), OPSET))


def modernised(model: ModelProto) -> ModelProto:
    """Return a copy without functions, in an opset that the parts which we add are valid in."""
    model = onnx.inliner.inline_local_functions(model)
    return onnx.version_converter.convert_version(model, OPSET) if opset_of(model) < OPSET else model


def cast_first(model: ModelProto) -> None:
    """TensorRT allows nothing but a cast on bytes, so every other reader of the input gets floats."""
    graph = model.graph
    given = graph.input[0].name
    for node in graph.node:
        node.input[:] = [f"{given}.float" if name == given else name for name in node.input]
    cast = helper.make_node("Cast", [given], [f"{given}.float"], to=TensorProto.FLOAT)
    keep_needed(graph, [cast, *graph.node])


def set_batch(model: ModelProto, batch: int | None) -> None:
    for value in (*model.graph.input, *model.graph.output):
        first = value.type.tensor_type.shape.dim[0]
        if batch is None:
            first.dim_param = "batch"
        else:
            first.dim_value = batch


def with_any_batch(model: ModelProto, batch: int) -> ModelProto:
    """Return a copy whose reshapes no longer spell out the batch size. Only running it proves it right."""
    model = copy.deepcopy(model)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer} | {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].name == "value"
    }
    batched = {graph.input[0].name}
    for index, node in enumerate(graph.node):
        if batched.isdisjoint(node.input) or node.op_type == "Shape":
            continue
        batched.update(node.output)
        if node.op_type == "Reshape" and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if len(shape) and shape[0] == batch:
                shape[0] = 0 if -1 in shape else -1  # 0 copies the input's, and -1 takes what is left.
                node.input[1] = f"any_batch.{index}"
                node.ClearField("attribute")  # `allowzero` would make a 0 mean empty.
                graph.initializer.append(numpy_helper.from_array(np.asarray(shape), node.input[1]))
    keep_needed(graph, list(graph.node))
    set_batch(model, None)
    return model


def rounded_as_on_a_gpu(model: ModelProto) -> ModelProto:
    """Return an FP32 copy of an FP16 graph that rounds, and overflows, after each FP16 layer.

    A CPU has few FP16 kernels, so ONNX Runtime would run the graph itself with more precision than a GPU.
    """
    model, nodes = copy.deepcopy(model), []
    halves = tensors_of_type(model, TensorProto.FLOAT16)
    to_full(model)
    for node in model.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves:
                node.output[index] = f"{name}.exact"
                nodes.append(
                    helper.make_node("Cast", [f"{name}.exact"], [f"{name}.rounded"], to=TensorProto.FLOAT16)
                )
                nodes.append(helper.make_node("Cast", [f"{name}.rounded"], [name], to=TensorProto.FLOAT))
    keep_needed(model.graph, nodes)
    return model


def serialised(model: ModelProto) -> bytes:
    """Return the file, in the oldest format that can hold it."""
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    # Exporters note source files and stack traces, which would leak their user's paths.
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in (*parts, *graph.value_info):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return bytes(model.SerializeToString())
