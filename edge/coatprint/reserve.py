"""Room for the record that nothing else on the disk can take.

It is free pages inside the database, and a write-ahead log that is kept at its full size. SQLite deletes
the log when it closes, so a file holds that room while the box is stopped.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coatprint.state import DATABASE

RESERVE_BYTES = 32_000_000
LOG_BYTES = 8_000_000  # Twice what SQLite lets its log reach before it starts it again.
PLACEHOLDER = "reserve"
_SLACK = 200_000  # For the log's own headers and index.


@contextmanager
def holding_the_logs_room(folder: Path) -> Iterator[None]:
    """The caller must own the folder, and open its database only inside."""
    (folder / PLACEHOLDER).unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError), (folder / PLACEHOLDER).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, min(LOG_BYTES + _SLACK, shutil.disk_usage(folder).free))


class Reserve:
    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder
        self._page = self._pragma("page_size")

    @property
    def size(self) -> int:
        return self._pragma("freelist_count") * self._page

    @property
    def free_disk(self) -> int:
        return shutil.disk_usage(self._folder).free

    def stretch_log(self) -> None:
        """Make it as long as the disk allows. What the free pages lack, the database grows by."""
        length, free = (self._folder / f"{DATABASE}-wal").stat().st_size, self.free_disk - _SLACK
        if length < LOG_BYTES / 2 and (size := min(LOG_BYTES, free, (free + self.size) // 2)) > length:
            self._take(size)
            self._let_go()

    def grow(self, by: int) -> bool:
        """Tell whether the disk had room. The free pages are written too, so do this seldom."""
        if self.free_disk < by + LOG_BYTES:
            return False
        wanted = self._pragma("page_count") + by // self._page
        try:
            while (missing := wanted - self._pragma("page_count")) > 0:
                self._take(min(self.size + missing * self._page, LOG_BYTES // 2))
        finally:
            self._let_go()
        return True

    def shrink(self, by: int) -> bool:
        """Tell whether it did. A database that was rebuilt by hand may have lost its `auto_vacuum`."""
        before = self.size
        # Only a script runs this to its end. It gives back one page at each step.
        self._database.executescript(f"PRAGMA incremental_vacuum({max(1, by // self._page)})")
        self._database.execute("PRAGMA wal_checkpoint").fetchall()
        return self.size < before

    def _take(self, size: int) -> None:
        with self._database:
            self._database.execute("INSERT INTO reserve VALUES (zeroblob(?))", (size,))

    def _let_go(self) -> None:
        with self._database:
            self._database.execute("DELETE FROM reserve")
        self._database.execute("PRAGMA wal_checkpoint").fetchall()

    def _pragma(self, name: str) -> int:
        return int(self._database.execute(f"PRAGMA {name}").fetchone()[0])
