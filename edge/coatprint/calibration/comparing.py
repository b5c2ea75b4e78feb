"""Scores a model on a farm's stored crops, to hold a new one against the old."""

from collections.abc import Iterator

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.calibration.stored import MIN_RETURNS, Sample, View
from coatprint.frame import Still
from coatprint.herd import matching
from coatprint.herd.verdicts import NAME_AT
from coatprint.inference.detector import Detector
from coatprint.inference.manifest import Calibration
from coatprint.progress import with_progress
from coatprint.tracking.coat import MARGIN, mean_vector

MAX_DETECTED = 100
_SHOWN_LENGTH = 0.3  # A torso's share of the picture that a detector is shown.

Hits = dict[int, bool]  # For each look that could be tried.


def found(sample: Sample, detector: Detector) -> Hits:
    """Tell whether the detector finds the torso, and nothing else, in a stored crop laid on a bare floor."""
    looks = with_progress(list(sample.looks)[-MAX_DETECTED:], "Searching the stored crops")
    return {look: _finds(detector, crop) for look in looks for crop in sample.store.crops(look)[:1]}


def _finds(detector: Detector, crop: Image) -> bool:
    width = round(crop.shape[1] / MARGIN / _SHOWN_LENGTH)
    beside, above = (width - crop.shape[1]) // 2, max(0, width * 9 // 16 - crop.shape[0]) // 2
    floor = np.median(np.concatenate([crop[0], crop[-1]]), axis=0).tolist()
    picture = Still(cv2.copyMakeBorder(crop, above, above, beside, beside, cv2.BORDER_CONSTANT, value=floor))
    (detections,) = detector([detector.scale(picture, (_SHOWN_LENGTH, _SHOWN_LENGTH))])
    sure = [each.torso for each in detections if each.score >= detector.spec.sure_score]
    centre = np.array(picture.size) / 2 / picture.size[0]
    return len(sure) == 1 and bool(np.hypot(*(sure[0][:2] - centre)) < _SHOWN_LENGTH / 4)


def ranked_first(view: View) -> Hits:
    """Tell whether each look is nearest to one of her own. This needs no thresholds."""
    return dict(_rankings(view)) if len({view.sample.looks[look] for look in view.vectors}) > 1 else {}


def _rankings(view: View) -> Iterator[tuple[int, bool]]:
    cows = np.array([view.sample.looks[look] for look in view.vectors])
    means = np.array([mean_vector(crops) for crops in view.vectors.values()])
    has_returned = (cows[:, None] == cows).sum(axis=1) > 1
    for index, (look, crops) in enumerate(view.vectors.items()):
        if has_returned[index]:
            similarities = means @ means[index]
            similarities[index] = -1
        elif has_returned.sum() < MIN_RETURNS:  # Her last crop against her first is easy, but all there is.
            similarities = means @ crops[-1]
            similarities[index] = mean_vector(crops[: len(crops) // 2 + 1]) @ crops[-1]
        else:
            continue
        hers = cows == cows[index]
        yield look, bool(similarities[hers].max() > similarities[~hers].max())


def left_alone(view: View, calibration: Calibration) -> Hits:
    """Tell whether each cow, were she a stranger, would be spared the name of one who is surely another."""
    return {
        look: bool(matching.probabilities(trial.comparison, calibration).max() < NAME_AT)
        for look, trial in view.as_strangers.items()
    }


def named(view: View, calibration: Calibration) -> Hits:
    """Tell whether each cow that came back would get her name."""
    return {
        look: bool(matching.probabilities(trial.comparison, calibration)[trial.row] >= NAME_AT)
        and matching.crowding(view.strangers @ mean_vector(view.vectors[look])) < calibration.too_plain
        for look, trial in view.returns.items()
    }
