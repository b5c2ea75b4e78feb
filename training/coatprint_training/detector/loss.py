"""What each cell of the detector should say, and the loss for saying something else."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from coatprint.arrays import Floats
from coatprint.tracking.geometry import TYPICAL_WIDTH, Torso
from coatprint_training.detector.model import (
    AXIS,
    CENTRE,
    FORWARD,
    OFFSET,
    SIZE,
    STRIDE,
    TORSO_PIXELS,
)


def targets(torsos: Sequence[Torso], shape: tuple[int, int]) -> Floats:
    """Return the head's channels for a picture of this height and width.

    The centre channel is a flat-topped hill on each torso, so several cells vote for it and a cow
    that is hard to centre exactly still gets a high score.
    """
    y, x = (np.mgrid[: shape[0] // STRIDE, : shape[1] // STRIDE] + 0.5) * STRIDE
    maps = np.zeros((FORWARD.stop, *x.shape), np.float32)
    for torso in torsos:
        box = torso.scaled(shape[1])
        cos, sin = box.direction()
        dx, dy = box.x - x, box.y - y
        away = np.hypot((dx * cos + dy * sin) / (0.2 * box.length), (dy * cos - dx * sin) / (0.3 * box.width))
        hill = np.minimum(1, 1.35 * np.exp(-(away**2)))
        size = math.log(box.length / TORSO_PIXELS), math.log(box.width / TORSO_PIXELS / TYPICAL_WIDTH)
        values = np.broadcast_arrays(
            hill, dx / STRIDE, dy / STRIDE, *size, cos**2 - sin**2, 2 * sin * cos, cos, sin
        )
        maps = np.where(hill > maps[0], np.array(values, np.float32), maps)
    return maps


def detection_loss(maps: Tensor, wanted: Tensor) -> Tensor:
    hill, logit = wanted[:, CENTRE], maps[:, CENTRE]
    total = hill.sum().clamp(min=1)
    # Quality focal loss (Li et al. 2020): focal loss for targets between 0 and 1.
    centre = F.binary_cross_entropy_with_logits(logit, hill, reduction="none") * (logit.sigmoid() - hill) ** 2

    def distance(channels: slice) -> Tensor:
        return F.smooth_l1_loss(maps[:, channels], wanted[:, channels], reduction="none", beta=0.05).sum(
            1, keepdim=True
        )

    ahead = (maps[:, FORWARD] * wanted[:, FORWARD]).sum(1, keepdim=True)
    box = 0.5 * distance(OFFSET) + 1.5 * distance(SIZE) + 0.8 * distance(AXIS) + 0.8 * F.softplus(-ahead)
    return torch.sum(4 * centre + hill * box) / total
