"""Works out where in a camera's picture its tag reader is, and so which cow in view a read belongs to."""

import json
import sqlite3
from collections.abc import Mapping

import numpy as np

from coatprint import state
from coatprint.arrays import Floats
from coatprint.tracking.geometry import Torso

REMEMBERED = 40  # Reads. The place follows a camera that was knocked, or a reader whose clock drifts.
# In torso lengths:
SCATTER = 0.35  # Of a cow's place when she is read.
REACH = 1.0  # Her tag is on her head, and the reader may report late.
CLEARANCE = 0.4  # The next nearest cow must be this much further away.


class Reader:
    """At every read some cow is at the reader. Her neighbours are somewhere else each time."""

    def __init__(self, database: sqlite3.Connection, camera: str) -> None:
        self._database, self._fact = database, f"reader at {camera}"
        self._reads: list[list[list[float]]] = json.loads(state.read_fact(database, self._fact) or "[]")

    def attribute(self, torsos: Mapping[str, Torso], aspect: float) -> str | None:
        """Return the track that was read, given where each was. This joins the caller's transaction."""
        if not torsos:
            return None
        places = np.array([torso[:2] for torso in torsos.values()])
        self._reads = [*self._reads, places.round(3).tolist()][-REMEMBERED:]
        state.write_fact(self._database, self._fact, json.dumps(self._reads))
        length = float(np.median([torso.length for torso in torsos.values()]))
        away = np.linalg.norm(places - self._place(length, aspect), axis=1) / length
        nearest, second = np.sort([*away, np.inf])[:2]
        return list(torsos)[away.argmin()] if nearest <= REACH and second - nearest >= CLEARANCE else None

    def _place(self, length: float, aspect: float) -> Floats:
        places = np.concatenate(self._reads)
        firsts = np.cumsum([0, *map(len, self._reads[:-1])])
        near = np.exp(-np.square((places[:, None] - places) / (SCATTER * length)).sum(axis=2) / 2)
        # Until the reads show otherwise, the camera is taken to be aimed at the reader.
        central = np.exp(-np.square((places - (0.5, aspect / 2)) / length).sum(axis=1) / 2)
        best = (np.maximum.reduceat(near, firsts, axis=1).sum(axis=1) + 1.5 * central).argmax()
        return np.asarray(near[best] @ places / near[best].sum())
