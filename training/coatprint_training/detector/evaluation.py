"""Runs a detector that is still in torch as a box would run it, and reports on it."""

import itertools
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import Still
from coatprint.inference.detector import Detector, read_cells, without_repeats
from coatprint.inference.manifest import DetectorSpec
from coatprint.inference.runner import Runner, shape_ranges
from coatprint.pictures import read_picture
from coatprint.tracking.geometry import Torso, resize
from coatprint_training.architectures import Network, input_of, outputs_of
from coatprint_training.data.frames import Label, Marked
from coatprint_training.detector.scoring import THRESHOLDS, Scene, Tally, matches
from coatprint_training.detector.simulated import SIDE, scenes
from coatprint_training.report import Report

LOWEST_SCORE = 0.05  # As for COCO's mAP.
DRAWN = 12
_RED, _BLUE, _YELLOW = (0, 0, 255), (255, 140, 0), (0, 255, 255)


class _InTorch(Runner):
    def __init__(self, model: Network) -> None:
        super().__init__("torch", shape_ranges(input_of(model)), on_gpu=False)
        self._model = model

    def run_batch(self, batch: Image, profile: int = 0) -> Floats:
        return outputs_of(self._model, batch)


def search(model: Network, frames: Iterable[Marked], torso_length: float) -> list[Scene]:
    detector = Detector(
        DetectorSpec.model_construct(**model.manifest_fields, weak_score=LOWEST_SCORE), _InTorch(model)
    )
    return [
        Scene(
            frame.labels,
            detector([detector.scale(Still(read_picture(str(frame.path))), (torso_length, torso_length))])[0],
            frame.size[1] / frame.size[0],
        )
        for frame in frames
    ]


def on_the_simulator(model: Network, rng: Rng, count: int) -> dict[str, Any]:
    """Return metrics and thresholds from scenes that training has not seen."""
    tally = Tally(
        [
            Scene(
                [Label(torso, "headed") for torso in torsos],
                without_repeats(
                    read_cells(outputs_of(model, image[None, ..., None])[0], (SIDE, SIDE), THRESHOLDS[0])
                ),
                1,
            )
            for image, torsos in itertools.islice(scenes(rng), count)
        ]
    )
    return {
        "scored_on": "simulator",
        **tally.rates(tally.best_threshold()),
        **thresholds(tally.best_threshold()),
    }


def thresholds(sure: float) -> dict[str, Any]:
    return {"thresholds": {"sure_score": sure, "weak_score": sure / 2}}


def draw_examples(report: Report, frames: list[Marked], found: list[Scene], sure: float) -> None:
    """Half are the pictures with most mistakes, and half are spread over the rest."""
    report.heading("Examples")
    report.text("Labels are red, hits blue and false finds yellow. A line points to the head.")
    pairs = [[pair for pair in matches(scene) if pair[0].score >= sure] for scene in found]
    mistakes = [
        len(scene.labels) + sum(-1 if label else 1 for _, label in each)
        for scene, each in zip(found, pairs, strict=True)
    ]
    order = np.argsort(mistakes, kind="stable")[::-1].tolist()
    rest = order[DRAWN // 2 :]
    for index in order[: DRAWN // 2] + rest[:: max(1, len(rest) * 2 // DRAWN)][: DRAWN // 2]:
        image = resize(read_picture(str(frames[index].path)), (512, max(1, round(512 * found[index].aspect))))
        for torso, kind in frames[index].labels:
            _draw(image, torso, kind == "headed", _RED)
        for detection, label in pairs[index]:
            _draw(image, detection.torso, detection.head_certainty > 0.5, _BLUE if label else _YELLOW)
        report.picture(image)


def _draw(image: Image, torso: Torso, headed: bool, colour: tuple[int, int, int]) -> None:
    box = torso.scaled(image.shape[1])
    nose = np.add(box[:2], np.multiply(box.direction(), box.length / 2))
    lines = [box.corners(), *([np.array([box[:2], nose])] if headed else [])]
    cv2.polylines(image, [line.round().astype(np.int32) for line in lines], True, colour, 2)
