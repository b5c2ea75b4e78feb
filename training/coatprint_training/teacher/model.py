"""DINOv2, frozen, under a small head. Its general features carry from drawn cows to real ones."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.errors import CoatprintError
from coatprint_training.backbones import as_imagenet
from coatprint_training.detector import loss
from coatprint_training.detector.model import convolution, read_maps, scoring_layer

BACKBONE = "facebook/dinov2-small"
PATCH, WIDTH = 14, 384
CHANNELS = 96  # Of the head.
LAYERS = (8, 12)  # The head reads these blocks: one for shape, and one for meaning.
SCALE = PATCH / loss.STRIDE  # A patch is one cell of the fast detector, so the two share their targets.
TORSO_PIXELS = round(loss.TORSO_PIXELS * SCALE)


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Dropout2d(0.2), convolution(WIDTH * len(LAYERS), CHANNELS, 1))
        self.blocks = nn.ModuleList(convolution(CHANNELS, CHANNELS, 3, dilation) for dilation in (1, 2, 2, 1))
        self.score = scoring_layer(CHANNELS)

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.reduce(features)
        for block in self.blocks:
            mixed = mixed + block(mixed)
        maps: Tensor = self.score(mixed)
        return maps.float()

    def losses(self, features: Tensor, wanted: Tensor) -> dict[str, Tensor]:
        return loss.detection_losses(self.forward(features.float()), wanted)


class Teacher(nn.Module):
    def __init__(self, backbone: str) -> None:
        """`backbone` is a name on the Hugging Face hub, or a folder."""
        super().__init__()
        self.manifest_fields: dict[str, Any] = {
            "torso_pixels": TORSO_PIXELS,
            "size_multiple": PATCH,
            "colour": "bgr",
        }
        self.backbone, self.head = _load(backbone), Head()
        self.looks_twice = True

    def features(self, images: Tensor) -> Tensor:
        """Take uint8 BGR [N, H, W, 3] and return [N, channels, H / 14, W / 14]."""
        # The model's own forward branches on the picture's size, which cannot be exported.
        embeddings = self.backbone.embeddings
        patches = embeddings.patch_embeddings.projection(as_imagenet(images))
        (count, _, rows, columns), places = patches.shape, embeddings.position_embeddings
        grid = places[:, 1:].transpose(1, 2).unflatten(2, (round((places.shape[1] - 1) ** 0.5), -1))
        patches = patches + F.interpolate(grid, size=(rows, columns), mode="bicubic")
        first = (embeddings.cls_token + places[:, :1]).expand(count, -1, -1)
        tokens, read = torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1), []
        for number, layer in enumerate(self.backbone.encoder.layer, 1):
            tokens = layer(tokens)
            if number in LAYERS:
                read.append(F.layer_norm(tokens[:, 1:], (WIDTH,)))
        return torch.cat(read, dim=2).transpose(1, 2).reshape(count, -1, rows, columns)

    def forward(self, images: Tensor) -> Tensor:
        if not self.looks_twice:
            return read_maps(self.head(self.features(images)), "headed", SCALE)
        # A puddle or a shadow seldom looks like a cow both ways up.
        # With both in one batch, the exported graph holds the backbone once.
        both = torch.cat([images.float(), images.float().flip(1, 2)])
        maps, turned = self.head(self.features(both)).unflatten(0, (2, -1)).unbind()
        turned = turned.flip(2, 3) * turned.new_tensor(loss.HALF_TURN)[:, None, None]
        return read_maps((maps + turned) / 2, "headed", SCALE)


def _load(backbone: str) -> Any:
    import transformers  # Slow to import, and only the teacher needs it.

    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(backbone)
        if (config.model_type, getattr(config, "hidden_size", 0)) != ("dinov2", WIDTH):
            raise CoatprintError(
                f"The teacher's head was trained on {BACKBONE}, and {backbone} is another model."
            )
        model = transformers.Dinov2Model.from_pretrained(backbone, dtype="float32", use_safetensors=True)
    except (OSError, ValueError):
        raise CoatprintError(
            f"Cannot load {backbone}. Check that huggingface.co can be reached, "
            f"or give the teacher a folder with a copy of {BACKBONE}."
        ) from None
    return model.requires_grad_(False).eval()
