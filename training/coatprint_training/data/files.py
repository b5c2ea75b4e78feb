"""Finds a data set's files as people keep them, and proves that each picture can be read."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from coatprint.arrays import Floats
from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.pictures import read_picture

PICTURES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".jfif",
    ".heic",
    ".heif",
)
MODEL_LABELLED = "MODEL-LABELLED.txt"  # In a folder that a model labelled, and no person.
SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
_SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "val": VAL, "valid": VAL, "validation": VAL, "test": TEST}
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_NAMED_FAULTS = 5


def entries(folder: Path) -> list[Path]:
    """Return what is in a folder, with 2 before 10, and without what systems hide there."""
    if not folder.is_dir():
        raise CoatprintError(f"{folder} is not a folder. Check the path.")
    names = (name for name in os.listdir(folder) if not name.startswith(".") and name not in _CLUTTER)  # noqa: PTH208
    return [folder / name for name in sorted(names, key=natural)]


def walk(folder: Path, suffixes: Sequence[str], above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if folder.resolve() in above:  # A link that leads back up.
        return
    for path in entries(folder):
        if path.is_dir():
            yield from walk(path, suffixes, above | {folder.resolve()})
        elif path.suffix.lower() in suffixes:
            yield path


def natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", tidy(name))]


def tidy(name: str) -> str:
    """A Mac spells accents in two characters, where other systems use one."""
    return unicodedata.normalize("NFC", name.strip())


def split_named(parts: Sequence[str]) -> int | None:
    """Return the split of a path's innermost folder with just that name, or else of one like `val2017`."""
    names = [part.lower() for part in reversed(parts)]
    words = (word for name in names for word in re.findall("[a-z]+", name))
    return next((_SPLIT_NAMES[each] for each in (*names, *words) if each in _SPLIT_NAMES), None)


def mark_model_labelled(folder: Path, how: str) -> None:
    note = (
        f"{how}, so scores on this data are agreement and not accuracy.\n"
        "Delete this file only when you have checked every label.\n"
    )
    write_atomically(folder / MODEL_LABELLED, note.encode())


def is_model_labelled(folders: Iterable[Path]) -> bool:
    """The mark holds for all that is below it, whichever folder the user has named."""
    above = {each for folder in folders for each in (folder.resolve(), *folder.resolve().parents)}
    return any((each / MODEL_LABELLED).exists() for each in above)


def is_split(name: str) -> bool:
    return name.lower() in _SPLIT_NAMES


def refuse(faults: Sequence[str], what: str) -> None:
    if faults:
        more = f" There are {len(faults) - _NAMED_FAULTS} more." if len(faults) > _NAMED_FAULTS else ""
        raise CoatprintError(
            f"Nothing was trained, because of {what}. {' '.join(faults[:_NAMED_FAULTS])}{more}"
        )


def inspect(paths: Iterable[Path], count: int) -> Floats:
    """Decode every picture, and return the width, height and a hash of each."""

    def facts(path: Path) -> tuple[int, int, int] | str:
        try:
            height, width, _ = read_picture(str(path)).shape
            return width, height, int.from_bytes(hashlib.sha256(path.read_bytes()).digest()[:7], "big")
        except CoatprintError as error:
            return str(error)
        except OSError as error:
            return f"{path}: {error.strerror}."

    table, faults, left = np.zeros((count, 3), np.int64), [], iter(paths)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        chunks = iter(lambda: list(itertools.islice(left, 256)), [])
        results = (result for chunk in chunks for result in threads.map(facts, chunk))
        for index, result in enumerate(tqdm(results, "Checking pictures", count, delay=5, mininterval=5)):
            if isinstance(result, str):
                faults.append(result)
            else:
                table[index] = result
    refuse(faults, "pictures that cannot be read")
    return table
