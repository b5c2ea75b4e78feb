"""How other commands reach the state's one writer: a socket in the state folder, or else its lock."""

import json
import logging
import os
import socket
import socketserver
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path

from coatprint import state
from coatprint.errors import CoatprintError
from coatprint.progress import checkpoint

log = logging.getLogger(__name__)

SOCKET = "control.sock"
MAX_REQUEST_BYTES = 20_000_000
REQUEST_SECONDS = 5.0
START_PATIENCE = 60.0  # Seconds to wait for a box that holds the lock and does not listen yet.


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes, so the folder is named by a descriptor."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


class _Relay(logging.Handler):
    """Shows the asker what is logged about its request."""

    def __init__(self, replies: BufferedIOBase) -> None:
        super().__init__(logging.INFO)
        self._replies, self._thread = replies, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.send(log=record.getMessage())

    def send(self, **reply: str) -> None:
        with suppress(OSError):
            self._replies.write(f"{json.dumps(reply)}\n".encode())


@contextmanager
def serving(folder: Path, answer: Callable[[bytes], str]) -> Iterator[None]:
    """Answer requests one at a time, in another thread. The caller must hold the state's lock.

    An answer is given up at its next checkpoint if the asker goes away or the box stops.
    """
    closing = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        timeout = REQUEST_SECONDS

        def handle(self) -> None:
            relay, logger = _Relay(self.wfile), logging.getLogger("coatprint")
            logger.addHandler(relay)
            checkpoint.set(self._go_on)
            try:
                relay.send(done=answer(self.rfile.readline(MAX_REQUEST_BYTES)))
            except CoatprintError as error:
                relay.send(error=str(error))
            except Exception as error:  # The cameras must run on whatever went wrong.
                logger.removeHandler(relay)
                log.debug("A request failed.", exc_info=True)
                relay.send(error=f"The box could not do that ({error!r}), and runs on as it was.")
            finally:
                logger.removeHandler(relay)

        def _go_on(self) -> None:
            if closing.is_set():
                raise CoatprintError("The box stopped first, so nothing has changed. Try again.")
            try:
                self.wfile.write(b"{}\n")
            except OSError:
                log.info("The command that asked for a change was stopped, so nothing has changed.")
                raise CoatprintError from None

    path = folder / SOCKET
    with ExitStack() as stack:
        server = stack.enter_context(socketserver.UnixStreamServer("", Handler, bind_and_activate=False))
        try:
            path.unlink(missing_ok=True)  # Left by a box that was killed.
            with _address(folder) as address:
                server.socket.bind(address)
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o660 if folder.stat().st_mode & stat.S_IWGRP else 0o600)
            server.server_activate()
        except OSError as error:
            log.warning("Cannot listen on %s (%s). Stop the box to change it.", path, error.strerror)
        else:
            stack.callback(closing.set)
            stack.callback(server.socket.shutdown, socket.SHUT_RDWR)
            # Not a daemon: one that is inside a native library at exit aborts the process.
            threading.Thread(target=_serve, args=(server,), name="control").start()
        yield


def _serve(server: socketserver.UnixStreamServer) -> None:
    with suppress(OSError):
        while True:
            connection, asker = server.get_request()
            with connection:
                server.finish_request(connection, asker)


def say_if_new(folder: Path) -> None:
    if not (folder / state.DATABASE).exists():
        log.info(
            "No box has run in %s yet. If yours keeps its state elsewhere, give --state or --config.", folder
        )


def is_served(folder: Path) -> bool:
    """Tell whether a box is running. Trying its lock could keep one from starting."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection, _address(folder) as address:
        connection.connect(address)
        return True
    return False


def ask(folder: Path, request: bytes, when_stopped: Callable[[sqlite3.Connection], str]) -> str:
    """Return the running box's answer. If none runs, take its place and do the work here."""
    deadline = time.monotonic() + START_PATIENCE
    while True:
        try:
            with state.writing(folder) as database:
                return when_stopped(database)
        except state.InUse:
            pass
        with socket.socket(socket.AF_UNIX) as connection, _address(folder) as address:
            try:
                connection.connect(address)
            except (FileNotFoundError, ConnectionRefusedError):
                if time.monotonic() > deadline:
                    raise CoatprintError(
                        f"The coatprint that is using {folder} does not answer. It may still be starting; "
                        "try again later, or stop it first."
                    ) from None
                time.sleep(0.2)
                continue
            return _converse(connection, request)


def _converse(connection: socket.socket, request: bytes) -> str:
    with suppress(ConnectionError, json.JSONDecodeError), connection.makefile("rb") as replies:
        connection.sendall(request + b"\n")
        for reply in map(json.loads, replies):
            if "done" in reply:
                return str(reply["done"])
            if "error" in reply:
                raise CoatprintError(reply["error"])
            if "log" in reply:
                log.info("%s", reply["log"])
    raise CoatprintError(
        "The box stopped before it answered. `coatprint models list` or `herd list` shows the outcome."
    )
