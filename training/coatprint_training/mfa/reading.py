"""Finds the species in a data set, and joins each one's pictures to their metadata."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from coatprint.errors import CoatprintError
from coatprint.tables import spelled
from coatprint_training.data import files
from coatprint_training.mfa.metadata import SUFFIXES, Row, read_rows
from coatprint_training.mfa.photos import SPLITS, Photo, Photos, papers_split
from coatprint_training.mfa.words import Words

log = logging.getLogger(__name__)

MAX_PHOTOS = 500_000


def read_photos(root: Path, name: str | None = None) -> Photos:
    """Index a data set, and check every picture in it. `name` is the species of a set that has only one."""
    inside = [each for each in files.entries(root) if each.is_dir() and _has_splits(each)]
    folders = {files.tidy(each.name): each for each in inside} or {
        name or files.tidy(root.resolve().name): root
    }
    sheets = sheets_in(root) if inside else []
    strays = [each for each in sheets if not any(_is_about(each, species) for species in folders)]
    if strays and len(folders) > 1:
        raise CoatprintError(f"{strays[0]} is named after no species in {root}. Rename it, or move it away.")
    rows = []
    for species, folder in folders.items():
        above = sheets if inside else sheets_in(root.resolve().parent) * _has_splits(root)
        theirs = sheets_in(folder) or [each for each in above if _is_about(each, species) or each in strays]
        rows += _species(species, folder, theirs)
    if len(rows) > MAX_PHOTOS:
        raise CoatprintError(f"{root} holds over {MAX_PHOTOS:,} pictures. Train on a part of it.")
    facts = files.inspect((each.path for each in rows), len(rows)).tolist()
    rows = [
        each._replace(hash=digest, aspect=w / h) for each, (w, h, digest) in zip(rows, facts, strict=True)
    ]
    # By content, so that nothing depends on what the animals are called.
    rows.sort(key=lambda each: (plain(each.species), each.hash))
    return Photos(root, _without_leaks(_with_splits(rows)), files.is_model_labelled(folders.values()))


def plain(name: str) -> str:
    """Pūkeko is also spelled pukeko."""
    return spelled(unicodedata.normalize("NFKD", name))


def _has_splits(folder: Path) -> bool:
    return any(each.is_dir() and each.name.lower() in SPLITS for each in files.entries(folder))


def sheets_in(folder: Path) -> list[Path]:
    return [
        each
        for each in files.entries(folder)
        if each.suffix.lower() in SUFFIXES and not each.name.startswith("~$") and each.is_file()
    ]


def _is_about(sheet: Path, species: str) -> bool:
    return plain(sheet.stem).removesuffix("metadata") == plain(species)


def rows_by_picture(folder: Path, pictures: Iterable[Path], sheets: Sequence[Path]) -> dict[Path, Row]:
    """A row finds its picture by the end of its path, whatever the letter case."""
    by_ending, rows, faults = defaultdict(list), dict[Path, Row](), list[str]()
    for path in pictures:
        parts = PurePosixPath(files.tidy(path.relative_to(folder).as_posix()).lower()).parts
        by_ending[("/", *parts)].append(path)
        for start in range(len(parts)):
            by_ending[parts[start:]].append(path)

    for row in (row for sheet in sheets for row in read_rows(sheet, faults)):
        parts = PurePosixPath(row.picture.lower()).parts
        # It may be a picture's whole path, or the end of one, or begin above the folder.
        keys = [("/", *parts), parts, *(("/", *parts[start:]) for start in range(1, len(parts)))]
        found = next((by_ending[key] for key in keys if key in by_ending), [])
        if len(found) != 1:
            how_many = "several pictures" if found else "no picture"
            faults.append(f"{row.where}: {row.picture[:200]!r} is the name of {how_many} in {folder}.")
        elif (first := rows.setdefault(found[0], row)).facts != row.facts:
            faults.append(f"{row.where} contradicts {first.where}.")
    files.refuse(faults, "faults in the metadata")
    return rows


def _species(species: str, folder: Path, sheets: Sequence[Path]) -> list[Photo]:
    pictures = list(files.walk(folder, files.PICTURES))
    if not pictures:
        raise CoatprintError(f"{folder} holds no pictures. Check the path.")
    rows, photos, faults = rows_by_picture(folder, pictures, sheets), [], []
    has_animals = any(row.animal for row in rows.values())
    named = {
        path: (parts := re.fullmatch(r"([^_]+)_.+_\d+", files.tidy(path.stem))) and parts[1]
        for path in pictures
    }
    # A folder that holds several of the paper's ids is a camera's or a species', and no animal's.
    by_name = all(each and each.isdigit() and len(each) < 7 for each in named.values()) and len(
        {(path.parent, each) for path, each in named.items()}
    ) > len({path.parent for path in pictures})
    for path in pictures:
        row, folders = rows.get(path), [files.tidy(each) for each in path.relative_to(folder).parts[:-1]]
        split = (row and row.split) or next((each.lower() for each in folders if each.lower() in SPLITS), "")
        if has_animals:
            animal = row and row.animal
        elif not by_name and folders and folders[-1].lower() not in (*SPLITS, "images"):
            animal = folders[-1]
        else:
            animal = named[path]
        if not animal:
            remedy = (
                "Give it a row with an id"
                if has_animals
                else "Name it like ID_CAMERA_0.jpg, or add a column id"
            )
            faults.append(f"Nothing says whose {path} is. {remedy}.")
        photos.append(Photo(path, species, animal or "", split, row.words if row else Words()))
    if len({bool(each.split) for each in photos}) > 1:
        stray = next(each.path for each in photos if not each.split)
        faults.append(f"{stray} is in none of train, gallery and query, and other pictures are.")
    files.refuse(faults, "pictures that are not labelled")
    log.info(
        "%s: %d pictures of %d animals; %d have a temperature, %d day or night, and %d a direction.",
        species,
        len(photos),
        len({each.animal for each in photos}),
        *(sum(map(bool, kind)) for kind in zip(*(each.words for each in photos), strict=True)),
    )
    if rows and len(rows) < len(photos):
        log.warning(
            "%d of %d pictures in %s have no row of metadata.", len(photos) - len(rows), len(photos), folder
        )
    return photos


def _with_splits(rows: list[Photo]) -> list[Photo]:
    done = [each for each in rows if each.split]
    for species in dict.fromkeys(each.species for each in rows if not each.split):
        theirs = [each for each in rows if each.species == species]
        splits = papers_split([each.animal for each in theirs], [each.hash for each in theirs])
        done += [each._replace(split=split) for each, split in zip(theirs, splits, strict=True)]
    return done


def _without_leaks(rows: list[Photo]) -> list[Photo]:
    """A picture that is in two splits stays only in the later: a copy would make its query trivial."""
    last: dict[int, int] = defaultdict(int)
    for each in rows:
        last[each.hash] = max(last[each.hash], SPLITS.index(each.split))
    if copies := [each for each in rows if SPLITS.index(each.split) < last[each.hash]]:
        log.warning(
            "%d pictures, such as %s, are also in another split. They are left out.",
            len(copies),
            copies[0].path,
        )
    return [each for each in rows if SPLITS.index(each.split) == last[each.hash]]
