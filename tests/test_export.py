"""`coatprint-export` without torch: bundles, FP16, and models trained elsewhere."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

from barnyard import coatprint, command, error_line, make_clip, read_events
from coatprint.calibration.simulated import Calibrated, calibrate
from coatprint.errors import CoatprintError
from coatprint.frame import Still
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.detector import Detector
from coatprint.inference.devices import Devices
from coatprint.inference.embedder import Embedder
from coatprint.inference.onnx_runner import open_session
from coatprint.inference.precision import in_precision
from coatprint.simulation.lane import Lane, film
from coatprint.tracking.geometry import turn
from coatprint_export import cli, from_onnx
from coatprint_export.candidate import example_inputs
from coatprint_export.exporting import export
from foreign import graph, yolo

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = f'colour = "rgb"\nmean = {MEAN.tolist()}\nstd = {STD.tolist()}\n'
FORMS = ("yolo", "yolo-obb", "yolov5", "yolo-end2end", "yolo-obb-end2end")


def roughly_calibrated(embed, *_, **__):
    """Drawing a herd takes far longer than all else that is done with these small models."""
    noise = np.random.default_rng(0).integers(0, 256, (20, 48, 96, 3), np.uint8)
    return Calibrated(Bundle.open(STARTER).manifest.embedder.calibration, embed(noise), {})


@pytest.fixture(scope="module")
def drawn_once():
    drawn = {}

    def remembered(role, spec, own):
        if (key := (role, repr(spec), len(own))) not in drawn:
            drawn[key] = example_inputs(role, spec, own)
        return drawn[key]

    return remembered


@pytest.fixture
def imported(tmp_path, monkeypatch, drawn_once):
    monkeypatch.setattr(from_onnx, "calibrate", roughly_calibrated)
    monkeypatch.setattr(from_onnx, "example_inputs", drawn_once)
    monkeypatch.setattr("coatprint_export.bundle._TIMED_RUNS", 3)

    def bundle_of(role, model, spec, precision=None):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, model := tmp_path / "model.onnx")
        (tmp_path / "spec.toml").write_text(f"[{role}]\n{spec}")
        list(export([], {role: model}, tmp_path / "spec.toml", tmp_path / "bundle", precision, False))
        return Bundle.open(tmp_path / "bundle")

    return bundle_of


def pooling(given="float[1, 3, 16, 32]", steps="", last="Reshape(pooled, shape)", opset=13):
    """An embedder whose vector is its input in blocks, so that any slip in feeding it shows."""
    return graph(
        f"""({given} x) => (float[] y) <int64[2] shape = {{1, -1}},
            int64[1] flat = {{-1}}, int64[1] first = {{0}}> {{
            {steps or "planes = Identity(x)"}
            pooled = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(planes)
            y = {last}
        }}""",
        opset,
    )


def blocks(planes):
    vector = np.array([cv2.resize(plane, (4, 2), interpolation=cv2.INTER_AREA) for plane in planes]).ravel()
    return vector / np.linalg.norm(vector)


CROP = np.random.default_rng(0).integers(0, 256, (2, 4, 3), np.uint8).repeat(8, axis=0).repeat(8, axis=1)
RGB = ((CROP[..., ::-1] / 255 - MEAN) / STD).transpose(2, 0, 1)
BGR = CROP.transpose(2, 0, 1).astype(float)
GREY = cv2.cvtColor(CROP, cv2.COLOR_BGR2GRAY) / 255
NHWC = "planes = Transpose<perm = [0, 3, 1, 2]>(x)"
AS_FLOAT = "planes = Cast<to = 1>(x)"


@pytest.mark.parametrize(
    ("model", "spec", "planes"),
    [
        (pooling(), IMAGENET, RGB),
        (pooling(opset=9), IMAGENET, RGB),
        (pooling(opset=21), IMAGENET, RGB),
        (pooling("float[1, 16, 32, 3]", NHWC), IMAGENET, RGB),
        (pooling("float[n, 3, h, w]"), f"{IMAGENET}width = 32\nheight = 16", RGB),
        (pooling("float[4, 3, 16, 32]", last="Flatten(pooled)"), IMAGENET, RGB),
        (pooling("float16[1, 3, 16, 32]", AS_FLOAT), IMAGENET, RGB),
        (pooling(last="Identity(pooled)"), f'{IMAGENET}output = "flatten"', RGB),
        (pooling(), 'colour = "BGR"\ndivide_by = 1\nmean = 110\nstd = 58', (BGR - 110) / 58),
        (pooling("uint8[1, 3, 16, 32]", AS_FLOAT), 'colour="bgr"\ndivide_by=1\nmean=0\nstd=1', BGR),
        (pooling("float[1, 1, 16, 32]"), 'colour = "gray"\nmean = 0.5\nstd = 0.5', [2 * GREY - 1]),
        (pooling(), IMAGENET.replace("rgb", "grey"), (GREY - MEAN[:, None, None]) / STD[:, None, None]),
    ],
)  # fmt: skip
def test_an_embedder_is_fed_as_its_spec_says_and_takes_any_batch(imported, model, spec, planes):
    embedder = Embedder(imported("embedder", model, spec), Devices())
    assert embedder.spec.batch is None
    assert embedder([CROP[::-1], CROP, CROP[:, ::-1]])[1] == pytest.approx(blocks(planes), abs=1e-5)


@pytest.mark.parametrize(
    ("resize", "crop"),
    [
        ('"letterbox"\nfill = 7', CROP[:, 8:24]),
        ('"crop"', np.pad(CROP, ((0, 0), (9, 9), (0, 0)))),
        ('"stretch"', CROP[::2]),
    ],
)
def test_each_way_of_resizing(imported, resize, crop):
    embedder = Embedder(imported("embedder", pooling(), f"{IMAGENET}resize = {resize}"), Devices())
    expected = np.pad(crop, ((0, 0), (8, 8), (0, 0)), constant_values=7) if "fill" in resize else CROP
    assert embedder([crop])[0] == pytest.approx(
        embedder([expected])[0], abs=0.02 if "stretch" in resize else 1e-5
    )


@pytest.mark.parametrize(
    ("output", "last", "pool"),
    [
        ("mean-of-map", "Identity(pooled)", lambda tokens: tokens.mean(axis=1)),
        ("first-token", "Reshape(pooled, tokens)", lambda tokens: tokens[0]),
        ("mean-of-tokens", "Reshape(pooled, tokens)", lambda tokens: tokens.mean(axis=0)),
    ],
)
def test_each_way_of_pooling(imported, output, last, pool):
    model = pooling(last=last)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 3, 8]), "tokens"))
    (found,) = Embedder(imported("embedder", model, f'{IMAGENET}output = "{output}"'), Devices())([CROP])
    expected = pool(blocks(RGB).reshape(3, 8))
    assert found == pytest.approx(expected / np.linalg.norm(expected), abs=1e-5)


def test_an_imported_embedder_is_calibrated_on_simulated_cows(imported, monkeypatch):
    monkeypatch.setattr(from_onnx, "calibrate", calibrate)
    monkeypatch.setattr(from_onnx, "CALIBRATION_COWS", 20)
    embedder = Embedder(imported("embedder", pooling(), IMAGENET), Devices())
    assert embedder.strangers.shape == (20, 24)
    assert embedder.spec.provenance["metrics"]["scored_on"] == "simulator"


def test_a_batch_that_cannot_be_freed_is_split_by_the_runtime(imported):
    model = pooling(last="Reshape(pooled, flat) z = Unsqueeze(y, first)")
    model.graph.output[0].name = "z"
    embedder = Embedder(imported("embedder", model, IMAGENET), Devices())
    assert embedder.spec.batch == 1
    assert embedder([CROP[::-1], CROP, CROP[::-1]])[1] == pytest.approx(blocks(RGB), abs=1e-5)


@pytest.mark.parametrize(
    ("model", "spec", "message"),
    [
        (pooling(), 'colour = "rgb"', "mean: Field required"),
        (pooling(), IMAGENET.replace("colour", "color"), "Did you mean 'colour'"),
        (pooling(), 'colour = "rgb"\nmean = [124, 116, 104]\nstd = 58', "add divide_by = 1"),
        (pooling(), f"{IMAGENET}width = 16\nheight = 32", "a width of 32 and a height of 16"),
        (pooling(), f'{IMAGENET}layout = "nhwc"', "not rgb in nhwc"),
        (pooling(), f'{IMAGENET}output_name = "z"', "one of its outputs: y"),
        (pooling("float[n, 3, h, w]"), IMAGENET, "set the width and height"),
        (pooling("uint8[1, 3, 16, 32]", AS_FLOAT), IMAGENET, "whole numbers"),
        (pooling(last="Identity(pooled)"), IMAGENET, 'which is no "vector"'),
        (pooling(steps="planes = Sub(x, x)"), IMAGENET, "same vector for every coat"),
        (pooling(steps="planes = Log(x)"), IMAGENET, "NaN"),
        (pooling(steps="planes = Nonsense(x)"), IMAGENET, "cannot be used"),
    ],
)
def test_a_spec_that_does_not_fit_is_named_and_nothing_is_written(tmp_path, imported, model, spec, message):
    with pytest.raises(CoatprintError, match=message):
        imported("embedder", model, spec)
    assert not (tmp_path / "bundle").exists()


def test_weights_in_a_side_file_are_taken_in_or_asked_for(tmp_path, imported):
    model = pooling(steps="planes = Mul(x, gain)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 16, 32), np.float32), "gain"))
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, location="split.onnx.data")
    bundle = imported("embedder", tmp_path / "split.onnx", IMAGENET)
    (tmp_path / "split.onnx.data").unlink()
    assert Embedder(bundle, Devices())([CROP])[0] == pytest.approx(blocks(RGB), abs=1e-5)
    with pytest.raises(CoatprintError, match="second file"):
        imported("embedder", tmp_path / "split.onnx", IMAGENET)


@pytest.fixture(scope="module")
def stills(herd):
    """A picture and its torsos, by the way that the cows walk."""
    lanes = {heading: Lane(fps=1, heading=heading) for heading in (0, 20)}
    films = {heading: list(film(np.random.default_rng(0), lane, herd[:4])) for heading, lane in lanes.items()}
    return {heading: frames[len(frames) // 2] for heading, frames in films.items()}


@pytest.mark.parametrize(
    ("form", "resize", "size"),
    [*((form, "letterbox", (288, 288)) for form in FORMS), ("yolo-obb", "stretch", (288, 192))],
)
def test_each_yolo_form_finds_the_cows_and_no_other_class(tmp_path, imported, stills, form, resize, size):
    spec = f'output = "{form}"\nclasses = [1]\nresize = "{resize}"'
    detector = Detector.load(imported("detector", yolo(tmp_path / "yolo.onnx", form, size), spec), Devices())
    picture, truth = stills[20 if "obb" in form else 0]
    (found,) = detector([detector.scale(Still(picture), (0.22, 0.22))])
    assert detector.spec.batch is None
    assert 0 < sum(each.score >= detector.spec.sure_score for each in found) <= len(truth) + 1
    for true in (torso for torso in truth.values() if 0.15 < torso.x < 0.85):
        nearest = min((each.torso for each in found), key=true.distance)
        assert nearest[:4] == pytest.approx(true[:4], abs=0.15 * true.length)
        assert abs(turn(2 * nearest.heading, 2 * true.heading)) < 16


@pytest.fixture(scope="module")
def enrolled(tmp_path_factory, first_day):
    """The state after the first day."""
    folder = tmp_path_factory.mktemp("enrolled")
    (folder / "settings.toml").touch()
    coatprint("run", folder / "settings.toml", "--state", folder / "state", f"--camera=lane={first_day.path}")
    return folder / "state"


@pytest.mark.parametrize(("form", "heading"), [("yolo-obb", 200), ("yolo", 180), ("yolo", 150)])
def test_motion_gives_a_yolo_its_headings(tmp_path, imported, herd, first_day, enrolled, form, heading):
    bundle = imported("detector", yolo(tmp_path / "yolo.onnx", form), f'output = "{form}"\nclasses = 1')
    clip = make_clip(
        tmp_path / "clip.mp4", Lane(seed=3, heading=heading), herd, [1, 2], first_day.start + 600
    )
    given = ("--state", shutil.copytree(enrolled, tmp_path / "state"), "--models", bundle.folder)
    coatprint("run", *given, "--camera", f"lane={clip.path}", "--events", tmp_path / "events")
    sightings = read_events(tmp_path / "events", "sighting")
    assert [each["status"] for each in sightings] == ["known", "known"]
    for sighting in sightings:
        assert abs(turn(sighting["path"][len(sighting["path"]) // 2][5], heading)) < 10


@pytest.mark.parametrize(
    ("form", "spec", "message"),
    [
        ("yolo", 'output = "yolo"', "say which are cows"),
        ("yolo", 'output = "yolo"\nclasses = [19]', "numbered from 0 to 1"),
        ("yolo", 'output = "yolov5"\nclasses = [1]', 'no "yolov5"; try "yolo" or "yolo-obb"'),
        ("yolov5", 'output = "yolo"\nclasses = [1]', 'no "yolo"'),
        ("yolo-obb", 'output = "yolo"\nclasses = [2]', "not from 0 to 1"),
    ],
)
def test_the_wrong_yolo_form_is_named(tmp_path, imported, form, spec, message):
    with pytest.raises(CoatprintError, match=message):
        imported("detector", yolo(tmp_path / "yolo.onnx", form), spec)


def test_fp16_is_in_the_graph_and_can_be_taken_out_again(tmp_path):
    report = command("coatprint-export", STARTER, "--precision", "fp16", "--out", tmp_path / "half").stdout
    assert [report.count(words) for words in ("FP16", " MB", "batches 1, 2 and 7", " ms")] == [2] * 4
    bundle = Bundle.open(tmp_path / "half")
    for role, spec in bundle.manifest.specs.items():
        half = bundle.read(spec.model)
        assert len(half) < 0.52 * (STARTER / spec.model.name).stat().st_size
        onnx.checker.check_model(model := onnx.load_from_string(half), full_check=True)
        types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
        assert {types[node.input[1]] for node in model.graph.node if node.op_type == "Conv"} == {10}
        # Casts at the ends only: one in the middle would cost a pass over the feature map.
        assert (
            sum(node.op_type == "Cast" for node in model.graph.node) <= {"detector": 8, "embedder": 4}[role]
        )
        full = in_precision(half, "fp32")
        assert 10 not in {tensor.data_type for tensor in onnx.load_from_string(full).graph.initializer}
        inputs = {model.graph.input[0].name: bundle.reference(spec)[0]}
        found, expected = (open_session(each).run(None, inputs)[0][..., 5] for each in (full, half))
        assert found == pytest.approx(expected, abs=0.01)


def test_a_model_that_fp16_spoils_is_refused(tmp_path, imported):
    model = pooling(last="Flatten(pooled) z = MatMul(y, weights)")
    model.graph.output[0].name = "z"
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.eye(24, dtype=np.float32) * 6e4, "weights")
    )
    with pytest.raises(CoatprintError, match=r"FP16 embedder differs from model\.onnx.*--precision fp32"):
        imported("embedder", model, IMAGENET, "fp16")
    assert not (tmp_path / "bundle").exists()


def test_export_never_overwrites_what_it_was_given_or_did_not_make(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)  # Its handler would outlast this test.

    def refusal(*arguments):
        assert cli.main(list(map(str, arguments))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    (tmp_path / "spec.toml").write_text(f"[embedder]\n{IMAGENET}")
    (tmp_path / "embedder.onnx").write_text("mine")
    given = ("--embedder", tmp_path / "embedder.onnx", "--spec", tmp_path / "spec.toml")
    assert "could be lost" in refusal(*given, "--out", tmp_path)
    assert "not a whole ONNX file" in refusal(*given, "--out", tmp_path / "new")
    assert "needs a --spec" in refusal(*given[:2], "--out", tmp_path / "new")
    bundle = shutil.copytree(STARTER, tmp_path / "bundle")
    assert "could be lost" in refusal("--precision", "fp16", "--out", bundle)
    assert "Leave out --tensorrt" in error_line("--tensorrt", "--out", bundle, name="coatprint-export")
    assert (tmp_path / "embedder.onnx").read_text() == "mine"
    assert json.loads((bundle / "manifest.json").read_text()) == json.loads(
        (STARTER / "manifest.json").read_text()
    )


def test_a_second_role_joins_a_bundle_and_fp16_goes_back_and_forth(tmp_path, imported):
    imported("embedder", pooling(), IMAGENET)
    bundle = imported("detector", yolo(tmp_path / "yolo.onnx", "yolo"), 'output = "yolo"\nclasses = 1')
    assert Embedder(bundle, Devices())([CROP])[0] == pytest.approx(blocks(RGB), abs=1e-5)
    source = STARTER
    for step, precision in enumerate(("fp16", "fp32", None)):
        assert len(list(export([source], {}, None, source := tmp_path / str(step), precision, False))) == 2


def test_a_detector_that_shows_nothing_is_not_trusted_with_a_batch(tmp_path, imported, caplog):
    model = graph(
        """(float[n, 3, 32, 32] x) => (float[n, 9, 6] y) <int64[3] shape = {1, 9, 6}> {
        brightest = GlobalAveragePool(x)
        lit = Floor(brightest)
        one = ReduceMax<axes = [1, 2], keepdims = 0>(lit)
        axes = Constant<value = int64[1] {1}>()
        column = Unsqueeze(one, axes)
        rows = Expand(column, shape)
        scaled = Constant<value = float[6] {0, 0, 20, 9, 0.9, 0}>()
        y = Mul(rows, scaled)
    }""",
        13,
    )
    assert imported("detector", model, 'output = "yolo-end2end"\nclasses = 0').manifest.detector.batch == 1
    assert "finds no cow" in caplog.text
    cv2.imwrite(str(tmp_path / "white.png"), np.full((32, 32), 255, np.uint8))
    given = ("--detector", "model.onnx", "--spec", "spec.toml", "--example", "white.png", "--out", "shown")
    assert "finds no cow" not in command("coatprint-export", *given, cwd=tmp_path).stderr
    assert Bundle.open(tmp_path / "shown").manifest.detector.batch is None
