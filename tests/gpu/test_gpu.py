"""The real GPU and its video decoder. `make test-gpu` runs these; without a GPU they fail."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import av
import cv2
import numpy as np
import pytest
from nvidia_box import DECODER, DEVICES

from barnyard import DAY_1, assert_is_the_ramp, command, ramp, read_events
from coatprint.inference import parity
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.cuda import Buffer, Gpu, Stream
from coatprint.inference.devices import Devices
from coatprint.inference.manifest import ROLES
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording
from foreign import reseal, variant

pytestmark = pytest.mark.timeout(3600)  # A small Jetson builds slowly.


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def engines(own_home, cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    return cache / "coatprint" / "engines"


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_hardware_decoding_gives_the_same_frames(tmp_path, codec, name):
    recording = Recording("lane", ramp(tmp_path / name, size=(1920, 1080), codec=codec), DAY_1, 5, 0.22)
    assert_is_the_ramp(list(recording.frames(Decoders(DECODER))))


@pytest.mark.parametrize("pixels", ["yuv420p", "yuvj420p"])
def test_hardware_decoding_keeps_detail_range_and_a_change_of_size(tmp_path, pixels):
    texture = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    with (tmp_path / "clip.ts").open("wb") as file:
        for size in ((2560, 1440), (640, 480)):
            with av.open(file, "w", format="mpegts") as out:
                stream = out.add_stream(
                    "libx264", 25, {"bf": "0"}, width=size[0], height=size[1], pix_fmt=pixels
                )
                for index in range(25):
                    picture = cv2.resize(np.roll(texture, index, axis=1), size)
                    out.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="bgr24")))
                out.mux(stream.encode())
    recording = Recording("lane", tmp_path / "clip.ts", DAY_1, 5, 0.22)
    for expected, found in zip(
        *(recording.frames(Decoders(each)) for each in ("software", DECODER)), strict=True
    ):
        assert np.abs(found.grey((320, 180)) - expected.grey((320, 180)).astype(int)).mean() < 3


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("device", DEVICES)
def test_the_gpu_computes_what_the_cpu_does(tmp_path, engines, caplog, device, role, precision):
    pinned = {role: {"precision": "fp32"}} if precision == "fp32" else {}
    bundle = Bundle.open(reseal(shutil.copytree(STARTER, tmp_path / "bundle"), **pinned))
    spec = bundle.manifest.specs[role]
    runner, on_cpu = (Devices(each, engines).load(bundle, spec) for each in (device, "cpu"))
    assert runner.name.endswith(precision.upper())
    assert "without a CUDA graph" not in caplog.text
    examples = bundle.reference(spec)[0]
    shapes = [examples] if spec.size else [examples, np.tile(examples, (1, 3, 3, 1)), examples.swapaxes(1, 2)]
    for inputs in shapes:
        check = ThreadPoolExecutor().submit(
            parity.check, role, runner, inputs, on_cpu(inputs), (1, 2, 7, 16, 37)
        )
        assert check.result().strain <= 1


@pytest.mark.parametrize("device", ["auto", *DEVICES])
def test_cows_keep_their_ids_through_a_run_and_a_new_embedder(tmp_path, first_day, second_day, device):
    def run(clip, events):
        messages = command(
            "coatprint", "run", "--device", device, "--camera", f"lane={clip.path}", "--events", events
        ).stderr
        assert f"Device: {'CUDA' if device == 'cuda' else 'TensorRT'}" in messages
        assert f"Decoder: {DECODER}." in messages
        assert "in software" not in messages
        return read_events(events, "sighting")

    enrolled = {each["cow"] for each in run(first_day, tmp_path / "1")}
    command("coatprint", "models", "install", variant(tmp_path / "bundle"), "--device", device)
    assert {each["cow"] for each in run(second_day, tmp_path / "2") if each["status"] == "known"} == enrolled
    assert len(enrolled) == 4


def test_a_cut_off_engine_is_rebuilt(engines, caplog):
    caplog.set_level("INFO")
    bundle = Bundle.open(STARTER)
    Devices("tensorrt", engines).load(bundle, bundle.manifest.embedder)
    for path in engines.glob(f"{bundle.manifest.embedder.model.sha256[:16]}-*.engine"):
        path.write_bytes(path.read_bytes()[:-100])
    Devices("tensorrt", engines).load(bundle, bundle.manifest.embedder)
    assert "the cached one is damaged" in caplog.text


def test_a_recorded_graph_moves_what_the_buffers_hold_at_each_launch(caplog):
    gpu = Gpu()
    gpu.enter()
    with ExitStack() as owner:
        stream, (given, taken) = Stream(owner), (Buffer(owner, (4, 1000), np.float32) for _ in range(2))
        taken.device = given.device

        def there_and_back():
            stream.upload(given)
            stream.download(taken)

        launch = stream.record(owner, there_and_back)
        assert "without a CUDA graph" not in caplog.text

        def elsewhere():
            gpu.enter()
            launch()
            stream.wait()

        for seed in range(3):
            given.array[...] = np.random.default_rng(seed).random(given.array.shape)
            ThreadPoolExecutor().submit(elsewhere).result()
            assert np.array_equal(taken.array, given.array)
