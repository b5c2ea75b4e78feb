"""A model trained elsewhere as a candidate: its ONNX file, with its spec folded into the graph."""

import ast
import functools
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.compose
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, ValueInfoProto

from coatprint.arrays import Floats, Image
from coatprint.calibration.simulated import calibrate
from coatprint.errors import CoatprintError
from coatprint.inference import parity
from coatprint.inference.bundle import MAX_FILE_BYTES
from coatprint.inference.embedder import embed
from coatprint.inference.manifest import MAX_DIMENSIONS, MAX_FIXED_BATCH, MAX_SIDE, Input, Role
from coatprint.inference.onnx_runner import OnnxRunner, open_session, run_session
from coatprint.inference.precision import keep_needed, to_full
from coatprint.inference.runner import DeviceError, shape_ranges
from coatprint_export import adapters, graphs
from coatprint_export.adapters import FED, RAW, Unfit
from coatprint_export.candidate import EXACT, Candidate, example_inputs, photographer
from coatprint_export.spec import Foreign, ForeignDetector, ForeignEmbedder

log = logging.getLogger(__name__)

CALIBRATION_COWS = 400
_INNER = "original/"
_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError)


def candidate_of_onnx(
    role: Role, path: Path, spec: ForeignDetector | ForeignEmbedder, own: Sequence[Image]
) -> Candidate:
    try:
        return _candidate(role, path, spec, own)
    except Unfit as error:
        raise CoatprintError(f"{path} does not fit the [{role}] spec: {error}.") from None
    except (DeviceError, *_ONNX_ERRORS) as error:
        hint = " A YOLO's sides are multiples of 32." if role == "detector" else ""
        raise CoatprintError(
            f"{path} cannot be used: {error}. Check the spec, or export it again.{hint}"
        ) from None


def _candidate(
    role: Role, path: Path, spec: ForeignDetector | ForeignEmbedder, own: Sequence[Image]
) -> Candidate:
    original = _load(path)
    notes = {each.key: each.value for each in original.metadata_props}
    given = _keep_one_input_and_output(original, spec.output_name)
    batch, channels = _settle_input(spec, given)
    colour = "grey" if spec.colour == "grey" else "bgr"
    fields: dict[str, Any] = spec.model_dump(include={"width", "height", "resize", "fill"}) | {
        "colour": colour
    }
    fed = Input.model_validate(fields)
    inputs = example_inputs(role, fed, own if role == "detector" else ())

    # The original runs as it came, between the two adapters, to show what the joined graph must give.
    inner = graphs.modernised(original)
    opset, element = graphs.opset_of(inner), TensorProto.DataType.Name(given.type.tensor_type.elem_type)
    before = adapters.before(opset, spec, graphs.TENSORS[role][0], channels, element)
    raw = _run(original, _run(before, inputs), batch or 1)
    if isinstance(spec, ForeignDetector):
        after = adapters.after_detector(opset, spec, raw.shape[1:], _classes_named(spec, notes))
    else:
        after = adapters.after_embedder(opset, spec, raw.shape[1:])
    expected = _run(after, raw.astype(np.float32))
    if not np.isfinite(expected).all():
        raise Unfit("its output holds NaN or infinity; check mean, std and divide_by")

    graph, fed.batch = _with_best_batch(role, _joined(before, inner, after), batch, fed, inputs, expected)
    fields["batch"] = fed.batch
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    fields["provenance"] = {
        "imported": path.name,
        "sha256": digest,
        "spec": spec.model_dump(exclude_none=True),
    }
    candidate = Candidate(role, path.name, graph, [(inputs, expected)], fields)
    if isinstance(spec, ForeignDetector):
        _describe_detector(candidate, spec, expected)
    else:
        _describe_embedder(candidate, fed, expected)
    return candidate


