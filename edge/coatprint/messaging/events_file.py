"""The file of `--events`, which only ever holds whole lines."""

import errno
import logging
import os
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


class EventsFile:
    def __init__(self, path: Path, is_live: bool = False) -> None:
        """A live run goes on when the file cannot be written."""
        self._path, self._is_live, self._is_failing = path, is_live, False
        self._file = path.open("ab", buffering=0)
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as written:
                written.seek(-1, os.SEEK_END)
                if written.read() != b"\n":  # The power was cut inside a line.
                    self.write("")

    def write(self, payload: str) -> bool:
        line = f"{payload}\n".encode()
        try:
            written = self._file.write(line)
            if written < len(line) and self._file.seekable():
                self._file.truncate(self._file.tell() - written)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path))
            while written < len(line):  # A signal has interrupted a pipe.
                written += self._file.write(line[written:])
        except OSError as error:
            if not self._is_live:
                raise
            if not self._is_failing:
                log.warning("Cannot write to %s (%s). The record follows later.", self._path, error.strerror)
            self._is_failing = True
            return False
        self._is_failing = False
        return True

    def sync(self) -> None:
        with suppress(OSError):  # A pipe or a terminal cannot be synced, and need not be.
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
