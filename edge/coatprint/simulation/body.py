"""Draws one cow from above: a lit height field with her hide wrapped around it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from coatprint.arrays import Floats, Rng
from coatprint.simulation.cow import HIDE_PIXELS, HIDE_U, HIDE_V, OUTLINE_U, Cow
from coatprint.simulation.noise import blend, flat, fractal, log_uniform, shade, smooth, step, tint

# The canvas, in torso lengths from the torso's centre. The head points right.
LEFT, RIGHT, HALF_HEIGHT = -0.9, 1.2, 0.5
_FINE = 4  # OpenCV draws with this many bits after the binary point.


@dataclass(frozen=True)
class Pose:
    bend: float = 0.0  # Of the spine; 0.3 is a tight turn.
    stride: float = 0.0  # Phase of the gait, in radians.
    roll: float = 0.0  # Radians that the camera is off to her side.
    pitch: float = 0.0  # How far the camera is ahead of or behind her.
    belly: float = 1.0
    neck: float = 0.25  # Seen from above, it shortens as she lowers her head.
    head_turn: float = 0.0
    tail_swing: float = 0.0
    lying: bool = False


@dataclass(frozen=True)
class Look:
    """Light and dirt: all that differs between two days, apart from the pose."""

    light: tuple[float, float]  # The direction to the lamp, as a slope from the vertical.
    ambient: float
    black_level: float  # Black hair looks anything from pitch dark to mid grey.
    white_level: float
    sheen: float
    gloss: float
    dirt: float
    seed: int


@dataclass(frozen=True)
class Sprite:
    colour: Floats
    alpha: Floats
    pixels: float  # to a torso length
    width: float  # of the torso, in torso lengths
    centre: tuple[float, float]  # of the torso, in pixels


def random_pose(rng: Rng, lying: bool = False) -> Pose:
    return Pose(
        bend=rng.normal(0, 0.3 if lying else 0.11),
        stride=rng.uniform(0, math.tau),
        roll=rng.normal(0, 0.45 if lying else 0.24),
        pitch=rng.normal(0, 0.05),
        belly=rng.uniform(1.05, 1.65) if lying else rng.uniform(0.9, 1.12),
        neck=rng.uniform(-0.1 if lying else 0.02, 0.4),
        head_turn=rng.normal(0, 1.5 if lying else 0.4),
        tail_swing=rng.normal(0, 0.7),
        lying=lying,
    )


def random_look(rng: Rng) -> Look:
    return Look(
        light=(rng.normal(0, 0.6), rng.normal(0, 0.6)),
        ambient=rng.uniform(0.2, 0.85),
        black_level=log_uniform(rng, 0.25, 2.6),
        white_level=log_uniform(rng, 0.45, 1.7),
        sheen=log_uniform(rng, 0.005, 0.16),
        gloss=log_uniform(rng, 3, 24),
        dirt=rng.random() ** 3,
        seed=int(rng.integers(2**31)),
    )


def draw_cow(cow: Cow, pose: Pose, look: Look, pixels: float) -> Sprite:
    """Draw her in linear light, `pixels` to a torso length."""
    rng = np.random.default_rng(look.seed)
    along = np.arange(LEFT, RIGHT, 1 / pixels, dtype=np.float32)
    across = np.arange(-HALF_HEIGHT, HALF_HEIGHT, 1 / pixels, dtype=np.float32)[:, None]
    shape = (len(across), len(along))

    spine = pose.bend * (np.minimum(along**2, 0.4) - 0.08) + 0.008 * np.sin(along * 6 + pose.stride)
    half = np.interp(along, OUTLINE_U, cow.outline).astype(np.float32)
    if pose.lying:  # She spreads into a lumpy egg, broad at the rump or in the middle.
        egg = np.maximum(1 - np.abs((along - 0.02) / 0.54) ** rng.uniform(1.8, 3.5), 0) ** 0.5
        egg *= float(half.max()) * (1 - rng.uniform(0, 0.6) * along)
        half += rng.uniform(0.2, 1) * (egg - half)
        spine = spine + 0.014 * smooth(rng, (1, len(along)), pixels / 4)[0]
    half *= 1 + (pose.belly - 1) * np.exp(-(((along + 0.08) / 0.45) ** 2))
    off_spine = across - spine
    trunk = np.clip((half - np.abs(off_spine)) * pixels + 0.5, 0, 1) * (half > 0)
    sideways = np.clip(off_spine / np.maximum(half, 1e-3), -1, 1)
    dome = np.sqrt(1 - sideways**2) * (half > 0)

    # Flesh slides over the frame as she moves, so the hide is never twice in the same place.
    u = along + pose.pitch * (dome - 0.6 + 1 - 4 * np.minimum(along**2, 0.25))
    u += 0.02 * math.sin(pose.stride) * sideways * np.sin(along * 5) + 0.009 * smooth(rng, shape, pixels / 4)
    girth = (np.arcsin(sideways * 0.94) + pose.roll) * (0.35 * half + 0.65 * float(cow.outline.max()))
    v = girth + 0.007 * smooth(rng, shape, pixels / 4)
    on_hide = ((u - HIDE_U[0]) * HIDE_PIXELS, (v - HIDE_V[0]) * HIDE_PIXELS)
    hide = cv2.merge([cow.pattern, cow.relief, cow.tone])
    pattern, relief, tone = cv2.split(cv2.remap(hide, *on_hide, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT))

    if pose.lying:
        relief = relief + rng.uniform(0, 0.018) * fractal(rng, shape, pixels / 4, 0.35)

    limbs = _Limbs(shape, pixels)
    limbs.draw_legs(pose, float(half.max()), rng)
    limbs.draw_tail(pose, float(np.interp(-0.5, along, spine)), rng)
    limbs.draw_head(cow, pose, float(np.interp(0.45, along, spine)), rng)
    mask, limb_white = (layer.astype(np.float32) / 255 for layer in (limbs.mask, limbs.white))
    depth = cv2.distanceTransform(limbs.mask, cv2.DIST_L2, 3) / pixels
    height = np.maximum(trunk * (dome * half * 0.8 + relief), np.sqrt(depth * 0.06))
    white = trunk * step(pattern, 4 / pixels) + (1 - trunk) * limb_white

    colour = _albedo(cow, look, white, tone, pixels, rng)
    colour = shade(colour, np.exp(relief * trunk * rng.uniform(0, 22)))  # Less light reaches her hollows.
    colour = _lit(colour, height * pixels, look, rng)
    if rng.random() < 0.4:
        limbs.draw_collar(colour, rng)
    centre = (-LEFT * pixels, HALF_HEIGHT * pixels)
    return Sprite(colour, np.maximum(trunk, mask), pixels, 2 * float(half.max()), centre)


def _albedo(cow: Cow, look: Look, white: Floats, tone: Floats, pixels: float, rng: Rng) -> Floats:
    shape = (white.shape[0], white.shape[1])
    fading = np.exp(
        rng.uniform(0, 0.5) * smooth(rng, shape, pixels / 2)
        + 0.1 * tone
        + rng.uniform(0.05, 0.35) * fractal(rng, shape, pixels / 3, 0.55)
    )
    dark = shade(flat(shape, cow.pigment * look.black_level), fading)
    colour = blend(dark, tint(rng, look.white_level, 0.04), white)
    if look.dirt > 0.05:
        stains = step(fractal(rng, shape, pixels * rng.uniform(0.08, 0.4), 0.7) - 1.6 + 1.3 * look.dirt, 0.7)
        mud = np.array([0.45, 0.75, 1], np.float32) * rng.uniform(0.08, 0.3)
        colour = blend(colour, mud, stains * (0.12 + 0.6 * white))
    return colour


def _lit(colour: Floats, height: Floats, look: Look, rng: Rng) -> Floats:
    height = cv2.GaussianBlur(height, (3, 3), 0.7)
    slope_x, slope_y = (cv2.Sobel(height, cv2.CV_32F, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1)))
    upward = 1 / np.sqrt(1 + slope_x**2 + slope_y**2)

    def facing(x: float, y: float) -> Floats:
        cosine: Floats = np.maximum((1 - slope_x * x - slope_y * y) * upward / math.hypot(1, x, y), 1e-3)
        return cosine

    hair = 1 + rng.uniform(0, 0.1) * rng.standard_normal(height.shape, np.float32)
    diffuse = look.ambient * (0.45 + 0.55 * upward) + (1 - look.ambient) * facing(*look.light)
    sheen = look.sheen * facing(look.light[0] / 2, look.light[1] / 2) ** look.gloss * hair
    return cv2.add(shade(colour, diffuse * hair), cv2.merge([sheen] * 3))


class _Limbs:
    """The parts outside the trunk, drawn as a silhouette and a map of white hair."""

    def __init__(self, shape: tuple[int, int], pixels: float) -> None:
        self.mask, self.white = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
        self.pixels = pixels
        self.collar = (0j, 0j)

    def _point(self, place: complex) -> tuple[int, int]:
        fine = (place - complex(LEFT, -HALF_HEIGHT)) * self.pixels * 2**_FINE
        return round(fine.real), round(fine.imag)

    def _limb(self, start: complex, end: complex, radii: tuple[float, float], white: bool) -> None:
        side = 1j * (end - start) / max(abs(end - start), 1e-6)
        corners = (
            start + side * radii[0],
            end + side * radii[1],
            end - side * radii[1],
            start - side * radii[0],
        )
        polygon = np.array([self._point(corner) for corner in corners])
        for layer, level in ((self.mask, 255), (self.white, 255 * white)):
            cv2.fillConvexPoly(layer, polygon, level, cv2.LINE_AA, _FINE)
            for place, radius in zip((start, end), radii, strict=True):
                fine_radius = round(radius * self.pixels * 2**_FINE)
                cv2.circle(layer, self._point(place), fine_radius, level, -1, cv2.LINE_AA, _FINE)

    def draw_legs(self, pose: Pose, half_width: float, rng: Rng) -> None:
        white = rng.random() < 0.7
        for hip, side, phase in ((-0.36, 1, 0), (-0.36, -1, 0.5), (0.34, 1, 0.25), (0.34, -1, 0.75)):
            swing = 0.2 * math.sin(pose.stride + phase * math.tau)
            if pose.lying:
                reach = math.copysign(half_width + rng.uniform(-0.12, 0.13), pose.roll)
                hoof = complex(hip + rng.uniform(0, 0.3), reach)
            else:
                hoof = complex(hip + swing - 2 * pose.pitch, 0.08 * side + 0.45 * pose.roll)
            self._limb(complex(hip, 0.07 * side), hoof, (0.05, 0.018), white)

    def draw_tail(self, pose: Pose, spine: float, rng: Rng) -> None:
        root, reach = complex(-0.48, spine), rng.uniform(0.0, 0.19)
        middle = root - reach * _unit(pose.tail_swing / 2)
        self._limb(root, middle, (0.024, 0.012), rng.random() < 0.4)
        tip = middle - reach * _unit(pose.tail_swing * 1.5)
        self._limb(middle, tip, (0.01, 0.007), rng.random() < 0.4)
        self._limb((middle + tip) / 2, tip, (0.01, rng.uniform(0.01, 0.028)), rng.random() < 0.75)

    def draw_head(self, cow: Cow, pose: Pose, spine: float, rng: Rng) -> None:
        base, size = complex(0.45, spine), rng.uniform(0.8, 1.3)
        neck = _unit(pose.bend + pose.head_turn * 0.6)
        face = _unit(pose.bend + pose.head_turn * 1.2)
        poll = base + neck * (pose.neck + 0.08)
        muzzle = poll + face * rng.uniform(0.07, 0.2)
        white = bool(cow.pattern[48, 112] > 0.8)
        thickness = rng.uniform(0.04, 0.11 if pose.lying else 0.08)
        self._limb(base, poll, (thickness + 0.03, thickness), white)
        for side in (1j, -1j):
            ear = poll + face * side * _unit(rng.normal(0, 0.3)) * rng.uniform(0.09, 0.14) * size
            self._limb(poll, ear, (0.016, 0.021), white and cow.blaze > 0.5)
        self._limb(poll + face * 0.025, muzzle, (0.068 * size, 0.043 * size), white and cow.blaze > 0.3)
        if cow.blaze > 0.15:
            tip = poll + (muzzle - poll) * min(1, 0.4 + cow.blaze)
            self._limb(poll + face * 0.04, tip, (0.05 * cow.blaze, 0.025 * cow.blaze), True)
        nape = base + (poll - base) * 0.65
        self.collar = (nape + 1j * neck * thickness, nape - 1j * neck * thickness)

    def draw_collar(self, colour: Floats, rng: Rng) -> None:
        start, end = (self._point(place) for place in self.collar)
        strap = tint(rng, log_uniform(rng, 0.03, 0.5), 0.7).tolist()
        cv2.line(colour, start, end, strap, max(1, round(0.025 * self.pixels)), cv2.LINE_8, _FINE)


def _unit(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


def paste(scene: Floats, sprite: Sprite, warp: Floats, shadow: tuple[float, float, float]) -> None:
    """Draw a sprite through an affine warp, over its shadow (x offset, y offset, darkness)."""
    height, width = sprite.alpha.shape
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ warp.T
    reach = max(abs(shadow[0]), abs(shadow[1]))
    left, top = np.maximum(corners.min(axis=0) - reach, 0).astype(int)
    right, bottom = np.minimum(corners.max(axis=0) + reach, scene.shape[1::-1]).astype(int)
    if right <= left or bottom <= top:
        return
    size, local = (int(right - left), int(bottom - top)), warp - [[0, 0, left], [0, 0, top]]
    blur = max(2, round(0.09 * sprite.pixels * math.hypot(*warp[:, 0])))
    cast = cv2.warpAffine(sprite.alpha, local + np.array([[0, 0, shadow[0]], [0, 0, shadow[1]]]), size)
    floor = shade(scene[top:bottom, left:right], 1 - shadow[2] * cv2.blur(cast, (blur, blur)))
    colour, alpha = (cv2.warpAffine(layer, local, size) for layer in (sprite.colour, sprite.alpha))
    scene[top:bottom, left:right] = blend(floor, colour, alpha)


def placement(sprite: Sprite, x: float, y: float, length: float, heading: float) -> Floats:
    """Return the warp that puts the torso's centre at (x, y), `length` pixels long."""
    warp = cv2.getRotationMatrix2D(sprite.centre, -heading, length / sprite.pixels)
    warp[:, 2] += np.array([x, y]) - 0.5 - sprite.centre
    return warp
