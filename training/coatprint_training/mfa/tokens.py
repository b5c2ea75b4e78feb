"""The frozen blocks' tokens, which are costly to make and so are kept."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from coatprint.arrays import Rng
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input
from coatprint.progress import with_progress
from coatprint_training import distributed
from coatprint_training.mfa.model import ImageEncoder
from coatprint_training.mfa.photos import Photos
from coatprint_training.trainer import mixed_precision

USES = 8  # On a CPU, a disguised picture's tokens serve this many batches on average.
KEPT_BYTES = 2e9  # Of tokens, both of plain and of disguised pictures.
_AT_ONCE = 16


class Tokens:
    """Runs an encoder's frozen part, and remembers what fits."""

    def __init__(self, encoder: ImageEncoder, bfloat16: bool, kept: dict[int, Tensor] | None) -> None:
        self._frozen, self._bfloat16 = encoder.frozen.to(distributed.device()), bfloat16
        self._kept = {} if kept is None else kept
        self._keeps = kept is not None and len(encoder.frozen) > 0 and distributed.device().type == "cpu"

    def has(self, key: int) -> bool:
        return key in self._kept

    def prepared(self, photos: Photos, fed: Input) -> dict[int, Tensor]:
        """Return the tokens of those pictures that can be kept, by their hashes."""
        for _ in self.of_photos(photos, fed) if self._keeps else ():
            pass
        return {each.hash: self._kept[each.hash] for each in photos if self.has(each.hash)}

    def of_photos(self, photos: Photos, fed: Input) -> Iterator[Tensor]:
        for start in with_progress(range(0, len(photos), _AT_ONCE), "Embedding the pictures"):
            keys = {index: photos[index].hash for index in range(start, min(start + _AT_ONCE, len(photos)))}
            fresh = {
                key: torch.from_numpy(fitted(fed, photos.picture(index)))
                for index, key in keys.items()
                if not self.has(key)
            }
            yield self(list(keys.values()), fresh)

    @torch.no_grad()
    def __call__(self, keys: Sequence[int], fresh: dict[int, Tensor]) -> Tensor:
        """Return the tokens for some keys. `fresh` has the pictures of those that are to be made."""
        made = {}
        if fresh:
            with mixed_precision(self._bfloat16):
                tokens = self._frozen(torch.stack(list(fresh.values())).to(distributed.device()))
            made = dict(
                zip(fresh, tokens.bfloat16() if self._keeps and self._bfloat16 else tokens, strict=True)
            )
        for key, each in made.items() if self._keeps else ():
            if key in self._kept or len(self._kept) * each.nbytes < KEPT_BYTES:
                self._kept[key] = each.clone()
        return torch.stack([made[key] if key in made else self._kept[key] for key in keys])

    def of_batch(self, rng: Rng, pictures: Tensor, indices: Tensor) -> Tensor:
        if not self._keeps:
            return self(range(len(pictures)), dict(enumerate(pictures)))
        keys = indices.tolist()
        due = (not self.has(key) or rng.random() < 1 / USES for key in keys)
        return self(
            keys, {key: each for key, each, is_due in zip(keys, pictures, due, strict=True) if is_due}
        )


@functools.lru_cache(1)  # The runs of a table share them.
def plain_tokens(*_frozen_part: object) -> dict[int, Tensor]:
    return {}


@torch.no_grad()
def features_of(encoder: ImageEncoder, tokens: Tokens, photos: Photos, fed: Input, bfloat16: bool) -> Tensor:
    rows, tuned = [], encoder.tuned.to(distributed.device()).eval()
    for given in tokens.of_photos(photos, fed):
        with mixed_precision(bfloat16):
            rows.append(tuned(given).cpu())
    return torch.cat(rows)
