import cv2
import numpy as np
import pytest

from coatprint.simulation.body import Pose, draw_cow, paste, placement, random_look
from coatprint.simulation.camera import Sensor, photograph
from coatprint.simulation.cow import random_cow
from coatprint.simulation.stills import random_scene
from coatprint.tracking.geometry import Torso, cut_out, in_view


def test_a_seed_gives_one_scene():
    first, again, other = (random_scene(np.random.default_rng(seed), (96, 160), 48) for seed in (1, 1, 2))
    assert np.array_equal(first[0], again[0])
    assert first[1] == again[1]
    assert not np.array_equal(first[0], other[0])


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_coat_is_as_white_as_asked(share):
    assert random_cow(np.random.default_rng(0), share).white_share == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("heading", [0, 75, 200])
def test_the_label_frames_the_torso_with_the_head_ahead(heading):
    rng = np.random.default_rng(3)
    sprite = draw_cow(random_cow(rng, 0.5), Pose(), random_look(rng), 80)
    scene = np.zeros((240, 240, 3), np.float32)
    paste(scene, sprite, placement(sprite, 120, 120, 80, heading), (0, 0, 0))
    drawn = (scene.max(axis=2) > 0).astype(np.uint8)
    torso = Torso(0.5, 0.5, 1 / 3, sprite.width / 3, heading)
    assert cut_out(drawn, torso, (80, 32)).mean() > 0.75
    surroundings = cut_out(drawn, torso.grown(2), (160, 64))
    assert surroundings[:, 125:].mean() > 2 * surroundings[:, :35].mean()


def test_scenes_range_from_empty_to_crowded_and_cut_off():
    rng = np.random.default_rng(0)
    scenes = [random_scene(rng, (128, 128), 40)[1] for _ in range(60)]
    assert min(map(len, scenes)) == 0
    assert max(map(len, scenes)) >= 6
    assert any(0 < in_view(torso, 1) < 0.5 for torsos in scenes for torso in torsos)


def test_infrared_has_no_colour():
    light = np.random.default_rng(0).random((20, 20, 3), np.float32)
    picture = photograph(np.random.default_rng(0), light, Sensor(infrared=True))
    assert cv2.cvtColor(picture, cv2.COLOR_BGR2HSV)[..., 1].max() == 0
