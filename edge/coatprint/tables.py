"""Reads CSV and TSV files as people save them, and writes CSV that is safe to open."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from coatprint.errors import CoatprintError

MAX_BYTES = 200_000_000
MAX_TITLE_ROWS = 20
_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # A spreadsheet would run text that starts like this.


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, str]  # Each column's name, by the headings that it may have, as `spelled`.
    required: Collection[str]
    example: str  # Of a header.
    has_decimals: bool = False  # Then a row that is too long may have been shifted by a decimal comma.


def spelled(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def read_table(path: Path, layout: Layout) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and known cells, but for empty rows and repeats of the header."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CoatprintError(f"{path} is over 200 MB. Give only the rows that are needed.")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise CoatprintError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise CoatprintError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    try:
        first, delimiter, names = _header(path, lines, layout)
        ended = first
        # A quote that is left open swallows the empty line at the end.
        rows = csv.reader(
            [f"{line}\n" for line in (*lines[first:], "")], delimiter=delimiter, skipinitialspace=True
        )
        for row in rows:
            if row and first + rows.line_num > len(lines):
                raise CoatprintError(f"{path}, line {ended + 1}: a quote is not closed. Add or remove one.")
            ended = first + rows.line_num
            if layout.has_decimals and any(map(str.strip, row[len(names) :])):
                raise CoatprintError(
                    f"{path}, line {first + rows.line_num}: it has more cells than the header. "
                    f"Put quotes around a value with {delimiter!r} in it."
                )
            cells = {name: cell.strip() for name, cell in zip(names, row, strict=False) if name}
            if any(cells.values()) and _names(row, layout) != names:
                yield first + rows.line_num, cells
    except csv.Error as error:
        raise CoatprintError(f"{path} is not a CSV file ({error}). Check the path.") from None


def write_table(out: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    table = csv.writer(out)
    table.writerow(columns)
    table.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.lstrip("'").startswith(_FORMULA) else value


def unguarded(cell: str) -> str:
    """Return the text that `write_table` was given."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA) else cell


def _names(headings: list[str], layout: Layout) -> list[str | None]:
    exact = {each.strip().lower() for each in headings}
    return [
        layout.columns.get(
            each.strip().lower(), None if spelled(each) in exact else layout.columns.get(spelled(each))
        )
        for each in headings
    ]


def _header(path: Path, lines: list[str], layout: Layout) -> tuple[int, str, list[str | None]]:
    """Return how many lines come before the rows, the delimiter, and the columns' names."""
    for number, line in enumerate(lines[:MAX_TITLE_ROWS], 1):
        for delimiter in ",;\t|":
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), layout)
            known = names if layout.required else list(filter(None, names))
            if len(known) > 1 and set(layout.required) <= set(names):
                if twice := [each for each in names if each and names.count(each) > 1]:
                    raise CoatprintError(
                        f"{path}, line {number}: two columns give the {twice[0]}. Remove one."
                    )
                return number, delimiter, names
    raise CoatprintError(f"{path} has no header. Begin it with the line {layout.example}.")
