"""The RetinaNet's turned anchors, and what each of them should say."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from coatprint.arrays import Floats
from coatprint.inference.manifest import Boxes
from coatprint_training.data.frames import Label

STRIDES = (8, 16, 32, 64, 128)
POSITIVE_IOU, NEGATIVE_IOU = 0.5, 0.4
TORSO_PIXELS = 128
# Length and width in strides, and the axis in radians: three scales, three builds and three turns.
ANCHORS = np.array(
    [
        (4 * scale / math.sqrt(build), 4 * scale * math.sqrt(build), turn)
        for scale, build, turn in itertools.product(
            2 ** (np.arange(3) / 3), (0.33, 0.5, 0.8), np.radians((0, 60, 120))
        )
    ],
    np.float32,
)
# An anchor says: its score's logit; x and y in its own sizes; log length and width; and two numbers for the
# direction. Those are the heading's cosine and sine, or twice the angle's where labels mark no head.
SCORE, SHIFT, SIZE, DIRECTION = slice(0, 1), slice(1, 3), slice(3, 5), slice(5, 7)
_GRID = np.array(list(itertools.product((np.arange(8) - 3.5) / 8, (np.arange(5) - 2) / 5))).T


def targets(labels: Sequence[Label], side: int, boxes: Boxes) -> Floats:
    """Return what each anchor of a square picture should say. A score of -1 means that it is not judged."""
    anchors = np.concatenate([_anchors(stride, -(-side // stride)) for stride in STRIDES])
    wanted, best = np.zeros((len(anchors), 7), np.float32), np.zeros(len(anchors))
    ignored = np.zeros(len(anchors), bool)
    for torso, kind in labels:
        box = torso.scaled(side)
        if not (0 <= box.x <= side and 0 <= box.y <= side):
            continue
        if kind == "ignored":
            ignored |= np.hypot(anchors[:, 0] - box.x, anchors[:, 1] - box.y) < max(box[2:4]) / 2
            continue
        ratio = anchors[:, 2] * anchors[:, 3] / (box.length * box.width)
        close = np.hypot(anchors[:, 0] - box.x, anchors[:, 1] - box.y) < max(box[2:4]) / 2 + STRIDES[0]
        near = np.flatnonzero(
            close & (np.abs(np.log(ratio)) < max(1, np.abs(np.log(ratio[close])).min() + 0.1))
        )
        overlap = _overlap(np.array(box), anchors[near])
        overlap[overlap.argmax()] = max(overlap.max(), POSITIVE_IOU)  # No cow goes without an anchor.
        near, overlap = near[overlap > best[near]], overlap[overlap > best[near]]
        best[near], (x, y, length, width, _) = overlap, anchors[near].T
        angle = math.radians(box.heading) * (2 if boxes == "rotated" else 1)
        known = kind == boxes != "upright"
        values = (
            (box.x - x, box.y - y) / np.sqrt(length * width),
            np.log((box.length / length, box.width / width)),
        )
        wanted[near, 1:5], wanted[near, DIRECTION] = (
            np.concatenate(values).T,
            (known * math.cos(angle), known * math.sin(angle)),
        )
    wanted[:, 0] = np.select([best >= POSITIVE_IOU, (best >= NEGATIVE_IOU) | ignored], [1, -1], 0)
    return wanted


def _anchors(stride: int, cells: int) -> Floats:
    y, x, index = np.indices((cells, cells, len(ANCHORS))).reshape(3, -1)
    return np.column_stack([(x + 0.5) * stride, (y + 0.5) * stride, ANCHORS[index] * (stride, stride, 1)])


def _overlap(box: Floats, anchors: Floats) -> Floats:
    """Return rotated IoUs, from how many of a grid of points in the box lie in each anchor."""
    points = (
        box[0] + 1j * box[1] + (_GRID[0] * box[2] + 1j * _GRID[1] * box[3]) * np.exp(1j * np.radians(box[4]))
    )
    x, y, length, width, turn = anchors.T[..., None]
    local = (points - x - 1j * y) * np.exp(-1j * turn)
    inside = (np.abs(local.real) < length / 2) & (np.abs(local.imag) < width / 2)
    areas = (length * width)[:, 0]
    shared = np.minimum(inside.mean(axis=1) * box[2] * box[3], areas)
    overlap: Floats = shared / (areas + box[2] * box[3] - shared)
    return overlap
