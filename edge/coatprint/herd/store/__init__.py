"""The herd's tables: cows, sightings, and each sighting's look with its crops.

Nothing here commits: a change joins the transaction that also records its events.
"""

from coatprint.herd.store.base import PART_SECONDS, PHOTOS, Look, Record, Stay
from coatprint.herd.store.cows import Cows
from coatprint.herd.store.looks import Looks
from coatprint.herd.store.sightings import RELOADED, Sightings

__all__ = ["PART_SECONDS", "PHOTOS", "RELOADED", "HerdStore", "Look", "Record", "Stay"]


class HerdStore(Looks, Cows, Sightings):
    pass
