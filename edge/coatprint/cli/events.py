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
_QUERY = """
SELECT payload, coalesce(merged_into, cows.id) AS cow_now FROM events
LEFT JOIN sightings ON sightings.id = json_extract(payload, '$.id')
LEFT JOIN cows ON cows.id = iif(sightings.id IS NULL, json_extract(payload, '$.cow'), sightings.cow)
WHERE seq > :after
  AND (:cow IS NULL OR cow_now = :cow)
  AND (:camera IS NULL OR camera = :camera)
  AND (:types IS NULL OR instr(:types, json_extract(payload, '$.type')))
  AND (:since IS NULL OR json_extract(payload, '$.time') >= :since)
  AND (:until IS NULL OR json_extract(payload, '$.time') < :until)
ORDER BY seq
"""


def main(options: argparse.Namespace) -> None:
    with state.reading(load_settings(state=options.state).state) as database:
        rows = _select(database, options)
        if options.format == "jsonl":
            sys.stdout.writelines(f"{payload}\n" for payload, _ in rows)
            return
        table = csv.writer(sys.stdout)
        table.writerow(COLUMNS)
        for payload, cow_now in rows:
            event = json.loads(payload) | {"cow_now": cow_now}
            table.writerow([_cell(event.get(column)) for column in COLUMNS])


def _select(database: sqlite3.Connection, options: argparse.Namespace) -> Iterator[tuple[str, str | None]]:
    cow = None
    if options.cow is not None:
        found = database.execute(
            "SELECT coalesce(merged_into, id) FROM cows WHERE id = ?", (options.cow.strip().lower(),)
        )
        if (cow := next((each for (each,) in found), None)) is None:
            raise CoatprintError(
                f"No cow has the id {options.cow}. `coatprint events --type cow` lists them."
            )
    since, until = (None if time is None else format_time(time) for time in (options.since, options.until))
    types = options.type and " ".join(options.type)
    filters = {
        "after": options.after,
        "cow": cow,
        "camera": options.camera,
        "types": types,
        "since": since,
        "until": until,
    }
    return database.execute(_QUERY, filters)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    # A spreadsheet would run text that starts like a formula.
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
