"""Goes over the whole herd for two ids that are one cow, and for one id that is two."""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.duplicates import Duplicates
from coatprint.herd.gallery import Gallery
from coatprint.herd.recognition import Recogniser
from coatprint.herd.routes import Routes
from coatprint.herd.store import HerdStore, Record
from coatprint.herd.tags import Tags
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress

SIGHTINGS = 36  # The latest of each cow that are looked at.
MIN_VISITS = 2  # Of each of two cows. One odd visit is a poor view as likely as another cow.


@dataclass(frozen=True)
class Split:
    cow: str
    visits: list[str]  # Those of the other cow, each by one of its tracks.


@dataclass(frozen=True)
class Findings:
    splits: list[Split]
    merges: list[tuple[str, str]]


def looks_to_audit(store: HerdStore) -> dict[str, dict[int, Record]]:
    """Return each cow's first and latest looks, oldest first."""
    return {cow: store.first_and_latest(cow, SIGHTINGS) for cow in store.cows()}


def audit(
    database: sqlite3.Connection,
    looks: Mapping[str, Mapping[int, Record]],
    vectors: Mapping[int, Floats],
    calibration: Calibration,
    strangers: Floats,
) -> Findings:
    """This only reads, so it can run beside the cameras, and with the vectors of a new embedder."""
    store, gallery = HerdStore(database), Gallery(strangers.shape[1])
    for cow, look, _, time in store.gallery():
        if look in vectors:
            gallery.add(cow, look, vectors[look], time)
    recogniser = Recogniser(store, gallery, calibration, strangers)
    duplicates = Duplicates(store, Routes(database), Tags(database), recogniser)
    splits, merges = [], []
    for cow in with_progress(list(gallery.cows), "Checking the herd's ids"):
        hers = {look: record for look, record in looks.get(cow, {}).items() if look in vectors}
        if visits := _another_cow(recogniser, hers, vectors):
            splits.append(Split(cow, visits))
        elif (
            (other := duplicates.nearest(cow))
            and (other, cow) not in merges
            and duplicates.are_one(cow, other)
        ):
            merges.append((cow, other))
    impure = {split.cow for split in splits}
    return Findings(splits, [pair for pair in merges if not impure & set(pair)])


def _another_cow(
    recogniser: Recogniser, hers: Mapping[int, Record], vectors: Mapping[int, Floats]
) -> list[str]:
    """Return the visits that surely show one cow, and nothing like the cow that the id was given for."""
    by_visit = defaultdict(list)
    for index, record in enumerate(hers.values()):
        by_visit[record.visit].append(index)
    if len(by_visit) < 2 * MIN_VISITS:
        return []
    rows = np.array([vectors[look] for look in hers])
    odds = np.array([recogniser.pair_odds(recogniser.likeness(each, hers), rows @ each) for each in rows])
    between = np.array([[odds[np.ix_(a, b)].mean() for b in by_visit.values()] for a in by_visit.values()])
    between = np.sqrt(between * between.T)
    # Whoever is linked to her first visit by any chain of fair likenesses is hers: coats change slowly.
    first = _linked(between > 1, 0)
    rest = [index for index in range(len(between)) if index not in first]
    sure = between > recogniser.outsiders
    other = max((_linked(sure, index) for index in rest), key=len, default=set())
    if min(len(first), len(other)) < MIN_VISITS:
        return []
    records, visits = list(hers.values()), list(by_visit.values())
    return [records[visits[index][0]].stay.track for index in sorted(other)]


def _linked(edges: Floats, start: int) -> set[int]:
    found = [start]
    for each in found:
        found += [int(other) for other in np.flatnonzero(edges[each]) if other not in found]
    return set(found)
