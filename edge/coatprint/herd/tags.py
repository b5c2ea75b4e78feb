"""Ear tags: which were read on which track, and which belongs to which cow.

Nothing here commits: a change joins the transaction that also records its events.
"""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

VOTES = 6  # The latest reads of a tag, or of a cow, that count.
TO_BIND, TO_MOVE = 2, 3
CHECKED = 500  # Reads in the running measure.
_NAMED_READS = """
SELECT tag, coalesce(merged_into, cow), track
FROM reads JOIN sightings USING (track) JOIN cows ON cows.id = cow
WHERE {} GROUP BY coalesce(visit, track), tag ORDER BY max(time) DESC LIMIT ?2
"""


class Read(NamedTuple):
    tag: str
    cow: str
    track: str


class Agreement(NamedTuple):
    """Of the latest reads of bound tags: what the cameras alone made of that cow."""

    same: int
    other: int
    unknown: int


class Tags:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql = database.execute
        self._holders: dict[str, str] = dict(self._sql("SELECT tag, cow FROM tags"))
        self._fixed = {cow for (cow,) in self._sql("SELECT cow FROM tags WHERE fixed")}
        self._tags = {cow: tag for tag, cow in self._holders.items()}

    def of(self, cow: str | None) -> str | None:
        return self._tags.get(cow or "")

    def holder(self, tag: str) -> str | None:
        return self._holders.get(tag)

    def is_fixed(self, cow: str | None) -> bool:
        """Tell whether a person gave her the tag that she wears. Then no read moves it."""
        return cow in self._fixed

    def fix(self, cow: str, is_fixed: bool) -> None:
        self._sql("UPDATE tags SET fixed = ? WHERE cow = ?", (is_fixed, cow))
        (self._fixed.add if is_fixed and self.of(cow) else self._fixed.discard)(cow)

    def listed_name(self, tag: str | None) -> str | None:
        """Return the name that the farm's herd list has for a tag, which need not be bound yet."""
        row = self._sql("SELECT name FROM listed WHERE tag = ?", (tag,)).fetchone()
        return row[0] if row else None

    def list_name(self, tag: str, name: str | None) -> None:
        self._sql("DELETE FROM listed WHERE tag = ?", (tag,))
        if name:
            self._sql("INSERT INTO listed VALUES (?, ?)", (tag, name))

    def read_on(self, track: str) -> list[str]:
        return [tag for (tag,) in self._sql("SELECT tag FROM reads WHERE track = ?", (track,))]

    def add_read(self, track: str, tag: str, time: float) -> bool:
        """Tell whether it is news. A reader fires many times at one cow."""
        query = "INSERT OR IGNORE INTO reads (track, tag, time) VALUES (?, ?, ?)"
        return bool(self._sql(query, (track, tag, time)).rowcount)

    def check(self, track: str, cow: str | None) -> None:
        """Hold the name that the cameras alone gave a track against the bound tags that were read on it."""
        for tag in self.read_on(track):
            if holder := self.holder(tag):
                outcome = "unknown" if cow is None else "same" if cow == holder else "other"
                query = "UPDATE reads SET outcome = coalesce(outcome, ?) WHERE track = ? AND tag = ?"
                self._sql(query, (outcome, track, tag))

    def agreement(self) -> Agreement:
        latest = f"SELECT outcome FROM reads ORDER BY rowid DESC LIMIT {4 * CHECKED}"
        rows = self._sql(f"SELECT outcome FROM ({latest}) WHERE outcome NOTNULL LIMIT {CHECKED}")
        counts = Counter(outcome for (outcome,) in rows)
        return Agreement(*(counts[each] for each in Agreement._fields))

    def reads_of_tag(self, tag: str) -> list[Read]:
        """Return its latest reads on named cows, newest first, and one for each visit."""
        latest = (
            f"reads.rowid IN (SELECT rowid FROM reads WHERE tag = ?1 ORDER BY time DESC LIMIT {8 * VOTES})"
        )
        return [Read(*row) for row in self._sql(_NAMED_READS.format(latest), (tag, VOTES))]

    def reads_of_cow(self, cow: str) -> list[Read]:
        hers = (
            "SELECT rowid FROM sightings WHERE cow IN (SELECT id FROM cows WHERE id = ?1 OR merged_into = ?1)"
        )
        latest = f"sightings.rowid IN ({hers} ORDER BY end DESC LIMIT 500)"
        return [Read(*row) for row in self._sql(_NAMED_READS.format(latest), (cow, VOTES))]

    def unnamed_tracks(self, tag: str) -> list[str]:
        """Return the tracks without a name among those on which it was read last."""
        rows = self._sql(
            "SELECT track FROM (SELECT track FROM reads WHERE tag = ? ORDER BY time DESC LIMIT ?) "
            "JOIN sightings USING (track) GROUP BY track HAVING max(cow) ISNULL",
            (tag, VOTES),
        )
        return [track for (track,) in rows]

    def wearer(self, tag: str) -> str | None:
        """Return the cow that a tag's reads agree on."""
        return _elected([read.cow for read in self.reads_of_tag(tag)], self.holder(tag))

    def worn_by(self, cow: str) -> str | None:
        """Return the tag that a cow's reads agree on. Her neighbours' tags have no say."""
        reads = [read.tag for read in self.reads_of_cow(cow)]
        hers = {tag for tag in set(reads) if self.wearer(tag) in (cow, None)}
        return _elected([tag for tag in reads if tag in hers], self.of(cow) if self.of(cow) in hers else None)

    def bind(self, cow: str, tag: str | None) -> None:
        """The tag must be free."""
        if old := self._tags.pop(cow, None):
            del self._holders[old]
            self._fixed.discard(cow)
            self._sql("DELETE FROM tags WHERE tag = ?", (old,))
        if tag:
            self._tags[cow], self._holders[tag] = tag, cow
            self._sql("INSERT INTO tags (tag, cow) VALUES (?, ?)", (tag, cow))


def _elected(votes: Sequence[str], incumbent: str | None) -> str | None:
    """`votes` are newest first. A reader that picks up the neighbour twice must not move a tag."""
    if len(votes) >= TO_MOVE and len(set(votes[:TO_MOVE])) == 1:
        return votes[0]
    if incumbent:
        return incumbent
    (leader, most), (_, second) = [*Counter(votes).most_common(2), ("", 0), ("", 0)][:2]
    return leader if most >= TO_BIND and most > second else None
