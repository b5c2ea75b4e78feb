"""What stays the same about a simulated cow: her coat, her bones and her build.

Her hide is a map in torso lengths: `u` runs from rump (-0.5) to shoulders (0.5) and on up the neck,
and `v` is the distance around her from the spine.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from coatprint.arrays import Floats, Rng
from coatprint.simulation.noise import fractal, log_uniform, smooth, tint

HIDE_PIXELS = 96  # to a torso length
HIDE_U, HIDE_V = (-0.625, 1.0), (-0.5, 0.5)
_U, _V = np.meshgrid(*(np.arange(*span, 1 / HIDE_PIXELS, dtype=np.float32) for span in (HIDE_U, HIDE_V)))
_SHAPE = (_U.shape[0], _U.shape[1])

# A standing cow's outline from above: pins, hooks, flank, barrel, shoulders, neck.
OUTLINE_U = np.array([-0.51, -0.49, -0.45, -0.37, -0.27, -0.17, -0.03, 0.12, 0.27, 0.38, 0.46, 0.53, 0.58])
_OUTLINE = np.array([0.0, 0.4, 0.6, 0.76, 0.92, 0.89, 1.0, 0.97, 0.82, 0.73, 0.56, 0.32, 0.0])
_PIGMENTS = {"black": (1, 1, 1), "red": (1.2, 2.4, 5.0), "brown": (2.5, 4.0, 6.0)}  # BGR, against black


@dataclass(frozen=True)
class Cow:
    pattern: Floats  # On the hide; white where positive.
    relief: Floats  # On the hide; the height of bones and hollows.
    tone: Floats  # On the hide; faint lighter and darker areas.
    pigment: Floats
    outline: Floats  # Half her width at each of OUTLINE_U.
    blaze: float  # How much of her face is white.

    @property
    def white_share(self) -> float:
        return float((_back(self.pattern) > 0).mean())

    @property
    def sketch(self) -> Floats:
        """Roughly where her back is white. A small mark on black, or on white, counts for much."""
        shares = cv2.resize(
            (_back(self.pattern) > 0).astype(np.float32), (8, 4), interpolation=cv2.INTER_AREA
        )
        return np.asarray(np.arcsin(np.sqrt(shares.clip(0, 1)))).ravel()

    def look_alike(self, rng: Rng) -> "Cow":
        """Return another cow with the same kind of markings in about the same places."""
        pattern = _warped(rng, self.pattern, rng.uniform(3, 7), 22)
        pattern += rng.uniform(0.15, 0.4) * fractal(rng, _SHAPE, 18)
        pattern = _with_white_share(pattern, self.white_share)
        return replace(random_cow(rng), pattern=pattern, pigment=self.pigment)


def random_cow(rng: Rng, white_share: float | None = None) -> Cow:
    """Return a new cow. `white_share` is how much of her back is white; 0 gives a plain coat."""
    if white_share is None:
        kinds = (
            0.0,
            log_uniform(rng, 0.004, 0.15),
            rng.uniform(0.12, 0.85),
            1 - log_uniform(rng, 0.005, 0.2),
        )
        white_share = kinds[rng.choice(4, p=(0.05, 0.33, 0.5, 0.12))]
    pigment = np.array(_PIGMENTS[str(rng.choice(list(_PIGMENTS), p=(0.8, 0.12, 0.08)))], np.float32)
    outline = _OUTLINE * np.exp(rng.normal(0, 0.05, len(_OUTLINE)))
    outline = outline ** rng.uniform(0.6, 1.3)
    return Cow(
        pattern=_with_white_share(_markings(rng), white_share),
        relief=_relief(rng),
        tone=fractal(rng, _SHAPE, 30, 0.6),
        pigment=pigment * tint(rng, 0.035),
        outline=outline / outline.max() * rng.uniform(0.18, 0.235),
        blaze=rng.random() ** 1.5,
    )


def _markings(rng: Rng) -> Floats:
    field = _spreading_pigment(rng) if rng.random() < 0.65 else fractal(rng, _SHAPE, rng.uniform(12, 34), 0.4)
    field /= field.std()
    mirror = rng.uniform(0, 0.5)
    field = (1 - mirror) * field + mirror * field[::-1]
    # Piebald cattle are white first over the hips and the withers, and under the belly.
    for place in (rng.normal(-0.33, 0.06), rng.normal(0.32, 0.06)):
        band = _bump(place, rng.normal(0, 0.04), rng.uniform(0.05, 0.13), rng.uniform(0.1, 0.5))
        field += rng.uniform(0, 2.2) * band
    field += rng.uniform(0, 8) * _V**2
    field = _warped(rng, field, rng.uniform(1, 4), 14)
    field += log_uniform(rng, 0.04, 0.4) * fractal(rng, _SHAPE, rng.uniform(4, 9), 0.6, rng.uniform(0.5, 1.2))
    if rng.random() < 0.3:
        field -= 4 * np.maximum(smooth(rng, _SHAPE, rng.uniform(3, 7)) - rng.uniform(0.9, 1.7), 0)
    return field


def _spreading_pigment(rng: Rng) -> Floats:
    """Pigment spreads from a few centres, which leaves round dark spots and pointed white gaps."""
    field = np.full(_SHAPE, np.inf, np.float32)
    for _ in range(int(log_uniform(rng, 6, 40))):
        u, v, reach = rng.uniform(*HIDE_U), rng.uniform(-0.4, 0.4), log_uniform(rng, 0.6, 1.6)
        distance = cv2.magnitude(_U - u, (_V - v) * rng.uniform(0.6, 1.1))
        field = np.minimum(field, distance / reach)
    return np.minimum(field, np.float32(np.quantile(field, 0.97)))


def _back(hide: Floats) -> Floats:
    return hide[28:68:2, 12:108:2]  # The part that a camera above her sees.


def _with_white_share(field: Floats, share: float) -> Floats:
    margin = 0.3 if share == 0 else 0
    return field - float(np.quantile(_back(field), 1 - share) + margin)


def _warped(rng: Rng, hide: Floats, pixels: float, feature: float) -> Floats:
    x = (_U - HIDE_U[0]) * HIDE_PIXELS + pixels * smooth(rng, _SHAPE, feature)
    y = (_V - HIDE_V[0]) * HIDE_PIXELS + pixels * smooth(rng, _SHAPE, feature)
    return cv2.remap(hide, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _bump(u: float, v: float, length: float, width: float) -> Floats:
    along, around = np.exp(-(((_U[0] - u) / length) ** 2)), np.exp(-(((_V[:, 0] - v) / width) ** 2))
    return np.outer(around, along)


def _relief(rng: Rng) -> Floats:
    hooks = rng.normal(-0.27, 0.015)
    side = 0.028 * _bump(hooks, 0.15, 0.04, 0.045) + 0.018 * _bump(-0.46, 0.07, 0.03, 0.03)  # hooks, pins
    side -= rng.uniform(0.01, 0.035) * _bump(hooks + 0.11, 0.16, 0.06, 0.06)  # hollow of the flank
    side -= rng.uniform(0.005, 0.02) * _bump(hooks - 0.11, 0.08, 0.06, 0.04)  # between hook and pin
    side += 0.014 * _bump(0.36, 0.11, 0.06, 0.06) - 0.012 * _bump(0.25, 0.12, 0.04, 0.08)  # shoulder
    side += (
        rng.uniform(0, 0.003)
        * np.sin((_U + 0.3 * _V) * rng.uniform(110, 150))
        * _bump(0.06, 0.17, 0.14, 0.09)
    )
    spine = rng.uniform(0.004, 0.018) * _bump(0, 0, 0.9, rng.uniform(0.014, 0.03))
    bones = (side + side[::-1] + spine) * rng.uniform(0.4, 1.4)
    return bones + 0.002 * fractal(rng, _SHAPE, 12)
