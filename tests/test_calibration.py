"""Calibrating and comparing embedders on a stored herd, with vectors whose truth is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from coatprint import state
from coatprint.calibration import comparing
from coatprint.calibration.fitting import constants
from coatprint.calibration.stored import Sample, View, calibrate
from coatprint.herd import matching
from coatprint.herd.store import HerdStore, Stay
from coatprint.inference.manifest import Calibration
from coatprint.tracking.coat import Shot

COWS, VISITS = 30, 4
SOUND = Calibration(slope=11, even_odds=0.35, crowding_weight=0.37, too_plain=0.99, same_track=0.5)
SAMPLE = SimpleNamespace(
    looks={look: f"cow{look % COWS}" for look in range(1, COWS * VISITS + 1)},
    met={f"cow{cow}": {f"cow{(cow + step) % COWS}" for step in (-2, -1, 1, 2)} for cow in range(COWS)},
)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def view(seed, shared=0.0, noise=0.4, twin_of=None):
    """`shared` is how much all of this farm's coats have in common, which no simulated stranger has."""
    rng = np.random.default_rng(seed)
    coats = rng.normal(size=(COWS, 64)) + shared * rng.normal(size=64)
    for cow, twin in (twin_of or {}).items():
        coats[cow] = coats[twin]
    vectors = {
        look: unit(coats[look % COWS] + noise * rng.normal(size=64) + 0.2 * rng.normal(size=(4, 64)))
        for look in SAMPLE.looks
    }
    return View(SAMPLE, vectors, unit(rng.normal(size=(100, 64))), SOUND)


def share(hits):
    return np.mean(list(hits.values()))


def test_an_embedder_that_is_too_sure_on_this_farm_is_held_back():
    new = view(1, shared=3)
    fitted = calibrate(new, view(0))
    assert max(matching.probabilities(t.comparison, SOUND).sum() for t in new.trials if t.row is None) > 0.9
    assert max(matching.probabilities(t.comparison, fitted).sum() for t in new.trials if t.row is None) < 0.5


def test_the_same_embedder_keeps_its_thresholds():
    assert constants(calibrate(view(0), view(0))) == pytest.approx(constants(SOUND), abs=1e-3)


@pytest.mark.parametrize("twin_of", [{3: 20, 9: 15, 12: 27}, {3: 4}], ids=["second ids", "a wrong name"])
def test_a_better_embedder_is_not_punished_for_the_old_ones_mistakes(twin_of):
    new = view(1, noise=0.25, twin_of=twin_of)
    assert share(comparing.named(new, calibrate(new, view(0)))) > 0.9


def test_a_noisy_embedder_ranks_and_names_fewer():
    good, noisy = view(0), view(1, noise=1.6)
    assert share(comparing.ranked_first(good)) > 0.95 > 0.85 > share(comparing.ranked_first(noisy))
    assert (
        share(comparing.named(good, SOUND))
        > 0.9
        > 0.5
        > share(comparing.named(noisy, calibrate(noisy, good)))
    )


def test_the_store_knows_who_met_and_measures_a_look_alike_afresh(tmp_path):
    with state.writing(tmp_path) as database:
        store, looks = HerdStore(database), {}
        for cow, start in (("a", 0), ("b", 3), ("c", 6), ("alias", 20), ("d", 22)):
            stay = Stay(cow, cow, "lane", start, start + 4, start, "footage")
            store.add_cow(cow, start)
            store.add_sighting(stay, cow)
            looks[cow] = store.add_look(
                stay, np.zeros(2), [Shot(0, np.zeros((8, 8, 3), np.uint8), np.zeros(2))], True
            ).id
            store.set_gallery(looks[cow], cow.replace("alias", "a"))
        store.merge("alias", "a")
        sample = Sample(store)
        assert sample.met == {"a": {"b", "d"}, "b": {"a", "c"}, "c": {"b"}, "d": {"a"}}
        assert list(sample.looks.values()) == ["a", "b", "c", "a", "d"]

        store.note_rival("c", 0.99)
        store.replace_vectors(
            {look: np.array([1, 0] if cow == "c" else [0.6, 0.8]) for cow, look in looks.items()}
        )
        assert (store.rival("c"), store.rival("b")) == (pytest.approx(0.6), None)
