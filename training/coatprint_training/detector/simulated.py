"""Batches of simulated scenes for the detector."""

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.frame import as_grey
from coatprint.simulation.camera import retoned
from coatprint.simulation.cow import random_cow
from coatprint.simulation.stills import random_scene
from coatprint.tracking.geometry import Torso
from coatprint_training.data.frames import Label
from coatprint_training.data.textures import open_textures
from coatprint_training.detector.loss import TORSO_PIXELS, targets

SIDE = 160
OVERSAMPLING = 1.25  # Real frames are scaled down too, which smooths their edges.


def scenes(rng: Rng, scale: float = 1, colour: bool = False) -> Iterator[tuple[Image, list[Torso]]]:
    textures, herd = open_textures(), deque((random_cow(rng) for _ in range(8)), maxlen=200)
    side, size = round(SIDE * scale * OVERSAMPLING), (round(SIDE * scale),) * 2
    while True:
        herd.append(random_cow(rng, 0 if rng.random() < 0.08 else None))
        image, torsos = random_scene(rng, (side, side), TORSO_PIXELS * scale * OVERSAMPLING, textures, herd)
        yield cv2.resize(image if colour else as_grey(image), size, interpolation=cv2.INTER_AREA), torsos


def batches(rng: Rng, _steps: Iterator[int], size: int, uses: int = 3) -> Iterator[tuple[Floats, Floats]]:
    """Each scene is shown about `uses` times, in several guises."""
    fresh = scenes(rng)
    recent = deque((next(fresh) for _ in range(size)), maxlen=3000)
    while True:
        recent.extend(next(fresh) for _ in range(-(-size // uses)))
        chosen = [disguised(rng, *recent[index]) for index in rng.choice(len(recent), size, replace=False)]
        images, wanted = _stacked(chosen)
        yield images[..., None], wanted


def colour_batches(
    rng: Rng, _steps: Iterator[int], size: int, scale: float
) -> Iterator[tuple[Floats, Floats]]:
    """For the teacher: each scene once, `scale` times as large, with the same targets."""
    fresh = scenes(rng, scale, colour=True)
    while True:
        yield _stacked([next(fresh) for _ in range(size)])


def _stacked(chosen: list[tuple[Image, list[Torso]]]) -> tuple[Floats, Floats]:
    wanted = [targets([Label(each, "headed") for each in torsos], (SIDE, SIDE)) for _, torsos in chosen]
    return np.stack([image for image, _ in chosen]), np.stack(wanted)


def disguised(rng: Rng, image: Image, torsos: list[Torso]) -> tuple[Image, list[Torso]]:
    """Turn or mirror a square picture, and change its tone curve."""
    if rng.random() < 0.5:
        image, torsos = image[:, ::-1], [t._replace(x=1 - t.x, heading=180 - t.heading) for t in torsos]
    if rng.random() < 0.5:
        image, torsos = image[::-1], [t._replace(y=1 - t.y, heading=-t.heading) for t in torsos]
    if rng.random() < 0.5:
        image, torsos = image.T, [t._replace(x=t.y, y=t.x, heading=90 - t.heading) for t in torsos]
    return retoned(rng, image), torsos
