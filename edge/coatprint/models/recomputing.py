"""Recomputes the herd's vectors from its stored crops, when the embedder changes."""

import itertools
import sqlite3
from collections.abc import Collection

import numpy as np

from coatprint import state
from coatprint.arrays import Floats
from coatprint.herd.store import HerdStore
from coatprint.herd.unnamed import UNNAMED_LOOKS
from coatprint.inference.embedder import Embedder
from coatprint.progress import with_progress
from coatprint.tracking.coat import mean_vector, without_margin

_LOOKS_AT_ONCE = 8
_CATCH_UP_ROUNDS = 4  # A busy box adds looks meanwhile, but far fewer in each round.
_FACT = "embedder"


class Recomputation:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._vectors: dict[int, Floats] = {}

    def is_needed(self, database: sqlite3.Connection) -> bool:
        return state.read_fact(database, _FACT) != self._embedder.identity

    def vectors_of(self, database: sqlite3.Connection, looks: Collection[int]) -> dict[int, Floats]:
        """Return the vector of each crop of these looks, but for any that have been deleted meanwhile."""
        store, looks = HerdStore(database), list(looks)
        vectors: dict[int, Floats] = {}
        for start in with_progress(range(0, len(looks), _LOOKS_AT_ONCE), "Embedding the stored crops"):
            crops = {
                look: found for look in looks[start : start + _LOOKS_AT_ONCE] if (found := store.crops(look))
            }
            rows = iter(self._embedder(without_margin(crop) for each in crops.values() for crop in each))
            vectors |= {
                look: np.array(list(itertools.islice(rows, len(each)))) for look, each in crops.items()
            }
        self._vectors |= {look: mean_vector(each) for look, each in vectors.items()}
        return vectors

    def means_of(self, database: sqlite3.Connection, looks: Collection[int]) -> dict[int, Floats]:
        """Return the vectors of these looks and of all that matching uses. `commit` keeps them all."""
        self._embed_missing(database)
        self.vectors_of(database, [look for look in looks if look not in self._vectors])
        return self._vectors

    def catch_up(self, database: sqlite3.Connection) -> None:
        """Do nearly all the work of `commit`, without writing."""
        for _ in range(_CATCH_UP_ROUNDS if self.is_needed(database) else 0):
            if not self._embed_missing(database):
                return

    def commit(self, database: sqlite3.Connection) -> None:
        """Replace every vector, in the caller's transaction."""
        if self.is_needed(database):
            self._embed_missing(database)
            HerdStore(database).replace_vectors(self._vectors)
            state.write_fact(database, _FACT, self._embedder.identity)

    def _embed_missing(self, database: sqlite3.Connection) -> int:
        """Embed the looks that matching uses, and return how many of them were new."""
        looks = HerdStore(database).looks_in_use(UNNAMED_LOOKS)
        return len(self.vectors_of(database, [look for look in looks if look not in self._vectors]))
