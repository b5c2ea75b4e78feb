"""The embedder's loss: views of one cow attract, all others in the batch repel."""

import torch
from pytorch_metric_learning.losses import SupConLoss
from torch import Tensor

TEMPERATURE = 0.07
_CONTRASTIVE = SupConLoss(temperature=TEMPERATURE)


def embedding_loss(vectors: Tensor, cows: Tensor) -> Tensor:
    with torch.autocast(
        vectors.device.type, enabled=False
    ):  # Similarities need more digits than bfloat16 has.
        loss: Tensor = _CONTRASTIVE(vectors, cows)
        return loss
