"""A centre-point detector: a small backbone, a feature pyramid and one rotated box for each cell."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.inference.manifest import Boxes
from coatprint.tracking.geometry import TYPICAL_WIDTH
from coatprint_training.backbones import pyramid
from coatprint_training.detector.loss import (
    AXIS,
    CENTRE,
    FORWARD,
    OFFSET,
    SIZE,
    STRIDE,
    TORSO_PIXELS,
    detection_losses,
)

CHANNELS = 64


def convolution(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2 * dilation, dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def scoring_layer(channels: int) -> nn.Module:
    layer = nn.Conv2d(channels, FORWARD.stop, 1)
    with torch.no_grad():
        layer.weight.mul_(0.1)
        layer.get_parameter("bias").zero_()[CENTRE] = -4  # Almost every cell is empty.
    return layer


def _local_mean(images: Tensor) -> Tensor:
    coarse = F.avg_pool2d(F.avg_pool2d(images, 8), 5, stride=1, padding=2, count_include_pad=False)
    return F.interpolate(coarse, scale_factor=8, mode="bilinear")


def _contrasts(images: Tensor) -> Tensor:
    """Three views of a grey picture that hardly change with exposure, and show black on black."""
    grey = images.permute(0, 3, 1, 2).float() / 255
    centred = grey - grey.mean((2, 3), keepdim=True)
    overall = centred / (centred.abs().mean((2, 3), keepdim=True) * 1.3 + 0.01)
    logarithm = torch.log(grey + 0.02)
    ratio = logarithm - _local_mean(logarithm)
    local = ratio / (_local_mean(ratio.abs()) * 1.3 + 0.05)
    return torch.cat([overall, ratio * 2, local], dim=1)


class TorsoDetector(nn.Module):
    def __init__(self, backbone: str, pretrained: bool = False, boxes: Boxes = "headed") -> None:
        super().__init__()
        self.boxes = boxes
        self.manifest_fields: dict[str, Any] = {
            "torso_pixels": TORSO_PIXELS,
            "size_multiple": 32,
            "boxes": boxes,
        }
        self.backbone = pyramid(backbone, pretrained, (8, 16, 32))
        fine, middle, coarse = self.backbone.feature_info.channels()
        self.from_coarse = convolution(coarse, 2 * CHANNELS, 1)
        self.from_middle = convolution(middle, 2 * CHANNELS, 1)
        self.from_fine = convolution(fine, CHANNELS, 1)
        self.mix = convolution(2 * CHANNELS, CHANNELS, 3)
        self.refine = nn.Sequential(convolution(CHANNELS, CHANNELS, 3), convolution(CHANNELS, CHANNELS, 3))
        self.head = scoring_layer(CHANNELS)

    def maps(self, images: Tensor) -> Tensor:
        """Take uint8 pictures [N, H, W, 1] and return the head's channels for each cell."""
        fine, middle, coarse = self.backbone(_contrasts(images))
        mixed = self.mix(self.from_middle(middle) + F.interpolate(self.from_coarse(coarse), scale_factor=2))
        maps: Tensor = self.head(self.refine(self.from_fine(fine) + F.interpolate(mixed, scale_factor=2)))
        return maps.float()

    def losses(self, images: Tensor, wanted: Tensor) -> dict[str, Tensor]:
        return detection_losses(self.maps(images), wanted)

    def forward(self, images: Tensor) -> Tensor:
        return read_maps(self.maps(images), self.boxes)


def read_maps(maps: Tensor, boxes: Boxes, scale: float = 1) -> Tensor:
    """Return [N, cells, 7]: x, y, length, width (pixels), heading, score, head certainty."""
    rows = torch.arange(maps.shape[2], device=maps.device)[:, None] + 0.5
    columns = torch.arange(maps.shape[3], device=maps.device) + 0.5
    (dx, dy), (length, width) = maps[:, OFFSET].unbind(1), maps[:, SIZE].exp().unbind(1)
    (cos2, sin2), (ahead_x, ahead_y) = maps[:, AXIS].unbind(1), maps[:, FORWARD].unbind(1)
    axis = torch.atan2(sin2, cos2) / 2
    ahead = ahead_x * axis.cos() + ahead_y * axis.sin()
    heading = axis * (180 / math.pi) + 180 * (ahead < 0)
    certainty = ahead.abs().sigmoid()
    if boxes != "headed":  # What the labels did not teach is not claimed.
        heading, certainty = heading * (boxes == "rotated"), torch.full_like(certainty, 0.5)
    box = (
        (columns + dx) * (STRIDE * scale),
        (rows + dy) * (STRIDE * scale),
        length * (TORSO_PIXELS * scale),
        width * (TORSO_PIXELS * TYPICAL_WIDTH * scale),
    )
    return torch.stack([*box, heading, maps[:, 0].sigmoid(), certainty], dim=-1).flatten(1, 2)
