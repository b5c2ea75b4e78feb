"""The vectors of each enrolled cow, held as one array so that a match is one product."""

import copy
from collections.abc import Collection, Iterable

import numpy as np

from coatprint.arrays import Floats

MAX_LOOKS = 12
STALE_SECONDS = 14 * 86_400
NO_LOOK = -2.0  # The similarity of an empty place: below any cosine.


class Gallery:
    """A look is the mean vector of one sighting, and is known by its id in the store."""

    def __init__(self, dimensions: int) -> None:
        self.cows: list[str] = []
        self._rows: dict[str, int] = {}
        self._vectors: Floats = np.zeros((16, MAX_LOOKS, dimensions), np.float32)
        self._looks: Floats = np.zeros((16, MAX_LOOKS), np.int64)  # 0 is an empty place.
        self._owners: dict[int, tuple[str, float]] = {}  # Each look's cow and time.

    def copy(self) -> "Gallery":
        other = copy.copy(self)
        vars(other).update({name: part.copy() for name, part in vars(self).items()})
        return other

    def rows(self, cows: Iterable[str]) -> list[int]:
        return [self._rows[cow] for cow in cows if cow in self._rows]

    def owner(self, look: int) -> str | None:
        return self._owners[look][0] if look in self._owners else None

    def first_look(self, cow: str) -> int | None:
        """Return the look that her id was given for."""
        looks = self._looks[self._rows[cow]] if cow in self._rows else []
        return min((int(look) for look in looks if look), default=None)

    def time(self, look: int) -> float:
        return self._owners[look][1]

    def fullest(self) -> str:
        return self.cows[int(np.count_nonzero(self._looks, axis=1).argmax())]

    def similarities(self, vector: Floats, without: Iterable[int] = ()) -> Floats:
        """Return [cows, MAX_LOOKS] cosines, as if the looks `without` were not there."""
        count = len(self.cows)
        cosines = self._vectors[:count].reshape(-1, len(vector)) @ vector.astype(np.float32)
        cosines = np.where(self._looks[:count] > 0, cosines.reshape(count, MAX_LOOKS), NO_LOOK)
        for look in without:
            if cow := self.owner(look):
                cosines[self._rows[cow], self._looks[self._rows[cow]] == look] = NO_LOOK
        return np.asarray(cosines)

    def similarity(self, cow: str, vector: Floats, without: Collection[int] = ()) -> float:
        looks = (each for look, each in self.looks(cow).items() if look not in without)
        return max((float(each @ vector) for each in looks), default=NO_LOOK)

    def looks(self, cow: str) -> dict[int, Floats]:
        if (row := self._rows.get(cow)) is None:
            return {}
        return {
            int(look): vector.copy()
            for look, vector in zip(self._looks[row], self._vectors[row], strict=True)
            if look
        }

    def add(self, cow: str, look: int, vector: Floats, time: float = 0) -> int | None:
        """Add a look, and return the one that had to make room, if any."""
        if cow not in self._rows:
            if len(self.cows) == len(self._looks):
                self._vectors, self._looks = (
                    np.concatenate([a, np.zeros_like(a)]) for a in (self._vectors, self._looks)
                )
            self._rows[cow] = len(self.cows)
            self.cows.append(cow)
        self._owners[look], row = (cow, time), self._rows[cow]
        if (place := np.count_nonzero(self._looks[row])) < MAX_LOOKS:
            self._looks[row, place], self._vectors[row, place] = look, vector
            return None
        looks = self.looks(cow) | {look: vector}
        # Coats change, so a rare view must not stay for ever.
        oldest = min(sorted(looks)[1:], key=self.time)
        dropped = oldest if time - self.time(oldest) > STALE_SECONDS else most_redundant(looks)
        del looks[dropped], self._owners[dropped]
        self._set(cow, looks)
        return dropped

    def drop(self, look: int) -> None:
        """A cow leaves the gallery with her last look."""
        cow, _ = self._owners.pop(look)
        if looks := {each: values for each, values in self.looks(cow).items() if each != look}:
            self._set(cow, looks)
        else:
            self._remove(cow)

    def add_all(self, looks: Iterable[tuple[str, int, Floats, float]]) -> "Gallery":
        for each in looks:
            self.add(*each)
        return self

    def _remove(self, cow: str) -> None:
        row, last = self._rows.pop(cow), self.cows.pop()
        if last != cow:
            self.cows[row], self._rows[last] = last, row
            self._vectors[row], self._looks[row] = self._vectors[len(self.cows)], self._looks[len(self.cows)]
        self._looks[len(self.cows)] = 0

    def _set(self, cow: str, looks: dict[int, Floats]) -> None:
        row = self._rows[cow]
        self._looks[row] = [*looks, *[0] * (MAX_LOOKS - len(looks))]
        self._vectors[row, : len(looks)] = list(looks.values())


def most_redundant(looks: dict[int, Floats]) -> int:
    """Return the older of the two most alike looks, so that rare views stay.

    Her first look is never chosen: it is the one that the id was given for.
    """
    ids = sorted(looks)
    vectors = np.array([looks[each] for each in ids])
    alike = np.where(np.tri(len(ids), dtype=bool), NO_LOOK, vectors @ vectors.T)
    older, newer = divmod(int(alike.argmax()), len(ids))
    return ids[older or newer]
