"""Hands analysed frames to the page. While nobody looks, none is kept."""

import threading
import time
from collections.abc import Sequence

from coatprint.drawing import Mark
from coatprint.frame import Frame

WATCHED_SECONDS = 3.0  # After a request.
FRESH_SECONDS = 1.0  # An older picture is never passed off as the present.


class Viewfinder:
    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        self._latest: dict[str, tuple[float, Frame, Sequence[Mark]]] = {}
        self._shown = threading.Condition()

    def is_watched(self, camera: str) -> bool:
        if time.monotonic() < self._until.get(camera, 0):
            return True
        self._latest.pop(camera, None)
        return False

    def show(self, frame: Frame, marks: Sequence[Mark]) -> None:
        with self._shown:
            self._latest[frame.camera] = time.monotonic(), frame, marks
            self._shown.notify_all()

    def look(self, camera: str) -> tuple[Frame, Sequence[Mark]] | None:
        """Any thread may ask. The first look waits for the next frame that is analysed."""

        def fresh() -> tuple[Frame, Sequence[Mark]] | None:
            latest = self._latest.get(camera)
            return latest[1:] if latest and time.monotonic() - latest[0] < FRESH_SECONDS else None

        self._until[camera] = time.monotonic() + WATCHED_SECONDS
        with self._shown:
            return self._shown.wait_for(fresh, FRESH_SECONDS)
