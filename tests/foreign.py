"""Models as other projects export them, made from the starter's so that they really find and tell cows."""

import hashlib
import json
import shutil

import numpy as np
import onnx
import onnx.compose
import onnx.parser

from coatprint.inference.bundle import STARTER
from coatprint.inference.onnx_runner import open_session


def graph(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> model {text}')


def _between(before, role, after):
    """Put the starter between two graphs. It is given `grey` floats, and its output is `out`."""
    inner = onnx.compose.add_prefix(onnx.load(STARTER / f"{role}.onnx"), "starter/")
    inner.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    inner.ClearField("opset_import")
    inner.opset_import.extend(before.opset_import)
    joined = onnx.compose.merge_models(before, inner, [("grey", inner.graph.input[0].name)])
    return onnx.compose.merge_models(joined, after, [(inner.graph.output[0].name, "out")])


def yolo(path, form, size=(288, 288)):
    """A detector for a batch of one. Its second class is cows, and it finds the first everywhere else."""
    before = graph(f"""(float[1, 3, {size[1]}, {size[0]}] images) => (float[1, ?, ?, 1] grey)
        <float[3] weights = {{76.2, 149.7, 29.1}}, int64[1] last = {{3}}> {{
        pixels = Transpose<perm = [0, 2, 3, 1]>(images)
        weighted = Mul(pixels, weights)
        grey = ReduceSum(weighted, last)
    }}""")
    rows = {
        "yolo": "x, y, across, down, other, score",
        "yolo-obb": "x, y, width, length, other, score, turned",  # It may name either side first.
        "yolov5": "x, y, across, down, score, zeros, ones",
        "yolo-end2end": "left, top, right, bottom, best, class",
        "yolo-obb-end2end": "x, y, length, width, best, class, angle",
    }[form]
    after = graph(f"""(float[1, ?, 7] out) => (float[1, ?, ?] output0)
        <float radian = {{0.0174533}}, float quarter = {{1.5708}}, float one = {{1}}, float two = {{2}}> {{
        x, y, length, width, heading, score, sure = Split<axis = 2, num_outputs = 7>(out)
        angle = Mul(heading, radian) turned = Add(angle, quarter)
        c = Cos(angle) cos = Abs(c) s = Sin(angle) sin = Abs(s)
        lc = Mul(length, cos) ls = Mul(length, sin) wc = Mul(width, cos) ws = Mul(width, sin)
        across = Add(lc, ws) down = Add(ls, wc) dx = Div(across, two) dy = Div(down, two)
        left = Sub(x, dx) top = Sub(y, dy) right = Add(x, dx) bottom = Add(y, dy)
        zeros = Sub(x, x) ones = Add(zeros, one)
        far = Sub(one, score) other = Pow(far, two) best = Max(score, other)
        is_cow = Greater(score, other) class = Cast<to = 1>(is_cow)
        rows = Concat<axis = 2>({rows})
        output0 = Transpose<perm = {[0, 2, 1] if form in ("yolo", "yolo-obb") else [0, 1, 2]}>(rows)
    }}""")
    onnx.save(_between(before, "detector", after), path)
    return path


def variant(folder, change="Gather<axis = 1>(vectors, backwards)"):
    """Return a bundle of the starter's embedder with a change to its vectors.

    By default their axes are reversed: as good a model, and useless against the starter's vectors.
    """
    shutil.copytree(STARTER, folder)
    step = graph(f"""(float[n, 128] vectors) => (float[n, 128] unit)
        <int64[128] backwards = {{{", ".join(map(str, range(127, -1, -1)))}}}, int64[1] axis = {{1}},
         float[1] huge = {{9000}}> {{
        changed = {change}
        length = ReduceL2(changed, axis)
        unit = Div(changed, length)
    }}""")
    model = onnx.load(folder / "embedder.onnx")
    model.graph.node.extend(step.graph.node)
    model.graph.initializer.extend(step.graph.initializer)
    model.graph.output[0].name = "unit"
    onnx.save(model, folder / "embedder.onnx")

    def changed(vectors):
        session = open_session(step.SerializeToString())
        return session.run(None, {"vectors": vectors.astype(np.float32)})[0]

    reference = dict(np.load(folder / "embedder.reference.npz"))
    np.savez(folder / "embedder.reference.npz", **reference | {"outputs": changed(reference["outputs"])})
    np.save(folder / "strangers.npy", changed(np.load(folder / "strangers.npy")))
    return reseal(folder, detector=None)


def reseal(folder, **changes):
    """Make the manifest's checksums true again, and lay changes over each role's keys."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for role, change in changes.items():
        manifest[role] = change and manifest[role] | change
    for spec in filter(None, (manifest.get("detector"), manifest.get("embedder"))):
        for file in filter(None, (spec["model"], spec["reference"], spec.get("strangers"))):
            file["sha256"] = hashlib.sha256((folder / file["name"]).read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def blind_detector(folder):
    """A whole bundle whose detector is never sure."""
    return reseal(shutil.copytree(STARTER, folder), detector={"sure_score": 0.999}, embedder=None)
