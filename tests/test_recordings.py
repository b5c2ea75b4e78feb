"""Video files as cameras and people really leave them."""

import os

import av
import cv2
import numpy as np
import pytest

from barnyard import DAY_1, assert_is_the_ramp, coatprint, error_line, ramp, remux
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording, in_time_order


@pytest.fixture(params=["software", "gstreamer"])
def frames(request):
    decoders = Decoders(request.param)
    return lambda path, start=DAY_1: list(Recording("lane", path, start, 5, 0.22).frames(decoders))


@pytest.mark.parametrize("fps", [5, 12, 25, 30])
def test_five_frames_a_second_from_any_rate(tmp_path, frames, fps):
    assert_is_the_ramp(frames(ramp(tmp_path / "clip.mp4", fps), start=None))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("container", ["matroska", "mpegts", "mp4"])
def test_containers_and_codecs_give_the_same_frames(tmp_path, frames, codec, container, caplog):
    source = ramp(tmp_path / "source.mp4", codec=codec)
    assert_is_the_ramp(frames(remux(source, tmp_path / "Kuh ä: 1.mp4", format=container)))
    assert not caplog.text


@pytest.mark.parametrize(
    ("frames", "container", "codec", "pixels"),
    [
        ("software", "avi", "mjpeg", "yuvj422p"),
        *(
            (decoder, container, "libx264", pixels)
            for decoder in ("software", "gstreamer")
            for container, pixels in (
                ("mpeg", "yuv420p"),
                ("h264", "yuv420p"),
                ("avi", "yuv420p"),
                ("matroska", "yuv420p10le"),
                ("mp4", "yuvj420p"),
            )
        ),
    ],
    indirect=["frames"],
)
def test_program_streams_raw_streams_and_other_pixel_formats(tmp_path, frames, container, codec, pixels):
    with av.open(tmp_path / "clip.mp4", "w", format=container) as out:
        stream = out.add_stream(codec, 25, width=160, height=90, pix_fmt=pixels)
        for index in range(100):
            out.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.full((90, 160, 3), 2 * index, np.uint8), format="bgr24")
                )
            )
        out.mux(stream.encode())
    found = frames(tmp_path / "clip.mp4")
    assert_is_the_ramp(found[:20])
    assert found[-1].time - DAY_1 < 4.1
    assert found[0].chroma[0].shape == (45, 80)


def test_joined_clips_of_two_sizes_run_on_in_time(tmp_path, frames):
    parts = [ramp(tmp_path / f"{width}.ts", size=(width, 90)).read_bytes() for width in (160, 120)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    found = frames(tmp_path / "joined.ts")
    assert np.diff([frame.time for frame in found]) == pytest.approx([0.2] * 39, abs=0.05)
    assert (found[0].size, found[-1].size) == ((160, 90), (120, 90))


def test_a_file_without_a_time_is_dated_by_the_file_and_says_so(tmp_path):
    path = ramp(tmp_path / "clip.mp4", start=None)
    os.utime(path, (DAY_1 + 4, DAY_1 + 4))
    recording = Recording("lane", path, None, 5, 0.22)
    assert (recording.start, recording.clock_ok) == (pytest.approx(DAY_1), False)
    assert "--start" in coatprint("run", f"--camera=lane={path}").stderr


def test_cameras_are_merged_in_time_order(tmp_path):
    path = ramp(tmp_path / "clip.mp4")
    recordings = [
        Recording(name, path, DAY_1 + delay, 5, 0.22) for name, delay in (("a", 0), ("b", 1.1), ("c", 9))
    ]
    items = list(in_time_order(recordings, Decoders()))
    batches = [item for item in items if isinstance(item, list)]
    times = [frame.time for batch in batches for frame in batch]
    assert times == sorted(times)
    assert len(times) == 60
    assert (
        {len(batch) for batch in batches}
        == {len({frame.camera for frame in batch}) for batch in batches}
        == {1, 2}
    )
    assert [item for item in items if isinstance(item, Recording)] == recordings


BAD_FILES = {
    "missing.mp4": (None, "does not exist"),
    "empty.mp4": (lambda clip: b"", "is empty"),
    "notes.txt": (lambda clip: b"Cow 12 is lame.\n" * 999, "is not a video"),
    "noise.mp4": (lambda clip: np.random.default_rng(0).bytes(50_000), "is not a video"),
    "photo.jpg": (
        lambda clip: cv2.imencode(".jpg", np.zeros((9, 9), np.uint8))[1].tobytes(),
        "is not a video",
    ),
    "no-index.mp4": (lambda clip: clip[: len(clip) // 2], "is cut off"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_one_line_and_leaves_no_state(tmp_path, name):
    content, cause = BAD_FILES[name]
    if content:
        (tmp_path / name).write_bytes(content(ramp(tmp_path / "good.mp4").read_bytes()))
    line = error_line("run", "--state", tmp_path / "state", "--camera", f"lane={tmp_path / name}")
    assert f"{name} {cause}" in line
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    "tuning",
    [
        "keyint=25:bframes=0",
        "keyint=23:bframes=0",
        "keyint=25:bframes=3",
        "keyint=25:bframes=0:intra-refresh=1",
    ],
)
def test_frames_that_are_never_decoded_change_no_analysed_pixel(tmp_path, frames, tuning):
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8), (160, 96))
    with av.open(tmp_path / "clip.mp4", "w") as out:
        stream = out.add_stream(
            "libx264", 25, options={"x264-params": f"{tuning}:scenecut=0"}, width=160, height=96
        )
        for index in range(150):
            out.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, index, axis=1), format="bgr24"))
            )
        out.mux(stream.encode())
    with av.open(tmp_path / "clip.mp4") as container:
        every_fifth = [picture.to_ndarray()[:96] for picture in container.decode(video=0)][::5]
    assert np.array_equal([frame.luma for frame in frames(tmp_path / "clip.mp4")], every_fifth)
