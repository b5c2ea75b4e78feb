"""`coatprint herd`: see and correct who is who, whether or not the box is running."""

import argparse
import itertools
import json
import sqlite3
import sys
from typing import Any

import pydantic

from coatprint import photos, state
from coatprint.config import Settings, load_settings, torso_length_flag
from coatprint.editing import Edits
from coatprint.errors import CoatprintError
from coatprint.herd import review
from coatprint.herd.browsing import Browser, Json
from coatprint.herd.editor import find_cow
from coatprint.herd.edits import Edit, EditRequest
from coatprint.herd.listing import read_herd, write_herd
from coatprint.herd.store import HerdStore
from coatprint.schema import explain

_FIELDS = ("action", "cow", "name", "tag", "other", "tracks")


def main(options: argparse.Namespace) -> None:
    settings = load_settings(options.config, state=options.state)
    if options.action == "enrol":
        _enrol(settings, options)
    elif options.action == "import":
        rows = read_herd(options.file)
        try:
            print(Edits(settings).make(rows))
        except CoatprintError as error:
            raise CoatprintError(f"{options.file}: {error} Nothing was imported.") from None
    else:
        with state.reading_upgraded(settings.state) as database:
            if read := {"list": _list, "show": _show, "review": _review, "export": _export}.get(
                options.action
            ):
                read(database, options)
                return
        print(Edits(settings).make(_edit({k: v for k, v in vars(options).items() if k in _FIELDS})))


def _edit(fields: dict[str, Any], about: str = "") -> Edit:
    try:
        return EditRequest.model_validate({"edit": fields}).edit
    except pydantic.ValidationError as error:
        raise CoatprintError(about + explain(error).removeprefix(f"edit.{fields['action']}.")) from None


def _enrol(settings: Settings, options: argparse.Namespace) -> None:
    cows, edits = photos.folders_of_cows(options.folder), Edits(settings)
    given = {key: value for key in ("name", "tag") if (value := getattr(options, key))}
    if given and len(cows) > 1:
        raise CoatprintError(f"{options.folder} holds several cows. Leave out --name and --tag.")
    torso_length = torso_length_flag(options.torso_length) if options.torso_length else None
    blanks = {
        folder: _edit(
            {"action": "enrol", "crops": []} | (given or photos.as_written_on(folder)), f"{folder}: "
        )
        for folder in cows
    }
    missed = []
    for folder, paths in cows.items():
        if crops := photos.crops_of(paths, None if options.crops else edits.models.detector, torso_length):
            print(f"{folder}: {edits.make(blanks[folder].model_copy(update={'crops': crops}))}", flush=True)
        else:
            missed.append(str(folder))
    if missed:
        raise CoatprintError(f"No photo could be used in {', '.join(missed)}, so that cow is not enrolled.")


def _export(database: sqlite3.Connection, _: argparse.Namespace) -> None:
    write_herd(database, sys.stdout)


def _list(database: sqlite3.Connection, options: argparse.Namespace) -> None:
    browser = Browser(database)
    cows = browser.cows(options.search, "overdue" if options.overdue else "all", "enrolled")[::-1]
    _print_cows(list(browser.described(cows)), options.json)


def _show(database: sqlite3.Connection, options: argparse.Namespace) -> None:
    browser, cow = Browser(database), find_cow(HerdStore(database), options.cow)
    sightings = browser.sightings(min(options.count, sys.maxsize - 1), cow)[0] if options.count else []
    _print_cows([browser.cow(cow) | {"sightings": sightings}], options.json)
    if not options.json:
        print(f"\n{'TRACK':<32} PICTURES  SEEN")
        for each in sightings:
            print(
                f"{each['track']:<32} {'yes' if each['picture'] else 'no':<9} {each['end']}  {each['camera']}"
            )


def _print_cows(cows: list[Json], as_json: bool) -> None:
    row = "{:<16}{:<17} {:<20} {}".format
    if not as_json:
        print(row("COW", "TAG", "NAME", "LAST SEEN"))
    for cow in cows:
        seen = f"{cow['last_seen']}  {cow['camera']}" if cow["last_seen"] else "-"
        seen = "retired" if cow["retired"] else seen + "  overdue" * cow["overdue"]
        print(json.dumps(cow) if as_json else row(cow["cow"], cow["tag"] or "-", cow["name"] or "-", seen))


def _review(database: sqlite3.Connection, options: argparse.Namespace) -> None:
    def command(edit: Json) -> str:
        rest = edit.get("tracks") or [edit["other"]]
        return " ".join(["coatprint herd", edit["action"], edit["cow"], *rest])

    questions = list(
        itertools.islice(review.questions(database, review.find_doubts(database)), options.count)
    )
    for question in questions:
        left, right = (each["name"] or each["tag"] or each["cow"] for each in question["sides"])
        print(
            json.dumps(question)
            if options.json
            else f"Is {right or 'this sighting'} {left}?\n"
            f"  yes: {command(question['same'])}\n  no:  {command(question['different'])}"
        )
    if not options.json:
        print("The page shows their pictures." if questions else "Nothing to review.")
