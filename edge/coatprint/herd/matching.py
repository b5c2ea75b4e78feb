"""From similarities to the probability of each cow, and of a stranger."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.gallery import NO_LOOK
from coatprint.inference.manifest import Calibration

NEIGHBOURS = 8
MAX_SIMILARITY = 0.97  # Beyond this, more likeness is more of the same picture and no further proof.
# Before looking, a track is as likely to be a stranger as to be one of this many enrolled cows.
STRANGERS, STRANGERS_PER_COW = 15, 0.1


@dataclass(frozen=True)
class Comparison:
    similarities: Floats  # [cows, looks]
    possible: Floats  # [cows]; false for those who are known to be someone else.
    crowding: float  # How like this coat its nearest other coats are: high for a common look.


def compare(similarities: Floats, to_strangers: Floats, excluded: Collection[int] = ()) -> Comparison:
    best = similarities.max(axis=1)
    possible = np.ones(len(best), bool)
    possible[list(excluded)] = False
    others = np.delete(best, np.where(possible, best, NO_LOOK).argmax()) if possible.any() else best
    return Comparison(similarities, possible, crowding(np.concatenate([others, to_strangers])))


def crowding(similarities: Floats) -> float:
    return float(np.sort(similarities)[-NEIGHBOURS:].mean())


def outsiders(cows: int) -> float:
    return STRANGERS + STRANGERS_PER_COW * cows


def odds_of_looks(similarities: Floats, crowding: float, calibration: Calibration) -> Floats:
    """The bar rises with crowding, so a common coat must match more closely than a rare one."""
    bar = calibration.even_odds + calibration.crowding_weight * float(_stretched(crowding))
    return np.asarray(np.exp(np.minimum(calibration.slope * (_stretched(similarities) - bar), 40)))


def odds(comparison: Comparison, calibration: Calibration) -> Floats:
    """Return how much more likely the coat is for each cow than for one stranger."""
    filled = comparison.similarities > NO_LOOK
    of_looks = odds_of_looks(comparison.similarities, comparison.crowding, calibration) * filled
    return np.asarray(of_looks.sum(axis=1, dtype=float) / filled.sum(axis=1).clip(1) * comparison.possible)


def probabilities(comparison: Comparison, calibration: Calibration) -> Floats:
    """Return the probability of each cow. What they leave of 1 is that of a stranger.

    Cows compete, so two look-alikes leave each other unsure, and a larger herd needs more evidence.
    """
    of_cows = odds(comparison, calibration)
    return of_cows / float(of_cows.sum() + outsiders(len(of_cows)))


def rival_odds(similarity: float, rival: float, calibration: Calibration) -> float:
    """Return the odds that a match is not the cow herself, if another cow has reached `rival`."""
    return float(np.exp(calibration.slope * (_stretched(rival) - _stretched(similarity))))


def _stretched(cosines: Floats | float) -> Floats:
    """Cosines bunch up near 1. On this scale equal steps are about equal evidence."""
    stretched: Floats = np.arctanh(np.minimum(np.maximum(cosines, -MAX_SIMILARITY), MAX_SIMILARITY))
    return stretched
