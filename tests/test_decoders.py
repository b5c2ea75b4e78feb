"""Hardware decoders as far as they run without the hardware, and batching across cameras.

test_recordings.py and test_rtsp.py also run GStreamer for real, with a software decoder in it.
"""

import gc
import os
import threading
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest

from barnyard import DAY_1, assert_is_the_ramp, ramp
from coatprint.clock import Clock
from coatprint.errors import CoatprintError
from coatprint.frame import Frame
from coatprint.video import batching, decoders, ffmpeg, gstreamer
from coatprint.video.batching import Batcher
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import ALL_FRAMES, Feed, Sampler
from coatprint.video.ffmpeg import FfmpegDecoder
from coatprint.video.gstreamer import Elements
from coatprint.video.recording import Recording


def frames(path, chosen, torso_length=0.22):
    return list(Recording("lane", path, DAY_1, 5, torso_length).frames(chosen))


@pytest.fixture
def jetson(monkeypatch, tmp_path):
    """Makes this machine a Jetson whose hardware is these GStreamer elements."""

    def with_elements(decoder, *scaler):
        monkeypatch.setattr(decoders, "JETSON_MARK", tmp_path)
        monkeypatch.setattr(gstreamer, "JETSON", Elements(decoder, scaler))

    return with_elements


def test_gstreamer_scales_to_what_the_crops_need(tmp_path, jetson):
    jetson("avdec_{codec}", "videoscale")
    chosen, path = Decoders("auto"), ramp(tmp_path / "clip.mp4", size=(1000, 562))
    assert chosen.name == "jetson"
    assert {frame.size for frame in frames(path, chosen)} == {(1000, 562)}
    assert_is_the_ramp(small := frames(path, chosen, torso_length=0.7))
    assert {frame.size for frame in small} == {(456, 256)}
    assert_is_the_ramp(frames(ramp(tmp_path / "padded.mp4", size=(162, 90)), chosen))


@pytest.mark.parametrize("seconds", [4, 8])  # It fails at the end of the one, and within the other.
@pytest.mark.parametrize(
    "elements",
    [("avdec_{codec}", "audioconvert"), ("avdec_h265", "videoscale"), ("valve", "videoscale")],
    ids=["unlinked", "wrong codec", "no pictures"],
)
def test_auto_replaces_failing_hardware_and_loses_no_frame(tmp_path, jetson, caplog, elements, seconds):
    jetson(*elements)
    path = ramp(tmp_path / "clip.mp4", seconds=seconds)
    found = frames(path, Decoders("auto"))
    assert_is_the_ramp(found[:20])
    assert len(found) == 5 * seconds
    assert caplog.text.count("decoded in software") == 1
    with pytest.raises(CoatprintError, match="Cannot decode camera lane with jetson"):
        frames(path, Decoders("jetson"))


def test_a_jetson_without_its_plugins_says_so(jetson):
    jetson("nvv4l2decoder", "nvvidconv")
    assert Decoders("auto").name == "software (GStreamer has no nvv4l2decoder and no nvvidconv)"


def test_reconnecting_leaks_no_pipeline(tmp_path):
    chosen, path = Decoders("gstreamer"), ramp(tmp_path / "clip.mp4", seconds=1)

    def descriptors_after(runs):
        for _ in range(runs):
            frames(path, chosen)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    assert descriptors_after(2) >= descriptors_after(20)


@pytest.fixture
def nvdec(monkeypatch):
    """Gives NVDEC's path a decoder of its own, as the GPU would, but one in software."""
    monkeypatch.setattr(ffmpeg, "_nvdec_context", lambda codec: av.CodecContext.create(codec, "r"))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_auto_takes_nvdec_where_it_starts(tmp_path, nvdec, caplog, codec, name):
    chosen = Decoders("auto")
    assert chosen.name == "nvdec"
    assert_is_the_ramp(frames(ramp(tmp_path / name, codec=codec), chosen))
    assert not caplog.text


@pytest.mark.filterwarnings("ignore:The mpeg4 encoder")
@pytest.mark.parametrize("fault", ["profile", "codec"])
def test_a_stream_that_nvdec_cannot_take_is_decoded_in_software(tmp_path, nvdec, monkeypatch, caplog, fault):
    if fault == "profile":
        monkeypatch.setattr(ffmpeg, "_nvdec_context", lambda _: av.CodecContext.create("vp8", "r"))
    path = ramp(tmp_path / "clip.mp4", codec="libx264" if fault == "profile" else "mpeg4")
    assert_is_the_ramp(frames(path, Decoders("auto")))
    assert "decoded in software" in caplog.text
    assert "damaged" not in caplog.text


