"""`coatprint-train embedder`, `evaluate` and `tracklets`."""

import csv
import shutil

import numpy as np
import pytest
import torch
from farms import DAYS, TINY, metrics, refusal, train
from safetensors.torch import load_file
from sklearn.neighbors import KNeighborsClassifier

from barnyard import coatprint, read_events
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.embedder import Embedder
from coatprint.inference.manifest import Input
from coatprint.simulation.portraits import Photographer
from coatprint_export.exporting import export
from coatprint_training import rebuilding
from coatprint_training.architectures import new_model, outputs_of
from coatprint_training.data.crops import read_crops
from coatprint_training.data.files import MODEL_LABELLED
from coatprint_training.embedder import batches
from coatprint_training.evaluation import identification, tables
from coatprint_training.runs import Run, Settings

SHORT = ("--epochs=1", "--batch=16")


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(batches, "CROPS_A_COW_A_DAY", 8)


def weights(run):
    return load_file(run / "weights.safetensors")


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.usefixtures("unplotted")
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_renaming_the_cows_on_each_day_changes_nothing_in_self_supervision(tmp_path, crops, recipe):
    renamed, rng = tmp_path / "renamed", np.random.default_rng(3)
    for day in DAYS:
        for cow, name in zip(sorted((crops / day).iterdir()), rng.permutation(9), strict=False):
            shutil.copytree(cow, renamed / day / f"cow {name}")
    for name, data, seed in (("a", crops, 0), ("b", renamed, 0), ("c", crops, 1)):
        method = (
            "--method=self-supervised",
            f"--recipe={recipe}",
            f"--seed={seed}",
            "--epochs=2",
            "--batch=16",
        )
        train("embedder", data, "--out", tmp_path / name, *method, *TINY)
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert (tmp_path / "a/curves.json").read_text() == (tmp_path / "b/curves.json").read_text()
    assert not same(weights(tmp_path / "a"), weights(tmp_path / "c"))


def sampled(data, **chosen):
    settings = Settings(
        role="embedder",
        recipe="paper",
        backbone="",
        data="",
        steps=1,
        batch=16,
        learning_rate=1,
        weight_decay=0,
        **chosen,
    )
    return batches.Batches(data, settings, Input(width=96, height=48, colour="bgr"))(
        np.random.default_rng(0), iter(range(40))
    )


def test_an_epoch_is_one_day_and_a_pseudo_label_is_one_cow(crops):
    data = read_crops(crops).split(0)
    origin = {data.picture(row).tobytes(): (data["day"][row], data["cow"][row]) for row in range(len(data))}
    days = []
    for pictures, labels in sampled(data, method="self-supervised"):
        seen = {(*origin[picture.tobytes()], label) for picture, label in zip(pictures, labels, strict=True)}
        assert len(seen) == len(set(labels)) == len({cow for _, cow, _ in seen}) == 4
        days += {day for day, *_ in seen}
    assert days[:12] == [0, 0, 0, 1, 1, 1] * 2


def test_a_rare_cow_is_sampled_as_often_as_a_common_one(crops):
    data = read_crops(crops)
    data = data.where((data["cow"] == 0) | (np.arange(len(data)) == 4))
    assert np.mean([labels for _, labels in sampled(data, method="supervised")]) == pytest.approx(
        0.5, abs=0.06
    )


