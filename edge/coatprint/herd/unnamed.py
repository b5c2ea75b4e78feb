"""The latest visits that have a look and no name. A later sighting may yet give them one."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.recognition import Recogniser
from coatprint.herd.verdicts import NAME_AT
from coatprint.herd.visits import Visit

UNNAMED_LOOKS = 500
NEAREST = 12


class Unnamed:
    def __init__(self, visits: Iterable[Visit]) -> None:
        self._vectors: dict[Visit, Floats] = {}
        for visit in visits:
            self.review(visit)

    def __contains__(self, visit: Visit) -> bool:
        return visit in self._vectors

    def __iter__(self) -> Iterator[Visit]:
        return iter(list(self._vectors))

    def review(self, visit: Visit) -> None:
        if visit.is_named or not (looks := visit.looks):
            self.discard(visit)
            return
        self._vectors[visit] = np.array([look.vector for look in looks])
        if len(self._vectors) > UNNAMED_LOOKS:
            del self._vectors[next(iter(self._vectors))]

    def discard(self, visit: Visit) -> None:
        self._vectors.pop(visit, None)

    def has_match(self, recogniser: Recogniser, vector: Floats, counts: Callable[[Visit], bool]) -> bool:
        """Tell whether a visit that `counts` would give this coat its name, if it had one."""
        closeness = np.array([near for visit, near in self.nearest(vector).items() if counts(visit)])
        odds = recogniser.pair_odds(recogniser.likeness(vector), closeness)
        return bool((odds > recogniser.outsiders / (1 - NAME_AT)).any())

    def nearest(self, vector: Floats) -> dict[Visit, float]:
        """Return the nearest visits, each with the similarity of her nearest look."""
        if not self._vectors:
            return {}
        visits, rows = list(self._vectors), list(self._vectors.values())
        closeness = np.maximum.reduceat(np.concatenate(rows) @ vector, np.cumsum([0, *map(len, rows[:-1])]))
        return {
            visits[index]: float(closeness[index])
            for index in np.argsort(-closeness, kind="stable")[:NEAREST]
        }
