"""The herd as a CSV file: the farm's list coming in, and the box's going out."""

import re
import sqlite3
from pathlib import Path
from typing import TextIO

import pydantic

from coatprint.errors import CoatprintError
from coatprint.herd.browsing import Browser
from coatprint.herd.edits import MAX_ROWS, Importing, Row
from coatprint.schema import explain
from coatprint.tables import Layout, read_table, spelled, unguarded, write_table

COLUMNS = ("cow", "tag", "name", "retired", "enrolled", "last_seen", "camera")
_HEADINGS = {
    "cow": ("cow", "id", "cowid", "number", "no", "cownumber", "cowno", "animal", "animalid"),
    "tag": ("tag", "eartag", "eid", "rfid", "tagnumber", "transponder"),
    "name": ("name", "cowname"),
    "retired": ("retired",),
}
_BLANKS = ("", "na", "null")
LAYOUT = Layout(
    {each: column for column in _HEADINGS for each in _HEADINGS[column]}, (), "tag,name", has_decimals=True
)


def write_herd(database: sqlite3.Connection, out: TextIO) -> None:
    browser = Browser(database)
    write_table(out, COLUMNS, browser.described(browser.cows(show="all")))


def read_herd(path: Path) -> Importing:
    rows = []
    for line, cells in read_table(path, LAYOUT):
        given = {column: unguarded(cell) for column, cell in cells.items() if spelled(cell) not in _BLANKS}
        if not re.fullmatch(r"c[a-z0-9]{13}", given.get("cow", "").lower()):
            given["number"] = given.pop("cow", "")
        try:
            rows.append(Row.model_validate({"line": line} | {key: v for key, v in given.items() if v}))
        except pydantic.ValidationError as error:
            raise CoatprintError(f"{path}, line {line}: {explain(error)}") from None
        if len(rows) > MAX_ROWS:
            raise CoatprintError(f"{path} has over {MAX_ROWS:,} rows. Give only the cows on the farm.")
    return Importing(rows=rows)
