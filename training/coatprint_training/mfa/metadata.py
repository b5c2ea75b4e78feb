"""Reads what is known of each picture, from MAAR's JSON or from a CSV or TSV file."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from coatprint.conditions import MAX_CELSIUS
from coatprint.errors import CoatprintError
from coatprint.tables import MAX_BYTES, Layout, read_table, spelled
from coatprint_training.data.files import tidy
from coatprint_training.mfa.photos import SPLITS
from coatprint_training.mfa.words import DIRECTIONS, TIMES, Words, temperature_word

SUFFIXES = (".json", ".csv", ".tsv")
DAY_HOURS = range(6, 18)
_HEADINGS = {
    "picture": "filename file image imgpath imagepath path picture photo",
    "animal": "id identity individual individualid animal animalid cow cowid",
    "split": "split",
    "temperature": "temperature temp temperaturec tempc temperaturedegc tempdegc celsius",
    "fahrenheit": "temperaturef tempf temperaturedegf tempdegf fahrenheit",
    "day or night": "daynight dayornight circadianrhythm",
    "time": "time",
    "face direction": "facedirection faceorientation orientation direction angle",
}
LAYOUT = Layout(
    {heading: name for name, headings in _HEADINGS.items() for heading in headings.split()},
    ["picture"],
    "file,id,temperature,day_night,face_direction",
    has_decimals=True,
)
_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null", "unknown")


@dataclass(frozen=True)
class Row:
    where: str  # For messages.
    picture: str  # A path with forward slashes.
    animal: str | None
    split: str | None
    celsius: float | None
    words: Words

    @property
    def facts(self) -> tuple[object, ...]:
        return self.animal, self.split, self.words


def read_rows(path: Path, faults: list[str]) -> Iterator[Row]:
    """Rows that cannot be read are named in `faults`."""
    is_json = path.suffix.lower() == ".json"
    for number, cells in enumerate(_records(path), 1) if is_json else read_table(path, LAYOUT):
        where = f"{path}, {'image' if is_json else 'line'} {number}"
        try:
            yield _row(where, {name: cell for name, cell in cells.items() if cell.lower() not in _MISSING})
        except ValueError as error:
            faults.append(f"{where}: {error}.")


def _records(path: Path) -> list[dict[str, str]]:
    if path.stat().st_size > MAX_BYTES:
        raise CoatprintError(f"{path} is over 200 MB. Train on a part of the data.")
    try:
        return [
            {
                LAYOUT.columns[spelled(key)]: str(value).strip()
                for key, value in {**(each.get("metadata") or {}), "file": each["img_path"]}.items()
                if spelled(key) in LAYOUT.columns
            }
            for each in json.loads(path.read_bytes())["images"]
        ]
    except (ValueError, RecursionError) as error:
        raise CoatprintError(f"{path} is not whole JSON ({error}). Mend it, or fetch it again.") from None
    except (KeyError, TypeError, AttributeError):
        raise CoatprintError(
            f"{path} is not MAAR's metadata: a list of `images`, each with `img_path` and `metadata`."
        ) from None


def _row(where: str, cells: Mapping[str, str]) -> Row:
    if "picture" not in cells:
        raise ValueError("it names no picture")
    if (split := cells.get("split", "").lower() or None) not in (None, *SPLITS):
        raise ValueError(f"the split {split[:20]!r} is not train, gallery or query")
    celsius, time = _celsius(cells), _word(cells, "day or night", TIMES) or _by_the_clock(cells.get("time"))
    words = Words(temperature_word(celsius), time, _word(cells, "face direction", DIRECTIONS))
    animal = tidy(cells["animal"]) if "animal" in cells else None
    return Row(where, tidy(cells["picture"]).replace("\\", "/"), animal, split, celsius, words)


def _celsius(cells: Mapping[str, str]) -> float | None:
    if (text := cells.get("temperature", cells.get("fahrenheit"))) is None:
        return None
    parts = re.fullmatch(r"([+-]?\d+(?:[.,]\d+)?)\s*[°º]?\s*([CF])?", text.upper().replace("\u2212", "-"))
    if parts is None:
        raise ValueError(f"the temperature {text[:20]!r} is not a number")
    degrees = float(parts[1].replace(",", "."))
    if (parts[2] or ("C" if "temperature" in cells else "F")) == "F":
        degrees = (degrees - 32) / 1.8
    if abs(degrees) > MAX_CELSIUS:
        raise ValueError(f"the temperature {text[:20]} is not within {MAX_CELSIUS} degrees Celsius of 0")
    return degrees


def _word(cells: Mapping[str, str], name: str, words: Sequence[str]) -> str | None:
    if name not in cells:
        return None
    known = {spelling: word for code, word in enumerate(words) for spelling in (word, str(code))}
    if (word := known.get(re.sub(r"[.,]0+$", "", cells[name].lower()))) is None:
        choices = ", ".join(f"{code} or {word}" for code, word in enumerate(words))
        raise ValueError(f"the {name} {cells[name][:20]!r} is none of: {choices}")
    return word


def _by_the_clock(text: str | None) -> str | None:
    if text is None:
        return None
    parts = re.search(
        r"(?<![\d:+-])([01]?\d|2[0-3]):[0-5]\d(?::\d\d(?:[.,]\d+)?)?\s*(?:([AP])\.?\s?M)?", text.upper()
    )
    if parts is None:
        raise ValueError(f"the time {text[:30]!r} is not like 18:41")
    hour = int(parts[1]) if parts[2] is None else int(parts[1]) % 12 + 12 * (parts[2] == "P")
    return TIMES[hour not in DAY_HOURS]