@pytest.mark.parametrize(("colour_range", "level"), [(1, 235), (2, 255)])
def test_the_gpus_pixel_format_keeps_its_range_and_colours(colour_range, level):
    pixels = np.concatenate([np.full((16, 16), level), np.tile([128, 128], (8, 8))]).astype(np.uint8)
    pixels[:8], pixels[16:20] = 100, np.tile([200, 128], 8)  # Blue above white.
    picture = av.VideoFrame.from_ndarray(pixels, format="nv12")
    picture.color_range = colour_range
    image = ffmpeg.to_frame(picture, "lane", 0).bgr((16, 16))
    assert image[-1, 0] == pytest.approx([255] * 3, abs=3)
    assert image[0, 0, 0] > 200 > 110 > image[0, 0, 2]


def offer(batcher, camera):
    batcher.offer(Frame(camera, 0, None, None, False))


def taken(batcher, cameras="abc"):
    return "".join(frame.camera for frame in batcher.take(5, cameras))


def test_a_batch_waits_for_the_cameras_that_are_due_and_for_no_other(monkeypatch):
    monkeypatch.setattr(batching, "GATHER_SECONDS", 1000)  # Any needless wait now hangs the test.
    batcher = Batcher(5, ALL_FRAMES._replace(needs=lambda camera, _: camera != "c"), Clock())
    offer(batcher, "a")
    threading.Timer(0.3, offer, (batcher, "b")).start()
    assert taken(batcher) == "ab"

    batcher = Batcher(1 / 2000, ALL_FRAMES, Clock())
    offer(batcher, "a")
    assert taken(batcher, "a") == "a"
    offer(batcher, "b")
    assert taken(batcher, "ab") == "b"  # The next frame of `a` is far off.


def test_cameras_that_take_turns_wait_for_nobody_and_keep_their_place_in_the_queue(monkeypatch):
    monkeypatch.setattr(batching, "GATHER_SECONDS", 1000)
    monkeypatch.setattr(batching, "TURN_FRAMES", 2)
    batcher = Batcher(5, ALL_FRAMES._replace(phases={"a": 0, "b": 0.25, "c": 0.5, "d": 0.75}), Clock())
    for camera in "cabac":
        offer(batcher, camera)
    assert taken(batcher, "abcd") == "ca"
    offer(batcher, "c")
    assert taken(batcher, "abcd") == "bc"


def test_a_stream_with_a_packet_for_each_field_gives_its_frames():
    def decode(packet):
        return [av.VideoFrame(32, 32, "yuv420p")] * (packet.number % 2)

    context = SimpleNamespace(is_open=True, has_b_frames=False, flush_buffers=lambda: None, decode=decode)
    feed = Feed("lane", 5, 0.22, lambda _: 0, float, ALL_FRAMES)
    decoder = FfmpegDecoder(SimpleNamespace(time_base=None), feed, context)
    fields = (SimpleNamespace(number=number, is_keyframe=False) for number in range(50))
    times = [frame.time for each in fields for frame in decoder.decode(each, each.number / 50)]
    assert times == pytest.approx([0.02, 0.22, 0.42, 0.62, 0.82])


def test_a_phase_shifts_a_cameras_frames_and_keeps_their_rate():
    def sampled(camera):
        sampler = Sampler(Feed(camera, 5, 0.22, float, float, ALL_FRAMES._replace(phases={"b": 0.4})))
        return [frame for frame in range(25) if sampler.wants(frame / 25)][1:]

    assert (sampled("a"), sampled("b")) == ([5, 10, 15, 20], [3, 8, 13, 18, 23])


def test_the_wait_is_bounded_from_the_first_frames_arrival(monkeypatch):
    batcher, waits = Batcher(5, ALL_FRAMES, Clock()), []
    wait = threading.Condition.wait
    monkeypatch.setattr(
        batcher._arrived, "wait", lambda seconds: (waits.append(seconds), wait(batcher._arrived, seconds))
    )
    offer(batcher, "a")
    assert taken(batcher) == "a"
    offer(batcher, "a")
    time.sleep(batching.GATHER_SECONDS)
    offer(batcher, "a")
    assert taken(batcher) == "a"
    assert max(waits) <= batching.GATHER_SECONDS
    assert waits[-1] <= 0
