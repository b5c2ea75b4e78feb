"""A set of pictures of animals, each with her identity, its split and its metadata."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.pictures import read_picture
from coatprint_training.mfa.words import Words

TRAIN, GALLERY, QUERY = SPLITS = ("train", "gallery", "query")
SHARES = (0.6, 0.25, 0.15)


class Photo(NamedTuple):
    path: Path
    species: str
    animal: str
    split: str
    words: Words
    hash: int = 0
    aspect: float = 1.0  # Its width over its height.


@dataclass(frozen=True)
class Photos:
    root: Path
    rows: list[Photo]
    model_labelled: bool

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Photo]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> Photo:
        return self.rows[index]

    @property
    def species(self) -> list[str]:
        return list(dict.fromkeys(each.species for each in self))

    def of(self, species: Collection[str], split: str) -> "Photos":
        return replace(self, rows=[each for each in self if each.species in species and each.split == split])

    def picture(self, index: int) -> Image:
        return read_picture(str(self[index].path))

    def by_animal(self) -> list[Floats]:
        return _groups([(each.species, each.animal) for each in self])

    def animals(self) -> Floats:
        """Return each picture's animal as a number, in the order of `by_animal`."""
        numbers = np.zeros(len(self), np.int64)
        for number, hers in enumerate(self.by_animal()):
            numbers[hers] = number
        return numbers

    def digest(self) -> str:
        facts = [(each.hash, each.species, each.split, *each.words) for each in self], self.animals().tolist()
        return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:16]


def papers_split(animals: Sequence[Hashable], occasions: Sequence[Hashable]) -> list[str]:
    """Give 60% of the pictures to training, by whole animals, and share each other animal's 25 to 15.

    The pictures of one occasion stay together, since they are nearly the same picture.
    """
    rng, splits, trained = np.random.default_rng(0), [TRAIN] * len(animals), 0
    herd = _groups(animals)
    for rank, number in enumerate(rng.permutation(len(herd))):
        hers = herd[number]
        if trained + len(hers) / 2 <= SHARES[0] * len(animals) and rank < len(herd) - 2:
            trained += len(hers)
            continue
        groups, queried = _groups([occasions[each] for each in hers]), 0
        for place, group in enumerate(hers[groups[each]] for each in rng.permutation(len(groups))):
            is_query = place < len(groups) - 1 and (
                not queried or queried + len(group) / 2 <= len(hers) * SHARES[2] / (1 - SHARES[0])
            )
            queried += len(group) * is_query
            for index in group:
                splits[index] = QUERY if is_query else GALLERY
    return splits


def _groups(keys: Sequence[Hashable]) -> list[Floats]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return [np.array(each) for each in groups.values()]
