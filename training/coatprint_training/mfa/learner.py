"""The losses that tune an image encoder: each baseline's own, and the adapter's (Equation 10)."""

import copy

import torch
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.losses import TripletMarginLoss
from pytorch_metric_learning.miners import BatchHardMiner
from pytorch_metric_learning.reducers import MeanReducer
from torch import Tensor, nn

from coatprint_training.mfa.adapter import TEMPERATURE, MetaFeatureAdapter, identity_loss, image_to_text_loss
from coatprint_training.mfa.model import ImageEncoder
from coatprint_training.runs import Settings
from coatprint_training.trainer import Losses

FRESH_PACE = 20  # Layers that begin from nothing learn this much faster, in the default recipe.
SALIENCE_PACE = 100
_DISTANCE = LpDistance(normalize_embeddings=False)
_TRIPLET = TripletMarginLoss(0.3, distance=_DISTANCE, reducer=MeanReducer())
_HARDEST = BatchHardMiner(distance=_DISTANCE)


class Learner(nn.Module):
    def __init__(self, encoder: ImageEncoder, settings: Settings, animals: int) -> None:
        super().__init__()
        assert settings.mfa
        mfa, dimensions, is_paper = settings.mfa, encoder.manifest_fields["dimensions"], settings.is_plain
        self.tuned, self._text_width = encoder.tuned, encoder.text_width
        # A ViT's features all point much the same way. The paper scores them so, and the default centred.
        neck = copy.deepcopy(encoder.neck) if is_paper else encoder.neck
        self.classifier = nn.Sequential(neck, nn.Linear(dimensions, animals, bias=False))
        self.mfa = (
            None
            if mfa.fusion == "none"
            else MetaFeatureAdapter(
                encoder.text_width, mfa.fusion, mfa.equation_3, 1 if is_paper else TEMPERATURE
            )
        )
        self._has_prompts = mfa.baseline != "fine-tune"
        self.paces = (
            {} if is_paper else {"classifier": FRESH_PACE, "mfa": FRESH_PACE, "salience": SALIENCE_PACE}
        )
        self.tuned.pool.salience.requires_grad_(not is_paper)

    def losses(self, given: Tensor, animals: Tensor, plain: Tensor, *metadata: Tensor) -> Losses:
        """`plain` holds a text for each animal. `metadata` are the adapter's `named` and `keys`."""
        features = self.tuned(given)
        with torch.autocast(features.device.type, enabled=False):  # Similarities need more digits.
            embeddings = features[:, -self._text_width :]
            weight = 0.25 if self._has_prompts and not self.mfa else 1
            losses = {
                "identity loss": weight * identity_loss(self.classifier(features), animals),
                "triplet loss": _TRIPLET(features, animals, _HARDEST(features, animals)),
            }
            if self._has_prompts:
                losses["image-to-text loss"] = image_to_text_loss(
                    embeddings, plain[None], animals, TEMPERATURE
                )
            if self.mfa:
                losses |= self.mfa.losses(embeddings, animals, plain[animals], *metadata)
        return losses
