"""The paper's module: the adapter, three ways to fuse metadata into a picture's embedding, and the losses."""

import math

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

SMOOTHING = 0.1
TEMPERATURE = 0.07
_SIGNS = {"printed": 1, "reversed": -1, "off": 0}


class Adapter(nn.Module):
    """Equation 2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, width // 2), nn.Linear(width // 2, width)

    def forward(self, text: Tensor) -> Tensor:
        change: Tensor = self.up(F.relu(self.down(text)))
        return text + change


# Each fusion takes images [B, d] and keys [B, M, d], of which the first says all the metadata.


class BasicFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(2 * width, width)
        nn.init.eye_(self.project.weight)  # Like the others, it begins by changing nothing.
        nn.init.zeros_(self.project.bias)

    def forward(self, images: Tensor, keys: Tensor) -> Tensor:
        fused: Tensor = self.project(torch.cat([images, keys[:, 0]], dim=1))
        return fused


class CrossAttention(nn.Module):
    """Equations 4 to 6."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        nn.init.zeros_(self.value.weight)

    def attend(self, images: Tensor, keys: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(self.query(images)[:, None], self.key(keys), self.value(keys))[
            :, 0
        ]

    def forward(self, images: Tensor, keys: Tensor) -> Tensor:
        return self.attend(images, keys) + images


class GatedCrossAttention(CrossAttention):
    """Equations 11 and 12, with a gate for each channel."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.gate = nn.Sequential(
            nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width), nn.Sigmoid()
        )

    def attend(self, images: Tensor, keys: Tensor) -> Tensor:
        gate: Tensor = self.gate(torch.cat([images, keys[:, 0]], dim=1))
        return gate * super().attend(images, keys)


FUSIONS = {"basic": BasicFusion, "cross": CrossAttention, "gated": GatedCrossAttention}


def adapter_loss(adapted: Tensor, plain: Tensor, fused: Tensor) -> Tensor:
    """Equation 3, as printed."""
    return (F.cosine_similarity(adapted, fused) - F.cosine_similarity(adapted, plain)).mean()


def attention_loss(adapted: Tensor, fused: Tensor) -> Tensor:
    """Equation 7: each text must pick its own picture from the batch."""
    similarities = F.normalize(adapted) @ F.normalize(fused).T
    return F.cross_entropy(similarities / TEMPERATURE, torch.arange(len(fused), device=fused.device))


def identity_loss(logits: Tensor, animals: Tensor) -> Tensor:
    """Equation 8."""
    return F.cross_entropy(logits, animals, label_smoothing=SMOOTHING)


def image_to_text_loss(images: Tensor, texts: Tensor, animals: Tensor, temperature: float) -> Tensor:
    """Equation 9, with k in the numerator. `texts` are [B, animals, d], or [1, animals, d] for all alike."""
    return identity_loss(F.cosine_similarity(images[:, None], texts, dim=2) / temperature, animals)


def at_unit_scale(vectors: Tensor) -> Tensor:
    """Encoders give lengths that differ from model to model, and between text and pictures."""
    return F.normalize(vectors.float(), dim=-1) * math.sqrt(vectors.shape[-1])


class MetaFeatureAdapter(nn.Module):
    def __init__(self, width: int, fusion: str, equation_3: str, temperature: float) -> None:
        """The `temperature` is that of Equation 9."""
        super().__init__()
        self.adapter, self.fusion = Adapter(width), FUSIONS[fusion](width)
        self._sign, self._temperature = _SIGNS[equation_3], temperature

    def losses(
        self, images: Tensor, animals: Tensor, plain: Tensor, named: Tensor, keys: Tensor
    ) -> dict[str, Tensor]:
        """As in Algorithm 1, each loss trains one part: the adapter, the fusion, or the image encoder.

        The texts are: `plain` [B, d], who she is; `named` [B, animals, d], each animal under this picture's
        metadata; and `keys` [B, M, d], the metadata of nobody. Only the keys are fused.
        """
        images, plain, named, keys = map(at_unit_scale, (images, plain, named, keys))
        own = self.adapter(named[torch.arange(len(animals)), animals])
        with torch.no_grad():
            named, keys = self.adapter(named), self.adapter(keys)
        fused = self.fusion(images.detach(), keys)
        fixed = {name: each.detach() for name, each in self.fusion.named_parameters()}
        return {
            "adapter loss": self._sign * adapter_loss(own, plain, fused.detach()),
            "attention loss": attention_loss(own.detach(), fused),
            "image-to-metadata loss": image_to_text_loss(
                functional_call(self.fusion, fixed, (images, keys)), named, animals, self._temperature
            ),
        }
