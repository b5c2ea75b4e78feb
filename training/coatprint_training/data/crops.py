"""Torso crops with their cows: MultiCamCows2024's folder for each day, or a plain folder for each cow."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.pictures import read_picture
from coatprint_training.data import files
from coatprint_training.data.files import PICTURES, TEST, TRAIN, VAL, entries, tidy

log = logging.getLogger(__name__)

MAX_CROPS = 5_000_000
FOLDS = 3
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_ROW = np.dtype(
    [
        *((name, np.int32) for name in ("start", "end", "cow", "day", "camera", "width", "height")),
        ("split", np.int8),
        ("hash", np.int64),
    ]
)


@dataclass(frozen=True)
class CropSet:
    """An index of about 60 bytes a crop. The pictures stay on disk."""

    root: Path
    names: bytes  # All paths below the root, one after the other.
    rows: Floats
    cows: list[str]
    days: list[str]
    cameras: list[str]
    model_labelled: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Floats:
        values: Floats = self.rows[column]
        return values

    def where(self, chosen: Floats) -> "CropSet":
        return replace(self, rows=self.rows[chosen])

    def split(self, split: int) -> "CropSet":
        return self.where(self["split"] == split)

    def at_most(self, count: int) -> "CropSet":
        """Choose by content, so that the choice does not depend on names."""
        return self.where(np.sort(np.argsort(self["hash"], kind="stable")[:count]))

    def path(self, index: int) -> Path:
        return self.root / os.fsdecode(self.names[self["start"][index] : self["end"][index]])

    def picture(self, index: int) -> Image:
        return read_picture(str(self.path(index)))

    def groups(self, *columns: str) -> list[Floats]:
        """Return the indices that agree in these columns, in an order that follows only from the pictures."""
        _, group = np.unique(np.stack([self[each] for each in columns], axis=1), axis=0, return_inverse=True)
        order = np.lexsort((self["hash"], group.ravel()))
        parts = np.split(order, np.flatnonzero(np.diff(group.ravel()[order])) + 1) if len(self) else []
        return sorted(parts, key=lambda part: self["hash"][part].tobytes())

    def digest(self) -> str:
        columns = np.stack([self[each].astype(np.int64) for each in ("hash", "cow", "split")])
        return hashlib.sha256(columns.tobytes()).hexdigest()[:16]

    def of_camera(self, camera: str | None) -> "CropSet":
        if camera is None:
            return self
        if camera not in self.cameras:
            known = ", ".join(filter(None, self.cameras)) or "none; name files like 00017_CAMERA.jpg"
            raise CoatprintError(f"{self.root} has no camera {camera}. Its cameras are: {known}.")
        return self.where(self["camera"] == self.cameras.index(camera))

    def is_unseen(self, fold: int | None) -> Floats:
        """Tell which crops are of the third of the cows that a fold keeps out of training."""
        unseen: Floats = self["cow"] % FOLDS == (-1 if fold is None else fold - 1)
        return unseen


def day_name(day: date) -> str:
    return f"{day.year}{MONTHS[day.month - 1]}{day.day:02}"


def _day_of(name: str) -> date | None:
    if parts := re.fullmatch(r"(20\d\d)[-_. ]?(\d\d|[a-z]{3})[-_. ]?(\d\d?)", name.strip().lower()):
        with suppress(ValueError):
            month = int(parts[2]) if parts[2].isdigit() else MONTHS.index(parts[2].title()) + 1
            return date(int(parts[1]), month, int(parts[3]))
    return None


def read_crops(root: Path) -> CropSet:
    """Index a data set, and check every picture in it."""
    keys: list[dict[str, int]] = [{}, {}, {}]  # cows, days, cameras
    names, rows, count = bytearray(), np.zeros(1024, _ROW), 0
    parents = set()
    for folder, day, split in _cow_folders(root):
        parents.add(folder.parent)
        if not _holds_pictures(folder) and next(files.walk(folder, PICTURES), None):
            raise CoatprintError(
                f"{folder} holds only folders, so it may not be one cow's. "
                "Lay the data out as DAY/COW/FRAME_CAMERA.jpg or COW/ANY.jpg."
            )
        for path in files.walk(folder, PICTURES):
            camera = re.fullmatch(r"(?!\d{8}_\d{6})\d+_([\w-]+)", path.stem)  # Not a phone's date and time.
            labels = tidy(folder.name), day, camera[1] if camera else ""
            start = len(names)
            names += bytes(path.relative_to(root))
            if count == len(rows):
                rows = np.resize(rows, 2 * count)
            numbers = (known.setdefault(label, len(known)) for known, label in zip(keys, labels, strict=True))
            rows[count], count = (start, len(names), *numbers, 0, 0, split, 0), count + 1
            if count > MAX_CROPS:
                raise CoatprintError(f"{root} holds over {MAX_CROPS:,} pictures. Train on a part of it.")
    if len(keys[0]) < 2:
        raise CoatprintError(
            f"{root} has pictures of fewer than two cows. "
            "Lay it out as DAY/COW/FRAME_CAMERA.jpg or COW/ANY.jpg."
        )
    rows = rows[:count].copy()
    cows, cameras = (sorted(keys[index], key=files.natural) for index in (0, 2))
    for column, known, ordered in (("cow", keys[0], cows), ("camera", keys[2], cameras)):
        rows[column] = np.argsort([known[label] for label in ordered])[rows[column]]
    crops = CropSet(root, bytes(names), rows, cows, list(keys[1]), cameras, files.is_model_labelled(parents))
    rows["width"], rows["height"], rows["hash"] = files.inspect(map(crops.path, range(count)), count).T
    _settle_splits(crops)
    copies = (crops["split"] == TRAIN) & np.isin(crops["hash"], crops["hash"][crops["split"] != TRAIN])
    if copies.any():
        log.warning(
            "%d training pictures, such as %s, are copies of ones that validate or test. They are left out.",
            copies.sum(),
            crops.path(int(copies.argmax())),
        )
    return crops.where(~copies)


def _holds_pictures(folder: Path) -> bool:
    return any(path.suffix.lower() in PICTURES for path in entries(folder))


def _cow_folders(root: Path, depth: int = 0) -> Iterator[tuple[Path, str, int]]:
    """Yield each cow's folder with its day and split, in the order of the days."""
    folders = [each for each in entries(root) if each.is_dir() and each.name.lower() != "videos"]
    folders = [each for each in folders if next(files.walk(each, PICTURES), None)]
    # A number such as 20230814 that holds pictures itself is an ear tag.
    nested = [each for each in folders if not _holds_pictures(each)]
    days = sorted((day, each) for each in folders if (day := _day_of(each.name)) and not each.name.isdigit())
    days += sorted((day, each) for each in nested if (day := _day_of(each.name)) and each.name.isdigit())
    splits = [each for each in folders if files.is_split(each.name)]
    if days or splits:
        if strays := [each for each in folders if each not in (splits or [folder for _, folder in days])]:
            kind = "train, val or test" if splits else "a day such as 2023Aug14"
            raise CoatprintError(f"{strays[0]} holds pictures but is not {kind}. Rename it, or move it away.")
        parents = [(each, "", files.split_named([each.name]) or TRAIN) for each in splits]
        parents += [(each, day_name(day), TRAIN) for day, each in sorted(days)]
    elif len(folders) == len(nested) == 1 and depth < 3:  # As an archive unpacks.
        yield from _cow_folders(folders[0], depth + 1)
        return
    elif folders and all(re.fullmatch(r"(?i)day[-_ ]?\d+", each.name) for each in folders):
        parents = [(each, tidy(each.name), TRAIN) for each in folders]
    elif folders and len(folders) == len(nested):
        raise CoatprintError(
            f"The folders in {root} hold only folders, so they could be days or cows. Name days like "
            "2023Aug14, 2023-08-14 or day1, or put each cow's pictures directly into her folder."
        )
    else:
        parents = [(root, "", TRAIN)]
    for parent, day_label, split in parents:
        for path in entries(parent):
            if path.is_dir() and path.name.lower() != "videos":
                yield path, day_label, split
            elif parent != root and path.suffix.lower() in PICTURES:
                raise CoatprintError(f"{path} is in no cow's folder. Move it into one, or away.")


def _settle_splits(crops: CropSet) -> None:
    """The last day tests and the one before validates. Without days, each cow's last pictures do."""
    split, days = crops["split"], len(crops.days)
    if days >= 3:
        split[:] = np.maximum(crops["day"] - (days - 3), TRAIN)
        return
    if days == 2:
        split[crops["day"] == 1] = TEST
    for missing in [each for each in (TEST, VAL) if each not in split]:
        for hers in crops.groups("cow"):
            # Neighbouring frames are almost the same picture, so a block is taken and not every seventh.
            left = np.sort(hers[split[hers] == TRAIN])
            split[left[len(left) - max(len(left) > 2, len(left) // (7 if missing == TEST else 6)) :]] = (
                missing
            )
