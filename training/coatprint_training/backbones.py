"""timm's networks as backbones."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F


def pyramid(name: str, pretrained: bool, strides: tuple[int, ...]) -> Any:
    """Return a network that gives a feature map at each of these strides."""
    probe: Any = timm.create_model(name, features_only=True)
    levels = dict(zip(probe.feature_info.reduction(), probe.feature_info.out_indices, strict=True))
    nearest = [min(levels, key=lambda level: abs(math.log(level / stride))) for stride in strides]
    taken = sorted(set(nearest))
    network = timm.create_model(
        name, pretrained=pretrained, features_only=True, out_indices=[levels[each] for each in taken]
    )
    config = probe.pretrained_cfg
    tile = config["input_size"][1:] if config.get("fixed_input_size") else None
    if tuple(nearest) == strides and tile is None and _keeps_to(probe, strides):
        return network
    return _Resampled(network, [taken.index(each) for each in nearest], strides, tile)


class _Resampled(nn.Module):
    """Any other network, such as a transformer. One that takes a single size sees the picture in tiles."""

    def __init__(
        self, network: Any, levels: list[int], strides: tuple[int, ...], tile: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.network, self._levels, self._strides, self._tile = network, levels, strides, tile
        channels = [network.feature_info.channels()[level] for level in levels]
        self.feature_info = SimpleNamespace(channels=channels.copy)

    def forward(self, images: Tensor) -> list[Tensor]:
        count, _, height, width = images.shape
        tall, wide = self._tile or (height, width)
        rows, columns = ((height + tall - 1) // tall, (width + wide - 1) // wide) if self._tile else (1, 1)
        padded = F.pad(images, (0, columns * wide - width, 0, rows * tall - height))
        tiles = padded.reshape(count, 3, rows, tall, columns, wide).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
        found, maps = self.network(tiles), []
        for level, stride in zip(self._levels, self._strides, strict=True):
            each = found[level].permute(0, 3, 1, 2) if _channels_last(self.network) else found[level]
            each = each.unflatten(0, (count, rows, columns)).permute(0, 3, 1, 4, 2, 5)
            size = rows * tall // stride, columns * wide // stride
            whole = F.interpolate(each.flatten(4, 5).flatten(2, 3), size=size, mode="bilinear")
            maps.append(whole[..., : height // stride, : width // stride])
        return maps


@torch.no_grad()
def _keeps_to(network: Any, strides: tuple[int, ...]) -> bool:
    """Some put their channels last, and some lose a border at each layer."""
    side = 128
    shapes = {tuple(each.shape[2:]) for each in network.eval()(torch.zeros(1, 3, side, side))}
    return not _channels_last(network) and shapes >= {(side // stride,) * 2 for stride in strides}


def _channels_last(network: Any) -> bool:
    return bool(getattr(network, "output_fmt", "NCHW") == "NHWC")


def as_imagenet(
    images: Tensor,
    means: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    spreads: Sequence[float] = IMAGENET_DEFAULT_STD,
) -> Tensor:
    """Take uint8 BGR [N, H, W, 3] and return what pretrained models take."""
    rgb = torch.stack(images.float().unbind(3)[::-1], dim=1) / 255
    mean, std = (rgb.new_tensor(each)[:, None, None] for each in (means, spreads))
    return (rgb - mean) / std
