"""What each cell of the detector should say, and the loss for saying something else."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from coatprint.arrays import Floats
from coatprint.tracking.geometry import TYPICAL_WIDTH
from coatprint_training.data.frames import Label

STRIDE = 8
TORSO_PIXELS = 64  # Pictures are scaled to make a torso about this long.
# Channels of the head. The axis is twice the heading, so it is the same for a cow and her reverse
# and can be learned even where head and tail look alike.
CENTRE, OFFSET, SIZE, AXIS, FORWARD = slice(0, 1), slice(1, 3), slice(3, 5), slice(5, 7), slice(7, 9)
HALF_TURN = (1, -1, -1, 1, 1, 1, 1, -1, -1)  # What turning the picture does to each.


def targets(labels: Sequence[Label], shape: tuple[int, int]) -> Floats:
    """Return the head's channels for a picture of this height and width.

    The centre channel is a flat-topped hill on each torso, so several cells vote for it and a cow
    that is hard to centre exactly still gets a high score. It is -1 where nothing is judged.
    """
    y, x = (np.mgrid[: shape[0] // STRIDE, : shape[1] // STRIDE] + 0.5) * STRIDE
    maps = np.zeros((FORWARD.stop, *x.shape), np.float32)
    ignored = np.zeros(x.shape, bool)
    for torso, kind in labels:
        box = torso.scaled(shape[1])
        cos, sin = box.direction()
        dx, dy = box.x - x, box.y - y
        along, across = (0.22, 0.22) if kind == "upright" else (0.2, 0.3)
        away = np.hypot(
            (dx * cos + dy * sin) / (along * box.length), (dy * cos - dx * sin) / (across * box.width)
        )
        if kind == "ignored":
            ignored |= away < 2.5
            continue
        hill = np.minimum(1, 1.35 * np.exp(-(away**2)))
        size = math.log(box.length / TORSO_PIXELS), math.log(box.width / TORSO_PIXELS / TYPICAL_WIDTH)
        # Zeros stand for a direction that the label does not give.
        axis = np.multiply((cos**2 - sin**2, 2 * sin * cos), kind != "upright")
        values = np.broadcast_arrays(
            hill, dx / STRIDE, dy / STRIDE, *size, *axis, *np.multiply((cos, sin), kind == "headed")
        )
        maps = np.where(hill > maps[0], np.array(values, np.float32), maps)
    maps[0, ignored & (maps[0] < 0.1)] = -1
    return maps


def detection_losses(maps: Tensor, wanted: Tensor) -> dict[str, Tensor]:
    hill, logit, judged = wanted[:, CENTRE].clamp(min=0), maps[:, CENTRE], wanted[:, CENTRE] >= 0
    total = hill.sum().clamp(min=1)
    # Quality focal loss (Li et al. 2020): focal loss for targets between 0 and 1.
    centre = F.binary_cross_entropy_with_logits(logit, hill, reduction="none") * (logit.sigmoid() - hill) ** 2

    def distance(channels: slice) -> Tensor:
        return F.smooth_l1_loss(maps[:, channels], wanted[:, channels], reduction="none", beta=0.05).sum(
            1, keepdim=True
        )

    ahead = (maps[:, FORWARD] * wanted[:, FORWARD]).sum(1, keepdim=True)
    has_axis, has_head = (wanted[:, each].square().sum(1, keepdim=True) for each in (AXIS, FORWARD))
    losses = {
        "focal loss": 4 * centre * judged,
        "box loss": hill * (0.5 * distance(OFFSET) + 1.5 * distance(SIZE)),
        "heading loss": hill * 0.8 * (has_axis * distance(AXIS) + has_head * F.softplus(-ahead)),
    }
    return {name: loss.sum() / total for name, loss in losses.items()}
