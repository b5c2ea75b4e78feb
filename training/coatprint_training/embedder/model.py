"""The embedders, which turn a head-right torso into a unit vector: the project's own, and the paper's."""

from typing import Any, ClassVar

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint_training.backbones import as_imagenet, pyramid
from coatprint_training.embedder.loss import embedding_loss
from coatprint_training.embedder.simulated import CROP_SIZE


def _contrasts(crops: Tensor) -> Tensor:
    """Three views of a grey crop. None stretches its contrast: sheen on black must not become a patch."""
    grey = crops.permute(0, 3, 1, 2).float() / 255
    relative = grey / (F.avg_pool2d(grey, 2).amax((2, 3), keepdim=True) + 0.02)
    logarithm = torch.log(grey + 0.03)
    return torch.cat(
        [4 * relative - 2, 1.5 * (logarithm - logarithm.mean((2, 3), keepdim=True)), 4 * grey - 2], dim=1
    )


class CoatEmbedder(nn.Module):
    """A ResNet without its last stage."""

    FED: ClassVar[dict[str, Any]] = {"width": CROP_SIZE[0], "height": CROP_SIZE[1]}

    def __init__(self, backbone: str, pretrained: bool = False, dimensions: int = 128) -> None:
        super().__init__()
        self.manifest_fields = self.FED | {"dimensions": dimensions}
        self.backbone = pyramid(backbone, pretrained, (16,))
        # Where a patch lies is the identity, so the feature map is flattened and not averaged.
        cells = (CROP_SIZE[0] // 16) * (CROP_SIZE[1] // 16)
        self.project = nn.Linear(self.backbone.feature_info.channels()[0] * cells, dimensions, bias=False)
        self.centre = nn.BatchNorm1d(dimensions, affine=False)

    def features(self, crops: Tensor) -> Tensor:
        """Return what a classifier is given."""
        return 16 * self.forward(crops)

    def losses(self, crops: Tensor, cows: Tensor) -> dict[str, Tensor]:
        return {"contrastive loss": embedding_loss(self.forward(crops), cows)}

    def forward(self, crops: Tensor) -> Tensor:
        """Take uint8 crops [N, 48, 96, 1] and return unit vectors."""
        (features,) = self.backbone(_contrasts(crops))
        return F.normalize(self.centre(self.project(features.flatten(1)).float()))


class PaperEmbedder(nn.Module):
    """A whole ResNet, its average, and one linear layer."""

    FED: ClassVar[dict[str, Any]] = {"width": 128, "height": 128, "colour": "bgr"}

    def __init__(self, backbone: str, pretrained: bool = False, dimensions: int = 32) -> None:
        super().__init__()
        self.manifest_fields = self.FED | {"dimensions": dimensions}
        self.backbone = timm.create_model(backbone, pretrained=pretrained, num_classes=dimensions)

    def features(self, crops: Tensor) -> Tensor:
        features: Tensor = self.backbone(as_imagenet(crops))
        return features.float()

    def forward(self, crops: Tensor) -> Tensor:
        """Take uint8 BGR crops [N, 128, 128, 3] and return unit vectors."""
        return F.normalize(self.features(crops))
