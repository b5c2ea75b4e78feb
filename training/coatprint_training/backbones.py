"""timm's networks as backbones."""

from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor


def pyramid(name: str, pretrained: bool, strides: tuple[int, ...]) -> Any:
    """Return a network that gives a feature map at each of these strides, and has no layers beyond them."""
    probe: Any = timm.create_model(name, features_only=True)
    levels = {stride: index for index, stride in enumerate(probe.feature_info.reduction())}
    if not levels.keys() >= set(strides) or getattr(probe, "output_fmt", "NCHW") == "NHWC":
        raise RuntimeError(
            f"it has no convolutional feature maps at strides {strides}. Take a ResNet or its like."
        )
    indices = [probe.feature_info.out_indices[levels[stride]] for stride in strides]
    return timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=indices)


def as_imagenet(images: Tensor) -> Tensor:
    """Take uint8 BGR [N, H, W, 3] and return what ImageNet models were trained on."""
    rgb = torch.stack(images.float().unbind(3)[::-1], dim=1) / 255
    mean, std = (
        rgb.new_tensor(each)[:, None, None] for each in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    )
    return (rgb - mean) / std
