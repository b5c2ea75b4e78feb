"""Scores a detector on simulated scenes that it has not seen, and picks its thresholds there."""

import itertools
from typing import Any

import numpy as np
import torch

from coatprint.arrays import Rng
from coatprint.inference.detector import read_cells, without_repeats
from coatprint.tracking.geometry import Torso, covered, in_view, turn
from coatprint_training.detector.simulated import SIDE, scenes

THRESHOLDS = np.arange(0.3, 0.81, 0.05).round(2).tolist()
WHOLE = 0.85  # A torso less in view than this need not be found, and is no fault if it is.


def evaluate(model: torch.nn.Module, rng: Rng, count: int) -> dict[str, Any]:
    hits: list[tuple[float, bool]] = []  # score, heading right
    false_scores: list[float] = []
    total = 0
    for image, torsos in itertools.islice(scenes(rng), count):
        with torch.no_grad():
            cells = model(torch.from_numpy(image)[None, ..., None])[0].numpy()
        total += sum(in_view(torso, 1) >= WHOLE for torso in torsos)
        for found in without_repeats(read_cells(cells, (SIDE, SIDE), THRESHOLDS[0])):
            true = next((torso for torso in torsos if _overlap(torso, found.torso) >= 0.5), None)
            if true:
                torsos.remove(true)
                if in_view(true, 1) >= WHOLE:
                    hits.append((found.score, abs(turn(true.heading, found.torso.heading)) <= 20))
            elif in_view(found.torso, 1) >= WHOLE:
                false_scores.append(found.score)

    def rates(threshold: float) -> dict[str, float]:
        headings = [right for score, right in hits if score >= threshold]
        claimed = len(headings) + sum(score >= threshold for score in false_scores)
        return {
            "recall": round(len(headings) / max(1, total), 4),
            "precision": round(len(headings) / max(1, claimed), 4),
            "heading_within_20_deg": round(sum(headings) / max(1, len(headings)), 4),
            "f1": round(2 * len(headings) / max(1, total + claimed), 4),
        }

    sure = max(THRESHOLDS, key=lambda threshold: rates(threshold)["f1"])
    return {
        "scored_on": "simulator",
        **rates(sure),
        "thresholds": {"sure_score": sure, "weak_score": sure / 2},
    }


def _overlap(a: Torso, b: Torso) -> float:
    shared = covered(a, b) * a.length * a.width
    return shared / (a.length * a.width + b.length * b.width - shared)
