"""Tries an embedder on tracks that training never saw, and fits its confidence there."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.calibration.fitting import Trial, fit, rates
from coatprint.herd import matching
from coatprint.herd.gallery import NO_LOOK, Gallery
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress
from coatprint.tracking.coat import mean_vector
from coatprint_training.adapt.sample import Sample

Embed = Callable[[Iterable[Image]], Floats]
MAX_TRIALS = 400  # Of each kind.
_DOUBT = 0.01  # The box's own labels may be wrong, so no one answer counts for more than this.


@dataclass(frozen=True)
class Judgement:
    calibration: Calibration
    surprise: float  # The mean negative log of the probability given to the right answer.
    named_right: float
    named_wrong: float


def vectors_of(sample: Sample, looks: Floats, embed: Embed, mirrored: bool = False) -> Floats:
    crops = (
        cv2.cvtColor(np.ascontiguousarray(crop[:: -1 if mirrored else 1]), cv2.COLOR_GRAY2BGR)
        for look in with_progress(looks, "Embedding the stored crops")
        for crop in sample.crops_of(look)
    )
    ends = np.cumsum(np.diff(sample.first)[looks])
    return np.array([mean_vector(each) for each in np.split(embed(crops), ends[:-1])])


def returns(sample: Sample, looks: Floats) -> Floats:
    """Return the held-out looks, among these, of cows that have another."""
    others = np.bincount(sample.cow[looks], minlength=len(sample))[sample.cow[looks]] - 1
    return np.asarray(looks[sample.held_out[looks] & (others > 0)][:MAX_TRIALS])


def judge(
    sample: Sample,
    looks: Floats,
    embed: Embed,
    strangers: Floats,
    start: Calibration,
    in_service: bool = False,
) -> Judgement:
    """Held-out tracks come back to a gallery of all the `looks`, and mirrored ones come as strangers.

    A mirrored coat is a cow of this farm, in its light, whom no model has seen. The surprise is
    always with thresholds fitted here; a model `in_service` names with those that it has.
    """
    vectors = dict(zip(looks, vectors_of(sample, looks, embed), strict=True))
    gallery = Gallery(strangers.shape[1])
    for look, vector in vectors.items():
        gallery.add(str(sample.cow[look]), look + 1, vector)
    known, outsiders = returns(sample, looks), looks[:: math.ceil(len(looks) / MAX_TRIALS)]
    weight = len(known) / len(outsiders) * matching.outsiders(len(gallery.cows)) / len(gallery.cows)

    def unsure(look: int) -> list[int]:
        """Two ids may be one cow, so only those who are surely others compete with her."""
        hers = sample.visit[sample.cow == sample.cow[look]]
        others = {str(cow) for cow in sample.cow[sample.apart[hers].any(axis=0)[sample.visit]]}
        return [row for row, cow in enumerate(gallery.cows) if cow not in others]

    def trials() -> Iterator[Trial]:
        for look in known:
            (row,) = gallery.rows([str(sample.cow[look])])
            similarities = gallery.similarities(vectors[look], without=[look + 1])
            excluded = [each for each in unsure(look) if each != row]
            yield Trial(matching.compare(similarities, strangers @ vectors[look], excluded), row)
        for look, vector in zip(outsiders, vectors_of(sample, outsiders, embed, mirrored=True), strict=True):
            similarities = gallery.similarities(vector)
            similarities[unsure(look)] = NO_LOOK
            yield Trial(matching.compare(similarities, strangers @ vector), None, weight)

    tried = list(trials())
    calibration = fit(tried, start, on_farm=True)
    chances = [matching.probabilities(trial.comparison, calibration) for trial in tried]
    right = [
        1 - each.sum() if trial.row is None else each[trial.row]
        for trial, each in zip(tried, chances, strict=True)
    ]
    surprise = np.average(
        -np.log((_DOUBT + np.array(right)) / (1 + _DOUBT)), weights=[trial.weight for trial in tried]
    )
    shares = rates(tried, start if in_service else calibration)
    return Judgement(calibration, round(float(surprise), 4), shares["named_right"], shares["named_wrong"])
