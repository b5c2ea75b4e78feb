"""When a live stream's packets were captured, and whether they come too late."""

import math

MAX_DELAY = 1.0  # A frame older than this is not analysed.
CLOCK_DRIFT = 0.002  # How much slower than ours a camera's clock may run.


class StreamClock:
    """Maps a stream's timestamps to the monotonic clock.

    The packet that arrived soonest fixes the offset, so a burst after a stall keeps its spacing.
    """

    def __init__(self) -> None:
        self._offset = math.inf
        self._stamp = -math.inf

    def observe(self, stamp: float, arrival: float) -> float:
        """Return how late this packet is."""
        if stamp < self._stamp - MAX_DELAY:  # Timestamps wrapped or began again.
            self._offset, self._stamp = math.inf, -math.inf
        elapsed = min(max(stamp - self._stamp, 0), 1)
        self._offset = min(self._offset + CLOCK_DRIFT * elapsed, arrival - stamp)
        self._stamp = max(stamp, self._stamp)
        return arrival - self.captured(stamp)

    def captured(self, stamp: float) -> float:
        return stamp + self._offset


class Lateness:
    """Times are monotonic."""

    def __init__(self, hz: float) -> None:
        self._on_time = 1 / hz
        self._behind_since: float | None = None
        self._excused_until = -math.inf

    @property
    def is_behind(self) -> bool:
        return self._behind_since is not None

    def seconds_behind(self, now: float) -> float:
        """Return for how long packets have come too late."""
        return now - (self._behind_since or now)

    def observe(self, delay: float, now: float) -> None:
        if delay <= self._on_time:
            self._excused_until = -math.inf
        is_late = delay > MAX_DELAY and not self.is_excused(now)
        self._behind_since = (self._behind_since or now) if is_late else None

    def excuse(self, until: float) -> None:
        """A waking camera is late by no fault, until then or until it has caught up."""
        self._excused_until = until

    def is_excused(self, now: float) -> bool:
        return now < self._excused_until
