"""What is stored with each crop."""

import time

import cv2
import numpy as np
import pytest

from coatprint.conditions import Thermometer, shows_night
from coatprint.frame import Still, as_grey
from coatprint.simulation import barn
from coatprint.simulation.camera import Sensor, photograph


@pytest.mark.parametrize("payload", [b"12.5", b" 12.5\n", b'{"celsius": 12.5}'])
def test_a_reading_holds_for_an_hour(payload):
    (thermometer := Thermometer()).receive(payload)
    assert [thermometer.at(time.time() + later) for later in (0, 3500, 3700, -3700)] == [
        12.5,
        12.5,
        None,
        None,
    ]


def test_a_reading_may_bring_its_own_time():
    (thermometer := Thermometer()).receive(b'{"celsius": -3, "time": "1970-01-02T00:00:00Z"}')
    assert (thermometer.at(86_400), thermometer.at(time.time())) == (-3, None)


@pytest.mark.parametrize(
    "payload", [b"", b"unavailable", b"85", b"NaN", b"true", b'"12"', b'{"temp": 3}', b"\xff"]
)
def test_a_faulty_reading_is_refused_and_the_last_one_stays(payload):
    (thermometer := Thermometer()).receive(b"4")
    with pytest.raises(ValueError, match=r"\w"):
        thermometer.receive(payload)
    assert thermometer.at(time.time()) == 4


def test_night_is_infrared_of_any_tint_or_dark():
    rng = np.random.default_rng(0)
    light = np.hstack([barn.floor(rng, (120, 60), 60) for _ in range(4)])
    day = photograph(rng, light, Sensor(noise=4))
    grey = cv2.cvtColor(as_grey(day), cv2.COLOR_GRAY2BGR)
    pictures = (day, grey, cv2.add(grey, (12, 0, 12, 0)), day // 12)
    assert [shows_night(Still(each)) for each in pictures] == [False, True, True, True]
