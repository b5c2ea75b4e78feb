"""Films a herd walking under a camera, with the truth about every frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation import barn
from coatprint.simulation.body import Look, Pose, Sprite, draw_cow, paste, placement, random_look
from coatprint.simulation.camera import Sensor, photograph
from coatprint.simulation.cow import Cow
from coatprint.simulation.noise import flat, fractal, shade, tint
from coatprint.tracking.geometry import Torso

GAIT_PHASES = 8
RUN_UP = 1.3  # Torso lengths outside the picture at which a cow starts and ends.
SPACING = 1.9  # Torso lengths between two cows in one file.


@dataclass(frozen=True)
class Lane:
    """A camera and what is under it. Distances are in torso lengths."""

    size: tuple[int, int] = (640, 360)
    fps: int = 10
    torso_length: float = 0.22  # A share of the picture's width.
    heading: float = 0.0
    files: int = 1  # Of cows, side by side.
    speed: float = 1.0
    halt: float = 0.0  # Seconds for which the queue stops, half way.
    tilt: float = 0.0  # How much a cow grows from the centre to the exit.
    infrared: bool = False
    herdsman: bool = False  # Someone walks behind the last cow.
    seed: int = 0  # Of the floor and rails.


@dataclass
class _Walker:
    cow: Cow
    pose: Pose
    look: Look
    behind: float
    aside: float
    sprites: dict[int, Sprite]

    def sprite(self, along: float, pixels: float) -> Sprite:
        phase = round(along * GAIT_PHASES) % GAIT_PHASES
        if phase not in self.sprites:
            stride = math.tau * phase / GAIT_PHASES
            pose = replace(
                self.pose,
                stride=stride,
                tail_swing=0.6 * math.sin(stride),
                bend=self.pose.bend + 0.03 * math.cos(stride),
            )
            self.sprites[phase] = draw_cow(self.cow, pose, self.look, pixels)
        return self.sprites[phase]


def film(rng: Rng, lane: Lane, herd: Sequence[Cow]) -> Iterator[tuple[Image, dict[int, Torso]]]:
    """Yield each BGR frame, and the torsos whose centres are in it by their place in `herd`."""
    width, height = lane.size
    unit = lane.torso_length * width
    empty, overhead = _empty_lane(lane, unit)
    walkers = [_walker(rng, lane, cow, place) for place, cow in enumerate(herd)]
    half = width / unit / 2 + RUN_UP
    queue = max((walker.behind for walker in walkers), default=0) + (SPACING if lane.herdsman else 0)
    walking = (2 * half + queue) / lane.speed
    sensor = Sensor(exposure=rng.uniform(0.9, 1.3), infrared=lane.infrared, noise=3 if lane.infrared else 1)
    forward = np.array(Torso(0, 0, 0, 0, lane.heading).direction()) * unit
    centre, sideways = np.array(lane.size) / 2, np.array([-forward[1], forward[0]])

    for index in range(round((walking + lane.halt) * lane.fps)):
        seconds = index / lane.fps
        lead = lane.speed * (seconds - min(max(seconds - walking / 2, 0), lane.halt)) - half
        scene, truth = empty.copy(), {}
        for place, walker in enumerate(walkers):
            along = lead - walker.behind
            if abs(along) >= half:
                walker.sprites.clear()
                continue
            scale = 1 + lane.tilt * along / (half - RUN_UP)
            x, y = (
                centre
                + along * forward
                + scale * (walker.aside + 0.02 * math.sin(2 * along + place)) * sideways
            ).tolist()
            sprite = walker.sprite(along, min(unit, 200))
            torso = Torso(
                x,
                y,
                unit * scale,
                unit * scale * sprite.width,
                (lane.heading + 2 * math.cos(2 * along + place)) % 360,
            )
            paste(
                scene,
                sprite,
                placement(sprite, x, y, torso.length, torso.heading),
                (0.04 * unit, 0.05 * unit, 0.5),
            )
            if 0 <= x <= width and 0 <= y <= height:
                truth[place] = torso.scaled(1 / width)
        if lane.herdsman:
            barn.add_person(
                np.random.default_rng(lane.seed), scene, unit, *(centre + (lead - queue) * forward)
            )
        scene[overhead] = 0.35
        yield photograph(rng, scene, sensor), truth


def _walker(rng: Rng, lane: Lane, cow: Cow, place: int) -> _Walker:
    aside = 0.52 * (place % lane.files - (lane.files - 1) / 2)
    pose = Pose(
        bend=rng.normal(0, 0.04),
        roll=0.4 * aside + rng.normal(0, 0.06),
        pitch=0.3 * lane.tilt,
        neck=rng.uniform(0.15, 0.3),
        head_turn=rng.normal(0, 0.15),
    )
    look = replace(
        random_look(rng),
        black_level=rng.uniform(0.6, 1.3),
        white_level=rng.uniform(0.7, 1),
        dirt=rng.uniform(0, 0.3),
    )
    return _Walker(cow, pose, look, SPACING * (place // lane.files) + rng.uniform(0, 0.25), aside, {})


def _empty_lane(lane: Lane, unit: float) -> tuple[Floats, tuple[Floats, ...]]:
    """Return the floor with its rails, and the pixels of a pipe that crosses above the cows."""
    rng, shape = np.random.default_rng(lane.seed), lane.size[::-1]
    concrete = shade(flat(shape, tint(rng, 0.2, 0.06)), np.exp(0.2 * fractal(rng, shape, unit / 2, 0.9)))
    scene = cv2.addWeighted(concrete, 0.75, np.minimum(barn.floor(rng, shape, unit), 0.5), 0.25, 0)
    to_picture = cv2.getRotationMatrix2D((0, 0), -lane.heading, unit)
    to_picture[:, 2] = np.array(lane.size) / 2

    def line(picture: Floats, ends: list[tuple[float, float]], level: float, thickness: float) -> None:
        start, end = (to_picture @ (*point, 1) for point in ends)
        cv2.line(
            picture,
            start.astype(int).tolist(),
            end.astype(int).tolist(),
            (level,) * 3,
            max(1, round(thickness * unit)),
        )

    for rail in (0.26 * lane.files + 0.2 + 0.12 * bar for bar in range(3)):
        for side in (-rail, rail):
            line(scene, [(-40, side), (40, side)], 0.04, 0.045)
            line(scene, [(-40, side), (40, side)], 0.5, 0.025)
    pipe = np.zeros(shape, np.uint8)
    line(pipe, [(0.7, -20), (1.3, 20)], 1, 0.03)
    return scene, np.nonzero(pipe)
