"""The image encoder, which is all that is scored and exported. It sees no metadata and no identity."""

import copy
from typing import Any

import torch
from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.errors import CoatprintError
from coatprint_training.backbones import as_imagenet
from coatprint_training.runs import Mfa

VISUAL_PROMPTS = 4
SHRINKAGE = 2.0  # A direction is damped once one animal's pictures vary by this much along it.
TELLING, STRESS = 30, 0.7  # So many directions in which the animals differ most count this much more.
_ADDED_LATER = ("tuned.pool.salience", "whitening")


class _Stem(nn.Module):
    """Pixels to tokens, with the positions resampled once for our size."""

    def __init__(self, model: Any, size: tuple[int, int]) -> None:
        super().__init__()
        vision, self._is_clip = model.vision_model, model.config.model_type == "clip"
        theirs = vision.embeddings
        places = theirs.position_embedding.weight
        columns, rows = (side // theirs.patch_size for side in size)
        if (columns * theirs.patch_size, rows * theirs.patch_size) != size:
            raise CoatprintError(f"This backbone needs a --size in multiples of {theirs.patch_size}.")
        grid = places[int(self._is_clip) :].T.unflatten(1, (round(theirs.num_patches**0.5), -1))
        self.places = nn.Parameter(
            F.interpolate(grid[None], (rows, columns), mode="bicubic").flatten(2).mT.contiguous()
        )
        self.patches = copy.deepcopy(theirs.patch_embedding)
        if self._is_clip:
            self.first = nn.Parameter((theirs.class_embedding + places[0])[None, None])
            self.norm = copy.deepcopy(vision.pre_layrnorm)

    def forward(self, images: Tensor) -> Tensor:
        levels = (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD) if self._is_clip else ((0.5,) * 3, (0.5,) * 3)
        tokens: Tensor = self.patches(as_imagenet(images, *levels)).flatten(2).mT + self.places
        if self._is_clip:
            tokens = self.norm(torch.cat([self.first.expand(tokens.shape[0], -1, -1), tokens], dim=1))
        return tokens


class _Block(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = copy.deepcopy(layer)

    def forward(self, tokens: Tensor) -> Tensor:
        mixed: Tensor = self.layer(tokens, attention_mask=None)
        return mixed


class _Pool(nn.Module):
    """Returns the encoder's own summary, and after it the embedding that is aligned with text."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._is_clip = model.config.model_type == "clip"
        self.norm = copy.deepcopy(model.vision_model.post_layernorm)
        self.head = copy.deepcopy(model.visual_projection if self._is_clip else model.vision_model.head)
        # Learns which patches show the animal. At zero all count alike, and nothing is added to the summary.
        self.salience = nn.Parameter(torch.zeros(model.config.vision_config.hidden_size))

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.norm(tokens)
        logits = F.layer_norm(tokens, tokens.shape[-1:]) @ self.salience
        salient = (logits.softmax(1)[..., None] * tokens).sum(1)
        if self._is_clip:
            return torch.cat([tokens[:, 0] + salient - tokens.mean(1), self.head(tokens[:, 0])], dim=1)
        return torch.cat([salient, self.head(tokens)], dim=1)  # SigLIP has no class token.


class Guidance(nn.Module):
    """ReID-AW's two additions, built from the description in the MFA paper and not from its code."""

    def __init__(self, width: int, text_width: int, descriptions: int) -> None:
        super().__init__()
        self.prompter = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width // 4),
            nn.GELU(),
            nn.Linear(width // 4, VISUAL_PROMPTS * width),
        )
        self.knowledge = nn.Buffer(torch.zeros(descriptions, text_width))
        self.query, self.out = nn.Linear(text_width, width), nn.Linear(width, width + text_width)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def prompted(self, tokens: Tensor) -> Tensor:
        """Add tokens that are made from the picture itself."""
        return torch.cat([tokens, self.prompter(tokens.mean(1)).unflatten(1, (VISUAL_PROMPTS, -1))], dim=1)

    def forward(self, tokens: Tensor) -> Tensor:
        """Let each description pick the patches that show its part."""
        tokens = F.layer_norm(tokens, tokens.shape[-1:])
        weights = (self.query(self.knowledge) @ tokens.mT / tokens.shape[-1] ** 0.5).softmax(dim=2)
        found: Tensor = self.out((weights @ tokens).mean(1))
        return found


class Tuned(nn.Module):
    """The part that learns. It takes the frozen part's tokens, or pixels if there is none."""

    def __init__(self, stem: nn.Module, blocks: list[_Block], pool: _Pool, guidance: Guidance | None) -> None:
        super().__init__()
        self.stem, self.blocks, self.pool, self.guidance = stem, nn.Sequential(*blocks), pool, guidance

    def forward(self, given: Tensor) -> Tensor:
        tokens = self.stem(given)
        if self.guidance is None:
            features: Tensor = self.pool(self.blocks(tokens.float()))
        else:
            tokens = self.blocks(self.guidance.prompted(tokens.float()))[:, :-VISUAL_PROMPTS]
            features = self.pool(tokens) + self.guidance(tokens)
        return features.float()


class ImageEncoder(nn.Module):
    def __init__(self, model: Any, mfa: Mfa) -> None:
        """Copy the vision half of a CLIP or SigLIP `model`."""
        super().__init__()
        width = model.config.vision_config.hidden_size
        self.text_width: int = model.config.projection_dim if model.config.model_type == "clip" else width
        self.manifest_fields: dict[str, Any] = {
            "width": mfa.size[0],
            "height": mfa.size[1],
            "colour": "bgr",
            "dimensions": width + self.text_width,
        }
        stem, blocks = _Stem(model, mfa.size), [_Block(each) for each in model.vision_model.encoder.layers]
        guidance = Guidance(width, self.text_width, len(mfa.descriptions)) if mfa.descriptions else None
        if mfa.tuned_blocks is None:
            self.frozen, self.tuned = nn.Sequential(), Tuned(stem, blocks, _Pool(model), guidance)
        else:
            kept = max(0, len(blocks) - mfa.tuned_blocks)
            self.frozen = nn.Sequential(stem, *blocks[:kept])
            self.tuned = Tuned(nn.Identity(), blocks[kept:], _Pool(model), guidance)
        # Until they are trained, these two do nothing.
        self.neck = nn.BatchNorm1d(width + self.text_width, affine=False).eval()
        self.whitening = nn.Buffer(torch.eye(width + self.text_width))
        self.frozen.requires_grad_(False)
        self.tuned.requires_grad_(True)

    def forward(self, crops: Tensor) -> Tensor:
        """Take uint8 BGR crops [N, H, W, 3] and return unit vectors."""
        return self.vectors(self.tuned(self.frozen(crops)))

    def vectors(self, features: Tensor) -> Tensor:
        return F.normalize(self.neck(features) @ self.whitening)

    def centre(self, features: Tensor) -> None:
        """A ViT's features all point much the same way."""
        self.neck.running_mean, self.neck.running_var = features.mean(0), features.var(0)

    def whiten(self, features: Tensor, animals: Tensor) -> None:
        """Damp the directions in which one animal's pictures differ, such as pose, light and ground."""
        scaled = self.neck(features).double()
        sums = scaled.new_zeros(int(animals.max()) + 1, scaled.shape[1]).index_add(0, animals, scaled)
        means = sums[animals] / animals.bincount()[animals, None]
        variances, directions = torch.linalg.eigh((scaled - means).T @ (scaled - means) / len(scaled))
        damping = directions * (SHRINKAGE / (SHRINKAGE + variances)).sqrt() @ directions.T
        telling = torch.linalg.svd(means @ damping, full_matrices=False).Vh[: min(TELLING, len(sums) - 1)]
        self.whitening = (damping + STRESS * damping @ telling.T @ telling).float()


def migrated(weights: dict[str, Tensor], fresh: ImageEncoder) -> dict[str, Tensor]:
    """The first runs have no salience and no whitening. Those of a `fresh` encoder change nothing."""
    if weights.keys().isdisjoint(_ADDED_LATER):
        return weights | {name: fresh.state_dict()[name] for name in _ADDED_LATER}
    return weights
