"""Shares out missing cows among left-over passes, when each cow passes at most once."""

from typing import NamedTuple

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.slices import PAIRS_A_UNIT, Work

DOUBT = 2.0  # As if so many more cows had stayed away, and as many more strangers had come.
MAX_WEIGHT = 1.0  # Being missing is no reason in itself: her coat must still give all the odds.
_TRUSTED = 1000.0  # As if so many more pairs had averaged 1.
_ESTIMATES, _EXCHANGES = 6, 12


class Pairing(NamedTuple):
    odds: Floats  # [passes, cows]: of each pair, against both staying single.
    strange: Floats  # [passes]: that she is a stranger, if she is none of these cows.


def weighed(likeness: Floats, to_others: Floats, known: int, unknown: int) -> Work[Pairing]:
    """Take the coats' odds, for each missing cow and for all others together, and add what the count says.

    Of a round's passes, `known` found their cows and `unknown` did not. The more that are found, the more
    likely is each missing cow to be among the rest, so the two are estimated in turn.
    """
    # Nearly all pairs are two cows, so true odds average 1. In a large herd a coat's are too cautious.
    of_others = likeness.sum() - likeness.max(axis=1, initial=0).sum()
    scale = min(1, (of_others + _TRUSTED) / (np.count_nonzero(likeness) + _TRUSTED))
    found = min(likeness.shape) / 2
    for _ in range(_ESTIMATES):
        strangers, absent = max(0, unknown - found) + DOUBT, likeness.shape[1] - found + DOUBT
        strange = strangers / (strangers + to_others)
        odds = likeness * min(MAX_WEIGHT, (known + found) / absent / strangers / scale) * strange[:, None]
        before, found = found, float((yield from chances_of(odds)).sum())
        if abs(found - before) < 0.02 * strangers:
            break
    return Pairing(odds, strange)


def chances_of(odds: Floats) -> Work[Floats]:
    """Return each pair's probability, by belief propagation (Williams and Lau 2014).

    `handoff` counts exactly, which only a few rivals allow.
    """
    free = np.ones_like(odds)  # How free each cow is of all other passes.
    for _ in range(_EXCHANGES):
        yield odds.size // PAIRS_A_UNIT
        wishes = odds / (1 + _of_others(odds * free, axis=1))
        free = 1 / (1 + _of_others(wishes, axis=0))
    yield odds.size // PAIRS_A_UNIT
    return np.asarray(odds * free / (1 + (odds * free).sum(axis=1, keepdims=True)))


def likeliest_pairs(odds: Floats) -> Work[dict[int, tuple[int, float]]]:
    """Return, for the passes that have one, the probable cow and her probability.

    Belief propagation all but ignores that two look-alikes may have each other's cow, so that is added.
    """
    chances = yield from chances_of(odds)
    passes, cows = np.nonzero(chances > 0.5)
    crossed = odds[np.ix_(passes, cows)] / odds[passes, cows][:, None]
    sure = chances[passes, cows] / (crossed * crossed.T).sum(axis=1)
    return dict(zip(passes.tolist(), zip(cows.tolist(), sure.tolist(), strict=True), strict=True))


def _of_others(values: Floats, axis: int) -> Floats:
    return np.asarray(np.maximum(values.sum(axis=axis, keepdims=True) - values, 0))
