"""Gathers the newest frames of live cameras into batches, with a bounded wait."""

import threading
import time
from collections.abc import Collection

from coatprint.frame import Frame
from coatprint.video.decoding import Needs

# All cameras sample on one clock, so their frames come within a frame interval of each other.
GATHER_SECONDS = 0.05


class Batcher:
    def __init__(self, hz: float, needs: Needs) -> None:
        self._interval, self._needs = 1 / hz, needs
        self._newest: dict[str, Frame] = {}
        self._offered: dict[str, float] = {}
        self._first_offered = 0.0
        self._arrived = threading.Condition()

    def offer(self, frame: Frame) -> None:
        with self._arrived:
            self._offered[frame.camera] = time.monotonic()
            if not self._newest:
                self._first_offered = self._offered[frame.camera]
            self._newest[frame.camera] = frame
            self._arrived.notify()

    def take(self, timeout: float, cameras: Collection[str]) -> list[Frame]:
        """Wait `timeout` for a first frame, and then briefly for those of `cameras` that are due.

        That wait counts from the first frame's arrival, so a busy box never waits at all.
        """
        with self._arrived:
            if self._arrived.wait_for(lambda: self._newest, timeout):
                due = {camera for camera in cameras if self._is_due(camera)}
                patience = self._first_offered + GATHER_SECONDS - time.monotonic()
                self._arrived.wait_for(lambda: due <= self._newest.keys(), patience)
            frames, self._newest = list(self._newest.values()), {}
        return frames

    def _is_due(self, camera: str) -> bool:
        silence = time.monotonic() + GATHER_SECONDS - self._offered.get(camera, 0)
        return silence >= self._interval and self._needs(camera, time.time())
