"""The adapter's words, equations and scores, against values worked out with numpy and by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from coatprint_training.mfa import adapter
from coatprint_training.mfa.distilling import ranking_loss
from coatprint_training.mfa.photos import GALLERY, QUERY, TRAIN, papers_split
from coatprint_training.mfa.scoring import interval, retrieve
from coatprint_training.mfa.words import Words, direction_word, temperature_word

B, M, N, D = 3, 4, 5, 6
ANIMALS = torch.tensor([4, 0, 4])


def randomised(module):
    for each in module.parameters():
        torch.nn.init.normal_(each, std=0.5)
    return module


def weights(module):
    return {name: each.numpy().astype(float) for name, each in module.state_dict().items()}


def cosine(a, b):
    return float(a @ b / math.sqrt((a @ a) * (b @ b)))


def softmax(values):
    return np.exp(values) / np.exp(values).sum()


def smoothed_loss(logits, animal):
    wanted = [0.9 * (k == animal) + 0.1 / len(logits) for k in range(len(logits))]
    return -sum(q * math.log(p) for q, p in zip(wanted, softmax(np.array(logits)), strict=True))


def test_the_prompt_is_the_papers_and_leaves_out_what_is_missing():
    words = Words("cold", "day", "left")
    assert words.prompt("Stoat", "11") == (
        "A photo of a Stoat 11 in cold temperature, with face direction left, captured during the day."
    )
    assert words.only("C").prompt("Otter") == "A photo of an Otter, captured during the day."
    assert (
        words.only("TF").prompt("hare") == "A photo of a hare in cold temperature, with face direction left."
    )
    assert Words().prompt("hare") == "A photo of a hare."


def test_temperatures_and_headings_become_words():
    celsius = (-0.1, 0, 4.9, 5, 10, 14.9, 15, 27.9, 28, None)
    assert [temperature_word(each) for each in celsius] == [
        *("freezing", "cold", "cold", "chilly", "cool", "cool", "warm", "warm", "hot", None)
    ]
    directions = [direction_word(each) for each in (0, 44, 90, 180, 270, 359, None)]
    assert directions == ["right", "right", "front", "left", "back", "right", None]


def test_the_adapter_is_a_residual_mlp():
    module, text = randomised(adapter.Adapter(D)), torch.randn(D)
    w, x = weights(module), text.numpy()
    hidden = np.maximum(w["down.weight"] @ x + w["down.bias"], 0)
    assert len(hidden) == D // 2
    assert module(text).tolist() == pytest.approx(x + w["up.weight"] @ hidden + w["up.bias"], abs=1e-5)


@pytest.mark.parametrize("name", adapter.FUSIONS)
def test_each_fusion_is_its_equation_and_begins_by_changing_nothing(name):
    module, images, keys = adapter.FUSIONS[name](D), torch.randn(B, D), torch.randn(B, M, D)
    assert torch.allclose(module(images, keys), images)
    w = weights(randomised(module))
    for image, texts, fused in zip(images.numpy(), keys.numpy(), module(images, keys), strict=True):
        both = np.concatenate([image, texts[0]])
        if name == "basic":
            expected = w["project.weight"] @ both + w["project.bias"]
        else:
            attention = softmax([w["query.weight"] @ image @ (w["key.weight"] @ t) / D**0.5 for t in texts])
            assert np.ptp(attention) > 0.01
            expected = sum(a * w["value.weight"] @ t for a, t in zip(attention, texts, strict=True))
        if name == "gated":
            hidden = w["gate.0.weight"] @ both + w["gate.0.bias"]
            hidden = (hidden - hidden.mean()) / (hidden.var() + 1e-5) ** 0.5 * w["gate.1.weight"] + w[
                "gate.1.bias"
            ]
            expected /= 1 + np.exp(-w["gate.3.weight"] @ np.maximum(hidden, 0) - w["gate.3.bias"])
        assert fused.tolist() == pytest.approx(expected + image * (name != "basic"), abs=1e-4)


def test_equations_3_and_7_to_9():
    adapted, plain, fused, named = (
        torch.randn(B, D),
        torch.randn(B, D),
        torch.randn(B, D),
        torch.randn(B, N, D),
    )
    t, p, i, k, logits = (each.numpy() for each in (adapted, plain, fused, named, named[..., 0]))
    expected = {
        adapter.adapter_loss(adapted, plain, fused): [
            -cosine(t[b], p[b]) + cosine(t[b], i[b]) for b in range(B)
        ],
        adapter.attention_loss(adapted, fused): [
            -math.log(softmax(np.array([cosine(t[b], i[j]) / 0.07 for j in range(B)]))[b]) for b in range(B)
        ],
        adapter.identity_loss(named[..., 0], ANIMALS): [
            smoothed_loss(logits[b], int(ANIMALS[b])) for b in range(B)
        ],
        adapter.image_to_text_loss(fused, named, ANIMALS, 1): [
            smoothed_loss([cosine(i[b], each) for each in k[b]], int(ANIMALS[b])) for b in range(B)
        ],
    }
    for loss, of_each in expected.items():
        assert float(loss) == pytest.approx(np.mean(of_each), abs=1e-4)


def given_to_the_module():
    images = torch.randn(B, D, requires_grad=True)
    return images, ANIMALS, torch.randn(B, D), torch.randn(B, N, D), torch.randn(B, M, D)


def test_each_loss_trains_only_its_own_part():
    module, given = randomised(adapter.MetaFeatureAdapter(D, "gated", "printed", 1)), given_to_the_module()
    parts = {"adapter loss": module.adapter.up.weight, "attention loss": module.fusion.value.weight}
    parts["image-to-metadata loss"] = given[0]
    for name, loss in module.losses(*given).items():
        gradients = torch.autograd.grad(loss, list(parts.values()), allow_unused=True)
        assert [part for part, each in zip(parts, gradients, strict=True) if each is not None] == [name]


def test_equation_3_can_be_reversed():
    given, losses = given_to_the_module(), []
    for sense in ("printed", "reversed", "off"):
        torch.manual_seed(0)
        losses.append(adapter.MetaFeatureAdapter(D, "cross", sense, 1).losses(*given)["adapter loss"].item())
    assert losses[0] == -losses[1] != losses[2] == 0


def test_no_named_prompt_is_fused():
    module, fused = randomised(adapter.MetaFeatureAdapter(D, "gated", "printed", 1)), []
    module.fusion.register_forward_hook(lambda _, __, output: fused.append(output))
    (images, *_, keys), (_, _, plain, named, _) = (given := given_to_the_module()), given_to_the_module()
    module.losses(*given)
    module.losses(images, torch.tensor([1, 2, 3]), plain, named, keys)
    assert len(fused) == 4
    assert all(torch.equal(each, fused[0]) for each in fused)


@given(st.integers(0, 999), st.booleans())
def test_map_agrees_with_scikit_learn(seed, with_ties):
    rng = np.random.default_rng(seed)
    queries, gallery = (rng.normal(0, 1, (count, 3)).round(0 if with_ties else 9) for count in (6, 20))
    theirs, owners = rng.integers(4, size=6), np.arange(20) % 4
    expected = [average_precision_score(owners == theirs[n], gallery @ queries[n]) for n in range(6)]
    assert retrieve(queries, theirs, gallery, owners).precisions == pytest.approx(expected)


def test_cmc_and_intervals_by_hand():
    gallery = np.array([[1, 0], [0.8, 0.6], [0, 1]])
    scores = retrieve(np.array([[1, 0], [1, 0]]), np.array([0, 1]), gallery, np.array([0, 1, 0])).scores()
    assert scores == pytest.approx({"map": ((1 + 2 / 3) / 2 + 1 / 2) / 2, "cmc1": 0.5, "cmc5": 1, "cmc10": 1})
    assert (interval([1, 2, 3]), interval([1])) == (pytest.approx(4.303 / 3**0.5, abs=1e-3), None)


def test_the_split_is_the_papers_by_whole_animals_and_occasions():
    animals = np.repeat(range(50), np.random.default_rng(0).integers(8, 40, 50))
    occasions = [(animal, index // 2) for index, animal in enumerate(animals)]
    splits = np.array(papers_split(animals.tolist(), occasions))
    assert [np.mean(splits == each) for each in (TRAIN, GALLERY, QUERY)] == pytest.approx(
        [0.6, 0.25, 0.15], abs=0.02
    )
    assert (
        set(animals[splits == QUERY])
        == set(animals[splits == GALLERY])
        == set(animals) - set(animals[splits == TRAIN])
    )
    assert len(set(zip(occasions, splits, strict=True))) == len(set(occasions))


def test_a_student_who_ranks_alike_has_no_loss_whatever_her_size():
    teacher = torch.nn.functional.normalize(torch.randn(8, D))
    assert ranking_loss(torch.cat([teacher.flip(1), 0 * teacher], dim=1), teacher) == pytest.approx(
        0, abs=1e-5
    )
    assert ranking_loss(teacher.flip(0), teacher) > 1
