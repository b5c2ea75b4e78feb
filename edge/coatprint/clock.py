"""A live run's time, which goes on steadily whatever is done to the box's clock."""

import threading
import time

STEP_SECONDS = 0.25  # A smaller difference is only the time between reading two clocks.
_POLL_SECONDS = 0.1


class Clock:
    """Tracks, order and retention go by `now`. Adding `skew` gives the time that is published."""

    def __init__(self, earliest: float = 0.0) -> None:
        """It starts at the box's time, or at `earliest` if that is later."""
        self._offset, self._skew = max(time.time(), earliest) - time.monotonic(), 0.0

    def at(self, monotonic: float) -> float:
        return monotonic + self._offset

    def now(self) -> float:
        return self.at(time.monotonic())

    @property
    def skew(self) -> float:
        if abs((skew := time.time() - self.now()) - self._skew) > STEP_SECONDS:
            self._skew = skew
        return self._skew


def pause(stopping: threading.Event, seconds: float) -> bool:
    """Like `stopping.wait`, which on Python 3.10 oversleeps by as much as the clock is set back."""
    deadline = time.monotonic() + seconds
    while not stopping.is_set() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _POLL_SECONDS))
    return stopping.is_set()
