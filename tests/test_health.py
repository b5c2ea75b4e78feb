"""What a camera's status makes of its pictures, at any speed."""

import numpy as np
import pytest

from coatprint.frame import Frame
from coatprint.simulation.lane import Lane, film
from coatprint.video.decoders import Decoders
from coatprint.video.health import Health, Link, Monitor
from coatprint.video.logins import Account
from coatprint.video.recording import Recording
from coatprint.video.writing import write_recording

GREY = np.full((90, 160), 128, np.uint8)


@pytest.fixture
def monitor():
    return Monitor(Link(Health("healthy")))


def show(monitor, start, seconds, level=100):
    for time in np.arange(start, start + seconds, 0.2):
        luma = np.random.default_rng(round(5 * time)).integers(level - 3, level + 3, GREY.shape, np.uint8)
        monitor.take(Frame("lane", time, luma, (GREY, GREY), False), time)
    return monitor.health(start + seconds).state


def test_cows_darkness_and_silence(monitor):
    assert monitor.health(0).state == "waiting_for_key_frame"
    assert show(monitor, 0, 5) == "idle"
    monitor.saw_cows(5)
    assert show(monitor, 5, 5) == "healthy"
    assert show(monitor, 10, 5, level=19) == "healthy"  # The light flickers, or infrared comes on.
    assert show(monitor, 15, 10, level=19) == "too_dark"
    assert show(monitor, 25, 60) == "idle"
    assert (monitor.health(95).state, monitor.is_current(95)) == ("stalled", False)


def test_overload_comes_and_goes(monitor):
    show(monitor, 0, 1)
    monitor.link.skipped += 3
    assert show(monitor, 1, 10) == "idle"
    monitor.link.skipped += 30
    assert show(monitor, 11, 10) == "overloaded"
    assert show(monitor, 21, 10) == "idle"
    monitor.link.lagged = 31
    assert show(monitor, 31, 1) == "overloaded"


@pytest.mark.parametrize(("noise", "state"), [(0, "frozen"), (0.5, "idle")])
def test_an_encoded_still_is_frozen_and_a_resting_cow_is_not(tmp_path, herd, monitor, noise, state):
    still = list(film(np.random.default_rng(0), Lane(seed=1, size=(320, 180)), herd[:1]))[20][0]
    rng = np.random.default_rng(0)

    def picture(index):
        noisy = np.clip(still + rng.normal(0, noise, (180, 320, 1)), 0, 255).round().astype(np.uint8)
        noisy[4:14, : 4 + index // 5 * 3] = 255  # The camera's clock runs on.
        return noisy

    write_recording(tmp_path / "still.mp4", map(picture, range(450)), 5, 1.8e9)
    frames = Recording("lane", tmp_path / "still.mp4", None, 5, 0.22).frames(Decoders("software"))
    taken = [monitor.take(frame, frame.time) for frame in frames]
    assert (monitor.health(monitor.last_frame).state, taken[-1]) == (state, state == "idle")
    assert show(monitor, monitor.last_frame, 1) == "idle"


def test_refused_channels_do_not_hold_up_one_that_has_worked_until_its_password_changes():
    account = Account()
    account.tried("good", True)
    for channel in "abc":
        assert account.may_try(channel)
        account.tried(channel, False)
    assert (account.may_try("d"), account.may_try("good")) == (False, True)
    account.tried("good", False)
    assert not account.may_try("good")
