"""The sample of whole frames."""

import numpy as np
import pytest

from coatprint import clips
from coatprint.clips import ClipKeeper, stored_clips
from coatprint.frame import Frame


def show(keeper, start, seconds, has_cows=False, moving=False, camera="lane"):
    rng, chroma = np.random.default_rng(0), (np.full((1, 1), 128, np.uint8),) * 2
    luma = rng.integers(0, 256, (90, 160), np.uint8)
    for time in start + np.arange(0, seconds, 0.2):
        luma = np.roll(luma, 9 * moving, axis=1)
        keeper.offer(Frame(camera, time, luma, chroma, True), luma, has_cows, (0.9, 0.9))


def kinds(database):
    return dict(database.execute("SELECT kind, count(*) FROM clips GROUP BY kind"))


def test_frames_are_kept_with_cows_with_unexplained_motion_and_with_nothing(database):
    keeper = ClipKeeper(database, 1e9)
    show(keeper, 0, 3, has_cows=True), show(keeper, 3, 3), show(keeper, 6, 3, moving=True)
    assert kinds(database) == {"cows": 1, "empty": 1, "motion": 1}
    times, pictures = zip(*stored_clips(database)[0].frames(database), strict=True)
    assert np.diff(times) == pytest.approx([0.4] * 3)
    assert pictures[0].shape == (80, 142, 3)  # A torso is 128 pixels long.


def test_the_sample_thins_out_and_is_bounded_across_restarts_and_clock_steps(database):
    show(ClipKeeper(database, 1e9), 1e6, 300)
    assert kinds(database)["empty"] < 10
    for hour in range(30):
        show(ClipKeeper(database, 1e9), 3700 * hour, 2)
    assert kinds(database) == {"empty": clips.QUOTAS["empty"]}
    assert database.execute("SELECT max(time) < 1e6, count(*) FROM frames").fetchone() == (1, 80)


def test_the_budget_takes_from_the_fullest_and_none_keeps_nothing(database):
    keeper = ClipKeeper(database, 150_000)
    show(keeper, 0, 2, camera="quiet"), show(keeper, 0, 200)
    assert 75_000 < database.execute("SELECT total(length(jpeg)) FROM frames").fetchone()[0] <= 150_000
    assert database.execute("SELECT count(DISTINCT camera) FROM clips").fetchone() == (2,)
    show(ClipKeeper(database, 0), 1000, 5)
    assert database.execute("SELECT count(*) FROM frames").fetchone() == (0,)
