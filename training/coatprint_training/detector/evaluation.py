"""Runs a detector that is still in torch as a box would run it, and reports on it."""

import itertools
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import Still
from coatprint.inference.detector import Detector
from coatprint.inference.manifest import DetectorSpec
from coatprint.inference.runner import Runner, shape_ranges
from coatprint.pictures import read_picture
from coatprint.tracking.geometry import Detection, Torso, resize
from coatprint_training import distributed
from coatprint_training.architectures import Network, input_of, outputs_of
from coatprint_training.data.frames import Label, Marked
from coatprint_training.detector.loss import TORSO_PIXELS
from coatprint_training.detector.scoring import THRESHOLDS, Scene, Tally, matches
from coatprint_training.detector.simulated import scenes
from coatprint_training.report import Report
from coatprint_training.teacher.model import Teacher

LOWEST_SCORE = 0.05  # As for COCO's mAP.
DRAWN = 12
_RED, BLUE, YELLOW = (0, 0, 255), (255, 140, 0), (0, 255, 255)


class _InTorch(Runner):
    def __init__(self, model: Network, quick: bool) -> None:
        super().__init__("torch", shape_ranges(input_of(model)), on_gpu=False)
        self._model, self._quick = model, quick

    def run_batch(self, batch: Image, profile: int = 0) -> Floats:
        return outputs_of(self._model, batch, self._quick)


def in_torch(model: Network, weak_score: float = LOWEST_SCORE, quick: bool = False) -> Detector:
    """A `quick` one runs in mixed precision."""
    spec = DetectorSpec.model_construct(**model.manifest_fields, weak_score=weak_score)
    return Detector(spec, _InTorch(model.to(distributed.device()), quick))


def search(detector: Detector, frames: Iterable[Marked], torso_length: float) -> list[Scene]:
    """`torso_length` is for the frames that have none of their own."""

    def found(frame: Marked) -> list[Detection]:
        picture = Still(read_picture(str(frame.path)))
        return detector([detector.scale(picture, frame.torso_length or (torso_length, torso_length))])[0]

    return [Scene(frame.labels, found(frame), frame.size[1] / frame.size[0]) for frame in frames]


def on_the_simulator(model: Network, rng: Rng, count: int) -> dict[str, Any]:
    """Return metrics and thresholds from scenes that training has not seen."""
    detector = in_torch(model, THRESHOLDS[0], quick=isinstance(model, Teacher))
    drawn = scenes(rng, model.manifest_fields["torso_pixels"] / TORSO_PIXELS, detector.spec.colour == "bgr")
    tally = Tally(
        [
            Scene([Label(torso, "headed") for torso in torsos], detector([[image]])[0], 1)
            for image, torsos in itertools.islice(drawn, count)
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
        for torso, kind in frames[index].cows:
            draw(image, torso, kind == "headed", _RED)
        for detection, label in pairs[index]:
            draw(image, detection.torso, detection.head_certainty > 0.5, BLUE if label else YELLOW)
        report.picture(image)


def draw(image: Image, torso: Torso, headed: bool, colour: tuple[int, int, int]) -> None:
    box = torso.scaled(image.shape[1])
    nose = np.add(box[:2], np.multiply(box.direction(), box.length / 2))
    lines = [box.corners(), *([np.array([box[:2], nose])] if headed else [])]
    cv2.polylines(image, [line.round().astype(np.int32) for line in lines], True, colour, 2)
