"""Everything in a barn that is not a cow. Pictures are BGR floats in linear light.

Sizes are given by `unit`, the length of a torso in pixels.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation.noise import Shape, blend, flat, fractal, log_uniform, shade, smooth, step, tint


def floor(rng: Rng, shape: Shape, unit: float, textures: Sequence[Image] = ()) -> Floats:
    """Return concrete, slats, mats, sand or straw. `textures` are grey photos to mix in."""
    picture = _surface(rng, shape, unit, textures)
    for _ in range(rng.choice(4, p=(0.3, 0.35, 0.25, 0.1))):
        slab = _slab(rng, shape, unit)
        surface = _surface(rng, shape, unit, textures) * (rng.uniform(3, 8) if rng.random() < 0.2 else 1)
        soft = cv2.blur(slab, (round(unit * rng.uniform(0.05, 0.4)) + 1,) * 2)
        picture = blend(
            shade(picture, 1 - rng.uniform(0, 1) * soft),
            shade(surface, 1 - rng.random() ** 2 * (1 - soft)),
            slab,
        )
    for _ in range(rng.choice(3, p=(0.4, 0.4, 0.2))):  # Dung, puddles and spilt bedding.
        field = fractal(rng, shape, unit * log_uniform(rng, 0.06, 1.2), rng.uniform(0.3, 0.9))
        stain = step(field - rng.uniform(0.5, 2), log_uniform(rng, 0.04, 0.8)) * rng.uniform(0.4, 1)
        picture = blend(picture, tint(rng, log_uniform(rng, 0.01, 0.6), 0.2), stain)
    if rng.random() < 0.3:  # A wide wet or dry area, with an edge much like a cow's outline.
        area = step(
            fractal(rng, shape, unit * rng.uniform(0.6, 1.6), 0.3) - rng.uniform(0, 1), rng.uniform(0.02, 0.2)
        )
        picture = shade(picture, 1 + (log_uniform(rng, 0.25, 4) - 1) * area)
    if rng.random() < 0.4:
        _add_specks(rng, picture, unit)
    return picture


def _add_specks(rng: Rng, picture: Floats, unit: float) -> None:
    """Add drops of milk, bolts and chips of paint: white on black that is not a coat."""
    colour = tint(rng, log_uniform(rng, 0.2, 2)).tolist()
    for _ in range(rng.integers(1, 6)):
        centre, size = rng.uniform(0, picture.shape[1::-1]), unit * log_uniform(rng, 0.008, 0.07)
        for place in rng.normal(
            centre, unit * log_uniform(rng, 0.04, 0.5), (int(log_uniform(rng, 1, 0.4 * unit / size + 1)), 2)
        ):
            cv2.fillPoly(picture, [rng.normal(place, size, (4, 2)).astype(np.int32)], colour)


def _surface(rng: Rng, shape: Shape, unit: float, textures: Sequence[Image]) -> Floats:
    grain = fractal(
        rng, shape, unit * log_uniform(rng, 0.08, 1.5), rng.uniform(0.5, 1.1), log_uniform(rng, 0.4, 2.5)
    )
    gain = np.exp(log_uniform(rng, 0.04, 0.5) * grain)
    kind = rng.choice(
        ("bare", "mat", "grooves", "sand", "straw", "photo"), p=(0.12, 0.27, 0.16, 0.18, 0.04, 0.23)
    )
    if kind == "mat":  # Wet rubber is as dark, smooth and glossy as a black cow.
        sheen = fractal(
            rng, shape, unit * log_uniform(rng, 0.3, 1.5), rng.uniform(0.25, 0.6), log_uniform(rng, 0.5, 2)
        )
        gain = np.exp(rng.uniform(0.15, 0.8) * sheen + rng.uniform(0, 0.1) * grain)
        return shade(flat(shape, tint(rng, log_uniform(rng, 0.015, 0.25))), gain)
    if kind == "grooves":
        angle = rng.uniform(0, math.pi)
        for turned in (0, rng.uniform(0.9, 1.57))[: rng.integers(1, 3)]:
            wave = np.sin(_ramp(shape, angle + turned) * (math.tau / (unit * log_uniform(rng, 0.05, 0.4))))
            gain *= 1 + rng.uniform(-0.8, 0.7) * step(wave + 0.15 * grain - rng.uniform(0.3, 0.9), 0.3)
    elif kind == "sand":
        dunes = fractal(rng, shape, unit * log_uniform(rng, 0.08, 0.4), rng.uniform(0.35, 0.7))
        slope = cv2.Sobel(np.abs(dunes) if rng.random() < 0.5 else dunes, cv2.CV_32F, 1, 0)
        gain *= np.exp(np.tanh(slope / (2 * slope.std())) * rng.uniform(0.3, 1.3))
    elif kind == "straw":
        starts = rng.uniform(0, shape[::-1], (500, 1, 2))
        stalks = np.concatenate([starts, starts + rng.normal(0, unit * 0.08, starts.shape)], axis=1).astype(
            np.int32
        )
        for half, level in zip(np.split(stalks, 2), (0.5, 1.8), strict=True):
            cv2.polylines(gain, list(half), False, level)
    elif kind == "photo" and textures:
        photo = textures[int(rng.integers(len(textures)))]
        centre = rng.uniform(0, photo.shape[::-1])
        warp = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(0, 360), log_uniform(rng, 0.5, 1.6))
        warp[:, 2] += np.array(shape[::-1]) / 2 - centre
        patch = cv2.warpAffine(photo, warp, shape[::-1], borderMode=cv2.BORDER_REFLECT) + np.float32(10)
        gain = np.sqrt(gain) * (patch / patch.mean()) ** rng.uniform(0.8, 2.2)
    return shade(flat(shape, tint(rng, log_uniform(rng, 0.02, 0.6))), gain)


def _ramp(shape: Shape, angle: float) -> Floats:
    """Return each pixel's signed distance from a line through the picture's centre."""
    y, x = (np.arange(side, dtype=np.float32) - side / 2 for side in shape)
    return x * math.cos(angle) + y[:, None] * math.sin(angle)


def _slab(rng: Rng, shape: Shape, unit: float) -> Floats:
    """Return the mask of a wall, kerb, mat or beam of sunlight."""
    angle = rng.uniform(0, math.tau)
    across, along = _ramp(shape, angle) - rng.uniform(0, 0.45) * max(shape), _ramp(shape, angle + math.pi / 2)
    if rng.random() < 0.3:
        across += along**2 * (rng.normal(0, 0.2) / unit)
    if rng.random() < 0.45:
        across = unit * rng.uniform(0.05, 0.5) - np.abs(across)
    if rng.random() < 0.35:
        across = np.minimum(across, unit * rng.uniform(0.3, 1.2) - np.abs(along - rng.normal(0, unit / 2)))
    return step(across, 0.6)


def add_pipes(
    rng: Rng,
    picture: Floats,
    unit: float,
    angle: float,
    count: int,
    spacing: float,
    through: Floats | None = None,
) -> Floats:
    """Add parallel rails, straight or curved, and their shadows. One passes near the point `through`."""
    shape = (picture.shape[0], picture.shape[1])
    x, y = (rng.uniform(0, shape[::-1]) if through is None else through) - np.array(shape[::-1]) / 2
    across = _ramp(shape, angle + math.pi / 2) - float(y * math.cos(angle) - x * math.sin(angle))
    if rng.random() < 0.3:
        across += _ramp(shape, angle) ** 2 * (rng.normal(0, 0.2) / unit)
    from_pipe = across - np.clip(np.round(across / spacing), -(count // 2), (count - 1) // 2) * spacing
    radius = unit * log_uniform(rng, 0.01, 0.045)
    shadow = step(radius * 1.5 - np.abs(from_pipe - rng.normal(0, 2 * radius)), radius)
    picture = shade(picture, 1 - rng.uniform(0, 0.7) * shadow)
    rounding = 1.1 - 0.6 * np.minimum(np.abs(from_pipe / radius - rng.uniform(-0.5, 0.5)), 1.3)
    steel = shade(flat(shape, tint(rng, log_uniform(rng, 0.06, 1.2))), rounding)
    return blend(picture, steel, step(radius - np.abs(from_pipe), 0.6))


def add_thing(rng: Rng, picture: Floats, unit: float) -> Floats:
    """Add a trough, sack, drum or heap."""
    shape = (picture.shape[0], picture.shape[1])
    mask = np.zeros(shape, np.uint8)
    centre, angle = rng.uniform(0, shape[::-1]), rng.uniform(0, 180)
    box = (centre.tolist(), (unit * log_uniform(rng, 0.15, 1.6), unit * log_uniform(rng, 0.1, 0.7)), angle)
    kind = rng.choice(("box", "drum", "heap"), p=(0.6, 0.2, 0.2))
    if kind != "box":  # A large round one cannot be told from a cow that lies with her head tucked in.
        box = (box[0], (min(box[1][0], 0.55 * unit), min(box[1][1], 0.45 * unit)), angle)
    if kind == "drum":
        cv2.ellipse(mask, (box[0], (min(box[1][0], 1.5 * box[1][1]), box[1][1]), angle), 255, -1, cv2.LINE_AA)
    else:
        corners = cv2.boxPoints(box) + rng.normal(0, unit * (0.15 if kind == "heap" else 0.02), (4, 2))
        cv2.fillPoly(mask, [corners.astype(np.int32)], 255, cv2.LINE_AA)
    alpha = mask.astype(np.float32) / 255
    soft = cv2.blur(alpha, (round(unit / 6) + 1,) * 2)
    if kind == "heap":
        alpha = step(soft - 0.5 + 0.2 * soft * fractal(rng, shape, unit / 5), log_uniform(rng, 0.05, 0.4))
    surface = shade(_surface(rng, shape, unit, ()), 1 - rng.uniform(-0.5, 0.8) * (1 - soft))
    return blend(shade(picture, 1 - rng.uniform(0, 0.7) * soft), surface, alpha)


def add_wall(rng: Rng, picture: Floats, unit: float) -> Floats:
    """Add a partition or kerb: as long and smooth as a torso, but with straight edges and flat faces."""
    shape = (picture.shape[0], picture.shape[1])
    angle = rng.uniform(0, 180) if rng.random() < 0.5 else rng.normal(90 * rng.integers(2), 6)
    centre, width = rng.uniform(0, shape[::-1]), unit * rng.uniform(0.3, 0.75)
    corners = np.repeat(
        cv2.boxPoints((centre.tolist(), (unit * rng.uniform(0.9, 2.6), width), angle)), 2, axis=0
    )
    outline = cv2.convexHull(rng.normal(corners, unit * rng.uniform(0.01, 0.15)).astype(np.int32))
    mask = cv2.fillConvexPoly(np.zeros(shape, np.uint8), outline, 255, cv2.LINE_AA).astype(np.float32) / 255
    soft = cv2.blur(mask, (round(unit * rng.uniform(0.05, 0.3)) + 1,) * 2)
    alpha = step(soft - 0.5, log_uniform(rng, 0.04, 0.4))

    gain = np.exp(log_uniform(rng, 0.02, 0.3) * fractal(rng, shape, unit * rng.uniform(0.3, 1.2)))
    gain *= 1 - rng.random() ** 2 * (1 - soft)
    for _ in range(rng.integers(3)):  # Its top and its sides catch the light differently.
        across = _ramp(shape, math.radians(rng.normal(angle, 4) + 90))
        ridge = float(across[int(centre[1]), int(centre[0])]) + width * rng.uniform(-0.35, 0.35)
        gain *= 1 + (log_uniform(rng, 0.4, 2.5) - 1) * step(across - ridge, rng.uniform(0.6, 3))
    level = float(np.median(picture[::8, ::8])) * log_uniform(rng, 0.3, 3)
    surface = shade(flat(shape, tint(rng, level)), gain)
    return blend(shade(picture, 1 - rng.random() * soft), surface, alpha)


def add_person(rng: Rng, picture: Floats, unit: float, x: float, y: float) -> None:
    """Draw a person from above: boots, arms, shoulders, head."""
    angle, lean = rng.uniform(0, math.tau), rng.uniform(0, 0.35)
    forward = np.array([math.cos(angle), math.sin(angle)]) * unit
    side = np.array([-forward[1], forward[0]])
    trousers, coat, hair = (tint(rng, log_uniform(rng, 0.02, 0.5), 0.5).tolist() for _ in range(3))

    def limb(
        start: tuple[float, float], end: tuple[float, float], thickness: float, colour: list[float]
    ) -> None:
        ends = [
            (forward * ahead + side * aside + (x, y)).astype(int).tolist() for ahead, aside in (start, end)
        ]
        cv2.line(picture, ends[0], ends[1], colour, max(1, round(thickness * unit)))

    for hand in (-1, 1):
        limb((-lean / 2, 0.05 * hand), (rng.normal(-lean * 1.5, 0.1), 0.06 * hand), 0.08, trousers)
        limb((0, 0.13 * hand), (rng.normal(0.05, 0.12), 0.17 * hand), 0.055, coat)
    limb((-lean / 2, 0), (0, 0), 0.18, coat)
    limb((0, -0.09), (0, 0.09), 0.13, coat)
    limb((0.03, 0), (0.05, 0), 0.115, hair)


def daylight(rng: Rng, shape: Shape, unit: float) -> Floats:
    """Return a gain for each pixel: uneven light, and at times hard shadows and sunbeams."""
    gain = np.exp(rng.uniform(0, 0.6) * smooth(rng, shape, unit * rng.uniform(1, 3)))
    if rng.random() < 0.2:
        edge = cv2.blur(_slab(rng, shape, unit), (int(rng.integers(1, 9)),) * 2)
        gain *= 1 + (log_uniform(rng, 0.35, 2.8) - 1) * edge
    return gain


def add_glare(rng: Rng, picture: Floats, unit: float) -> Floats:
    """Add a lamp's reflection in a wet floor or, drawn last, its flare in the lens."""
    shape = (picture.shape[0], picture.shape[1])
    y, x = (
        np.exp(-(((np.arange(side) - rng.uniform(0, side)) / (unit * rng.uniform(0.15, 0.9))) ** 2))
        for side in shape
    )
    sparkle = np.exp(rng.uniform(0, 0.9) * smooth(rng, shape, 2))
    glare = np.outer(y, x).astype(np.float32) * sparkle * log_uniform(rng, 0.03, 0.8)
    return cv2.add(picture, cv2.merge([glare] * 3))
