"""Choosing a device, the parity gate and the engine cache. Stand-ins take the place of the GPU."""

import gc
import importlib
import itertools
import logging
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from barnyard import coatprint, command, error_line, read_events
from coatprint.errors import CoatprintError
from coatprint.inference import engines, onnx_runner, parity
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.manifest import ROLES, Input
from coatprint.inference.runner import Mismatch, Runner, shape_ranges
from foreign import reseal, variant

STANDINS = Path(__file__).parent / "standins"
BOUND = ("cuda", "tensorrt", "coatprint.inference.cuda", "coatprint.inference.tensorrt_runner")


@pytest.fixture
def boot(monkeypatch, caplog):
    """Starts this process's GPU afresh, with these STANDIN_ variables, and returns its driver."""
    monkeypatch.syspath_prepend(STANDINS)
    caplog.set_level(logging.INFO)

    def forget():
        for name in [name for name in sys.modules if name in BOUND or name.startswith("cuda.")]:
            yield name, sys.modules.pop(name)

    def start(**variables):
        dict(forget())
        caplog.clear()
        for name, value in variables.items():
            monkeypatch.setenv(f"STANDIN_{name.upper()}", value)
        return importlib.import_module("cuda.bindings.driver")

    before = dict(forget())
    yield start
    dict(forget())
    sys.modules.update(before)


@pytest.fixture
def load(tmp_path):
    def runner(device="tensorrt", folder=STARTER, role="embedder"):
        bundle = Bundle.open(folder)
        return Devices(device, tmp_path / "engines").load(bundle, bundle.manifest.specs[role])

    return runner


def pictures(*shape):
    return np.random.default_rng(shape).integers(0, 256, (*shape, 1), np.uint8)


def test_an_engine_is_built_once_and_replayed_as_a_graph(boot, load, caplog):
    boot()
    assert load().name == "TensorRT 10.3.0, Orin, FP16"
    assert "none is cached" in caplog.text
    driver = boot()
    runner, crops = load("auto"), pictures(37, 48, 96)
    assert "Building" not in caplog.text
    driver.launches.clear()
    # The box prepares a new model in one thread, and runs it in another.
    found = ThreadPoolExecutor().submit(runner, crops).result()
    assert (found * load("cpu")(crops)).sum(axis=1).min() > 0.999
    assert len(driver.launches) == 3  # 16, 16, and 5 padded to 8.


def test_pictures_of_any_size_run_and_gpu_memory_is_bounded_and_given_back(boot, load):
    driver = boot()
    runner, on_cpu = load(role="detector"), load("cpu", role="detector")
    for given in (pictures(3, 96, 160), pictures(2, 32, 704)):
        assert runner(given)[..., 5] == pytest.approx(on_cpu(given)[..., 5], abs=0.02)
    for width in range(32, 1000, 32):
        runner(pictures(1, 32, width))
    assert (len(driver.pinned), len(driver.on_gpu)) == (2 * 24, 2 * 24 + 1)
    del runner
    gc.collect()
    assert [driver.on_gpu, driver.pinned, driver.graphs, driver.streams] == [{}] * 4


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tensorrt": "11.4.0.106"}, "is for TensorRT 10.3.0 on Orin"),
        ({"gpu": "Thor"}, "is for TensorRT 10.3.0 on Orin"),
        (lambda content: content[: len(content) // 2], "is damaged"),
        (lambda content: b"", "is damaged"),
        (lambda content: content[:-9] + b"bit rot !", "is damaged"),
    ],
)
def test_an_engine_that_no_longer_fits_is_rebuilt_with_the_reason(
    tmp_path, boot, load, caplog, change, reason
):
    boot()
    load()
    (path,) = (tmp_path / "engines").glob("*.engine")
    if callable(change):
        path.write_bytes(change(path.read_bytes()))
    boot(**{} if callable(change) else change)
    assert load().name.endswith("FP16")
    assert reason in caplog.text


def test_other_weights_under_the_same_name_get_their_own_engine(tmp_path, boot, load, monkeypatch):
    boot()
    monkeypatch.setattr(engines, "MAX_ENGINES", 1)
    crops = pictures(1, 48, 96)
    first, second = load()(crops), load(folder=variant(tmp_path / "other"))(crops)
    assert second == pytest.approx(first[:, ::-1], abs=1e-3)
    assert len(list((tmp_path / "engines").glob("*.engine"))) == 1


@pytest.mark.parametrize(
    ("role", "fault"),
    [*itertools.product(ROLES, ("nan", "constant", "batch", "build")), ("detector", "large")],
)
def test_an_engine_that_is_wrong_in_fp16_is_rebuilt_in_fp32(boot, load, caplog, role, fault):
    boot(faults=f"fp16:{fault}")
    assert load(role=role).name.endswith("FP32")
    assert "fails in FP16" in caplog.text
    boot()
    assert load(role=role).name.endswith("FP32")
    assert ("Building" in caplog.text) == (fault == "build")  # Memory may be free by now; arithmetic stays.


def test_a_cached_engine_is_checked_at_every_start(boot, load, caplog):
    boot()
    load()
    boot(faults="fp16:nan")
    assert load().name.endswith("FP32")
    assert "the cached one failed" in caplog.text


def test_a_bundle_in_fp16_falls_back_too_and_one_pinned_to_fp32_stays_so(tmp_path, boot, load):
    for precision in ("fp32", "fp16"):
        command("coatprint-export", "--precision", precision, "--out", tmp_path / precision)
    boot()
    assert load(folder=tmp_path / "fp32").name.endswith("FP32")
    boot(faults="fp16:nan")
    assert load(folder=tmp_path / "fp16").name.endswith("FP32")


