"""Tells whether anything the size of a cow has changed in a picture, for far less than a detector costs."""

import math

import cv2
import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.frame import Frame
from coatprint.tracking.geometry import Size, Torso
from coatprint.video.decoding import Calm

CELLS = 8  # Along a torso.
MAX_CELLS = 288  # Along a picture.
SAMPLES = 8  # Along a cell.
PATCH = 5  # Of nine neighbouring cells. A clock's digits, a bird or a tail change fewer.
BRIGHTNESS = 0.04  # The change of a cell that counts, as a share of its level.
RESIDUE = 0.45  # The same for what a glimpse leaves unexplained.
MAX_RESIDUE = 1.2  # Levels, all over the picture. More, as from flicker, could hide a cow.
BREATH = 0.2  # A resting cow's patches may shift by this share of a cell.
# In torso lengths. A cow on the region's edge is seen whole, and so is the neighbour who covers her.
REGION_MARGIN = 0.8
_IGNORED, _WATCHED, _COW = range(3)
_STEPS = 100  # In a change of 1. OpenCV takes wide medians only of bytes.


def samples_of(frame: Frame, calm: Calm) -> Image:
    width, height = frame.size
    cell = max(1.0, calm.torso_length[0] * width / CELLS, max(width, height) / MAX_CELLS)
    size = tuple(SAMPLES * max(3, round(side / cell)) for side in (width, height))
    return cv2.resize(frame.luma, size, interpolation=cv2.INTER_LINEAR)


def has_changed(samples: Image, before: Image | None, calm: Calm) -> bool:
    return before is None or before.shape != samples.shape or len(changes(samples, before, calm)) > 0


def changes(samples: Image, before: Image, calm: Calm) -> Floats:
    """Return the middle of each patch that has changed, in a torso's unit."""
    # Near black a small share is only noise, so levels are lifted.
    now, then = (np.log(_cells(each) + 16) for each in (samples, before))
    contrast = cv2.morphologyEx(then, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return _patches(np.abs(_local(now - then)) / BRIGHTNESS, calm, 1 + BREATH * contrast / BRIGHTNESS)


class Motion:
    """Reads glimpses: frames that were decoded without those between them and their key frame."""

    def __init__(self) -> None:
        self._usual: Floats = np.zeros(0, np.float32)  # Rails and other sharp edges always leave a residue.

    def shows(self, glimpse: Image, key_frame: Image, calm: Calm) -> bool:
        residue = _cells(cv2.absdiff(glimpse, key_frame))
        if (typical := np.median(residue)) > MAX_RESIDUE:
            return True
        if self._usual.shape != residue.shape:
            self._usual = np.full_like(residue, typical)
        excess = np.log((residue + 1) / (np.maximum(self._usual, typical) + 1))
        self._usual += (np.minimum(residue, 2 * self._usual + 1) - self._usual) / 4  # A cow must not count.
        return len(_patches(_local(excess) / RESIDUE, calm, on_cows=2)) > 0


def _cells(samples: Image) -> Floats:
    rows, columns = (max(1, side // SAMPLES) for side in samples.shape)
    whole = samples[: rows * SAMPLES, : columns * SAMPLES].astype(np.float32)
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _local(change: Floats) -> Floats:
    """Take out the light: what whole rows share, as under a rolling shutter, and then a lamp's wide pool."""
    change = change - np.sort(change)[:, change.shape[1] // 2, None]
    steps = np.clip(128.5 + _STEPS * change, 0, 255).astype(np.uint8)
    local: Floats = change - (cv2.medianBlur(steps, 2 * CELLS + 1).astype(np.float32) - 128) / _STEPS
    return local


def _patches(strength: Floats, calm: Calm, on_cows: Floats | float) -> Floats:
    """A strength counts above 1, and on a resting cow above `on_cows`."""
    zones = _zones(strength.shape[::-1], calm)
    changed = ((zones != _IGNORED) & (strength > np.where(zones == _COW, on_cows, 1))).astype(np.uint8)
    counts = cv2.boxFilter(changed, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    middles: Floats = (np.argwhere(counts >= PATCH)[:, ::-1] + 0.5) / strength.shape[1]
    return middles


def _zones(size: Size, calm: Calm) -> Image:
    zones = np.full(size[::-1], _IGNORED if calm.region else _WATCHED, np.uint8)
    if calm.region:
        cv2.fillPoly(zones, [(np.array(calm.region) * size).astype(np.int32)], _WATCHED)
        reach = math.ceil(REGION_MARGIN * calm.torso_length[1] * size[0])
        cv2.dilate(zones, np.ones((2 * reach + 1,) * 2, np.uint8), zones)

    def fill(torso: Torso, zone: int) -> None:
        cv2.fillConvexPoly(zones, torso.scaled(size[0]).corners().astype(np.int32), zone)

    for cow in calm.cows:  # Her head, tail and legs may do what they like.
        fill(cow._replace(length=2.1 * cow.length, width=1.2 * cow.length), _IGNORED)
    for cow in calm.cows:
        fill(cow.grown(0.9), _COW)
    return zones
