"""ResNet18 without its last stage, turning a head-right torso into a unit vector."""

from typing import Any, ClassVar

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

CROP_SIZE = (96, 48)  # width, height
DIMENSIONS = 128


def _contrasts(crops: Tensor) -> Tensor:
    """Three views of a grey crop. None stretches its contrast: sheen on black must not become a patch."""
    grey = crops.permute(0, 3, 1, 2).float() / 255
    relative = grey / (F.avg_pool2d(grey, 2).amax((2, 3), keepdim=True) + 0.02)
    logarithm = torch.log(grey + 0.03)
    return torch.cat(
        [4 * relative - 2, 1.5 * (logarithm - logarithm.mean((2, 3), keepdim=True)), 4 * grey - 2], dim=1
    )


class CoatEmbedder(nn.Module):
    manifest_fields: ClassVar[dict[str, Any]] = {
        "width": CROP_SIZE[0],
        "height": CROP_SIZE[1],
        "dimensions": DIMENSIONS,
    }

    def __init__(self, backbone: str, pretrained: bool = False) -> None:
        super().__init__()
        trunk = timm.create_model(backbone, pretrained=pretrained, features_only=True, out_indices=(3,))
        self.backbone = trunk
        (channels,) = trunk.feature_info.channels()  # type: ignore[union-attr, operator]
        # Where a patch lies is the identity, so the feature map is flattened and not averaged.
        self.project = nn.Linear(
            channels * (CROP_SIZE[0] // 16) * (CROP_SIZE[1] // 16), DIMENSIONS, bias=False
        )
        self.centre = nn.BatchNorm1d(DIMENSIONS, affine=False)

    def forward(self, crops: Tensor) -> Tensor:
        """Take uint8 crops [N, 48, 96, 1] and return unit vectors [N, 128]."""
        (features,) = self.backbone(_contrasts(crops))
        return F.normalize(self.centre(self.project(features.flatten(1)).float()))
