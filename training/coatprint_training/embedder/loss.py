"""The embedder's loss: views of one cow attract, all others in the batch repel."""

import torch
from pytorch_metric_learning.losses import SupConLoss
from torch import Tensor

TEMPERATURE = 0.07
_CONTRASTIVE = SupConLoss(temperature=TEMPERATURE)


def embedding_loss(vectors: Tensor, cows: Tensor) -> Tensor:
    # Similarities need more digits than bfloat16 has.
    with torch.autocast(vectors.device.type, enabled=False):
        loss: Tensor = _CONTRASTIVE(vectors, cows)
        return loss


def pair_loss(vectors: Tensor, same: Tensor, different: Tensor) -> Tensor:
    """The same loss, where only some pairs are known to be one cow or two."""
    with torch.autocast(vectors.device.type, enabled=False):
        loss: Tensor = _CONTRASTIVE(vectors, indices_tuple=(*torch.where(same), *torch.where(different)))
        return loss