def _load(path: Path) -> ModelProto:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CoatprintError(f"{path} is over 2 GB, too large for a model. Check the path.")
    not_onnx = CoatprintError(f"{path} is not a whole ONNX file. Export the model to ONNX, or copy it again.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise not_onnx from None
    if not model.graph.node or not model.graph.output:
        raise not_onnx
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise CoatprintError(
            f"{path} keeps its weights in a second file, which must lie whole beside it: {error}"
        ) from None
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_FILE_BYTES:
        raise CoatprintError(f"{path} has over 2 GB of weights, too many for one file. Use a smaller model.")
    to_full(model)
    model.ir_version = max(4, onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    return model


def _keep_one_input_and_output(model: ModelProto, wanted: str | None) -> ValueInfoProto:
    graph = model.graph
    names = [each.name for each in graph.output]
    if wanted not in names and (wanted or len(names) > 1):
        raise Unfit(f"set output_name to one of its outputs: {', '.join(names)}")
    for index in reversed(range(len(names))):
        if names[index] != (wanted or names[0]):
            del graph.output[index]
    weights = {tensor.name for tensor in graph.initializer}  # Old exporters list these as inputs too.
    keep_needed(graph, list(graph.node))
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in weights:
            del graph.input[index]
    if len(graph.input) != 1:
        raise Unfit(f"it must take a picture alone, but takes {[each.name for each in graph.input]}")
    given: ValueInfoProto = graph.input[0]
    return given


def _settle_input(spec: Foreign, given: ValueInfoProto) -> tuple[int | None, int]:
    """Fill in what the model says of itself. Return its batch size, if fixed, and its channels."""
    sides = [each.dim_value if each.dim_value > 0 else None for each in given.type.tensor_type.shape.dim]
    if len(sides) != 4:
        raise Unfit(f"its input must have four axes, but has {len(sides)}")
    shown = [side or "any" for side in sides]
    if spec.layout is None:
        if (sides[1] in (1, 3)) == (sides[3] in (1, 3)):
            raise Unfit(f'its input has the shape {shown}, so set layout to "nchw" or "nhwc"')
        spec.layout = "nchw" if sides[1] in (1, 3) else "nhwc"
    channels, height, width = sides[1:] if spec.layout == "nchw" else (sides[3], *sides[1:3])
    spec.width, spec.height = spec.width or width, spec.height or height
    if channels not in (None, 3, 1 if spec.colour == "grey" else 3):
        raise Unfit(f"its input has the shape {shown}, which is not {spec.colour} in {spec.layout}")
    if not (spec.width and spec.height):
        raise Unfit("it takes pictures of any size, so set the width and height that it was trained at")
    if (width or spec.width, height or spec.height) != (spec.width, spec.height):
        raise Unfit(f"it takes a width of {width} and a height of {height}")
    if max(spec.width, spec.height) > MAX_SIDE or (sides[0] or 1) > MAX_FIXED_BATCH:
        raise Unfit(f"its input {shown} passes {MAX_SIDE} pixels a side, or a batch of {MAX_FIXED_BATCH}")
    takes_floats = given.type.tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.DOUBLE)
    if not takes_floats and (spec.divide_by, {*spec.mean}, {*spec.std}) != (1, {0}, {1}):
        raise Unfit("it takes whole numbers, so set divide_by = 1, mean = 0 and std = 1")
    return sides[0], channels or (1 if spec.colour == "grey" else 3)


def _classes_named(spec: ForeignDetector, notes: dict[str, str]) -> int:
    """Read what YOLO's exporter notes in its files. Return 0 if that says nothing."""
    if notes.get("task") in ("detect", "obb") and (notes["task"] == "obb") != ("obb" in spec.output):
        raise Unfit(f'it says that its task is {notes["task"]}, which is no "{spec.output}"')
    try:
        return len(ast.literal_eval(notes.get("names", "")))
    except (ValueError, SyntaxError, TypeError):
        return 0


def _run(model: ModelProto, inputs: Image, batch: int | None = None) -> Floats:
    session = open_session(model.SerializeToString())
    name, size = model.graph.input[0].name, batch or len(inputs)
    outputs = [
        np.asarray(run_session(session, {name: np.resize(inputs[start:], (size, *inputs.shape[1:]))}))
        for start in range(0, len(inputs), size)
    ]
    if any(each.shape != outputs[0].shape or each.shape[:1] != (size,) for each in outputs):
        raise Unfit("its output must have one shape, with the batch as its first axis")
    return np.concatenate(outputs)[: len(inputs)]


def _joined(before: ModelProto, inner: ModelProto, after: ModelProto) -> ModelProto:
    inner = onnx.compose.add_prefix(inner, _INNER)
    (given,), (taken,) = inner.graph.input, inner.graph.output
    parts = before.graph, inner.graph, after.graph
    graph = onnx.helper.make_graph([], "coatprint", before.graph.input, after.graph.output)
    graph.initializer.extend(tensor for part in parts for tensor in part.initializer)
    into = onnx.helper.make_node("Identity", [FED], [given.name])
    out_of = onnx.helper.make_node("Cast", [taken.name], [RAW], to=TensorProto.FLOAT)
    keep_needed(graph, [*before.graph.node, into, *inner.graph.node, out_of, *after.graph.node])
    return onnx.helper.make_model(graph, opset_imports=inner.opset_import)


def _with_best_batch(
    role: Role, graph: ModelProto, batch: int | None, fed: Input, inputs: Image, expected: Floats
) -> tuple[ModelProto, int | None]:
    """Return the graph with a variable batch if it can be given one, and else with the size that it has."""
    # Some exporters call the batch variable and still spell it out inside.
    freed = graphs.with_any_batch(graph, batch or 1)
    # Suppression inside a graph is traced for one batch size, and empty outputs would agree at any.
    provable = (
        "NonMaxSuppression" not in {node.op_type for node in graph.graph.node} and expected[..., -2].any()
    )
    for variant in () if not provable else (freed,) if batch else (graph, freed):
        try:
            run = functools.partial(_run, ModelProto.FromString(graphs.serialised(variant)))
            parity.check(role, run, inputs, expected, limit=EXACT)
        except (DeviceError, Unfit):
            continue
        return variant, None
    log.warning(
        "The %s takes batches of %d only, which is slower on a GPU. See docs/export.md.",
        role, batch or 1,
    )  # fmt: skip
    graphs.set_batch(graph, batch or 1)
    return graph, batch or 1


def _describe_detector(candidate: Candidate, spec: ForeignDetector, cells: Floats) -> None:
    if not -1e-3 <= cells[..., 5].min() <= cells[..., 5].max() <= 1.001:
        raise Unfit(f'its scores are not from 0 to 1, so its output is no "{spec.output}"')
    if cells[..., 5].max() < spec.sure_score:
        log.warning(
            "The detector finds no cow in the test pictures, so parity says little about its boxes. Give "
            "--example a snapshot with cows; if that does not help, check `classes` and `output`."
        )
    candidate.fields |= {
        "boxes": "rotated" if "obb" in spec.output else "upright",
        "sure_score": spec.sure_score,
        "weak_score": spec.weak_score or spec.sure_score / 2,
    }


def _describe_embedder(candidate: Candidate, fed: Input, vectors: Floats) -> None:
    if vectors.shape[1] > MAX_DIMENSIONS:
        raise Unfit(f"its vectors have {vectors.shape[1]} numbers, over {MAX_DIMENSIONS}; pool its output")
    if np.ptp(vectors, axis=0).max() < 1e-6:
        raise Unfit("it gives the same vector for every coat; check mean, std and divide_by")
    log.info("Calibrating the embedder on %d simulated cows.", CALIBRATION_COWS)
    runner = OnnxRunner("CPU", graphs.serialised(candidate.graph), shape_ranges(fed), threads=0)
    result = calibrate(
        functools.partial(embed, fed, runner), photographer(fed), CALIBRATION_COWS, foreign=True
    )
    candidate.strangers = result.strangers_file()
    candidate.fields |= {"dimensions": vectors.shape[1], "calibration": result.calibration}
    candidate.fields["provenance"]["metrics"] = result.metrics