@pytest.mark.parametrize("role", ["detector", "embedder"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_bundle_becomes_trainable_and_computes_the_same_in_training(tmp_path, role, precision):
    list(export([STARTER], {}, None, tmp_path, precision, False))
    bundle = Bundle.open(tmp_path)
    inputs, expected = bundle.reference(bundle.manifest.specs[role])
    model = new_model(rebuilding.settings_of(bundle, role), pretrained=False)
    rebuilding.rebuild(model, bundle, role, torch.from_numpy(inputs))
    assert outputs_of(model, inputs)[..., 5] == pytest.approx(expected[..., 5], abs=0.01)
    if role == "detector":
        assert model.train()(torch.from_numpy(inputs)).detach()[..., 5] == pytest.approx(
            expected[..., 5], abs=0.03
        )


def test_the_default_recipe_learns_exports_and_names_cows(tmp_path, crops, first_day, second_day):
    train("embedder", crops, "--out", tmp_path / "run", "--unseen-fold=2", *SHORT)
    scores = metrics(tmp_path / "run")
    assert scores["accuracy_ci95"][0] <= scores["accuracy"] <= scores["accuracy_ci95"][1]
    assert (scores["test_crops"], scores["unseen_cows"]["cows"], scores["unseen_cows"]["queries"]) == (
        16,
        2,
        30,
    )
    assert min(scores["knn_accuracy"], scores["unseen_cows"]["accuracy"]) > 0.8
    list(export([tmp_path / "run"], {}, None, tmp_path / "bundle", None, False))
    assert str(crops) not in (tmp_path / "bundle" / "manifest.json").read_text()
    coatprint(
        "run", "--models", tmp_path / "bundle", "--camera", f"a={first_day.path}", "--events", tmp_path / "e"
    )
    assert len(read_events(tmp_path / "e", "sighting")) == 4


def test_the_papers_classifier_leaves_its_backbone_frozen_and_exports(tmp_path, crops):
    train(
        "embedder",
        crops,
        "--out",
        tmp_path / "self",
        "--recipe=paper",
        "--method=self-supervised",
        *SHORT,
        *TINY,
    )
    train(
        "embedder",
        crops,
        "--out",
        tmp_path / "top",
        "--method=classifier",
        "--start",
        tmp_path / "self",
        *SHORT,
    )
    assert same(weights(tmp_path / "self"), weights(tmp_path / "top"))
    assert "kNN" in metrics(tmp_path / "self")["protocol"]
    assert metrics(tmp_path / "top")["protocol"] == "classifier"
    list(export([tmp_path / "top"], {}, None, tmp_path / "bundle", None, False))
    embedder = Embedder(Bundle.open(tmp_path / "bundle"), Devices())
    assert (embedder.spec.size, embedder([read_crops(crops).picture(0)]).shape) == ((128, 128), (1, 32))


@pytest.mark.usefixtures("unplotted")
def test_tables_share_their_runs_and_evaluate_adds_umap(tmp_path, crops, capsys, undrawn):
    data = tmp_path / "data"
    shutil.copytree(crops, data, ignore=shutil.ignore_patterns("*_2.jpg"))
    for day in DAYS:
        (data / day / "001").rename(data / day / "<script>$x$")
    for table in "12":
        train("evaluate", data, "--table", table, "--out", tmp_path, *SHORT, *TINY)
        _, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
        assert [row[:2] for row in rows] == [["all", "32"], ["1", "32"], ["all", "64"], ["1", "64"]]
    run = tmp_path / "paper-self-supervised-64-camera-1"
    assert len(list(tmp_path.glob("paper-*"))) == 8
    assert float(rows[3][5]) == pytest.approx(100 * metrics(run)["sampled_mean"])

    before = metrics(run)
    undrawn.undo()
    train("evaluate", run)
    report = (run / "report.html").read_text()
    assert metrics(run) == before
    assert all(
        heading in report for heading in ("UMAP", "Confusion", "was taken for", "The data", "Share named")
    )
    assert "<script>" not in report
    assert "is not the data" in refusal(capsys, "evaluate", run, "--data", crops)


def test_streamed_knn_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    cows = rng.integers(2, size=700)
    vectors = rng.normal(cows[:, None] * 0.3, size=(700, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    neighbours = identification.Neighbours(vectors[:100], 2)
    for start in range(100, 700, 3):
        neighbours.meet(vectors[start : start + 3], cows[start : start + 3])
    expected = KNeighborsClassifier(5).fit(vectors[100:], cows[100:]).predict(vectors[:100])
    assert neighbours.votes().tolist() == expected.tolist()


def test_intervals_and_the_naming_curve_against_worked_values():
    rng = np.random.default_rng(0)
    scores = identification.accuracy(np.arange(100) < 90, rng)
    assert scores["accuracy_ci95"] == pytest.approx([0.8256, 0.9448], abs=1e-4)
    assert scores["sampled_mean_ci95"] == pytest.approx([0.89, 0.91], abs=0.015)
    # Each matches herself at 0.9 and any other at 0.5, so a lax bar names the one stranger in three wrong.
    wrong, right = identification.named_against_wrong([(0.5 + 0.4 * np.eye(3), np.arange(3))], rng)
    assert set(zip(wrong.round(2), right, strict=True)) == {(0, 0), (0, 1), (0.33, 1)}


def test_tracklets_are_joined_across_days_and_never_scored_as_truth(
    tmp_path, first_day, second_day, herd, capsys
):
    out = tmp_path / "set"
    train("tracklets", f"--camera=1={first_day.path}", f"--camera=north_2={second_day.path}", "--out", out)
    data, starter = read_crops(out), Embedder(Bundle.open(STARTER), Devices())
    assert (data.cameras, len(data.days), len(data.cows), data.model_labelled) == (
        ["1", "north_2"],
        2,
        6,
        True,
    )
    portraits = (
        starter(Photographer(np.random.default_rng(0), 96).crops(herd, 8)).reshape(6, 8, -1).mean(axis=1)
    )
    vectors = starter(map(data.picture, range(len(data))))
    who = (vectors @ portraits.T).argmax(axis=1)  # Only a crop with its head to the right matches.
    assert sorted(tuple(set(who[data["cow"] == cow])) for cow in range(6)) == [(cow,) for cow in range(6)]
    rows = list(csv.DictReader((out / "tracklets.csv").read_text().splitlines()))
    assert (len(rows), sum(int(row["crops"]) for row in rows)) == (10, len(data))
    assert (out / "contact-sheet-1.html").read_text().count("<img") == 10

    train("embedder", out, "--out", tmp_path / "run", "--method=self-supervised", *SHORT)
    assert metrics(tmp_path / "run")["accuracy"] is None
    assert metrics(tmp_path / "run")["agreement_with_model_labels"]["agreement"] > 0.9
    assert "cannot show accuracy" in refusal(
        capsys, "evaluate", out, "--table=1", "--out", tmp_path / "tables"
    )
    assert (out / MODEL_LABELLED).exists()


def test_tracklets_keep_to_the_region_and_the_step_rule(tmp_path, first_day, capsys):
    (tmp_path / "farm.toml").write_text("[cameras.day1]\nregion = [[0.3, 0], [0.7, 0], [0.7, 1], [0.3, 1]]")
    train("tracklets", first_day.path, "--config", tmp_path / "farm.toml", "--out", tmp_path / "set")
    counts = [len(list(folder.iterdir())) for folder in (tmp_path / "set").glob("2026*/*")]
    assert len(counts) == 4
    assert 6 <= min(counts) <= max(counts) <= 5 * 0.4 / 0.22 + 1  # She walks a torso length a second.
    assert "No cow" in refusal(
        capsys, "tracklets", first_day.path, "--max-step=10", "--out", tmp_path / "none"
    )


def test_names_that_hold_for_one_day_serve_self_supervision_and_are_refused_early_otherwise(
    tmp_path, crops, capsys
):
    root, quick = shutil.copytree(crops, tmp_path / "data"), (*TINY, "--recipe=paper", "--epochs=1")
    for folder in list(root.glob("*/*")):
        folder.rename(folder.with_name(f"{folder.parent.name}-{folder.name}"))
    assert "Check the names" in refusal(capsys, "embedder", root, "--out", tmp_path / "refused", *quick)
    assert not (tmp_path / "refused").exists()
    train("embedder", root, "--out", tmp_path / "run", "--method=self-supervised", *quick)
    assert metrics(tmp_path / "run")["accuracy"] is None
    assert metrics(tmp_path / "run")["unseen_cows"]["cows"] == 6
    assert {tables._cell(table, metrics(tmp_path / "run")) for table in "12"} == {"-"}


def test_a_newcomer_does_not_count_in_validation_nor_a_seen_cow_as_unseen(tmp_path, crops, capsys):
    root, quick = shutil.copytree(crops, tmp_path / "data"), (*TINY, "--recipe=paper", "--epochs=1")
    shutil.rmtree(root / DAYS[0] / "006"), shutil.rmtree(root / DAYS[1] / "006")
    train("embedder", root, "--out", tmp_path / "with", *quick)
    fold = ("--start", tmp_path / "with", "--unseen-fold=1")
    assert "has seen the cows" in refusal(capsys, "embedder", root, "--out", tmp_path / "fold", *fold)
    shutil.rmtree(root / DAYS[2] / "006")
    train("embedder", root, "--out", tmp_path / "without", *quick)
    assert Run(tmp_path / "with").curves() == Run(tmp_path / "without").curves()
