"""The vectors of each enrolled cow, held as one array so that a match is one product."""

import numpy as np

from coatprint.arrays import Floats

MAX_LOOKS = 12
NO_LOOK = -2.0  # The similarity of an empty place: below any cosine.


class Gallery:
    """A look is the mean vector of one sighting, and is known by its id in the store."""

    def __init__(self, dimensions: int) -> None:
        self.cows: list[str] = []
        self._rows: dict[str, int] = {}
        self._vectors: Floats = np.zeros((16, MAX_LOOKS, dimensions), np.float32)
        self._looks: Floats = np.zeros((16, MAX_LOOKS), np.int64)  # 0 is an empty place.

    def row(self, cow: str) -> int:
        return self._rows[cow]

    def fullest(self) -> str:
        return self.cows[int(np.count_nonzero(self._looks, axis=1).argmax())]

    def similarities(self, vector: Floats) -> Floats:
        """Return [cows, MAX_LOOKS] cosines."""
        count = len(self.cows)
        cosines = self._vectors[:count].reshape(-1, len(vector)) @ vector.astype(np.float32)
        return np.where(self._looks[:count] > 0, cosines.reshape(count, MAX_LOOKS), NO_LOOK)

    def similarity(self, cow: str, vector: Floats) -> float:
        return max(float(look @ vector) for look in self.looks(cow).values())

    def looks(self, cow: str) -> dict[int, Floats]:
        row = self._rows[cow]
        return {
            int(look): vector.copy()
            for look, vector in zip(self._looks[row], self._vectors[row], strict=True)
            if look
        }

    def add(self, cow: str, look: int, vector: Floats) -> int | None:
        """Add a look, and return the one that had to make room, if any."""
        if cow not in self._rows:
            if len(self.cows) == len(self._looks):
                self._vectors, self._looks = (
                    np.concatenate([a, np.zeros_like(a)]) for a in (self._vectors, self._looks)
                )
            self._rows[cow] = len(self.cows)
            self.cows.append(cow)
        looks = self.looks(cow) | {look: vector}
        dropped = most_redundant(looks) if len(looks) > MAX_LOOKS else None
        self._set(cow, {each: values for each, values in looks.items() if each != dropped})
        return dropped

    def drop(self, cow: str, look: int) -> None:
        self._set(cow, {each: values for each, values in self.looks(cow).items() if each != look})

    def remove(self, cow: str) -> None:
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
