"""Rewrites an ONNX graph in FP16 or FP32. TensorRT 11 takes precision from the graph alone."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from coatprint.inference.manifest import Precision

_HEAVY = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# These keep values near the size that they came with. Sums, powers and norms can overflow FP16.
_LIGHT = {
    *("Add", "Sub", "Mul", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Concat", "Split", "Slice"),
    *("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Gather", "Identity"),
}
_LARGEST_HALF = float(np.finfo(np.float16).max)


def in_precision(model: bytes, precision: Precision) -> bytes:
    proto = onnx.load_from_string(model)
    to_full(proto)
    if precision == "fp16":
        to_half(proto)
    return bytes(proto.SerializeToString())


def to_full(model: ModelProto) -> None:
    for graph in _graphs(model.graph):
        attributes = [(node, each) for node in graph.node for each in node.attribute]
        for tensor in (*graph.initializer, *(each.t for _, each in attributes if each.HasField("t"))):
            if tensor.data_type == TensorProto.FLOAT16:
                values = numpy_helper.to_array(tensor).astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        for node, attribute in attributes:
            if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
                attribute.i = TensorProto.FLOAT
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
                value.type.tensor_type.elem_type = TensorProto.FLOAT


def to_half(model: ModelProto) -> None:
    """Compute in FP16 from the first heavy layer to the last, with casts wherever the two types meet.

    Preparing pixels and working out boxes lie outside, and stay exact.
    """
    graph = model.graph
    _drop_idle_casts(graph, floats := tensors_of_type(model, TensorProto.FLOAT))
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    after_heavy = _reached(graph.node, downstream=True)
    before_heavy = _reached(reversed(graph.node), downstream=False)
    halves: dict[str, str] = {}
    nodes: list[NodeProto] = []
    taken = {name for node in graph.node for name in node.output} | set(weights)

    def half_name(name: str) -> str:
        halves[name] = f"{name}.half"
        while halves[name] in taken:
            halves[name] += "_"
        taken.add(halves[name])
        return halves[name]

    def half_of(name: str) -> str:
        if name not in halves:
            if name in weights:
                graph.initializer.append(
                    numpy_helper.from_array(weights[name].astype(np.float16), half_name(name))
                )
            else:
                nodes.append(helper.make_node("Cast", [name], [half_name(name)], to=TensorProto.FLOAT16))
        return halves[name]

    for node in graph.node:
        # Resize takes its scales in FP32 whatever it works on.
        inputs = node.input[:1] if node.op_type == "Resize" else node.input
        data = [index for index, name in enumerate(inputs) if name in floats]
        inside = not after_heavy.isdisjoint(node.input) and not before_heavy.isdisjoint(node.output)
        fits = all(np.abs(weights.get(inputs[index], 0)).max(initial=0) <= _LARGEST_HALF for index in data)
        # A tensor of unknown type may be a float that would be left behind.
        known = node.output[0] in floats and (node.op_type not in ("Add", "Sub", "Mul") or len(data) == 2)
        if node.op_type == "Shape" and node.input[0] in halves:
            node.input[0] = halves[node.input[0]]
        if not (data and fits and known and (node.op_type in _HEAVY or (node.op_type in _LIGHT and inside))):
            nodes.append(node)
            continue
        for index in data:
            node.input[index] = half_of(node.input[index])
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in floats:
                node.output[index] = half_name(name)
                nodes.append(helper.make_node("Cast", [node.output[index]], [name], to=TensorProto.FLOAT))
    keep_needed(graph, nodes)


def keep_needed(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Make these the graph's nodes, less every node and weight that its outputs do not depend on."""
    needed, kept = {value.name for value in graph.output}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(NodeProto.FromString(node.SerializeToString()))
            needed.update(node.input, (name for each in _inner_nodes(node) for name in each.input))
    graph.ClearField("node")
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    graph.ClearField("value_info")


def tensors_of_type(model: ModelProto, element: int) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.output, *graph.value_info)
    return {each.name for each in values if each.type.tensor_type.elem_type == element} | {
        each.name for each in graph.initializer if each.data_type == element
    }


def _drop_idle_casts(graph: GraphProto, floats: set[str]) -> None:
    """A graph that has been in FP16 has casts from FP32 to FP32, which would cut its FP16 parts apart."""
    for node in graph.node:
        if node.op_type == "Cast" and floats.issuperset((*node.input, *node.output)):
            node.op_type = "Identity"
            node.ClearField("attribute")


def _reached(nodes: Iterable[NodeProto], downstream: bool) -> set[str]:
    """Return the tensors that come from a heavy layer, or that lead to one."""
    reached: set[str] = set()
    for node in nodes:
        source, target = (node.input, node.output) if downstream else (node.output, node.input)
        if node.op_type in _HEAVY or (node.op_type != "Shape" and not reached.isdisjoint(source)):
            reached.update(filter(None, target))
    return reached


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from _graphs(attribute.g)


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        yield from _subgraphs(node)


def _inner_nodes(node: NodeProto) -> Iterator[NodeProto]:
    return (inner for graph in _subgraphs(node) for inner in graph.node)
