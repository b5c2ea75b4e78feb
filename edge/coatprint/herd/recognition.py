"""What a coat alone says about who she is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd import matching
from coatprint.herd.gallery import Gallery
from coatprint.herd.store import HerdStore
from coatprint.inference.manifest import Calibration

Odds = dict[str, float]  # For each cow, how much more likely the evidence is for her than for one stranger.
Chances = dict[str, float]  # Probabilities, which add up to 1.
STRANGER = ""
OTHERS = "?"  # Cows too unlikely to list, and look-alikes that have no id.

LISTED = 6
# Beyond a small herd, each further so many cows add the doubt about one look once more.
SMALL_HERD, COWS_A_DOUBT = 100, 225
PLAIN_ODDS = 5.0  # One plain coat is like the next, so a match says only that she too is plain.


@dataclass(frozen=True)
class Match:
    odds: Floats  # For each row of the gallery.
    crowding: float
    plain: bool


@dataclass(frozen=True)
class Likeness:
    odds: Odds
    crowding: float
    plain: bool


@dataclass(frozen=True)
class Recogniser:
    store: HerdStore
    gallery: Gallery
    calibration: Calibration
    strangers: Floats

    @property
    def outsiders(self) -> float:
        return matching.outsiders(len(self.gallery.cows))

    @property
    def population(self) -> float:
        """Before looking, a track is any one cow with a chance of one in this many."""
        return len(self.gallery.cows) + self.outsiders

    def match(self, vector: Floats, without: Collection[int], excluded: Iterable[str]) -> Match:
        """Match a vector against all looks but `without`."""
        gallery, to_strangers = self.gallery, self.strangers @ vector
        comparison = matching.compare(
            gallery.similarities(vector, without), to_strangers, gallery.rows(excluded)
        )
        plain = matching.crowding(to_strangers) >= self.calibration.too_plain
        odds = np.minimum(matching.odds(comparison, self.calibration), PLAIN_ODDS if plain else np.inf)
        return Match(odds, comparison.crowding, plain)

    def likeness(
        self,
        vector: Floats,
        without: Collection[int] = (),
        excluded: Iterable[str] = (),
        also: Iterable[str] = (),
    ) -> Likeness:
        """List the likeliest cows of a match, and `also` these."""
        gallery, match = self.gallery, self.match(vector, without, excluded)
        all_odds = match.odds
        likeliest: Iterable[int] = (
            np.argpartition(-all_odds, min(LISTED, len(all_odds) - 1))[:LISTED] if len(all_odds) else []
        )
        rows = [row for row in {*likeliest, *gallery.rows(also)} if all_odds[row] > 0]
        odds = {gallery.cows[row]: float(all_odds[row]) for row in sorted(rows)}
        others = float(np.delete(all_odds, rows).sum())
        others += sum(each * self.rival_odds(cow, vector, without) for cow, each in odds.items() if each > 1)
        return Likeness(odds | {OTHERS: others}, match.crowding, match.plain)

    def rival_odds(self, cow: str, vector: Floats, without: Collection[int] = ()) -> float:
        """Return the odds that a match with her is the look-alike who was once seen beside her."""
        if (rival := self.store.rival(cow)) is None:
            return 0.0
        return matching.rival_odds(self.gallery.similarity(cow, vector, without), rival, self.calibration)

    def wary(self, cow: str | None, chance: float) -> float:
        """Return the chance that a name is decided by. In a large herd, a few looks also fit a look-alike."""
        if cow is None or (beyond := len(self.gallery.cows) - SMALL_HERD) <= 0:
            return chance
        doubt = 1 + beyond / COWS_A_DOUBT / max(1, len(self.gallery.looks(cow)))
        return chance / (chance + doubt * (1 - chance))

    def pair_odds(self, likeness: Likeness, similarities: Floats) -> Floats:
        """Return the odds that the coat of `likeness` is each of the coats that are this similar to it."""
        odds = matching.odds_of_looks(similarities, likeness.crowding, self.calibration)
        return np.minimum(odds, PLAIN_ODDS) if likeness.plain else odds

    def chances(self, odds: Odds) -> Chances:
        total = sum(odds.values()) + self.outsiders
        return {cow: each / total for cow, each in odds.items()} | {STRANGER: self.outsiders / total}

    def odds(self, chances: Chances) -> Odds:
        scale = self.outsiders / max(chances.get(STRANGER, 0), 1e-12)
        return {cow: each * scale for cow, each in chances.items() if cow != STRANGER}


def mixed(weighted: Iterable[tuple[float, Mapping[str, float]]]) -> dict[str, float]:
    """Return the weighted mean. Views of one cow share their errors, so their odds must not be multiplied."""
    sums: dict[str, float] = defaultdict(float)
    total = 0.0
    for weight, values in weighted:
        total += weight
        for cow, value in values.items():
            sums[cow] += weight * value
    return {cow: value / total for cow, value in sums.items()} if total else {}


def likeliest(chances: Chances) -> tuple[str | None, float]:
    cows = [cow for cow in chances if cow not in (STRANGER, OTHERS)]
    cow = max(cows, key=chances.__getitem__, default=None)
    return cow, chances[cow] if cow else 0.0