def test_a_model_that_cannot_be_recorded_runs_without_a_graph(boot, load, caplog):
    driver = boot(faults="fp16:capture")
    assert load().name.endswith("FP16")
    assert not driver.launches
    assert "without a CUDA graph" in caplog.text


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"faults": "fp16:nan fp32:nan"}, "NaN"),
        ({"faults": "fp16:build fp32:build"}, "out of memory"),
        ({"faults": "fp16:raise fp32:raise"}, "nullptr"),
        ({"tensorrt": "8.6.2"}, "older than 10.3"),
    ],
)
def test_a_named_device_stops_the_start_and_auto_says_why_it_passed(boot, load, variables, cause):
    boot(**variables)
    with pytest.raises(CoatprintError, match=f"cannot run on tensorrt: .*{cause}"):
        load()
    name = load("auto").name
    assert name.startswith("CPU (")
    assert cause in name


def test_auto_passes_over_tensorrt_when_its_cache_cannot_be_written(tmp_path, boot, load):
    boot()
    (tmp_path / "engines").write_text("a file")
    assert "engines" in load("auto").name


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_may_not_slip_back_to_the_cpu(load, monkeypatch):
    monkeypatch.setattr(onnx_runner, "with_cuda", lambda: onnxruntime)  # As if it were the GPU build.
    with pytest.raises(CoatprintError, match="cannot run on cuda: ONNX Runtime cannot load CUDA"):
        load("cuda")
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: ["CUDAExecutionProvider"])
    assert load("auto").name == "CUDA, FP16 (TensorRT is not installed)"


@pytest.mark.parametrize(
    "flag", ["--device=cuda", "--device=tensorrt", "--decoder=nvdec", "--decoder=jetson"]
)
def test_without_a_gpu_a_named_one_is_one_line(first_day, flag):
    assert flag.partition("=")[2] in error_line("run", flag, "--camera", f"lane={first_day.path}")


def test_engines_from_export_serve_a_run(tmp_path, first_day):
    gpu = {"env": os.environ | {"PYTHONPATH": str(STANDINS)}}
    bundle = shutil.copytree(STARTER, tmp_path / "bundle")
    report = command("coatprint-export", "--out", bundle, "--tensorrt", **gpu).stdout
    assert report.count("on TensorRT 10.3.0, Orin, FP16") == 2
    arguments = ("--models", bundle, "--camera", f"lane={first_day.path}", "--events", tmp_path / "events")
    messages = coatprint("run", *arguments, **gpu).stderr
    assert "Device: TensorRT 10.3.0, Orin, FP16." in messages
    assert "Building" not in messages
    assert [each["status"] for each in read_events(tmp_path / "events", "sighting")] == ["new"] * 4


def test_a_bundle_with_another_model_than_its_reference_is_blamed_and_not_the_gpu(tmp_path, boot, load):
    boot()
    mixed = variant(tmp_path / "mixed")
    shutil.copy(STARTER / "embedder.onnx", mixed)
    with pytest.raises(CoatprintError, match="does not reproduce its reference"):
        load(folder=reseal(mixed))
    assert load().name.endswith("FP16")


@pytest.mark.parametrize(
    ("column", "change", "passes"),
    [
        *((0, share * 64, share < 0.01) for share in (0.008, 0.012)),
        (2, 0.03 * 64, False),
        (4, 0.9, True),
        (4, 1.5, False),
        (4, 180, False),
        (4, 360, True),
        (5, 0.03, False),
    ],
)
def test_boxes_must_lie_within_a_hundredth_of_a_torso(column, change, passes):
    expected = np.array([[[100, 50, 64, 27, 30, 0.9, 0.99], [9, 9, 60, 25, 0, 0.01, 0.5]]])
    found = expected.copy()
    found[0, 0, column] += change
    found[0, 1, :5] += 20  # An empty cell's box means nothing.
    assert agrees("detector", expected, found[:, ::-1]) == passes


@pytest.mark.parametrize(
    ("cosine", "length", "passes"), [(0.9992, 1, True), (0.9988, 1, False), (1, 1.01, False)]
)
def test_vectors_must_have_a_cosine_of_0_999(cosine, length, passes):
    found = length * np.array([[cosine, (1 - cosine**2) ** 0.5]])
    assert agrees("embedder", np.array([[1.0, 0]]), found) == passes


def agrees(role, expected, found):
    try:
        return bool(parity.check(role, lambda batch: found[[0] * len(batch)], pictures(1, 1, 1), expected))
    except Mismatch:
        return False


@pytest.mark.parametrize(
    ("spec", "on_gpu", "shape", "batches"),
    [
        (Input(), True, (21, 160, 288), [16, 8]),
        (Input(), True, (2, 160, 704), [1, 1]),
        (Input(), False, (7, 160, 288), [4, 3]),
        (Input(width=96, height=48, batch=3), False, (4, 48, 96), [3, 3]),
        (Input(width=96, height=48, batch=3), True, (1, 48, 96), [3]),
    ],
)
def test_inputs_are_split_and_padded_to_suit_the_device(spec, on_gpu, shape, batches):
    seen = []

    class Corner(Runner):
        def run_batch(self, batch, profile):
            seen.append(len(batch))
            return batch[:, 0, :9, 0]

    given = pictures(*shape)
    assert (
        Corner("", shape_ranges(spec, 32 if spec.size is None else 1), on_gpu)(given) == given[:, 0, :9, 0]
    ).all()
    assert seen == batches
