"""Whether two runs of a model computed the same: the gate for exports, engines and installs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.inference.manifest import Role
from coatprint.inference.runner import Mismatch
from coatprint.tracking.geometry import turn

BATCHES = (1, 2, 7)
MIN_COSINE = 0.999
MAX_BOX_ERROR = 0.01  # of a torso's length
MAX_SCORE_ERROR = 0.02
MAX_LENGTH_ERROR = 0.005  # of a unit vector
COMPARED_CELLS = 16  # The best of each picture, if they score at least half as much as its very best.
_SURE_OF_HEAD = 0.6


@dataclass(frozen=True)
class Parity:
    words: str
    strain: float  # The worst error as a share of its limit.


def check(
    role: Role,
    run: Callable[[Image], Floats],
    inputs: Image,
    expected: Floats,
    batches: Sequence[int] = BATCHES,
    limit: float = 1,
) -> Parity:
    """Run the inputs in batches of each size. Raise Mismatch if the strain passes `limit`."""
    picks = [np.arange(first, first + size) % len(inputs) for first, size in enumerate(batches)]
    outputs = [run(inputs[pick]) for pick in picks]
    for pick, found in zip(picks, outputs, strict=True):
        if found.shape != expected[pick].shape:
            raise Mismatch(f"its output has the shape {found.shape}, not {expected[pick].shape}")
        if not np.isfinite(found).all():
            raise Mismatch("its output holds NaN or infinity")
    compare = _compare_cells if role == "detector" else _compare_vectors
    parity = compare(expected[np.concatenate(picks)].astype(float), np.concatenate(outputs).astype(float))
    if not parity.strain <= limit:
        raise Mismatch(parity.words)
    return parity


def _compare_vectors(expected: Floats, found: Floats) -> Parity:
    wanted, lengths = (np.linalg.norm(each, axis=1) for each in (expected, found))
    cosine = float(((expected * found).sum(axis=1) / np.maximum(wanted * lengths, 1e-12)).min())
    length_strain = float(np.abs(lengths - wanted).max()) / MAX_LENGTH_ERROR
    words = f"cosine {min(cosine, 1):.6f}" + (", and not of unit length" if length_strain > 1 else "")
    return Parity(words, float(np.max([(1 - cosine) / (1 - MIN_COSINE), length_strain])))


def _compare_cells(expected: Floats, found: Floats) -> Parity:
    boxes = np.max([_box_error(*pair) for pair in zip(expected, found, strict=True)])
    # Sorted, because some models rank their cells, and near ties may swap.
    scores = np.abs(np.sort(expected[..., 5]) - np.sort(found[..., 5])).max()
    return Parity(
        f"boxes within {boxes:.3%} of a torso, scores within {scores:.4f}",
        float(np.max([boxes / MAX_BOX_ERROR, scores / MAX_SCORE_ERROR])),
    )


def _box_error(expected: Floats, found: Floats) -> float:
    """Return how far the best cells' corners lie from those of the nearest cell that was found."""
    worst = 0.0
    for cell in expected[np.argsort(-expected[:, 5])[:COMPARED_CELLS]]:
        if cell[5] < expected[:, 5].max() / 2:
            break
        twins = found[np.abs(found[:, 5] - cell[5]) <= MAX_SCORE_ERROR]
        if cell[6] >= _SURE_OF_HEAD:
            twins = twins[np.abs(turn(cell[4], twins[:, 4])) < 90]
        gaps = np.abs(_corners(cell[None])[..., None] - _corners(twins)[:, None])
        nearest = gaps.min(axis=2).max(axis=1).min(initial=np.inf)
        worst = max(worst, min(1.0, float(nearest / max(*cell[2:4], 1))))
    return worst


def _corners(cells: Floats) -> Floats:
    """Return [cells, 4] points, as complex numbers."""
    x, y, length, width, heading = cells[:, :5].T[..., None]
    offsets = length * np.array([1, 1, -1, -1]) + 1j * width * np.array([1, -1, 1, -1])
    corners: Floats = x + 1j * y + offsets / 2 * np.exp(1j * np.radians(heading))
    return corners
