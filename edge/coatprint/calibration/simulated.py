"""Scores an embedder on simulated herds that it has not seen, and calibrates its confidence there."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.calibration.fitting import Trial, as_limit, crowdings, fit, rates
from coatprint.herd import matching
from coatprint.herd.gallery import NO_LOOK
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress
from coatprint.simulation.cow import Cow, random_cow
from coatprint.simulation.portraits import Photographer, is_plain, random_herd
from coatprint.tracking.coat import mean_vector

MAX_STRANGERS = 512
PLAIN_STRANGERS = 2 * matching.NEIGHBOURS
HERD_SIZES = (10, 25, 60, 150)
LOOKS = 4  # The most in a simulated gallery.
# Real cows look more alike to a foreign model than simulated ones do, so its odds are divided by this.
CAUTION = 20
_GROUP = 16  # Cows photographed at once.


@dataclass(frozen=True)
class Calibrated:
    calibration: Calibration
    strangers: Floats
    metrics: dict[str, float | str]

    def strangers_file(self) -> bytes:
        file = io.BytesIO()
        np.save(file, self.strangers.astype(np.float16))
        return file.getvalue()


def calibrate(
    embed: Callable[[Image], Floats], photographer: Photographer, count: int, foreign: bool = False
) -> Calibrated:
    """Fit on half of `count` new cows, and score on the other half. `embed` takes BGR crops.

    A `foreign` model has not learned from the simulator.
    """
    rng = photographer.rng

    def vectors(cows: Sequence[Cow], views: int, doing: str) -> Floats:
        starts = with_progress(range(0, len(cows), _GROUP), f"Embedding simulated {doing}")
        groups = [embed(photographer.crops(cows[start : start + _GROUP], views)) for start in starts]
        return np.concatenate(groups).reshape(len(cows), views, -1)

    unrelated = [
        random_cow(rng, 0 if index < PLAIN_STRANGERS else None) for index in range(min(count, MAX_STRANGERS))
    ]
    strangers = np.array([mean_vector(views) for views in vectors(unrelated, 3, "strangers")])
    views = vectors([cow for cow in random_herd(rng, count) if not is_plain(cow)], 2 * (LOOKS + 1), "herds")
    # A track's crops share their light, dirt and camera, so it is worth only one or two separate views.
    tracks = np.array(
        [[mean_vector(pair[: rng.integers(1, 3)]) for pair in np.split(hers, LOOKS + 1)] for hers in views]
    )
    plain = vectors([random_cow(rng, 0) for _ in range(count // 10)], 1, "plain coats")[:, 0]
    of_plain, of_marked = crowdings(plain, strangers), crowdings(tracks[:, 0], strangers)
    start = Calibration(
        slope=12,
        even_odds=0.4,
        crowding_weight=0.5,
        # Halfway between the least plain-looking plain coats and the plainest-looking marked ones.
        too_plain=as_limit((np.quantile(of_plain, 0.05) + np.quantile(of_marked, 0.95)) / 2),
        same_track=as_limit(np.quantile((views[:, 0] * views[:, 1]).sum(axis=1), 0.05)),
    )
    # A weak model cannot tell plain coats from marked ones, and still needs trials to be held back by.
    if np.mean(of_marked < start.too_plain) > 0.5:
        tracks = tracks[of_marked < start.too_plain]
    half = len(tracks) // 2
    calibration = fit(_trials(rng, tracks[:half], strangers), start)
    calibration.even_odds = round(calibration.even_odds + foreign * math.log(CAUTION) / calibration.slope, 4)
    metrics = rates(_trials(rng, tracks[half:], strangers), calibration)
    return Calibrated(calibration, strangers, {"scored_on": "simulator", **metrics})


def _trials(rng: Rng, tracks: Floats, strangers: Floats) -> list[Trial]:
    """Meet herds of several sizes, and as many strangers as the matcher expects."""
    trials: list[Trial] = []
    for size in HERD_SIZES:
        visitors = size + round(matching.outsiders(size))
        for start in range(0, len(tracks) - visitors + 1, visitors):
            cows = rng.permutation(tracks[start : start + visitors])  # Look-alikes are neighbours, and meet.
            filled = np.arange(LOOKS) < rng.integers(1, LOOKS + 1, (size, 1))
            for row, query in enumerate(cows[:, 0]):
                similarities = np.where(filled, cows[:size, 1:] @ query, NO_LOOK)
                comparison = matching.compare(similarities, strangers @ query)
                trials.append(Trial(comparison, row if row < size else None))
    return trials
