"""Finds two ids that are one cow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.recognition import Recogniser, likeliest
from coatprint.herd.routes import HORIZON, SELDOM, Routes
from coatprint.herd.store import HerdStore
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import NAME_AT

VOTES = 3


@dataclass(frozen=True)
class Telling:
    """What the record alone says."""

    store: HerdStore
    routes: Routes
    tags: Tags

    def are_two(self, cow: str, other: str) -> bool:
        """Tell whether two ids are surely two cows, whatever their coats say."""
        store = self.store
        if (self.tags.of(cow) and self.tags.of(other)) or store.were_told_apart(cow, other):
            return True
        names = {store.name_of(each) for each in (cow, other)} - {None}
        if len(names) > 1 or store.is_retired(cow) or store.is_retired(other):
            return True
        for stay in self.store.stays(cow):
            if other in self.store.companions(stay):
                return True
            # Where cows do not come back, two passes in a few minutes are two cows.
            none_returns = self.routes.returns(stay.camera) <= SELDOM
            if none_returns and stay.camera in self.store.tracks_near(other, stay.end, HORIZON).values():
                return True
        return False


@dataclass(frozen=True)
class Duplicates(Telling):
    recogniser: Recogniser

    def passes_for(self, vector: Floats, cow: str, without: str) -> bool:
        """Tell whether a look would get one id if another did not exist."""
        odds = self.recogniser.likeness(vector, self.recogniser.gallery.looks(without)).odds
        best, chance = likeliest(self.recogniser.chances(odds))
        return best == cow and chance >= NAME_AT

    def are_one(self, cow: str, other: str, unnamed: Sequence[Floats] = ()) -> bool:
        """Tell whether enough looks pass for both.

        Two ids of one cow compete, so the views between them are among the `unnamed`.
        """
        looks = self.recogniser.gallery.looks
        votes = [
            self.passes_for(each, b, a) for a, b in ((cow, other), (other, cow)) for each in looks(a).values()
        ]
        bridges = sum(
            self.passes_for(each, cow, other) and self.passes_for(each, other, cow) for each in unnamed
        )
        return sum(votes) + bridges >= max(VOTES, len(votes) / 3) and not self.are_two(cow, other)

    def nearest(self, cow: str) -> str | None:
        """Return the id whose looks are most like hers."""
        gallery = self.recogniser.gallery
        looks = gallery.looks(cow)
        closeness = sum(gallery.similarities(each, looks).max(axis=1) for each in looks.values())
        return gallery.cows[int(np.argmax(closeness))] if looks and len(gallery.cows) > 1 else None
