"""The paper's detector: a RetinaNet (Lin et al. 2017) with turned anchors and head-oriented boxes."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.inference.manifest import Boxes
from coatprint_training.backbones import as_imagenet, pyramid
from coatprint_training.detector.anchors import ANCHORS, DIRECTION, SCORE, SHIFT, SIZE, STRIDES, TORSO_PIXELS

CHANNELS, TOWER_LAYERS = 256, 4
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


def _tower(outputs: int, bias: float) -> nn.Module:
    widths = [CHANNELS] * TOWER_LAYERS + [outputs * len(ANCHORS)]
    layers = [nn.Conv2d(CHANNELS, each, 3, padding=1) for each in widths]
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
