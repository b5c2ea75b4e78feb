"""A run's dealings with whoever started it: signals, systemd's notifications, and the watchdog."""

import faulthandler
import math
import os
import signal
import socket
import threading
import time

from coatprint.errors import CoatprintError

HUNG_SECONDS = 90.0  # Less than the unit's WatchdogSec, so that the log shows where it hung.
_FEED_SECONDS = 2.0


class Supervisor:
    """This one leaves the process alone, for a run inside another program."""

    is_service = False

    def __init__(self) -> None:
        self.stopping = threading.Event()

    def go_on(self) -> None:
        """A checkpoint for work that follows the run."""
        if self.stopping.is_set():
            raise CoatprintError("Stopped before the video was drawn. Run the same command again.")

    def ready(self, is_live: bool) -> None:
        """Call this when the box has started."""

    def progress(self) -> None:
        """Call this each time that the analysis has dealt with all that there was to do."""


class ProcessSupervisor(Supervisor):
    """Until the box runs, a signal ends the process at once: there is nothing to close yet."""

    def __init__(self) -> None:
        super().__init__()
        self._socket = os.environ.get("NOTIFY_SOCKET", "")
        self.is_service, self._fed = bool(self._socket), math.inf

    def ready(self, is_live: bool) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stopping.set())
        if is_live:
            # The kernel ends the process, so this works when a library hangs with the GIL held.
            faulthandler.register(signal.SIGALRM, chain=True)
            self._fed = -math.inf
        self._notify("READY=1")
        self.progress()

    def progress(self) -> None:
        if time.monotonic() - self._fed >= _FEED_SECONDS:
            self._fed = time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, HUNG_SECONDS)
            self._notify("WATCHDOG=1")

    def _notify(self, message: str) -> None:
        if self._socket:
            address = "\0" + self._socket[1:] if self._socket.startswith("@") else self._socket
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(message.encode(), address)
