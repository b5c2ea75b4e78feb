"""Calibrates an embedder on a farm's stored crops. Their labels are the box's own, not a person's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.calibration.fitting import Trial, as_limit, constants, fit, with_constants
from coatprint.herd import matching
from coatprint.herd.gallery import MAX_LOOKS, NO_LOOK, Gallery
from coatprint.herd.store import HerdStore
from coatprint.inference.manifest import Calibration
from coatprint.tracking.coat import mean_vector

MAX_COWS, MAX_QUERIES, MIN_RETURNS = 200, 400, 30


class Sample:
    """The latest named looks of the cows that were seen last, and which of those cows have met."""

    def __init__(self, store: HerdStore) -> None:
        self.store = store
        self.looks = store.named_looks(MAX_COWS, MAX_LOOKS)  # Each one's cow, oldest first.
        self.met = {cow: store.ever_met(cow) for cow in set(self.looks.values())}


@dataclass
class View:
    """The sample as one embedder sees it."""

    sample: Sample
    vectors: Mapping[int, Floats]  # For each look, those of its crops.
    strangers: Floats
    calibration: Calibration

    def __post_init__(self) -> None:
        trials = list(self._trials())
        self.trials = [trial for _, trial in trials]
        self.returns = {look: trial for look, trial in trials if trial.row is not None}
        self.as_strangers = {look: trial for look, trial in trials if trial.row is None}

    def _trials(self) -> Iterator[tuple[int, Trial]]:
        """Match each look against her other looks, and then as a stranger.

        Two ids may be one cow, so only cows that she has been seen together with count as others.
        """
        looks = [(look, self.sample.looks[look], mean_vector(each)) for look, each in self.vectors.items()]
        gallery = Gallery(self.strangers.shape[1])
        for look, cow, vector in looks:
            gallery.add(cow, look, vector)
        outsiders = matching.outsiders(len(gallery.cows))
        for look, cow, vector in looks[-MAX_QUERIES:]:
            similarities, to_strangers = gallery.similarities(vector), self.strangers @ vector
            row, hers, sure = gallery.rows([cow])[0], list(gallery.looks(cow)), {cow, *self.sample.met[cow]}
            unsure = [index for index, other in enumerate(gallery.cows) if other not in sure]
            if (possible := len(gallery.cows) - len(unsure)) == 1:
                continue
            without_her = np.delete(similarities, row, axis=0), to_strangers
            yield look, Trial(matching.compare(*without_her, [each - (each > row) for each in unsure]), None)
            if len(hers) > 1:
                similarities[row, hers.index(look)] = NO_LOOK
                yield (
                    look,
                    Trial(matching.compare(similarities, to_strangers, unsure), row, possible / outsiders),
                )

    def fitted(self) -> Floats:
        return constants(fit(self.trials, self.calibration, on_farm=True))


def calibrate(new: View, old: View | None) -> Calibration | None:
    """Return the new embedder's calibration, moved as far as the crops give reason to; None if too few."""
    if len(new.returns) < MIN_RETURNS:
        return None
    fitted = new.fitted()
    if old:
        # Only the returns that the old embedder found easy have a label, which makes any fit too strict.
        # Its own fit shows by how much, and the new one shares that as far as it finds the same ones easy.
        both = [look for look in new.returns if look in old.returns]
        ease = [[_ease(view.returns[look]) for look in both] for view in (old, new)]
        shared = np.corrcoef(ease).min() if np.ptp(ease, axis=1).all() else 0
        fitted -= max(0, shared) * (old.fitted() - constants(old.calibration))
    alike = [each[-1] @ mean_vector(each[:-1]) for each in new.vectors.values() if len(each) > 1]
    same_track = min(new.calibration.same_track, as_limit(float(np.quantile(alike or [1], 0.01))))
    return with_constants(new.calibration, fitted).model_copy(update={"same_track": same_track})


def _ease(trial: Trial) -> float:
    return float(trial.comparison.similarities[trial.row].max())
