"""What is stored with each crop, for training: the temperature, day or night, and her heading."""

import math
import time
from typing import Annotated, NamedTuple

import cv2
import pydantic
from pydantic import Field

from coatprint.frame import Picture
from coatprint.schema import Strict, WrittenTime, explain

MAX_CELSIUS = 60
STALE_SECONDS = 3600.0
RECHECK_SECONDS = 60.0  # Of day or night.
MIN_COLOUR = 0.25  # Levels of chroma. Infrared has none, or one tint all over. Cows on concrete have little.
MIN_BRIGHTNESS = 30

Celsius = Annotated[float, Field(ge=-MAX_CELSIUS, le=MAX_CELSIUS)]


class Conditions(NamedTuple):
    celsius: float | None = None
    night: bool | None = None
    heading: float | None = None


class Reading(Strict):
    """The barn's temperature. A bare number will do too."""

    celsius: Annotated[Celsius, Field(strict=True)]
    time: WrittenTime | None = None


class Thermometer:
    """Holds the last reading from `input/temperature`. Any thread may add one."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def receive(self, payload: bytes) -> None:
        """Take a message, or raise ValueError with what is wrong. Most sensors send a bare number."""
        message = payload if payload.lstrip().startswith(b"{") else b'{"celsius": %b}' % payload
        try:
            reading = Reading.model_validate_json(message)
        except pydantic.ValidationError as error:
            raise ValueError(explain(error, Reading.model_fields)) from None
        self._last = time.time() if reading.time is None else reading.time, reading.celsius

    def at(self, time: float) -> float | None:
        last = self._last
        return last[1] if last and abs(time - last[0]) <= STALE_SECONDS else None


class Daylight:
    """Tells day from night for one camera."""

    def __init__(self) -> None:
        self._checked, self._is_night = -math.inf, False

    def is_night(self, picture: Picture, time: float) -> bool:
        if abs(time - self._checked) >= RECHECK_SECONDS:
            self._checked, self._is_night = time, shows_night(picture)
        return self._is_night


def shows_night(picture: Picture) -> bool:
    """Night is infrared, or dark. A barn whose lamps are on has day."""
    means, spreads = cv2.meanStdDev(cv2.cvtColor(picture.bgr((48, 32)), cv2.COLOR_BGR2YCrCb))
    return bool(means[0, 0] < MIN_BRIGHTNESS or spreads[1:].max() < MIN_COLOUR)
