"""The record: events numbered without gaps and stored before anything is sent."""

import sqlite3
from collections.abc import Iterator
from typing import Literal, NamedTuple

from coatprint.messaging.events import Recorded, new_id
from coatprint.state import read_fact, settled_fact, write_fact

Reader = Literal["broker", "file"]

STREAM = "stream"
ROW_BYTES = 800  # What an event takes beside its payload: its indexes, and its row among the sightings.
# Events from before a restore belong to the new stream too.
PAYLOAD = f"""coalesce(
    replace(payload, json_extract(payload, '$.stream'), (SELECT value FROM facts WHERE name = '{STREAM}')),
    payload
)"""
OF_COWS = "topic IN ('herd/cow', 'herd/merge')"  # They tell who is in the herd, and are never deleted.


class Stored(NamedTuple):
    seq: int
    topic: str
    payload: str


class Deleted(NamedTuple):
    until: int  # The last `seq` that was gone over.
    events: int
    sightings: list[str]


class Outbox:
    """One thread's view of the record. Writes join the transaction that the caller has open."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.stream = settled_fact(database, STREAM, new_id())

    def append(self, event: Recorded) -> None:
        last = self.last_seq()
        event.stream, event.seq = self.stream, last + 1
        payload = event.payload()
        self._database.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?)",
            (event.seq, event.topic, payload, self._bytes_until(last) + len(payload) + ROW_BYTES),
        )

    def last_seq(self) -> int:
        row = self._database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        return int(row[0]) if row else 0

    def after(self, seq: int, limit: int = -1) -> Iterator[Stored]:
        query = f"SELECT seq, topic, {PAYLOAD} FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
        return map(Stored._make, self._database.execute(query, (seq, limit)))

    def delivered(self, reader: Reader) -> int:
        """Return the `seq` up to which this reader has everything."""
        return int(read_fact(self._database, f"delivered to {reader}") or 0)

    def mark_delivered(self, reader: Reader, seq: int) -> None:
        write_fact(self._database, f"delivered to {reader}", seq)

    def bytes_between(self, after: int, until: int) -> int:
        """Return the room that these events took when they were stored."""
        return max(0, self._bytes_until(until) - self._bytes_until(after))

    def delete(self, after: int, until: int, size: int) -> Deleted:
        """Delete the oldest of these events, to about this many bytes.

        The last one that is gone over stays until the next time, since sizes are counted from it.
        """
        rows = self._database.execute(
            "SELECT seq, bytes_so_far FROM events WHERE seq > ? AND seq <= ?", (after, until)
        )
        enough = self._bytes_until(after) + size
        last = next((seq for seq, so_far in rows if so_far >= enough), until)
        rows.close()
        gone = self._database.execute(
            f"DELETE FROM events WHERE seq >= ? AND seq < ? AND NOT {OF_COWS} RETURNING seq, topic, subject",
            (after, last),
        ).fetchall()
        return Deleted(
            last, len(gone), [each for _, topic, each in sorted(gone) if topic.endswith("/sighting")]
        )

    def _bytes_until(self, seq: int) -> int:
        query = "SELECT bytes_so_far FROM events WHERE seq <= ? ORDER BY seq DESC LIMIT 1"
        row = self._database.execute(query, (seq,)).fetchone()
        return int(row[0]) if row else 0
