"""Compares and calibrates models on a farm's stored crops. Their labels are the box's own, not a person's."""

import logging
from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.calibration.fitting import Trial, as_limit, fit
from coatprint.frame import Still
from coatprint.herd import matching
from coatprint.herd.gallery import MAX_LOOKS, NO_LOOK, Gallery
from coatprint.herd.store import HerdStore
from coatprint.inference.detector import Detector
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress
from coatprint.tracking.coat import MARGIN, mean_vector

log = logging.getLogger(__name__)

MAX_COWS, MAX_QUERIES, MAX_DETECTED = 200, 400, 100
MIN_COMPARED, MIN_TRIALS = 3, 30
_SHOWN_LENGTH = 0.3  # A torso's share of the picture that a detector is shown.

Vectors = Mapping[int, Floats]  # For each look, those of its crops.


class Sample:
    """The latest named looks of the cows that were seen last, and which of those cows have met."""

    def __init__(self, store: HerdStore) -> None:
        self.store = store
        self.looks = store.named_looks(MAX_COWS, MAX_LOOKS)  # Each one's cow, oldest first.
        self.met = {cow: store.ever_met(cow) for cow in set(self.looks.values())}


def compare_detectors(sample: Sample, *detectors: Detector) -> tuple[int, float, float]:
    """Return how many crops were tried, and in what share of them each detector finds the torso."""
    crops = [crop for look in list(sample.looks)[-MAX_DETECTED:] for crop in sample.store.crops(look)[:1]]
    if len(crops) < MIN_COMPARED:
        return 0, 0, 0
    old, new = np.mean(
        [[_finds(each, crop) for each in detectors] for crop in with_progress(crops, "Comparing detectors")],
        axis=0,
    )
    return len(crops), old, new


def _finds(detector: Detector, crop: Image) -> bool:
    width = round(crop.shape[1] / MARGIN / _SHOWN_LENGTH)
    beside, above = (width - crop.shape[1]) // 2, max(0, width * 9 // 16 - crop.shape[0]) // 2
    floor = np.median(np.concatenate([crop[0], crop[-1]]), axis=0).tolist()
    picture = Still(cv2.copyMakeBorder(crop, above, above, beside, beside, cv2.BORDER_CONSTANT, value=floor))
    (found,) = detector([detector.scale(picture, (_SHOWN_LENGTH, _SHOWN_LENGTH))])
    sure = [each.torso for each in found if each.score >= detector.spec.sure_score]
    centre = np.array(picture.size) / 2 / picture.size[0]
    return len(sure) == 1 and bool(np.hypot(*(sure[0][:2] - centre)) < _SHOWN_LENGTH / 4)


def compare_embedders(sample: Sample, old: Vectors, new: Vectors) -> tuple[int, float, float]:
    """Return how many looks were tried, and for what share of them each embedder ranks her own cow first."""
    looks = {look: cow for look, cow in sample.looks.items() if look in old and look in new}
    if len(set(looks.values())) < MIN_COMPARED:
        return 0, 0, 0
    shares = [_ranked_first(looks, vectors) for vectors in (old, new)]
    return len(shares[0]), float(np.mean(shares[0])), float(np.mean(shares[1]))


def _ranked_first(looks: Mapping[int, str], vectors: Vectors) -> list[bool]:
    cows = np.array(list(looks.values()))
    means = np.array([mean_vector(vectors[look]) for look in looks])
    is_alone = (cows[:, None] == cows).sum(axis=1) == 1
    hits = []
    # Telling a track from itself is far easier, so that is tried only while few cows have come back.
    for index, look in enumerate(looks):
        if is_alone[index] and (~is_alone).sum() >= MIN_TRIALS:
            continue
        similarities = means @ means[index]
        similarities[index] = -1
        if is_alone[index]:
            similarities = means @ vectors[look][-1]
            similarities[index] = vectors[look][0] @ vectors[look][-1]
        hers = cows == cows[index]
        hits.append(bool(similarities[hers].max() > similarities[~hers].max()))
    return hits


def calibrate(sample: Sample, vectors: Vectors, strangers: Floats, start: Calibration) -> Calibration:
    """Return `start`, moved as far as the farm's crops give reason to."""
    trials = list(_trials(sample, vectors, strangers))
    if sum(trial.row is not None for trial in trials) < MIN_TRIALS:
        log.info("Too few cows have been seen twice to calibrate on, so the bundle's thresholds stand.")
        return start
    log.info("Calibrating on %d stored sightings.", len(vectors))
    alike = [each[-1] @ mean_vector(each[:-1]) for each in vectors.values() if len(each) > 1]
    same_track = min(start.same_track, as_limit(float(np.quantile(alike, 0.01))))
    return fit(trials, start.model_copy(update={"same_track": same_track}), anchored=True)


def _trials(sample: Sample, vectors: Vectors, strangers: Floats) -> Iterator[Trial]:
    """Match each look against her own earlier ones, and as a stranger.

    Two ids may be one cow, so only cows that she has been seen together with count as others.
    """
    looks = [(look, cow, mean_vector(vectors[look])) for look, cow in sample.looks.items() if look in vectors]
    gallery = Gallery(strangers.shape[1])
    for look, cow, vector in looks:
        gallery.add(cow, look, vector)
    for look, cow, vector in looks[-MAX_QUERIES:]:
        similarities, row = gallery.similarities(vector), gallery.row(cow)
        unsure = [
            index for index, other in enumerate(gallery.cows) if other != cow and other not in sample.met[cow]
        ]
        others = len(gallery.cows) - len(unsure) - 1
        outsiders = matching.STRANGERS + matching.STRANGERS_PER_COW * len(gallery.cows)
        if not others:
            continue
        hers = list(gallery.looks(cow))
        if len(hers) > 1:
            similarities[row, hers.index(look)] = NO_LOOK
            yield Trial(
                matching.compare(similarities, strangers @ vector, unsure), row, (others + 1) / outsiders
            )
        without_her = np.delete(similarities, row, axis=0)
        yield Trial(
            matching.compare(without_her, strangers @ vector, [each - (each > row) for each in unsure]), None
        )
