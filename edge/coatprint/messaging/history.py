"""Searches the record."""

import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from coatprint.errors import CoatprintError
from coatprint.herd.store import HerdStore
from coatprint.messaging.outbox import PAYLOAD
from coatprint.times import format_time

# `cow_now` is who an event is about after every later correction and merge.
_QUERY = f"""
SELECT {PAYLOAD}, coalesce(merged_into, cows.id) FROM events
LEFT JOIN sightings ON sightings.id = subject
LEFT JOIN cows ON cows.id = iif(sightings.id IS NULL, json_extract(payload, '$.cow'), sightings.cow)
WHERE {{}} ORDER BY seq
"""
_HER_IDS = "SELECT id FROM cows WHERE id = :cow OR merged_into = :cow"
_ABOUT_HER = f"SELECT seq FROM events WHERE subject IN ({_HER_IDS} UNION ALL {{}})"
_HER_SIGHTINGS = f"SELECT id FROM sightings WHERE cow IN ({_HER_IDS})"
_HERS = f"seq IN ({_ABOUT_HER.format(_HER_SIGHTINGS)})"
# Her earlier sightings are not gone over. Only a correction can be about one of those.
_LATE = "rowid >= (SELECT min(+rowid) FROM sightings WHERE end + skew >= :seconds)"
_LATELY_HERS = f"""coalesce(merged_into, cows.id) = :cow AND seq IN (
    {_ABOUT_HER.format(f"{_HER_SIGHTINGS} AND {_LATE}")}
    UNION ALL SELECT seq FROM events WHERE topic = 'herd/correction' AND seq BETWEEN :first AND :last
)"""
_FEW, _LAST = 20_000, 2**63 - 1  # Events.


@dataclass(frozen=True)
class Filter:
    after: int = 0
    types: Collection[str] | None = None
    cow: str | None = None
    camera: str | None = None
    since: float | None = None
    until: float | None = None


def select(database: sqlite3.Connection, wanted: Filter) -> Iterator[tuple[str, str | None]]:
    cow = None
    if wanted.cow is not None and (cow := HerdStore(database).with_id(wanted.cow.strip())) is None:
        raise CoatprintError(f"No cow has the id {wanted.cow}. `coatprint events --type cow` lists them.")
    since = "" if wanted.since is None else format_time(wanted.since)
    until = "~" if wanted.until is None else format_time(wanted.until)
    first, last = wanted.after + 1, _LAST
    if is_timed := wanted.since is not None or wanted.until is not None:
        # Time may step where `seq` does not, so these are only bounds.
        span = "SELECT coalesce(min(seq), 0), coalesce(max(seq), 0) FROM events WHERE time >= ? AND time < ?"
        earliest, last = database.execute(span, (since, until)).fetchone()
        first = max(first, earliest)
    values = {
        "first": min(first, _LAST),
        "last": last,
        "cow": cow,
        "topic": f"camera/{wanted.camera}/sighting",
        "since": since,
        "until": until,
        "seconds": (wanted.since or 0) - 1,
    }
    herds = {f"'herd/{each}'" for each in ("cow", "merge", "correction") if each in (wanted.types or ())}
    is_recent = wanted.since is not None and last - first < _FEW
    # Each is given only where it is needed, so that SQLite takes the index that suits.
    conditions = {
        "seq BETWEEN :first AND :last": True,
        "+time >= :since AND +time < :until": is_timed,
        (_LATELY_HERS if is_recent else _HERS): cow,
        "topic = :topic": wanted.camera is not None,
        f"(topic IN ({', '.join(herds)}) OR topic LIKE 'camera/%')": "sighting" in (wanted.types or ()),
        f"topic IN ({', '.join(herds)})": herds and "sighting" not in (wanted.types or ()),
    }
    return database.execute(
        _QUERY.format(" AND ".join(each for each in conditions if conditions[each])), values
    )
