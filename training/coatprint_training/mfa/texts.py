"""The text encoder's side: prompts, CLIP-ReID's learned tokens, and the embeddings that the losses use."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coatprint.errors import CoatprintError
from coatprint.progress import with_progress
from coatprint_training import distributed
from coatprint_training.mfa.adapter import TEMPERATURE
from coatprint_training.mfa.backbone import Backbone
from coatprint_training.mfa.words import KINDS, Words
from coatprint_training.trainer import mixed_precision

TOKENS = 4  # Learned for each animal.
PLACEHOLDER = " ".join("x" * TOKENS)
MAX_PROMPTS = 500_000
_AT_ONCE = 32


def encode(backbone: Backbone, prompts: Sequence[str], tokens: Tensor | None = None) -> Tensor:
    """Return a row for each prompt. `tokens` [N, TOKENS, width] take the place of each one's PLACEHOLDER."""
    model, device = backbone.model, distributed.device()
    is_clip, text = model.config.model_type == "clip", model.text_model.to(device)
    # SigLIP reads its last position, and was trained with every text padded to the same length.
    ids = backbone.tokenizer(
        list(prompts),
        padding="longest" if is_clip else "max_length",
        truncation=True,
        max_length=text.config.max_position_embeddings,
        return_tensors="pt",
    )["input_ids"].to(device)

    def insert(_module: nn.Module, _given: tuple[Tensor], embedded: Tensor) -> Tensor:
        if tokens is None:
            return embedded
        places = _placeholders(backbone, ids)[..., None].expand_as(tokens)
        return embedded.scatter(1, places, tokens.to(embedded.dtype))

    with text.embeddings.token_embedding.register_forward_hook(insert):
        pooled = text(input_ids=ids).pooler_output
    vectors: Tensor = (model.text_projection.to(device)(pooled) if is_clip else pooled).float()
    return vectors


def _placeholders(backbone: Backbone, ids: Tensor) -> Tensor:
    """Return the positions of each prompt's last TOKENS letters x."""
    letter = backbone.tokenizer("x", add_special_tokens=False)["input_ids"][-1]
    places: Tensor = (ids == letter) * torch.arange(ids.shape[1], device=ids.device)
    return places.topk(TOKENS).values.flip(1)


@functools.lru_cache(1)  # The runs of a table share them.
def _remembered(_backbone: Backbone) -> dict[str, Tensor]:
    return {}


@torch.no_grad()
def encode_all(
    backbone: Backbone, prompts: Sequence[str], bfloat16: bool, tokens: Tensor | None = None
) -> Tensor:
    """`tokens` are dealt to the prompts in turn, again and again."""
    known = _remembered(backbone) if tokens is None else {}
    todo = [each for each in dict.fromkeys(prompts) if each not in known] if tokens is None else prompts
    rows: list[Tensor] = []
    for start in with_progress(range(0, len(todo), _AT_ONCE), "Encoding the prompts"):
        chunk = todo[start : start + _AT_ONCE]
        theirs = None if tokens is None else tokens[torch.arange(start, start + len(chunk)) % len(tokens)]
        with mixed_precision(bfloat16):
            rows += encode(backbone, chunk, theirs).cpu()
    if tokens is not None:
        return torch.stack(rows)
    known |= zip(todo, rows, strict=True)
    return torch.stack([known[each] for each in prompts])


class PromptLearner(nn.Module):
    """CLIP-ReID's first stage: tokens that describe each animal, while both encoders stay frozen."""

    def __init__(self, backbone: Backbone, species: Sequence[str]) -> None:
        """There is an animal for each of the `species`."""
        super().__init__()

        def encode_animals(animals: list[int], tokens: Tensor) -> Tensor:
            return encode(backbone, [Words().prompt(species[each], PLACEHOLDER) for each in animals], tokens)

        self._encode = encode_animals  # A closure, so that the trainer's copies leave the encoder out.
        width = backbone.model.config.text_config.hidden_size
        self.tokens = nn.Parameter(0.02 * torch.randn(len(species), TOKENS, width))

    def losses(self, images: Tensor, animals: Tensor) -> dict[str, Tensor]:
        present, index = animals.unique(return_inverse=True)
        texts = self._encode(present.tolist(), self.tokens[present])[index]
        with torch.autocast(images.device.type, enabled=False):
            logits = F.normalize(images) @ F.normalize(texts).T / TEMPERATURE
        same = F.normalize((animals[:, None] == animals).float(), p=1)  # Supervised contrastive, each way.
        return {
            "image to text": F.cross_entropy(logits, same),
            "text to image": F.cross_entropy(logits.T, same),
        }


@dataclass(frozen=True)
class Texts:
    """A situation is a species under some metadata."""

    plain: Tensor  # [animals, d]: who she is.
    named: Tensor  # [metadata, animals, d]: who she is, under each metadata.
    keys: Tensor  # [situations, 4, d]: all its metadata and then each kind alone, of nobody.


def texts_of(
    backbone: Backbone,
    species: Sequence[str],
    metadata: Sequence[Words],
    situations: Sequence[tuple[str, Words]],
    tokens: Tensor | None,
    bfloat16: bool,
) -> Texts:
    """There is an animal for each of the `species`. Without learned `tokens` she is called by her number."""
    if len(species) * len(metadata) > MAX_PROMPTS:
        raise CoatprintError(
            f"{len(species):,} animals under {len(metadata)} kinds of metadata make over {MAX_PROMPTS:,} "
            "prompts. Give fewer --species or less --metadata."
        )
    prompts = [
        words.prompt(kind, str(number) if tokens is None else PLACEHOLDER)
        for words in (Words(), *metadata)
        for number, kind in enumerate(species)
    ]
    named = encode_all(backbone, prompts, bfloat16, tokens).unflatten(0, (-1, len(species)))
    # Attention over one key would be constant.
    nobody = [words.only(kinds).prompt(kind) for kind, words in situations for kinds in (KINDS, *KINDS)]
    keys = encode_all(backbone, nobody, bfloat16).unflatten(0, (len(situations), -1)) if nobody else named[:0]
    return Texts(named[0], named[1:], keys)
