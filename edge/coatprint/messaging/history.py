"""Searches the record."""

import sqlite3
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from coatprint.errors import CoatprintError
from coatprint.herd.store import HerdStore
from coatprint.messaging.outbox import OF_COWS, PAYLOAD
from coatprint.times import format_time

# `cow_now` is who an event is about after every later correction and merge.
_QUERY = f"""
SELECT {PAYLOAD}, coalesce(merged_into, cows.id) FROM events
LEFT JOIN sightings ON sightings.id = subject
LEFT JOIN cows ON cows.id = iif(sightings.id IS NULL, json_extract(payload, '$.cow'), sightings.cow)
WHERE {{}} ORDER BY seq
"""
_HER_IDS = "SELECT id FROM cows WHERE id = :cow OR merged_into = :cow"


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
    values = {
        "after": wanted.after,
        "cow": cow,
        "topic": f"camera/{wanted.camera}/sighting",
        "types": " ".join(wanted.types or ()),
        "since": "" if wanted.since is None else format_time(wanted.since),
        "until": "~" if wanted.until is None else format_time(wanted.until),
    }
    is_timed = wanted.since is not None or wanted.until is not None
    # Each is given only where it is needed, so that SQLite takes the index that suits.
    conditions = {
        "seq > :after": True,
        f"subject IN ({_HER_IDS} UNION ALL SELECT id FROM sightings WHERE cow IN ({_HER_IDS}))": cow,
        "time >= :since AND time < :until": is_timed and cow,
        "seq IN (SELECT seq FROM events WHERE time >= :since AND time < :until)": is_timed and not cow,
        "topic = :topic": wanted.camera is not None,
        "instr(:types, json_extract(payload, '$.type'))": wanted.types,
        OF_COWS: wanted.types and {*wanted.types} <= {"cow", "merge"},
    }
    return database.execute(
        _QUERY.format(" AND ".join(each for each in conditions if conditions[each])), values
    )
