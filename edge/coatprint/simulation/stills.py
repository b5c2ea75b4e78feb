"""Random labelled pictures: whole scenes for a detector, torso crops for an embedder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation import barn
from coatprint.simulation.body import Look, Pose, Sprite, draw_cow, paste, placement, random_look, random_pose
from coatprint.simulation.camera import Sensor, photograph, random_sensor
from coatprint.simulation.cow import Cow, random_cow
from coatprint.simulation.noise import Shape, blend, log_uniform, shade, step
from coatprint.tracking.geometry import Torso, covered, cut_out

_Drawn = TypeVar("_Drawn", Pose, Look, Sensor)


def random_scene(
    rng: Rng, shape: Shape, unit: float, textures: Sequence[Image] = (), herd: Sequence[Cow] = ()
) -> tuple[Image, list[Torso]]:
    """Return a picture and its torsos, those that are cut off included.

    Torsos are about `unit` pixels long. The cows come from `herd`, or are new if it is empty.
    """
    unit *= math.exp(rng.triangular(math.log(0.62), 0, math.log(1.6)))
    scene = barn.floor(rng, shape, unit, textures)
    for _ in range(rng.choice(4, p=(0.45, 0.3, 0.15, 0.1))):
        scene = barn.add_thing(rng, scene, unit)
    for _ in range(rng.choice(3, p=(0.45, 0.4, 0.15))):
        scene = barn.add_wall(rng, scene, unit)
    if rng.random() < 0.25:
        scene = barn.add_glare(rng, scene, unit)
    heading = rng.uniform(0, 360) if rng.random() < 0.6 else rng.normal(90 * rng.integers(4), 8)
    for _ in range(rng.choice(3, p=(0.45, 0.4, 0.15))):
        angle = math.radians(heading + rng.normal(0, 20))
        scene = barn.add_pipes(
            rng, scene, unit, angle, int(rng.integers(1, 8)), unit * log_uniform(rng, 0.06, 0.8)
        )
    if rng.random() < 0.12:
        barn.add_person(rng, scene, unit, *rng.uniform(0, shape[::-1]))

    torsos = _add_cows(rng, scene, unit, heading, herd)

    if torsos and rng.random() < 0.3:  # A stall's divider, seen over the cow beside it.
        over = rng.normal(torsos[0][:2], 0.13 * unit)
        angle = math.radians(rng.normal(torsos[0].heading, 15))
        scene = barn.add_pipes(
            rng, scene, 1.3 * unit, angle, int(rng.integers(1, 4)), unit * rng.uniform(0.6, 1), over
        )
    for _ in range(rng.choice(3, p=(0.42, 0.33, 0.25))):
        angle = math.radians(heading + 90 * rng.integers(2) + rng.normal(0, 10))
        scene = barn.add_pipes(rng, scene, unit, angle, int(rng.integers(1, 4)), unit * rng.uniform(0.5, 1.2))
    scene = shade(scene, barn.daylight(rng, shape, unit))
    if rng.random() < 0.08:
        scene = barn.add_glare(rng, scene, unit)
    image = photograph(rng, scene, random_sensor(rng, scene))
    if rng.random() < 0.15:
        _add_caption(rng, image)
    if rng.random() < 0.2:
        _add_privacy_mask(rng, image, torsos)
    return image, [torso.scaled(1 / shape[1]) for torso in torsos]


def _add_cows(rng: Rng, scene: Floats, unit: float, heading: float, herd: Sequence[Cow]) -> list[Torso]:
    size = np.array(scene.shape[1::-1])
    shadow = (rng.normal(0, 0.07 * unit), rng.normal(0, 0.07 * unit), rng.uniform(0, 0.85))
    tilt = rng.normal(0, 0.2, 2)  # In a tilted view cows grow towards one side.
    shared_look, in_stalls = random_look(rng), rng.random() < 0.45
    torsos: list[Torso] = []
    for _ in range(rng.choice((0, 1, 2, 4, 7, 12), p=(0.05, 0.12, 0.25, 0.3, 0.19, 0.09))):
        place = rng.uniform(0, size) if rng.random() < 0.6 else rng.uniform(-0.4 * unit, size + 0.4 * unit)
        if not torsos and rng.random() < 0.5:
            place = rng.uniform(0.25 * size, 0.75 * size)
        elif torsos and rng.random() < 0.5:  # Flank to flank, or nose to tail.
            beside = rng.random() < 0.7
            ahead = rng.normal(0, 0.3) if beside else rng.uniform(1.15, 1.7) * rng.choice((-1, 1))
            aside = (
                (rng.uniform(0.4, 0.7) + 0.15 * in_stalls) * rng.choice((-1, 1))
                if beside
                else rng.normal(0, 0.12)
            )
            cos, sin = torsos[-1].direction()
            place = torsos[-1][:2] + unit * np.array([ahead * cos - aside * sin, ahead * sin + aside * cos])
        length = unit * rng.uniform(0.9, 1.1) * math.exp(tilt @ (place / size - 0.5))
        facing = (
            rng.normal(heading, 10) + 180 * (rng.random() < 0.2)
            if rng.random() < 0.8
            else rng.uniform(0, 360)
        )
        torso = Torso(
            float(place[0]), float(place[1]), length, (0.56 if in_stalls else 0.42) * length, facing % 360
        )
        if any(covered(torso, other) > 0.12 for other in torsos):
            continue
        cow = herd[int(rng.integers(len(herd)))] if herd else random_cow(rng)
        pose = random_pose(rng, lying=in_stalls and rng.random() < 0.75)
        if rng.random() < 0.3:
            cow = _misshapen(rng, cow, 0.13)
        look = random_look(rng)
        look = replace(look, light=shared_look.light, ambient=shared_look.ambient)
        sprite = draw_cow(cow, pose, look, min(length * 1.15, 128))
        paste(scene, sprite, placement(sprite, torso.x, torso.y, length, torso.heading), shadow)
        torsos.append(torso._replace(width=sprite.width * length))
    return torsos


def _misshapen(rng: Rng, cow: Cow, spread: float) -> Cow:
    """Keeps a model from relying on an exact outline, which a real cow does not hold."""
    return replace(cow, outline=cow.outline * np.exp(rng.normal(0, spread, len(cow.outline))))


def _add_caption(rng: Rng, image: Image) -> None:
    text = "-".join(str(number) for number in rng.integers(10, 3000, 4))
    origin = rng.uniform(0, image.shape[1::-1]).astype(int).tolist()
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.4), (255, 255, 255))


def _add_privacy_mask(rng: Rng, image: Image, torsos: list[Torso]) -> None:
    """Black out one side of the picture, if that hides no torso's centre."""
    height, width = image.shape[:2]
    angle, distance = rng.uniform(0, math.tau), rng.uniform(0.25, 0.5) * width
    cos, sin = math.cos(angle), math.sin(angle)
    edge = distance + (width * cos + height * sin) / 2
    if all(torso.x * cos + torso.y * sin < edge for torso in torsos):
        image[np.arange(width) * cos + np.arange(height)[:, None] * sin > edge] = 0


