"""Random fields, the raw material of coats, floors and light."""

import cv2
import numpy as np

from coatprint.arrays import Floats, Rng

Shape = tuple[int, int]  # height, width


def smooth(rng: Rng, shape: Shape, feature: float, stretch: float = 1.0) -> Floats:
    """Return noise of about unit spread with blobs `feature` pixels high and `stretch` times as wide."""
    rows, columns = int(shape[0] / feature) + 2, int(shape[1] / (feature * stretch)) + 2
    grid = rng.standard_normal((rows, columns), np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def fractal(rng: Rng, shape: Shape, feature: float, roughness: float = 0.5, stretch: float = 1.0) -> Floats:
    """Return noise with detail at every size below `feature`, each half `roughness` times as strong."""
    field, strength, power = smooth(rng, shape, feature, stretch), 1.0, 1.0
    while (feature := feature / 2) > 1.4:
        strength *= roughness
        field += strength * smooth(rng, shape, feature, stretch)
        power += strength**2
    return field * float(power**-0.5)


def step(field: Floats, softness: float) -> Floats:
    """Return 0 where the field is negative and 1 where it is positive, with a soft edge."""
    return np.clip(field * (0.5 / softness) + 0.5, 0, 1)


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def tint(rng: Rng, grey: float, colourfulness: float = 0.1) -> Floats:
    """Return a BGR colour near this grey."""
    return (grey * np.exp(rng.normal(0, colourfulness, 3))).astype(np.float32)


def blend(under: Floats, over: Floats, alpha: Floats) -> Floats:
    """Lay a picture or a colour over a picture."""
    if over.ndim == 1:
        over = flat(alpha.shape, over)
    return cv2.blendLinear(under, over, 1 - alpha, alpha)


def shade(picture: Floats, gain: Floats) -> Floats:
    return cv2.multiply(picture, cv2.merge([gain] * 3))


def flat(shape: tuple[int, ...], colour: Floats) -> Floats:
    return cv2.merge([np.full(shape[:2], level, np.float32) for level in colour])
