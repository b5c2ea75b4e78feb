"""The crops that an embedder adapts on, and what the box knows about them without any label."""

import hashlib
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.frame import as_grey
from coatprint.herd.routes import HORIZON, SELDOM, Routes
from coatprint.herd.store import HerdStore, Record
from coatprint.progress import with_progress
from coatprint.tracking.coat import without_margin
from coatprint.tracking.geometry import resize

CROP_SIZE = (128, 64)
CONSIDERED, MAX_LOOKS, LOOKS_OF_A_COW = 50_000, 4000, 36  # The latest sightings, and the looks taken of them.
HELD_OUT = 6  # One track in this many.


@dataclass(frozen=True)
class Sample:
    """All but `crops` and `apart` have a row for each look."""

    crops: Image  # Grey, without margins, look after look.
    first: Floats  # Each look's first crop, and then their count.
    visit: Floats  # Looks of one visit are one cow.
    cow: Floats  # The box's id as a number; a visit without one counts as a cow of its own.
    held_out: Floats
    apart: Floats  # [visits, visits]: true for those that are surely two cows.

    def __len__(self) -> int:
        return len(self.visit)

    def crops_of(self, look: int) -> Image:
        return self.crops[self.first[look] : self.first[look + 1]]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for field in fields(self):
            np.save(folder / field.name, getattr(self, field.name))

    @classmethod
    def load(cls, folder: Path) -> "Sample":
        return cls(*(np.load(folder / f"{field.name}.npy", mmap_mode="r") for field in fields(cls)))


def take_sample(database: sqlite3.Connection) -> Sample:
    store, records, crops = HerdStore(database), [], []
    for record, look in with_progress(_chosen(store), "Reading the stored crops"):
        if hers := [resize(as_grey(without_margin(crop)), CROP_SIZE) for crop in store.crops(look)]:
            records.append(record)
            crops.append(hers)
    visit, cow = (
        np.unique(np.array(keys, str), return_inverse=True)[1]
        for keys in ([each.visit for each in records], [each.cow or each.visit for each in records])
    )
    return Sample(
        np.array([crop for hers in crops for crop in hers], np.uint8),
        np.cumsum([0, *map(len, crops)]),
        visit,
        cow,
        # By a hash, so that a track which is held out tonight was not trained on last night.
        np.array(
            [hashlib.sha256(each.stay.track.encode()).digest()[0] % HELD_OUT == 0 for each in records], bool
        ),
        _apart(records, visit, Routes(database)),
    )


def _chosen(store: HerdStore) -> list[tuple[Record, int]]:
    """Take the latest looks, evenly over the cows. A visit is taken whole, and a long stay counts once."""
    looks: Counter[str] = Counter()
    ranks: dict[str, int] = {}
    tracks = {record.stay.track: (record, look) for record, look in store.with_crops(CONSIDERED)}
    for record, _ in tracks.values():
        ranks.setdefault(record.visit, looks[record.cow or record.visit])
        looks[record.cow or record.visit] += 1
    ranked = sorted(tracks.values(), key=lambda each: ranks[each[0].visit])
    return [each for each in ranked if ranks[each[0].visit] < LOOKS_OF_A_COW][:MAX_LOOKS]


def _apart(records: list[Record], visit: Floats, routes: Routes) -> Floats:
    """Cows seen together are two cows. So are those who pass one after the other where none comes back."""
    apart = np.zeros((len(set(visit)),) * 2, bool)
    by_footage = defaultdict(list)
    for index, record in enumerate(records):
        by_footage[record.stay.camera, record.stay.footage].append(index)
    for (camera, _), indices in by_footage.items():
        arrived, end = np.array([(records[each].stay.arrived, records[each].stay.end) for each in indices]).T
        reach = HORIZON if routes.returns(camera) <= SELDOM else 0
        near = arrived[:, None] <= end + reach
        names = np.array([records[each].cow or records[each].visit for each in indices])
        rows, columns = np.nonzero(near & near.T & (names[:, None] != names))
        apart[visit[indices][rows], visit[indices][columns]] = True
    np.fill_diagonal(apart, False)
    return apart
