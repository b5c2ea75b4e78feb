"""`coatprint events`: the record as it was published, or as a table."""

import argparse
import csv
import json
import sqlite3
import sys
from collections.abc import Iterator
from typing import Any

from coatprint import state
from coatprint.config import load_settings
from coatprint.errors import CoatprintError
from coatprint.messaging.outbox import OF_COWS, PAYLOAD
from coatprint.times import format_time

COLUMNS = (
    *(
        "seq",
        "time",
        "type",
        "camera",
        "track",
        "start",
        "end",
        "final",
        "status",
        "cow",
        "cow_now",
        "tag",
        "name",
    ),
    *("confidence", "into", "sighting", "by", "retired", "clock_ok", "box", "stream", "id"),
)

# `cow_now` is who an event is about after every later correction and merge.
_QUERY = f"""
SELECT {PAYLOAD}, coalesce(merged_into, cows.id) FROM events
LEFT JOIN sightings ON sightings.id = subject
LEFT JOIN cows ON cows.id = iif(sightings.id IS NULL, json_extract(payload, '$.cow'), sightings.cow)
WHERE {{}} ORDER BY seq
"""
_HER_IDS = "SELECT id FROM cows WHERE id = :cow OR merged_into = :cow"


def main(options: argparse.Namespace) -> None:
    with state.reading(state.upgraded(load_settings(state=options.state).state), up_to_date=True) as database:
        rows = select(database, options)
        if options.format == "jsonl":
            sys.stdout.writelines(f"{payload}\n" for payload, _ in rows)
            return
        table = csv.writer(sys.stdout)
        table.writerow(COLUMNS)
        for payload, cow_now in rows:
            event = json.loads(payload) | {"cow_now": cow_now}
            table.writerow([_cell(event.get(column)) for column in COLUMNS])


def select(database: sqlite3.Connection, options: argparse.Namespace) -> Iterator[tuple[str, str | None]]:
    cow = None
    if options.cow is not None:
        found = database.execute(
            "SELECT coalesce(merged_into, id) FROM cows WHERE id = ?", (options.cow.strip().lower(),)
        )
        if (cow := next((each for (each,) in found), None)) is None:
            raise CoatprintError(
                f"No cow has the id {options.cow}. `coatprint events --type cow` lists them."
            )
    values = {
        "after": options.after,
        "cow": cow,
        "topic": f"camera/{options.camera}/sighting",
        "types": " ".join(options.type or ()),
        "since": "" if options.since is None else format_time(options.since),
        "until": "~" if options.until is None else format_time(options.until),
    }
    is_timed = options.since is not None or options.until is not None
    # Each is given only where it is needed, so that SQLite takes the index that suits.
    conditions = {
        "seq > :after": True,
        f"subject IN ({_HER_IDS} UNION ALL SELECT id FROM sightings WHERE cow IN ({_HER_IDS}))": cow,
        "time >= :since AND time < :until": is_timed and cow,
        "seq IN (SELECT seq FROM events WHERE time >= :since AND time < :until)": is_timed and not cow,
        "topic = :topic": options.camera is not None,
        "instr(:types, json_extract(payload, '$.type'))": options.type,
        OF_COWS: options.type and {*options.type} <= {"cow", "merge"},
    }
    return database.execute(
        _QUERY.format(" AND ".join(each for each in conditions if conditions[each])), values
    )


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run text that starts like a formula.
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
