"""Writes a model-labelled set in MAAR's layout, from a box's stored crops or from any others."""

import json
import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from coatprint.arrays import Image
from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.herd.store import HerdStore
from coatprint.pictures import as_jpeg
from coatprint.progress import with_progress
from coatprint.tracking.coat import without_margin
from coatprint_training.data.files import mark_model_labelled
from coatprint_training.mfa.photos import SPLITS, papers_split
from coatprint_training.mfa.words import DIRECTIONS, TIMES, direction_word

MAX_LOOKS, LOOKS_OF_A_COW = 50_000, 36  # The latest that are taken from a box.


@dataclass(frozen=True)
class Crop:
    animal: str
    occasion: str
    camera: str
    celsius: float | None
    night: bool | None
    direction: str | None


class SetWriter:
    """Pictures wait in a folder beside `out` until the split is known, so the set is whole or absent."""

    def __init__(self, out: Path, species: str) -> None:
        self._out, self._species, self._crops = out, species, list[Crop]()
        self._work = out.resolve().with_name(f".{out.resolve().name}.partial")
        shutil.rmtree(self._work, ignore_errors=True)
        for split in SPLITS:
            (self._work / species / split).mkdir(parents=True)

    def add(self, picture: Image, crop: Crop) -> None:
        (self._work / str(len(self._crops))).write_bytes(as_jpeg(picture))
        self._crops.append(crop)

    def finish(self, labelled_by: str, too_few: Callable[[int], str]) -> Sequence[Path]:
        """Return the pictures' paths. `labelled_by` says which model gave the identities."""
        numbers = {name: number for number, name in enumerate(dict.fromkeys(e.animal for e in self._crops))}
        if len(numbers) < 4:
            shutil.rmtree(self._work)
            raise CoatprintError(too_few(len(numbers)))
        splits = papers_split([each.animal for each in self._crops], [each.occasion for each in self._crops])
        counts, records, paths = Counter[str](), [], []
        for index, (crop, split) in enumerate(zip(self._crops, splits, strict=True)):
            camera = re.sub(r"[\W_]+", "-", crop.camera)[:60]
            name = f"{numbers[crop.animal]}_{camera}_{counts[crop.animal]}.jpg"
            counts[crop.animal] += 1
            (self._work / str(index)).rename(self._work / self._species / split / name)
            paths.append(self._out / self._species / split / name)
            known = {
                "temperature": crop.celsius,
                "day_night": None if crop.night is None else TIMES.index("night" if crop.night else "day"),
                "face_direction": crop.direction and DIRECTIONS.index(crop.direction),
            }
            metadata = {key: value for key, value in known.items() if value is not None}
            records.append({"img_path": f"{split}\\{name}", "metadata": metadata})
        write_atomically(
            self._work / f"{self._species.lower()}.json", json.dumps({"images": records}).encode()
        )
        mark_model_labelled(self._work, labelled_by)
        self._work.replace(self._out.resolve())
        return paths


def write_stored_crops(database: sqlite3.Connection, out: Path) -> None:
    store, writer, looks = HerdStore(database), SetWriter(out, "Cow"), Counter[str]()
    for record, look in with_progress(store.with_crops(MAX_LOOKS), "Reading the stored crops"):
        if record.cow and looks[record.cow] < LOOKS_OF_A_COW:
            looks[record.cow] += 1
            for picture, (celsius, night, heading) in store.crops_with_conditions(look):
                crop = Crop(
                    record.cow, record.visit, record.stay.camera, celsius, night, direction_word(heading)
                )
                writer.add(without_margin(picture), crop)
    writer.finish(
        "The box named these cows itself",
        lambda cows: f"The box has crops of {cows} named cows, and it takes 4. Let it run on.",
    )
