"""Tries an embedder on tracks that training never saw, and fits its confidence there."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import scipy.stats

from coatprint.arrays import Floats
from coatprint.calibration.fitting import Trial, fit, rates
from coatprint.herd import matching
from coatprint.herd.gallery import NO_LOOK, Gallery
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress
from coatprint.tracking.coat import mean_vector
from coatprint_training.adapt.sample import Sample
from coatprint_training.evaluation.identification import Embed

MAX_TRIALS = 400  # Of each kind.
MAX_MORE_WRONG = 0.01  # A new model's bar is raised, step by step, until it keeps to this.
_RAISE, _RAISES = 0.02, 100
_DOUBT = 0.01  # The box's own labels may be wrong, so no one answer counts for more than this.


@dataclass(frozen=True)
class Judgement:
    calibration: Calibration
    surprise: float  # The mean negative log of the probability given to the right answer.
    named_right: float
    named_wrong: float
    leads: Floats  # For each held-out track; see `_lead`.


def vectors_of(sample: Sample, looks: Floats, embed: Embed, mirrored: bool = False) -> Floats:
    crops = (
        cv2.cvtColor(np.ascontiguousarray(crop[:: -1 if mirrored else 1]), cv2.COLOR_GRAY2BGR)
        for look in with_progress(looks, "Embedding the stored crops")
        for crop in sample.crops_of(look)
    )
    ends = np.cumsum(np.diff(sample.first)[looks])
    return np.array([mean_vector(each) for each in np.split(embed(crops), ends[:-1])])


def returns(sample: Sample, looks: Floats) -> Floats:
    """Return the held-out looks, among these, of cows that have another visit."""
    return np.asarray(looks[sample.held_out[looks] & _came_twice(sample, looks)][:MAX_TRIALS])


def singles(sample: Sample, looks: Floats) -> Floats:
    """Return the held-out looks that the box matched with no other visit, though some could be hers."""
    alone = looks[sample.held_out[looks] & ~_came_twice(sample, looks)]
    may_be_hers = ~sample.apart[np.ix_(sample.visit[alone], sample.visit[looks])]
    may_be_hers &= sample.cow[alone][:, None] != sample.cow[looks]
    return np.asarray(alone[may_be_hers.any(axis=1)][:MAX_TRIALS])


def _came_twice(sample: Sample, looks: Floats) -> Floats:
    cow, visit = sample.cow[looks], sample.visit[looks]
    return np.asarray(np.bincount(cow)[cow] > np.bincount(visit)[visit])


def judge(
    sample: Sample,
    looks: Floats,
    embed: Embed,
    strangers: Floats,
    start: Calibration,
    rival: Judgement | None,
) -> Judgement:
    """Held-out tracks come back to a gallery of all the `looks`, and mirrored ones come as strangers.

    A mirrored coat is a cow of this farm, in its light, whom no model has seen. The surprise is always with
    thresholds fitted here. The model in service, which has no `rival`, names with those that it has.
    """
    tried = _trials(sample, looks, embed, strangers)
    calibration = fit(tried, start, on_farm=True)
    if rival:
        allowed = rival.named_wrong + max(MAX_MORE_WRONG, 1.5 / len(tried))
        calibration = _raised(calibration, tried, allowed)
    chances = [matching.probabilities(trial.comparison, calibration) for trial in tried]
    right = [
        1 - each.sum() if trial.row is None else each[trial.row]
        for trial, each in zip(tried, chances, strict=True)
    ]
    surprise = np.average(
        -np.log((_DOUBT + np.array(right)) / (1 + _DOUBT)), weights=[trial.weight for trial in tried]
    )
    shares = rates(tried, calibration if rival else start)
    leads = np.array([_lead(trial.comparison, trial.row) for trial in tried if trial.row is not None])
    return Judgement(
        calibration, round(float(surprise), 4), shares["named_right"], shares["named_wrong"], leads
    )


def _raised(calibration: Calibration, tried: list[Trial], allowed: float) -> Calibration:
    for _ in range(_RAISES):
        if rates(tried, calibration)["named_wrong"] <= allowed:
            break
        calibration = calibration.model_copy(update={"even_odds": round(calibration.even_odds + _RAISE, 4)})
    return calibration


def _lead(comparison: matching.Comparison, row: int) -> float:
    """Return how far her cow is ahead of the next best, in standard deviations of the other cows."""
    best = comparison.similarities.max(axis=1)
    others = best[comparison.possible & (best > NO_LOOK) & (np.arange(len(best)) != row)]
    return float((best[row] - others.max()) / (others.std() + 1e-3)) if len(others) > 2 else 0.0


def luck(before: Judgement, after: Judgement) -> float:
    """Return the chance that a model which is no better gains this much lead, track by track."""
    if not (gains := after.leads - before.leads).any():
        return 1.0
    return round(float(scipy.stats.wilcoxon(gains, alternative="greater").pvalue), 4)


def _trials(sample: Sample, looks: Floats, embed: Embed, strangers: Floats) -> list[Trial]:
    """The tracks that the old model knew again would alone always favour it, so the others are tried too.

    Each of those is taken for the nearest cow that she could be, and competes with those that she cannot.
    """
    vectors = dict(zip(looks, vectors_of(sample, looks, embed), strict=True))
    gallery = Gallery(strangers.shape[1])
    for look, vector in vectors.items():
        gallery.add(str(sample.cow[look]), look + 1, vector)

    def compare(look: int) -> tuple[Floats, list[int]]:
        """Return her similarities to other visits, and the ids that she may be: two ids may be one cow."""
        similarities = gallery.similarities(
            vectors[look], looks[sample.visit[looks] == sample.visit[look]] + 1
        )
        hers = sample.visit[sample.cow == sample.cow[look]]
        others = {str(cow) for cow in sample.cow[sample.apart[hers].any(axis=0)[sample.visit]]}
        rows = [row for row, cow in enumerate(gallery.cows) if cow not in others]
        return similarities, sorted(rows, key=lambda row: -similarities[row].max())

    def returning(look: int, is_known: bool) -> Trial:
        similarities, unsure = compare(look)
        row = gallery.rows([str(sample.cow[look])])[0] if is_known else unsure[0]
        excluded = [each for each in unsure if each != row]
        return Trial(matching.compare(similarities, strangers @ vectors[look], excluded), row)

    trials = [returning(look, True) for look in returns(sample, looks)]
    trials += [returning(look, False) for look in singles(sample, looks)]
    outsiders, cows = looks[:: math.ceil(len(looks) / MAX_TRIALS)], len(gallery.cows)
    weight = len(trials) / len(outsiders) * matching.outsiders(cows) / cows
    for look, vector in zip(outsiders, vectors_of(sample, outsiders, embed, mirrored=True), strict=True):
        similarities = gallery.similarities(vector)
        # A coat may be nearly its own mirror image, so her id and its likeliest double stay out.
        similarities[gallery.rows([str(sample.cow[look])]) + compare(look)[1][:2]] = NO_LOOK
        trials.append(Trial(matching.compare(similarities, strangers @ vector), None, weight))
    return trials
