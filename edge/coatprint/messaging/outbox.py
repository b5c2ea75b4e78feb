"""The record: events numbered without gaps and stored before anything is sent."""

import sqlite3
from collections.abc import Iterator
from typing import Literal, NamedTuple

from coatprint.messaging.events import Recorded, new_id
from coatprint.state import read_fact, settled_fact, write_fact

Reader = Literal["broker", "file"]


class Stored(NamedTuple):
    seq: int
    topic: str
    payload: str


class Outbox:
    """One thread's view of the record. Writes join the transaction that the caller has open."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.stream = settled_fact(database, "stream", new_id())

    def append(self, event: Recorded) -> None:
        event.stream, event.seq = self.stream, self.last_seq() + 1
        self._database.execute(
            "INSERT INTO events VALUES (?, ?, ?)", (event.seq, event.topic, event.payload())
        )

    def last_seq(self) -> int:
        row = self._database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        return int(row[0]) if row else 0

    def after(self, seq: int, limit: int = -1) -> Iterator[Stored]:
        rows = self._database.execute("SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit))
        return map(Stored._make, rows)

    def delivered(self, reader: Reader) -> int:
        """Return the `seq` up to which this reader has everything."""
        return int(read_fact(self._database, f"delivered to {reader}") or 0)

    def mark_delivered(self, reader: Reader, seq: int) -> None:
        write_fact(self._database, f"delivered to {reader}", seq)
