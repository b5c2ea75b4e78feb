"""How well vectors tell cows apart: the paper's protocol, and the open-set ones that it leaves out."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from coatprint.arrays import Floats, Image
from coatprint_training.data.crops import CropSet

Embed = Callable[[Iterable[Image]], Floats]

K = 5
SAMPLES, SAMPLE_SHARE = 100, 0.25
DRAWS = 100
WRONG_SHARES = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1)
_CHUNK = 256


def chunks_of(crops: CropSet, embed: Embed) -> Iterator[tuple[Floats, Floats]]:
    """Yield vectors and their cows, a few at a time."""
    for start in tqdm(range(0, len(crops), _CHUNK), "Embedding", delay=5, mininterval=5):
        indices = range(start, min(start + _CHUNK, len(crops)))
        yield embed(map(crops.picture, indices)), crops["cow"][indices]


def all_vectors(crops: CropSet, embed: Embed) -> Floats:
    return np.concatenate([vectors for vectors, _ in chunks_of(crops, embed)])


class Neighbours:
    """Each query's nearest crops in a gallery that streams past, and is never held."""

    def __init__(self, queries: Floats, cows: int) -> None:
        self._queries = queries
        self._similarities = np.full((len(queries), K), -np.inf, np.float32)
        self._cows = np.zeros((len(queries), K), np.int32)
        self.best = np.full((len(queries), cows), -np.inf, np.float16)  # For each cow, of her nearest crop.

    def meet(self, vectors: Floats, cows: Floats) -> None:
        for start in range(0, len(self._queries), 8 * _CHUNK):
            rows = slice(start, start + 8 * _CHUNK)
            similarities = self._queries[rows] @ vectors.T
            for cow in np.unique(cows):
                self.best[rows, cow] = np.maximum(
                    self.best[rows, cow], similarities[:, cows == cow].max(axis=1)
                )
            pool = np.hstack([self._similarities[rows], similarities])
            owners = np.hstack([self._cows[rows], np.broadcast_to(cows, similarities.shape)])
            nearest = np.argpartition(-pool, K - 1, axis=1)[:, :K]
            self._similarities[rows], self._cows[rows] = (
                np.take_along_axis(a, nearest, 1) for a in (pool, owners)
            )

    def votes(self) -> Floats:
        """Return the cow with most of the K nearest crops. The nearest crop breaks a tie."""
        real = np.isfinite(self._similarities)
        counts = ((self._cows[:, :, None] == self._cows[:, None]) & real[:, None]).sum(axis=2)
        winner = np.argmax(counts + self._similarities / 4, axis=1)
        return np.take_along_axis(self._cows, winner[:, None], 1).ravel()


def accuracy(right: Floats, rng: np.random.Generator) -> dict[str, Any]:
    """Return the share with Wilson's interval, and Table 2's mean of samples with that mean's interval."""
    count, share, z = len(right), float(right.mean()), 1.96
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    size = max(1, round(SAMPLE_SHARE * count))
    means = np.array([rng.choice(right, size, replace=False).mean() for _ in range(SAMPLES)])
    error = z * means.std(ddof=1) / np.sqrt(SAMPLES)
    return {
        "accuracy": round(share, 4),
        "accuracy_ci95": _rounded(centre - reach, centre + reach),
        "sampled_mean": round(float(means.mean()), 4),
        "sampled_mean_ci95": _rounded(means.mean() - error, means.mean() + error),
    }


def _rounded(*values: float) -> list[float]:
    return [round(float(np.clip(value, 0, 1)), 4) for value in values]


def tracklet_accuracy(test: CropSet, guesses: Floats) -> float:
    """A tracklet is one cow under one camera on one day, and her crops vote."""
    tracklets = test.groups("day", "cow", "camera")
    right = [np.bincount(guesses[each]).argmax() == test["cow"][each[0]] for each in tracklets]
    return round(float(np.mean(right)), 4)


def one_shot(vectors: Floats, cows: Floats, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
    """Enrol one random crop of each cow, many times. Yield the others' similarities and true columns."""
    _, columns = np.unique(cows, return_inverse=True)
    hers = [np.flatnonzero(columns == column) for column in range(columns.max() + 1)]
    for _ in range(DRAWS):
        enrolled = [rng.choice(each) for each in hers]
        yield np.delete(vectors @ vectors[enrolled].T, enrolled, axis=0), np.delete(columns, enrolled)


def named_against_wrong(trials: Iterable[tuple[Floats, Floats]], rng: np.random.Generator) -> Floats:
    """Make a third of the cows strangers, and name whoever passes a bar.

    Return, for bars from strict to lax, the share of all who are named wrong and of the herd named right.
    """
    bars = np.cos(np.linspace(0, np.pi, 4000))
    wrong, right, everyone, members = np.zeros(len(bars)), np.zeros(len(bars)), 0, 0
    for similarities, truth in trials:
        herd = rng.permutation(similarities.shape[1])[similarities.shape[1] // 3 :]
        best, is_her = similarities[:, herd].max(axis=1), herd[similarities[:, herd].argmax(axis=1)] == truth
        for total, chosen in ((right, is_her), (wrong, ~is_her)):
            total += chosen.sum() - np.searchsorted(np.sort(best[chosen].astype(float)), bars, side="right")
        everyone, members = everyone + len(truth), members + int(np.isin(truth, herd).sum())
    return np.stack([wrong / max(1, everyone), right / max(1, members)])


def named_at(curve: Floats) -> dict[str, float]:
    return {str(share): round(float(curve[1][curve[0] <= share].max(initial=0)), 4) for share in WRONG_SHARES}
