"""The crops that an embedder adapts on, and what the box knows about them without any label."""

import hashlib
import sqlite3
from collections import defaultdict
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
UNNAMED_SHARE = 0.25  # Of the most looks.
HELD_OUT = (1 / 6, 1 / 3)  # The least and the greatest share of the visits.
ENOUGH_HELD_OUT = 10  # visits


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
    # What a person has said to be one cow counts as one visit, and is always learned from.
    vouched = {each.visit: each.cow for each in records if each.is_fixed}
    visits = [vouched.get(each.visit) or each.visit for each in records]
    visit, cow = (
        np.unique(np.array(keys, str), return_inverse=True)[1]
        for keys in (visits, [each.cow or each.visit for each in records])
    )
    return Sample(
        np.array([crop for hers in crops for crop in hers], np.uint8),
        np.cumsum([0, *map(len, crops)]),
        visit,
        cow,
        _held_out(visits) & np.array([each.visit not in vouched for each in records], bool),
        _apart(records, visit, Routes(database)) | _told_apart(records, visit, store),
    )


def _held_out(visits: list[str]) -> Floats:
    """Choose by a hash, so that a visit which is held out tonight was not trained on last night."""
    if not visits:
        return np.zeros(0, bool)
    hashes = np.array([int.from_bytes(hashlib.sha256(each.encode()).digest()[:4], "big") for each in visits])
    distinct = np.unique(hashes)
    enough = distinct[min(ENOUGH_HELD_OUT, int(len(distinct) * HELD_OUT[1]))]
    return np.asarray(hashes < max(HELD_OUT[0] * 2**32, enough))


def _chosen(store: HerdStore) -> list[tuple[Record, int]]:
    """Take the latest visits, evenly over the cows and two of each at a time. A long stay counts once."""
    tracks = {record.stay.track: (record, look) for record, look in store.with_crops(CONSIDERED)}
    by_cow: dict[str | None, dict[str, list[tuple[Record, int]]]] = defaultdict(lambda: defaultdict(list))
    for record, look in tracks.values():
        by_cow[record.cow][record.visit].append((record, look))
    unnamed = [each for visit in by_cow.pop(None, {}).values() for each in visit][
        : int(MAX_LOOKS * UNNAMED_SHARE)
    ]
    ranked = [
        (-1 if each[0].is_fixed else number // 2, each)
        for visits in by_cow.values()
        for place, (number, each) in enumerate(
            (n, e) for n, visit in enumerate(visits.values()) for e in visit
        )
        if place < LOOKS_OF_A_COW or each[0].is_fixed
    ]
    return (unnamed + [each for _, each in sorted(ranked, key=lambda pair: pair[0])])[:MAX_LOOKS]


def _told_apart(records: list[Record], visit: Floats, store: HerdStore) -> Floats:
    apart, hers = np.zeros((len(set(visit)),) * 2, bool), defaultdict(list)
    for record, number in zip(records, visit, strict=True):
        hers[record.cow].append(number)
    for cow in filter(None, hers):
        for other in store.told_apart_from(cow) & hers.keys() - {cow}:
            apart[np.ix_(hers[cow], hers[other])] = True
    return np.asarray((apart | apart.T) & ~np.eye(len(apart), dtype=bool))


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
