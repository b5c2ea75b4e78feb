"""The few crops that a track's name rests on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.conditions import Conditions

MARGIN = 1.2  # A crop shows this many times the torso's length and width.
MAX_CROP_PIXELS = 384
ENOUGH_SHOTS = 3
SHOTS_TO_ENROL = 4
MAX_SHOTS = 10


@dataclass(frozen=True, eq=False)
class Shot:
    time: float
    crop: Image  # BGR, head to the right, with its margin.
    vector: Floats
    conditions: Conditions = field(default_factory=Conditions)


@dataclass
class Coat:
    shots: list[Shot] = field(default_factory=list)
    strays: list[Shot] = field(default_factory=list)  # The latest shots, if they show another coat.

    @property
    def vector(self) -> Floats:
        return mean_vector(np.array([shot.vector for shot in self.shots]))

    @property
    def is_wanting(self) -> bool:
        return len(self.shots) < ENOUGH_SHOTS or bool(self.strays)

    @property
    def is_doubtful(self) -> bool:
        return len(self.strays) >= 2

    @property
    def has_changed(self) -> bool:
        """One odd crop is a shadow or a passing head. Three in a row are another cow."""
        return len(self.strays) >= ENOUGH_SHOTS

    def recompute(self, embed: Callable[[Iterable[Image]], Floats]) -> None:
        """Give every shot the vector of another embedder."""
        for shots in (self.shots, self.strays):
            vectors = embed(without_margin(shot.crop) for shot in shots)
            shots[:] = [replace(shot, vector=vector) for shot, vector in zip(shots, vectors, strict=True)]

    def add(self, shot: Shot, same_track: float) -> None:
        """Keep a shot. `same_track` is the least similarity that two crops of one cow have."""
        if self.shots and shot.vector @ self.vector < same_track:
            self.strays = [stray for stray in self.strays if stray.vector @ shot.vector >= same_track] + [
                shot
            ]
            if len(self.strays) > len(self.shots) < ENOUGH_SHOTS:  # It was the first look that was odd.
                self.shots, self.strays = self.strays, []
        else:
            self.shots, self.strays = [*self.shots, shot][-MAX_SHOTS:], []


def mean_vector(vectors: Floats) -> Floats:
    total: Floats = vectors.sum(axis=0)
    return total / max(float(np.linalg.norm(total)), 1e-9)


def without_margin(crop: Image) -> Image:
    top, left = (round(side * (1 - 1 / MARGIN) / 2) for side in crop.shape[:2])
    return crop[top : crop.shape[0] - top, left : crop.shape[1] - left]
