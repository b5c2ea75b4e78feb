"""Scores a detector against labels: COCO's mAP and mAR on rotated boxes, and what a box would report."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from coatprint.tracking.geometry import Detection, Torso, covered, in_view, turn
from coatprint_training.data.frames import Label

THRESHOLDS = np.arange(0.3, 0.81, 0.05).round(2).tolist()
WHOLE = 0.85  # A torso less in view than this need not be found, and is no fault if it is.
EDGE = 0.005  # An upright box is cut at the picture's edge, so one this near it is of a cow that is cut too.
HIT_IOU = 0.5


@dataclass
class Scene:
    labels: Sequence[Label]
    found: Sequence[Detection]
    aspect: float

    def __post_init__(self) -> None:
        """Leave out the ignored boxes, and what was found in them that is no marked cow."""
        ignored = [torso for torso, kind in self.labels if kind == "ignored"]
        self.labels = [label for label in self.labels if label.kind != "ignored"]
        if ignored:
            self.found = [
                found
                for found, label in matches(self)
                if label or all(covered(found.torso, each) < HIT_IOU for each in ignored)
            ]


def overlap(a: Torso, b: Torso) -> float:
    shared = covered(a, b) * a.length * a.width
    return shared / (a.length * a.width + b.length * b.width - shared)


def is_whole(torso: Torso, upright: bool, aspect: float) -> bool:
    if not upright:
        return in_view(torso, aspect) >= WHOLE
    corners = torso.corners() / (1, aspect)
    return bool(corners.min() > EDGE and corners.max() < 1 - EDGE)


def matches(scene: Scene) -> list[tuple[Detection, Label | None]]:
    """Pair each detection, best first, with the free label that it overlaps most."""
    free, pairs = list(scene.labels), []
    for found in sorted(scene.found, key=lambda each: -each.score):
        label = max(free, key=lambda each: overlap(each.torso, found.torso), default=None)
        if label and overlap(label.torso, found.torso) >= HIT_IOU:
            free.remove(label)
        else:
            label = None
        pairs.append((found, label))
    return pairs


class Tally:
    """Recall, precision and headings of whole cows, at any score."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        self._hits: list[tuple[Detection, Label]] = []
        self._false_scores: list[float] = []
        self._total = 0
        for scene in scenes:
            self._total += sum(
                is_whole(torso, kind == "upright", scene.aspect) for torso, kind in scene.labels
            )
            for found, label in matches(scene):
                if label is None and is_whole(found.torso, found.upright, scene.aspect):
                    self._false_scores.append(found.score)
                elif label and is_whole(label.torso, label.kind == "upright", scene.aspect):
                    self._hits.append((found, label))

    def rates(self, threshold: float) -> dict[str, float]:
        hits = [(found, label) for found, label in self._hits if found.score >= threshold]
        claimed = len(hits) + sum(score >= threshold for score in self._false_scores)
        rates = {
            "recall": len(hits) / max(1, self._total),
            "precision": len(hits) / max(1, claimed),
            "f1": 2 * len(hits) / max(1, self._total + claimed),
        }
        turns = [(kind, turn(torso.heading, found.torso.heading)) for found, (torso, kind) in hits]
        if headings := [abs(degrees) for kind, degrees in turns if kind == "headed"]:
            rates["heading_error_deg"] = float(np.mean(headings))
            rates["heading_within_20_deg"] = float(np.mean(np.array(headings) <= 20))
        if axes := [abs(turn(0, 2 * degrees)) / 2 for kind, degrees in turns if kind != "upright"]:
            rates["axis_error_deg"] = float(np.mean(axes))
        return {name: round(float(value), 4) for name, value in rates.items()}

    def best_threshold(self) -> float:
        """Of those that are equally good, the middle one."""
        scores = [self.rates(each)["f1"] for each in THRESHOLDS]
        best = [each for each, score in zip(THRESHOLDS, scores, strict=True) if score == max(scores)]
        return float(best[(len(best) - 1) // 2])


class _RotatedEval(COCOeval):  # type: ignore[misc]
    def computeIoU(self, image: int, category: int) -> Any:
        found = sorted(self._dts[image, category], key=lambda each: -each["score"])[: self.params.maxDets[-1]]
        truths = self._gts[image, category]
        return np.array([[overlap(a["torso"], b["torso"]) for b in truths] for a in found]) if truths else []


def mean_precision(scenes: Sequence[Scene]) -> dict[str, float]:
    """Every label counts here, also of a cow that is cut off."""
    sets = []
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints each step.
        for of_truth in (True, False):
            boxes = [
                {"image_id": index, "torso": each.torso, "score": getattr(each, "score", 1)}
                for index, scene in enumerate(scenes)
                for each in (scene.labels if of_truth else scene.found)
            ]
            sets.append(coco := COCO())
            coco.dataset = {
                "images": [{"id": index} for index in range(len(scenes))],
                "categories": [{"id": 1}],
                "annotations": [
                    box | {"id": number, "category_id": 1, "area": 1, "iscrowd": 0}
                    for number, box in enumerate(boxes, 1)
                ],
            }
            coco.createIndex()
        evaluation = _RotatedEval(*sets, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    names = {"map": 0, "map_50": 1, "map_75": 2, "mar": 8}
    return {name: round(max(0.0, float(evaluation.stats[index])), 4) for name, index in names.items()}
