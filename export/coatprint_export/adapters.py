"""The small graphs that go before and after a foreign model, to give it the bundle's tensors."""

from collections.abc import Sequence

import numpy as np
import onnx.parser
from numpy.typing import ArrayLike
from onnx import ModelProto, numpy_helper

from coatprint_export.spec import Foreign, ForeignDetector, ForeignEmbedder

FED, RAW = "fed", "raw"  # The foreign model's input and output.


class Unfit(Exception):
    """The model is not what its spec says."""


def _model(opset: int, text: str, **constants: ArrayLike) -> ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> adapter {text}')
    used = {name for node in model.graph.node for name in node.input}
    for name in sorted(used.intersection(constants)):
        values = np.asarray(constants[name])
        model.graph.initializer.append(
            numpy_helper.from_array(values.astype(np.int64 if values.dtype.kind == "i" else np.float32), name)
        )
    return model


def before(opset: int, spec: Foreign, name: str, channels: int, element: str) -> ModelProto:
    """Take BGR or grey bytes [N, height, width, C], and give what the model was trained on."""
    mean, std = (np.array(each, float) for each in (spec.mean, spec.std))
    if max(len(mean), len(std)) > channels:
        raise Unfit("it takes one channel, so give one number each for mean and std")
    shape = f"batch, {spec.height}, {spec.width}, {1 if spec.colour == 'grey' else 3}"
    return _model(
        opset,
        f"""(uint8[{shape}] {name}) => ({element.lower()}[batch, ?, ?, ?] {FED}) {{
            levels = Cast<to = 1>({name})
            ordered = {"Gather<axis = 3>(levels, to_rgb)" if spec.colour == "rgb" else "Identity(levels)"}
            scaled = Mul(ordered, gain)
            normalised = Sub(scaled, offset)
            laid_out = Transpose<perm = {[0, 3, 1, 2] if spec.layout == "nchw" else [0, 1, 2, 3]}>(normalised)
            {FED} = Cast<to = {onnx.TensorProto.DataType.Value(element)}>(laid_out)
        }}""",
        to_rgb=[2, 1, 0],
        gain=np.ones((1, 1, 1, channels)) / (spec.divide_by * std),  # This also repeats a grey channel.
        offset=np.ones((1, 1, 1, channels)) * mean / std,
    )


def _signature(shape: Sequence[int], output: str) -> str:
    return f"(float[batch, {', '.join('?' * len(shape))}] {RAW}) => ({output})"


def after_embedder(opset: int, spec: ForeignEmbedder, shape: Sequence[int]) -> ModelProto:
    """`shape` is that of the model's output for one crop."""
    pooling, fits = {
        "vector": ("Identity(raw)", sum(side > 1 for side in shape) == 1),
        "flatten": ("Identity(raw)", len(shape) > 0),
        "mean-of-map": ("GlobalAveragePool(raw)", len(shape) == 3),
        "first-token": ("Gather<axis = 1>(raw, zero)", len(shape) == 2),
        "mean-of-tokens": ("ReduceMean(raw, one)", len(shape) == 2),
    }[spec.output]
    if not fits:
        raise Unfit(f'its output for one crop has the shape {list(shape)}, which is no "{spec.output}"')
    return _model(
        opset,
        f"""{_signature(shape, "float[batch, dimensions] vectors")} {{
            pooled = {pooling}
            flat = Flatten(pooled)
            length = ReduceL2(flat, one)
            divisor = Max(length, tiny)
            vectors = Div(flat, divisor)
        }}""",
        zero=[0],
        one=[1],
        tiny=[[1e-12]],
    )


def after_detector(opset: int, spec: ForeignDetector, shape: Sequence[int], named: int) -> ModelProto:
    """Give cells of x, y, length, width, heading, score and a head certainty of one half.

    `shape` is that of the model's output for one picture. `named` is how many classes it says it has.
    """
    rotated, ranked, objectness = "obb" in spec.output, "end2end" in spec.output, spec.output == "yolov5"
    by_column = not (ranked or objectness)
    columns = shape[0 if by_column else 1] if len(shape) == 2 else 0
    count = columns - 4 - rotated - objectness
    if (columns != 6 + rotated if ranked else count < 1) or columns > max(shape[by_column], 7):
        is_wide = len(shape) == 2 and shape[0] < shape[1]
        likely = '"yolo" or "yolo-obb"' if is_wide else '"yolov5" or an end2end form'
        raise Unfit(f'its output has the shape {list(shape)}, which is no "{spec.output}"; try {likely}')
    count = named if ranked else min(count, named or count)  # Masks and key points follow the classes.
    if spec.classes is None and count != 1:
        raise Unfit(
            f"it has {count or 'unnamed'} classes, so say which are cows, as in classes = [19] for COCO"
        )
    if spec.classes and max(spec.classes) >= (count or np.inf):
        raise Unfit(f"its classes are numbered from 0 to {count - 1}")
    classes = spec.classes or [0]

    box = "box = Gather<axis = 2>(rows, first_four)"
    if ranked and not rotated:
        box = """low = Gather<axis = 2>(rows, first_two)
            high = Gather<axis = 2>(rows, second_two)
            sides = Sub(high, low)
            half_sides = Mul(sides, half)
            centre = Add(low, half_sides)
            box = Concat<axis = 2>(centre, sides)"""
    if ranked:
        likeness = """class = Gather<axis = 2>(rows, sixth)
            is_wanted = Equal(class, class_numbers)
            likeness = Cast<to = 1>(is_wanted)"""
    else:
        likeness = "likeness = Gather<axis = 2>(rows, class_columns)"
    both = objectness or ranked
    return _model(
        opset,
        f"""{_signature(shape, "float[batch, cells, 7] torsos")} {{
            rows = Transpose<perm = {[0, 2, 1] if by_column else [0, 1, 2]}>(raw)
            {box}
            {likeness}
            best = ReduceMax(likeness, last_axis)
            presence = Gather<axis = 2>(rows, fifth)
            score = {"Mul(best, presence)" if both else "Identity(best)"}
            radians = Gather<axis = 2>(rows, last_column)
            heading = Mul(radians, to_degrees)
            nothing = Mul(presence, zero)
            certainty = Add(nothing, half)
            torsos = Concat<axis = 2>(box, heading, score, certainty)
        }}""",
        first_two=[0, 1],
        second_two=[2, 3],
        first_four=[0, 1, 2, 3],
        fifth=[4],
        sixth=[5],
        last_column=[columns - 1],
        class_columns=[4 + objectness + each for each in classes],
        class_numbers=[[list(map(float, classes))]],
        last_axis=[2],
        to_degrees=180 / np.pi * rotated,
        half=0.5,
        zero=0.0,
    )
