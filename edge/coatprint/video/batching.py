"""Gathers the newest frames of live cameras into batches, with a bounded wait."""

import threading
import time
from collections.abc import Collection

from coatprint.clock import Clock
from coatprint.cores import CORES
from coatprint.frame import Frame
from coatprint.video.decoding import Demand

# Cameras that sample in step give their frames within a frame interval of each other.
GATHER_SECONDS = 0.05
TURN_FRAMES = 2 * CORES  # Of cameras that take turns. In a longer batch the last frames would grow old.


class Batcher:
    def __init__(self, hz: float, demand: Demand, clock: Clock) -> None:
        self._interval, self._demand, self._clock = 1 / hz, demand, clock
        self._newest: dict[str, Frame] = {}
        self._offered: dict[str, float] = {}
        self._first_offered = 0.0
        lock = threading.Lock()
        self._arrived, self._taken = threading.Condition(lock), threading.Condition(lock)

    def offer(self, frame: Frame, patience: float = 0) -> bool:
        """Tell whether it replaces one that was not taken, even after waiting so many seconds."""
        with self._arrived:
            self._taken.wait_for(lambda: frame.camera not in self._newest, patience)
            replaces = frame.camera in self._newest
            self._offered[frame.camera] = time.monotonic()
            if not self._newest:
                self._first_offered = self._offered[frame.camera]
            self._newest[frame.camera] = frame
            self._arrived.notify()
        return replaces

    def take(self, timeout: float, cameras: Collection[str]) -> list[Frame]:
        """Wait `timeout` for a first frame, and then briefly for those of `cameras` that are due.

        That wait counts from the first frame's arrival, so a busy box never waits at all.
        """
        deadline = time.monotonic() + timeout
        # No frame may come to end a wait that oversleeps, as in `clock.pause`.
        while not (cameras or self._newest) and time.monotonic() < deadline:
            time.sleep(GATHER_SECONDS)
        with self._arrived:
            if self._arrived.wait_for(lambda: self._newest, deadline - time.monotonic()):
                due = {camera for camera in cameras if self._is_due(camera)}
                patience = self._first_offered + GATHER_SECONDS - time.monotonic()
                self._arrived.wait_for(lambda: due <= self._newest.keys(), patience)
            # A camera keeps its place in the queue when a newer frame replaces its last.
            queue = list(self._newest)[: TURN_FRAMES if self._demand.phases else None]
            frames = [self._newest.pop(camera) for camera in queue]
            self._taken.notify_all()
        return frames

    def _is_due(self, camera: str) -> bool:
        silence = time.monotonic() + GATHER_SECONDS - self._offered.get(camera, 0)
        needs, calm, phases = self._demand
        if phases or silence < self._interval:
            return False
        return needs(camera, self._clock.now()) and not calm(camera)
