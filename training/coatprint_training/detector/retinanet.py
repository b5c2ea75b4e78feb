"""The paper's detector: a RetinaNet (Lin et al. 2017) with turned anchors and head-oriented boxes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.arrays import Floats
from coatprint.inference.manifest import Boxes
from coatprint_training.backbones import as_imagenet, pyramid
from coatprint_training.data.frames import Label

STRIDES = (8, 16, 32, 64, 128)
CHANNELS = 256
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2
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


def _tower(outputs: int, bias: float) -> nn.Module:
    layers = [nn.Conv2d(CHANNELS, each, 3, padding=1) for each in (*[CHANNELS] * 4, outputs * len(ANCHORS))]
    for layer in layers:
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(layer.get_parameter("bias"), bias if layer is layers[-1] else 0)
    return nn.Sequential(
        *itertools.chain.from_iterable((layer, nn.ReLU()) for layer in layers[:-1]), layers[-1]
    )


class RetinaNet(nn.Module):
    def __init__(self, backbone: str, pretrained: bool = False, boxes: Boxes = "headed") -> None:
        super().__init__()
        self.boxes, self._has_statistics = boxes, pretrained
        self.manifest_fields: dict[str, Any] = {
            "torso_pixels": TORSO_PIXELS,
            "size_multiple": 32,
            "colour": "bgr",
            "boxes": boxes,
        }
        self.backbone = pyramid(backbone, pretrained, STRIDES[:3])
        channels = self.backbone.feature_info.channels()
        self.lateral = nn.ModuleList(nn.Conv2d(each, CHANNELS, 1) for each in channels)
        self.smooth = nn.ModuleList(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1) for _ in channels)
        self.coarser = nn.ModuleList(nn.Conv2d(each, CHANNELS, 3, 2, 1) for each in (channels[-1], CHANNELS))
        self.classify, self.regress = _tower(1, -math.log(99)), _tower(6, 0)

    def train(self, mode: bool = True) -> "RetinaNet":
        """Four pictures give no usable statistics, so a pretrained backbone keeps its own."""
        super().train(mode)
        for norm in (each for each in self.backbone.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.train(mode and not self._has_statistics)
        return self

    def _levels(self, images: Tensor) -> list[Tensor]:
        """Return [N, rows, columns, anchors, 7] for each stride."""
        features = self.backbone(as_imagenet(images))
        merged = [layer(each) for layer, each in zip(self.lateral, features, strict=True)]
        for index in (1, 0):
            merged[index] = merged[index] + F.interpolate(merged[index + 1], scale_factor=2)
        levels = [layer(each) for layer, each in zip(self.smooth, merged, strict=True)]
        levels.append(self.coarser[0](features[-1]))
        levels.append(self.coarser[1](levels[-1].relu()))
        return [
            torch.cat([self.classify(each), self.regress(each)], dim=1)
            .float()
            .unflatten(1, (7, len(ANCHORS)))
            .permute(0, 3, 4, 2, 1)
            for each in levels
        ]

    def forward(self, images: Tensor) -> Tensor:
        """Return [N, cells, 7]. A cell's anchors are averaged by their scores, which has no ties to break."""
        cells, anchors = [], torch.tensor(ANCHORS, device=images.device)
        for stride, level in zip(STRIDES, self._levels(images), strict=True):
            rows = (torch.arange(level.shape[1], device=level.device)[:, None] + 0.5) * stride
            columns = (torch.arange(level.shape[2], device=level.device) + 0.5) * stride
            sizes = anchors[:, :2] * stride
            values = [
                level[..., SHIFT] * sizes.prod(1, keepdim=True).sqrt(),
                level[..., SIZE].clamp(max=4) + sizes.log(),
                level[..., DIRECTION],
            ]
            means = ((2 * level[..., SCORE]).softmax(3) * torch.cat(values, dim=4)).sum(3)
            dx, dy, length, width, cos, sin = means.unbind(3)
            turns = {"headed": 1, "rotated": 0.5, "upright": 0}[self.boxes]
            heading = torch.atan2(sin, cos) * (turns * 180 / math.pi)
            # Anchors that disagree about her head cancel out.
            certainty = 0.5 + 0.5 * (self.boxes == "headed") * (cos * cos + sin * sin).sqrt().clamp(max=1)
            box = columns + dx, rows + dy, length.exp(), width.exp(), heading
            cells.append(torch.stack([*box, level[..., 0].amax(3).sigmoid(), certainty], dim=3).flatten(1, 2))
        return torch.cat(cells, dim=1)

    def losses(self, images: Tensor, wanted: Tensor) -> dict[str, Tensor]:
        found = torch.cat([level.flatten(1, 3) for level in self._levels(images)], dim=1)
        state, logits = wanted[..., 0], found[..., 0]
        positive = state == 1
        entropy = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        weight = torch.where(positive, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (1 - (-entropy).exp()) ** FOCAL_GAMMA
        errors = F.smooth_l1_loss(
            found[positive][:, 1:], wanted[positive][:, 1:], reduction="none", beta=0.11
        )
        has_direction = wanted[positive][:, DIRECTION].square().sum(1, keepdim=True)
        total = positive.sum().clamp(min=1)
        return {
            "focal loss": (weight * entropy * (state >= 0)).sum() / total,
            "box loss": (errors[:, :4].sum() + (errors[:, 4:] * has_direction).sum()) / total,
        }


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
