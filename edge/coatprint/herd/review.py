"""The questions whose answers help most: are two ids one cow, and is an odd sighting really hers?"""

import itertools
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats, spread_over
from coatprint.herd import edits
from coatprint.herd.browsing import Browser, Json, picture_url
from coatprint.herd.duplicates import Telling
from coatprint.herd.gallery import NO_LOOK, Gallery
from coatprint.herd.routes import Routes
from coatprint.herd.store import HerdStore, Record
from coatprint.herd.tags import Tags
from coatprint.tracking.coat import mean_vector

NEIGHBOURS, MAX_PAIRS = 40, 3000  # Of each cow, and of the herd, that are held against the record.
MAX_QUESTIONS, MAX_ODD = 100, 5
SHOWN = 4  # Pictures on each side.
_BLOCK = 512  # Cows that are compared with all others at once.


@dataclass(frozen=True)
class Doubt:
    cow: str
    other: str | None = None  # Another id that may be hers,
    look: int | None = None  # or a look of hers that may be another cow's.


def find_doubts(database: sqlite3.Connection) -> list[Doubt]:
    """Return the likeliest faults first. In a large herd this takes seconds."""
    store = HerdStore(database)
    if not (looks := list(store.gallery())):
        return []
    gallery = Gallery(len(looks[0][2])).add_all(looks)
    coats = np.array([mean_vector(np.array([*gallery.looks(cow).values()])) for cow in gallery.cows])
    telling = Telling(store, Routes(database), Tags(database))
    pairs = (pair for pair in _likest_pairs(gallery, coats) if not telling.are_two(*pair))
    doubles = [Doubt(*pair) for pair in itertools.islice(pairs, MAX_QUESTIONS)]
    # A wrong name is the worse fault, but a second id is by far the commoner.
    odd = list(itertools.islice(_odd_looks(store, gallery, coats), MAX_ODD))
    return doubles[:MAX_ODD] + odd + doubles[MAX_ODD:]


def _likest_pairs(gallery: Gallery, coats: Floats) -> list[tuple[str, str]]:
    likeness, count = {}, min(NEIGHBOURS, len(coats))
    for first in range(0, len(coats), _BLOCK):
        for row, cosines in enumerate(coats[first : first + _BLOCK] @ coats.T, first):
            for column in np.argpartition(-cosines, count - 1)[:count].tolist():
                likeness[min(row, column), max(row, column)] = cosines[column]
    ranked = sorted((pair for pair in likeness if pair[0] != pair[1]), key=likeness.__getitem__, reverse=True)
    return [(gallery.cows[row], gallery.cows[column]) for row, column in ranked[:MAX_PAIRS]]


def _odd_looks(store: HerdStore, gallery: Gallery, coats: Floats) -> Iterator[Doubt]:
    """Yield the looks that are more like another cow than like her first, the clearest case first."""
    odd = []
    for row, cow in enumerate(gallery.cows):
        (_, first), *later = sorted(gallery.looks(cow).items())
        if later:
            look, vector = min(later, key=lambda each: float(each[1] @ first))
            if (lead := np.delete(coats @ vector, row).max(initial=NO_LOOK) - vector @ first) > 0:
                odd.append((lead, cow, look))
    for _, cow, look in sorted(odd, reverse=True):
        record = store.with_look(look)
        # What a merge has brought her is a question about that merge.
        if record and store.as_recorded(record.stay.id) == (cow, False):
            yield Doubt(cow, look=look)


def questions(database: sqlite3.Connection, doubts: Iterable[Doubt]) -> Iterator[Json]:
    """Word the doubts that are still open. Each answer is an edit."""
    store, browser, asked = HerdStore(database), Browser(database), set[frozenset[str]]()
    telling = Telling(store, Routes(database), Tags(database))
    for doubt in doubts:
        cow = store.id_now(doubt.cow)
        if doubt.other:
            pair = frozenset((cow, other := store.id_now(doubt.other)))
            if len(pair) == 2 and pair not in asked and not telling.are_two(cow, other):
                asked.add(pair)
                answers = edits.Merging(cow=cow, other=other), edits.Parting(cow=cow, other=other)
                yield _question("ids", [_side(browser, each) for each in (cow, other)], *answers)
        elif (record := store.with_look(doubt.look or 0)) and record.cow == cow and not record.is_fixed:
            yield from filter(None, [_about_sighting(store, browser, record)])


def _about_sighting(store: HerdStore, browser: Browser, record: Record) -> Json | None:
    assert record.cow
    visit = [each for each in store.visit_of(record.stay.track) if each.cow == record.cow]
    tracks = list(dict.fromkeys(each.stay.track for each in visit))[: edits.MAX_TRACKS]
    hers = _side(browser, record.cow, but=tracks)
    pictures = [
        {"picture": picture_url(look), "track": each.stay.track}
        for each in visit
        if (look := store.look_of(each.stay.id))
    ]
    answers = edits.Confirming(cow=record.cow, tracks=tracks), edits.Splitting(cow=record.cow, tracks=tracks)
    odd = {"cow": None, "name": None, "tag": None, "pictures": pictures[:SHOWN]}
    return (
        _question("sighting", [hers, odd], *answers)
        if hers["pictures"] and not store.is_retired(record.cow)
        else None
    )


def _side(browser: Browser, cow: str, but: Iterable[str] = ()) -> Json:
    described = browser.cow(cow)
    looks = [each for each in described["gallery"] if each["track"] not in but]
    spread = spread_over(len(looks), SHOWN)
    pictures = [{key: looks[index][key] for key in ("picture", "track")} for index in spread]
    return {key: described[key] for key in ("cow", "name", "tag")} | {"pictures": pictures}


def _question(kind: str, sides: list[Json], same: edits.Edit, different: edits.Edit) -> Json:
    return {"kind": kind, "sides": sides, "same": same.model_dump(), "different": different.model_dump()}
