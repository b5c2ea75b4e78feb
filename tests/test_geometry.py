import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coatprint.frame import Frame
from coatprint.tracking.geometry import Torso, covered, cut_out, in_view, resize, turn

headings = st.floats(0, 359.9)
torsos = st.builds(
    Torso, st.floats(0, 1), st.floats(0, 1), st.floats(0.03, 0.6), st.floats(0.02, 0.3), headings
)


@given(headings, headings)
def test_a_turn_is_the_short_way_round(start, end):
    assert abs(turn(start, end)) <= 180
    assert turn(start + turn(start, end), end) == pytest.approx(0, abs=1e-6)


@given(torsos, torsos)
def test_two_torsos_share_the_same_area_from_either_side(a, b):
    assert covered(a, a.grown(1.1)) == pytest.approx(1, abs=1e-3)
    assert covered(a, b) * a.length * a.width == pytest.approx(covered(b, a) * b.length * b.width, abs=1e-4)


def test_half_a_torso_over_the_edge():
    assert in_view(Torso(0.5, 0.5625, 0.2, 0.1, 90), 0.5625) == pytest.approx(0.5, abs=1e-3)


def test_the_public_form_measures_y_by_the_height():
    assert Torso(0.5, 0.25, 0.2, 0.1, 359.99).published(0.5) == [0.5, 0.5, 0.2, 0.1, 0]


@given(headings)
def test_a_crop_has_its_head_to_the_right_and_is_never_mirrored(heading):
    torso = Torso(0.5, 0.3, 0.4, 0.2, heading)
    cos, sin = torso.direction()
    x, y = round(100 + 30 * cos - 12 * sin), round(60 + 30 * sin + 12 * cos)  # Her right shoulder.
    image = np.zeros((120, 200), np.uint8)
    image[y - 2 : y + 2, x - 2 : x + 2] = 255
    rows, columns = np.nonzero(cut_out(image, torso, (80, 40)) > 127)
    assert (columns.mean(), rows.mean()) == pytest.approx((69.5, 31.5), abs=1.2)


@pytest.mark.parametrize("width", [640, 1280, 2560, 3840])
def test_scaling_down_averages_noise_away(width):
    noise = np.random.default_rng(0).integers(0, 256, (width * 9 // 16, width), np.uint8)
    assert resize(noise, (291, 164)).std() < 0.45 * noise.std()


def test_video_levels_become_full_range_colour():
    luma, blue, red = (
        np.full(shape, level, np.uint8) for shape, level in (((40, 40), 81), ((20, 20), 90), ((20, 20), 240))
    )
    frame = Frame("lane", 0, luma, (blue, red), full_range=False)
    assert frame.colour(Torso(0.5, 0.5, 0.5, 0.25, 30), (8, 4))[2, 4].tolist() == pytest.approx(
        [0, 0, 255], abs=3
    )
    assert frame.grey((10, 10))[5, 5] == 76
