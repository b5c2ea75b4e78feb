"""Fits the matcher's constants to trials whose answers are known."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize

from coatprint.arrays import Floats
from coatprint.herd import matching
from coatprint.herd.verdicts import NAME_AT
from coatprint.inference.manifest import Calibration
from coatprint.progress import checkpoint

_BOUNDS = np.array([(1, 60), (-2, 3), (0, 2)])  # slope, even_odds, crowding_weight
_LEEWAY = np.array([3, 0.2, 0.1])  # How far each is expected to be off on a farm.


class Trial(NamedTuple):
    comparison: matching.Comparison  # A track against a herd.
    row: int | None  # Hers in that herd; None for a stranger.
    weight: float = 1.0


def fit(trials: Sequence[Trial], start: Calibration, on_farm: bool = False) -> Calibration:
    """Return `start` with the slope and bar under which the answers are most likely.

    `on_farm` is for trials that are few and may be mislabelled: `start` then counts as evidence too,
    and no one answer can count for much.
    """
    first, doubt = constants(start), 0.05 if on_farm else 1e-6

    def surprise(values: Floats) -> float:
        checkpoint.get()()
        candidate = with_constants(start, values)
        total = float(np.square((values - first) / _LEEWAY).sum()) / 2 * on_farm
        for comparison, row, weight in trials:
            chances = matching.probabilities(comparison, candidate)
            total -= weight * math.log(doubt + max(0, 1 - chances.sum() if row is None else chances[row]))
        return total

    fitted = scipy.optimize.minimize(
        surprise, first.clip(*_BOUNDS.T), method="Nelder-Mead", bounds=_BOUNDS, tol=0.02
    )
    return with_constants(start, fitted.x)


def constants(calibration: Calibration) -> Floats:
    return np.array([calibration.slope, calibration.even_odds, calibration.crowding_weight])


def with_constants(calibration: Calibration, values: Floats) -> Calibration:
    slope, even_odds, weight = np.clip(values, *_BOUNDS.T).round(4).tolist()
    return calibration.model_copy(update={"slope": slope, "even_odds": even_odds, "crowding_weight": weight})


def rates(trials: Sequence[Trial], calibration: Calibration) -> dict[str, float]:
    enrolled = top1 = right = wrong = 0
    for comparison, row, _ in trials:
        chances = matching.probabilities(comparison, calibration)
        is_her, named = int(chances.argmax()) == row, bool(chances.max() >= NAME_AT)
        enrolled += row is not None
        top1 += is_her
        right += named and is_her
        wrong += named and not is_her
    shares = {"top1": (top1, enrolled), "named_right": (right, enrolled), "named_wrong": (wrong, len(trials))}
    return {name: round(part / max(1, whole), 4) for name, (part, whole) in shares.items()}


def crowdings(vectors: Floats, strangers: Floats) -> Floats:
    return np.array([matching.crowding(strangers @ each) for each in vectors])


def as_limit(cosine: float) -> float:
    return round(float(np.clip(cosine, -0.999, 0.999)), 3)
