"""Searching only a part of the picture, and streams whose pixels are not square."""

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnyard import DAY_1, coatprint, error_line, read_events
from coatprint.attention import Attention, around_region
from coatprint.config import Camera
from coatprint.frame import Still
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.detector import Detector
from coatprint.inference.devices import Devices
from coatprint.tracking.geometry import WHOLE, Torso, Window
from coatprint.video.writing import write_recording
from quiet_lane import crossing

CAMERA = Camera(source="lane.mp4")
SHARES = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted)


@given(SHARES, SHARES, st.integers(1, 400), st.integers(1, 400), st.sampled_from([1, 32]))
def test_a_window_in_pixels_lies_in_the_picture_and_covers_what_was_asked(
    across, down, width, height, multiple
):
    spans = Window(across[0], down[0], across[1], down[1]).pixels((width, height), multiple)
    for span, (start, end), side in zip(spans, (down, across), (height, width), strict=True):
        assert 0 <= span.start < span.stop <= side
        assert span.start - 1 <= start * side <= end * side <= span.stop + 1
        assert (span.stop - span.start) % multiple == 0 or span.stop - span.start == side


def test_only_cows_and_changes_are_searched_and_everything_now_and_then():
    attention, floor = Attention(), np.random.default_rng(0).integers(90, 110, (160, 288), np.uint8)
    entered, cow = floor.copy(), Torso(0.7, 0.28, 0.22, 0.09, 0)
    entered[66:94, :40] = 30
    assert attention.window(0, floor, [], CAMERA) == WHOLE
    assert attention.window(0.4, floor + 20, [], CAMERA) is None
    assert attention.window(0.8, entered, [], CAMERA) == pytest.approx((0, 0.35, 0.17, 0.65), abs=0.05)
    assert attention.window(1.2, entered, [cow], CAMERA) == pytest.approx((0, 0.35, 0.85, 0.65), abs=0.05)
    assert attention.window(4, entered, [cow], CAMERA) == WHOLE


@pytest.mark.parametrize("lengths", [(0.22, 0.22), (0.14, 0.3)])
def test_a_region_finds_the_same_torso_as_the_whole_picture(lengths):
    detector, pictures = Detector.load(Bundle.open(STARTER), Devices()), crossing(1, 0, False)[0]
    still = Still(pictures[len(pictures) * 3 // 5])
    region = [(0.6, 0.45), (0.8, 0.45), (0.8, 0.55), (0.6, 0.55)]
    window = around_region(CAMERA.model_copy(update={"region": region}), 272 / 480)
    scales = detector.scale(still, lengths, window)
    found, nothing = detector([scales, scales], [window, None])
    assert not scales[0][:, :50].any()
    assert found[0].torso[:4] == pytest.approx(detector.sure(still, lengths)[0].torso[:4], abs=0.015)
    assert nothing == []


def test_a_squeezed_substream_gives_the_main_streams_cows(tmp_path, first_day):
    with av.open(first_day.path) as main:
        pictures = (cv2.resize(each.to_ndarray(format="bgr24"), (352, 288)) for each in main.decode(video=0))
        write_recording(tmp_path / "sub.mp4", pictures, first_day.fps, DAY_1 + 86_400)
    (settings := tmp_path / "farm.toml").write_text(
        '[cameras.lane]\nsource = "sub.mp4"\naspect = " 1280 x 720"'
    )
    coatprint("run", f"--camera=lane={first_day.path}", "--events", tmp_path / "main")
    coatprint("run", settings, "--events", tmp_path / "sub")
    for main, sub in zip(
        *(read_events(tmp_path / each, "sighting") for each in ("main", "sub")), strict=True
    ):
        assert (sub["status"], sub["cow"]) == ("known", main["cow"])
        assert np.median(sub["path"], axis=0)[2:5] == pytest.approx(
            np.median(main["path"], axis=0)[2:5], abs=0.01
        )


@pytest.mark.parametrize("aspect", ["1.78", '"wide"', '"16:0"', '"100:1"'])
def test_an_aspect_that_is_no_shape_is_refused(tmp_path, aspect):
    (settings := tmp_path / "farm.toml").write_text(f'[cameras.lane]\nsource = "sub.mp4"\naspect = {aspect}')
    assert "line 3: cameras.lane.aspect: give the width and height" in error_line("run", settings)
