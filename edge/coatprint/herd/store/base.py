"""What the herd's tables share: their rows as values, and pieces of their queries."""

import sqlite3
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats

PART_SECONDS = 600.0  # A long stay is recorded in parts of this length.
# The camera of a sighting that only holds a photo which she was enrolled from. It is not published.
PHOTOS = ""
LONGEST_SIGHTING = 2 * PART_SECONDS
HERS = "cow IN (SELECT id FROM cows WHERE id = ?1 OR merged_into = ?1)"
# The sightings that shared a picture with one of a cow's latest: ?1 is the cow, and ?2 how many of hers.
BESIDE = f"""
FROM (
    SELECT rowid AS number FROM sightings WHERE {HERS} ORDER BY end DESC LIMIT ?2
) CROSS JOIN sightings s ON s.rowid = number
CROSS JOIN sightings other ON other.footage = s.footage AND other.track != s.track
AND other.end BETWEEN s.arrived AND s.end + {LONGEST_SIGHTING} AND other.start <= s.end
"""


@dataclass(frozen=True)
class Stay:
    """A sighting's time and place."""

    id: str
    track: str
    camera: str
    start: float
    end: float
    arrived: float  # When the track began, which for a later part of a long stay is before `start`.
    footage: str  # Names one camera's unbroken time line. Files and clocks can show the same time twice.
    skew: float = 0.0  # Added to its times, it gives those of the box's clock.

    def meets(self, other: "Stay") -> bool:
        """Tell whether the two were in one picture together, and so are different cows."""
        at_once = self.arrived <= other.end and other.arrived <= self.end
        return at_once and self.footage == other.footage and self.track != other.track


@dataclass(frozen=True, eq=False)
class Look:
    id: int
    stay: Stay
    vector: Floats
    enrollable: bool


@dataclass(frozen=True)
class Record:
    stay: Stay
    visit: str
    cow: str | None
    look: Look | None
    is_fixed: bool = False  # A person has said who she is.


class Table:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self._sql = database, database.execute


def packed(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def unpacked(blob: bytes) -> Floats:
    return np.frombuffer(blob, "<f4")
