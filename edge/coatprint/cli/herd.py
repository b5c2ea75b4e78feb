"""`coatprint herd`: see and correct who is who, whether or not the box is running."""

import argparse
import itertools
import sqlite3
import time

import pydantic

from coatprint import control, state
from coatprint.box import box_name
from coatprint.config import Settings, load_settings
from coatprint.errors import CoatprintError
from coatprint.herd.editor import Editor, find_cow
from coatprint.herd.edits import EditRequest
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.tags import Tags
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.schema import explain
from coatprint.times import format_time

_FIELDS = ("action", "cow", "name", "tag", "other", "tracks")


def main(options: argparse.Namespace) -> None:
    settings = load_settings(options.config, state=options.state)
    with state.reading(state.upgraded(settings.state), up_to_date=True) as database:
        if options.action in ("list", "show"):
            store = HerdStore(database)
            _print(store, [find_cow(store, options.cow)] if options.action == "show" else store.cows())
            if options.action == "show":
                _print_sightings(store, find_cow(store, options.cow), options.count)
            return
    try:
        request = EditRequest.model_validate(
            {"edit": {k: v for k, v in vars(options).items() if k in _FIELDS}}
        )
    except pydantic.ValidationError as error:
        raise CoatprintError(explain(error).removeprefix(f"edit.{options.action}.")) from None
    message = request.model_dump_json().encode()
    print(control.ask(settings.state, message, lambda database: _edit(settings, database, request)))


def _edit(settings: Settings, database: sqlite3.Connection, request: EditRequest) -> str:
    reporter = Reporter(box_name(settings, database), Outbox(database), None, None, is_run=False)
    with database:
        done, changes = Editor(HerdStore(database)).apply(request.edit)
        reporter.record(time.time(), None, changes)
    return done


def _when(stay: Stay) -> str:
    return f"{format_time(stay.end + stay.skew)}  {stay.camera}"


def _print(store: HerdStore, cows: list[str]) -> None:
    names, tags, last = store.names(), Tags(store.database), store.last_stays()
    row = "{:<16}{:<17} {:<20} {}".format
    print(row("COW", "TAG", "NAME", "LAST SEEN"))
    for cow in cows:
        seen = "retired" if store.is_retired(cow) else _when(last[cow]) if cow in last else "-"
        print(row(cow, tags.of(cow) or "-", names.get(cow, "-"), seen))


def _print_sightings(store: HerdStore, cow: str, count: int) -> None:
    print(f"\n{'TRACK':<32} PICTURES  SEEN")
    for stay in itertools.islice(store.stays(cow), count):
        print(f"{stay.track:<32} {'yes' if store.look_of(stay.id) else 'no':<9} {_when(stay)}")