def random_crop(
    rng: Rng, cow: Cow, floors: Sequence[Floats], pixels: int = 96, fixed: Mapping[str, Any] | None = None
) -> Image:
    """Return her torso, head to the right, as an imperfect detector would cut it out on some day.

    `floors` are pictures from `barn.floor`, at least 1.5 `pixels` wide and 0.8 `pixels` high.
    `fixed` sets fields of her pose, her look and the sensor, which are otherwise random.
    """

    def but(drawn: _Drawn) -> _Drawn:
        return replace(
            drawn, **{name: value for name, value in (fixed or {}).items() if hasattr(drawn, name)}
        )

    pose = random_pose(rng, lying=rng.random() < 0.05)
    if rng.random() < 0.25:  # From a camera that is far off to one side.
        pose = replace(pose, roll=1.8 * pose.roll, pitch=1.8 * pose.pitch)
    sprite = draw_cow(_misshapen(rng, cow, 0.06), but(pose), but(random_look(rng)), pixels)
    shape = (round(0.8 * pixels), round(1.5 * pixels))
    scene = floors[int(rng.integers(len(floors)))][: shape[0], : shape[1]].copy()
    x, y = shape[1] / 2, shape[0] / 2
    if rng.random() < 0.15:
        _paste_neighbour(rng, scene, sprite, x, y)
    paste(
        scene,
        sprite,
        placement(sprite, x, y, pixels, 0),
        (rng.normal(0, 4), rng.normal(0, 4), rng.uniform(0, 0.8)),
    )
    if rng.random() < 0.15:
        scene = barn.add_pipes(rng, scene, pixels * 0.8, rng.normal(math.pi / 2, 0.5), 1, pixels)
    scene = shade(scene, barn.daylight(rng, shape, pixels) ** 0.6)
    if rng.random() < 0.05:
        scene = barn.add_glare(rng, scene, pixels * 0.4)
    sensor = but(random_sensor(rng, scene))
    image = photograph(rng, scene, replace(sensor, blur=sensor.blur * 1.4))

    length, width = (
        pixels * math.exp(rng.normal(-0.01, 0.075)),
        sprite.width * pixels * math.exp(rng.normal(0, 0.08)),
    )
    box = Torso(rng.normal(x, 0.04 * pixels), rng.normal(y, 0.015 * pixels), length, width, rng.normal(0, 3))
    crop = cut_out(image, box.scaled(1 / shape[1]), (pixels, pixels // 2))
    return _cut_corners(rng, crop) if rng.random() < 0.35 else crop


def _paste_neighbour(rng: Rng, scene: Floats, sprite: Sprite, x: float, y: float) -> None:
    stranger = replace(sprite, colour=np.roll(sprite.colour[::-1], int(rng.integers(-20, 20)), axis=1))
    beside = y + rng.choice((-1, 1)) * sprite.width * sprite.pixels * rng.uniform(0.8, 1.05)
    paste(scene, stranger, placement(sprite, rng.normal(x, 25), beside, sprite.pixels, 180), (0, 0, 0.3))


def _cut_corners(rng: Rng, crop: Image) -> Image:
    """Blank what would lie outside the picture, or under a neighbour."""
    height, width = crop.shape[:2]
    x, y = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    picture = crop.astype(np.float32)
    fill = np.full(3, rng.uniform(0, 140) * (rng.random() < 0.4), np.float32)
    for _ in range(rng.integers(1, 5)):
        toward_x, toward_y = rng.choice((-1, 1), 2) * rng.uniform(0.4, 1, 2)
        limit = (abs(toward_x) + abs(toward_y)) * rng.uniform(0.55, 0.9)
        picture = blend(picture, fill, step(x * float(toward_x) + y * float(toward_y) - float(limit), 0.02))
    return picture.astype(np.uint8)
