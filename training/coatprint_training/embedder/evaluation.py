"""Scores an embedder on simulated herds that it has not seen, and calibrates its confidence there."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.optimize
import torch

from coatprint.arrays import Floats, Rng
from coatprint.files import write_atomically
from coatprint.herd import matching
from coatprint.herd.gallery import NO_LOOK
from coatprint.herd.herd import NAME_AT
from coatprint.inference.manifest import Calibration
from coatprint.simulation.cow import Cow, random_cow
from coatprint.tracking.coat import mean_vector
from coatprint_training.embedder.simulated import Photographer, is_plain, random_herd

MAX_STRANGERS = 512
PLAIN_STRANGERS = 2 * matching.NEIGHBOURS
HERD_SIZES = (10, 25, 60, 150)
LOOKS = 4  # The most in a simulated gallery.
Trial = tuple[matching.Comparison, int | None]  # A track against a herd, and her row in it.


def evaluate(model: torch.nn.Module, rng: Rng, count: int, strangers_file: Path) -> dict[str, Any]:
    """Return metrics and thresholds from `count` new cows, and write the strangers' vectors."""
    photographer = Photographer(rng)

    def vectors(cows: Sequence[Cow], views: int) -> Floats:
        groups = (photographer.crops(cows[start : start + 16], views) for start in range(0, len(cows), 16))
        with torch.no_grad():
            flat = torch.cat([model(torch.from_numpy(crops).flatten(0, 1)) for crops in groups])
        return flat.numpy().reshape(len(cows), views, -1)

    unrelated = [
        random_cow(rng, 0 if index < PLAIN_STRANGERS else None) for index in range(min(count, MAX_STRANGERS))
    ]
    strangers = np.array([mean_vector(views) for views in vectors(unrelated, 3)])
    file = io.BytesIO()
    np.save(file, strangers.astype(np.float16))
    write_atomically(strangers_file, file.getvalue())

    views = vectors([cow for cow in random_herd(rng, count) if not is_plain(cow)], 2 * (LOOKS + 1))
    # A track's crops share their light, dirt and camera, so it is worth only one or two separate views.
    tracks = np.array(
        [[mean_vector(pair[: rng.integers(1, 3)]) for pair in np.split(hers, LOOKS + 1)] for hers in views]
    )
    plain = vectors([random_cow(rng, 0) for _ in range(count // 10)], 1)[:, 0]
    crowding_of = [
        np.array([matching.crowding(strangers @ each) for each in group]) for group in (plain, tracks[:, 0])
    ]
    limits = {
        # Halfway between the least plain-looking plain coats and the plainest-looking marked ones.
        "too_plain": round(
            float(np.quantile(crowding_of[0], 0.05) + np.quantile(crowding_of[1], 0.95)) / 2, 3
        ),
        "same_track": round(float(np.quantile((views[:, 0] * views[:, 1]).sum(axis=1), 0.05)), 3),
    }
    tracks = tracks[crowding_of[1] < limits["too_plain"]]
    half = len(tracks) // 2
    calibration = _fit(_trials(rng, tracks[:half], strangers), limits)
    return {
        "scored_on": "simulator",
        **_rates(_trials(rng, tracks[half:], strangers), calibration),
        "thresholds": {"calibration": calibration.model_dump()},
    }


def _trials(rng: Rng, tracks: Floats, strangers: Floats) -> list[Trial]:
    """Meet herds of several sizes, and as many strangers as the matcher expects."""
    trials: list[Trial] = []
    for size in HERD_SIZES:
        visitors = size + round(matching.STRANGERS + matching.STRANGERS_PER_COW * size)
        for start in range(0, len(tracks) - visitors + 1, visitors):
            cows = rng.permutation(
                tracks[start : start + visitors]
            )  # Look-alikes are neighbours, so they meet.
            filled = np.arange(LOOKS) < rng.integers(1, LOOKS + 1, (size, 1))
            for row, query in enumerate(cows[:, 0]):
                similarities = np.where(filled, cows[:size, 1:] @ query, NO_LOOK)
                trials.append(
                    (matching.compare(similarities, strangers @ query), row if row < size else None)
                )
    return trials


def _fit(trials: Sequence[Trial], limits: dict[str, float]) -> Calibration:
    def calibration(values: Sequence[float]) -> Calibration:
        slope, even_odds, weight = (round(float(value), 4) for value in values)
        return Calibration(slope=slope, even_odds=even_odds, crowding_weight=weight, **limits)

    def surprise(values: Sequence[float]) -> float:
        candidate = calibration(values)
        chances = ((matching.probabilities(comparison, candidate), row) for comparison, row in trials)
        return -sum(np.log(1e-6 + (1 - each.sum() if row is None else each[row])) for each, row in chances)

    bounds = ((1, 60), (-2, 2), (0, 2))
    fitted = scipy.optimize.minimize(surprise, (12, 0.4, 0.5), method="Nelder-Mead", bounds=bounds, tol=0.02)
    return calibration(fitted.x)


def _rates(trials: Sequence[Trial], calibration: Calibration) -> dict[str, float]:
    enrolled = top1 = right = wrong = 0
    for comparison, row in trials:
        chances = matching.probabilities(comparison, calibration)
        is_her, named = int(chances.argmax()) == row, bool(chances.max() >= NAME_AT)
        enrolled += row is not None
        top1 += is_her
        right += named and is_her
        wrong += named and not is_her
    shares = {"top1": (top1, enrolled), "named_right": (right, enrolled), "named_wrong": (wrong, len(trials))}
    return {name: round(part / max(1, whole), 4) for name, (part, whole) in shares.items()}
