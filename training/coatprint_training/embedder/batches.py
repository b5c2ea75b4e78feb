"""Batches of real crops for an embedder: who is in them, and how each crop is disguised."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input
from coatprint.tracking.geometry import Size, resize
from coatprint_training.data.crops import CropSet
from coatprint_training.embedder import simulated
from coatprint_training.runs import Settings

CROPS_A_COW_A_DAY = 150  # With the day's cows, this sets the length of a self-supervised epoch.
VIEWS = 4  # Of one pseudo-label in a batch.
SIMULATED_SHARE = 0.75  # So many simulated crops go with each real one, and keep a model fit for other cows.


def pseudo_labels(crops: CropSet) -> list[list[Floats]]:
    """Return each day's tracklets. A cow's name only joins her crops within a day, and is then forgotten."""
    days: dict[int, list[Floats]] = {}
    for tracklet in crops.groups("day", "cow"):
        days.setdefault(int(crops["day"][tracklet[0]]), []).append(tracklet)
    return [days[day] for day in sorted(days) if len(days[day]) > 1]


def epoch_steps(crops: CropSet, settings: Settings) -> int:
    if settings.method != "self-supervised":
        return math.ceil(len(crops) / settings.batch)
    return math.ceil(statistics.fmean(map(len, pseudo_labels(crops))) * CROPS_A_COW_A_DAY / settings.batch)


@dataclass(frozen=True)
class Batches:
    crops: CropSet
    settings: Settings
    fed: Input

    def __call__(self, rng: Rng, steps: Iterator[int]) -> Iterator[Sequence[Floats]]:
        """Yield crops and labels, and in the default recipe simulated crops and their labels too."""
        settings = self.settings
        plain = settings.recipe == "paper" or settings.method == "classifier"
        replay = None if plain else simulated.batches(rng, steps, round(settings.batch * SIMULATED_SHARE))
        by_cow, days = self.crops.groups("cow"), pseudo_labels(self.crops)
        epoch = epoch_steps(self.crops, settings) if plain else 1
        for step in steps:
            if settings.method == "self-supervised":
                groups = days[step // epoch % len(days)]
                order = rng.permutation(len(groups))
                chosen = np.resize(order[: math.ceil(settings.batch / VIEWS)], settings.batch)
                labels, count = chosen, len(groups)
            else:  # Each cow is as likely as any other, however many crops she has.
                groups, chosen = by_cow, rng.integers(len(by_cow), size=settings.batch)
                labels, count = self.crops["cow"][[groups[each][0] for each in chosen]], len(self.crops.cows)
            pictures = [self.crops.picture(rng.choice(groups[each])) for each in chosen]
            if not plain:
                # A mirrored coat is another cow, which doubles the herd.
                mirrored = (rng.random(count) < 0.35)[labels] & (not settings.unaligned)
                pictures = [
                    each[::-1] if flip else each for each, flip in zip(pictures, mirrored, strict=True)
                ]
                pictures = [disguised(rng, each, settings.unaligned) for each in pictures]
                labels = labels + count * mirrored
            real = np.stack([fitted(self.fed, each) for each in pictures]), labels.astype(np.int64)
            yield (*real, *next(replay)) if replay else real


def disguised(rng: Rng, crop: Image, any_heading: bool, size: Size | None = None) -> Image:
    """Cut, light and blur a crop as another camera might have. It is never mirrored."""
    width, height = size = size or ((128, 128) if any_heading else (128, 64))
    turn = rng.uniform(0, 360) if any_heading else rng.normal(0, 2.5)
    warp = cv2.getRotationMatrix2D((0, 0), turn, 1)
    warp[:, :2] = warp[:, :2] @ (np.diag(np.exp(rng.normal(0, 0.05, 2))) + rng.normal(0, 0.012, (2, 2)))
    centre = np.array(size) / 2
    warp[:, 2] = centre - warp[:, :2] @ centre + rng.normal(0, 0.025, 2) * size
    image = cv2.warpAffine(
        resize(np.ascontiguousarray(crop), size), warp, size, borderMode=cv2.BORDER_REPLICATE
    )
    light = cv2.resize(np.exp(rng.normal(rng.normal(0, 0.15), 0.1, (2, 4))), size)
    levels: Floats = (image / 255) ** math.exp(rng.normal(0, 0.18)) * light[..., None]
    if rng.random() < 0.25:
        levels = cv2.GaussianBlur(levels, (0, 0), rng.uniform(0.5, 1.6))
    if rng.random() < 0.2:  # A rail.
        top, bottom = ((int(rng.integers(width)), y) for y in (0, height))
        cv2.line(levels, top, bottom, (rng.random(),) * 3, int(rng.integers(2, 7)))
    levels += rng.normal(0, rng.uniform(0, 0.02), (height, width, 1))
    return np.asarray(np.clip(levels * 255, 0, 255), np.uint8)
