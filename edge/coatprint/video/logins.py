"""Keeps a wrong password from locking an account that many cameras share, as a recorder's channels do."""

import threading
import time

TRIES = 3  # Cameras lock an account after a few wrong passwords. After these there is one at a time.
RETRY_SECONDS = 600.0


class Account:
    """While any of its cameras streams, the login is right and all may try. Otherwise only a few may."""

    def __init__(self) -> None:
        self.streaming: set[str] = set()
        self._trying: set[str] = set()
        self._accepted: set[str] = set()  # Other channels' refusals say nothing about these.
        self._refusals, self._barred_until = 0, 0.0
        self._lock = threading.Lock()

    def is_refused(self, camera: str) -> bool:
        return self._refusals >= TRIES and camera not in self._accepted

    def may_try(self, camera: str) -> bool:
        with self._lock:
            if self.is_refused(camera):
                at_once = int(time.monotonic() >= self._barred_until)
            else:
                at_once = TRIES - (0 if camera in self._accepted else self._refusals)
            if len(self._trying) >= at_once and not self.streaming:
                return False
            self._trying.add(camera)
            return True

    def tried(self, camera: str, was_accepted: bool | None) -> None:
        """None is a try that did not get as far as the login."""
        with self._lock:
            self._trying.discard(camera)
            if was_accepted:
                self._accepted.add(camera)
                self._refusals = 0
            elif was_accepted is False:
                # A little less than its own wait, so that another channel gets the next try.
                self._refusals, self._barred_until = self._refusals + 1, time.monotonic() + RETRY_SECONDS - 5
                if camera in self._accepted:  # The password has been changed.
                    self._accepted.clear()
