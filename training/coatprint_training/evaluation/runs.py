"""Scores an embedder's run on its test split, and writes its metrics and report."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from coatprint.arrays import Floats
from coatprint.errors import CoatprintError
from coatprint.inference.embedder import embed as embed_with
from coatprint_training import distributed
from coatprint_training.architectures import input_of, load_model
from coatprint_training.data.crops import CropSet
from coatprint_training.data.files import TEST, TRAIN
from coatprint_training.embedder.evaluation import vectors_of
from coatprint_training.evaluation import figures, identification
from coatprint_training.evaluation.identification import Embed, Neighbours, all_vectors, chunks_of
from coatprint_training.report import AGREEMENT_ONLY, Report, finish_run, results
from coatprint_training.runs import Run

MAX_UNSEEN, MAX_PROJECTED, OPEN_SET_DRAWS = 6000, 3000, 20
KNN = "closed-set kNN (k = 5) against training crops that carry the true labels"
_OF_TRAINING = ("steps", "best_step", "thresholds", "on_the_simulator")
_AGAINST_LABELS = ("accuracy", "accuracy_ci95", "sampled_mean", "sampled_mean_ci95")


def evaluate_embedder(run: Run, data: CropSet, training: dict[str, Any], umap: bool = False) -> None:
    """`training` holds the metrics that training left, which are kept."""
    settings, model = run.settings(), load_model(run).to(distributed.device())
    rng, embed = np.random.default_rng(settings.seed), functools.partial(vectors_of, model)
    data = data.of_camera(settings.camera)
    unseen = data.is_unseen(settings.unseen_fold)
    train, test = (data.where(~unseen).split(each) for each in (TRAIN, TEST))
    # The protocol is closed-set, so a cow that first comes on the test day counts as unseen.
    newcomers = ~np.isin(data["cow"], train["cow"])
    test = test.where(np.isin(test["cow"], train["cow"]))
    curves: dict[str, Floats] = {}
    if len(test):
        scores, draw = _closed_set(run, model, train, test, rng, curves)
    else:  # Names hold only within a day, so other days' folders may be the same cows.
        scores, draw, newcomers = dict.fromkeys(_AGAINST_LABELS), None, data["split"] == TEST
    if found := _unseen(data.where(newcomers).at_most(MAX_UNSEEN), embed, rng):
        scores["unseen_cows"], curves["unseen cows, one crop enrolled"] = found
    if data.model_labelled:
        scores = dict.fromkeys(_AGAINST_LABELS) | {"agreement_with_model_labels": _as_agreement(scores)}
    metrics = scores | {key: training[key] for key in _OF_TRAINING if key in training}

    caveat = AGREEMENT_ONLY if data.model_labelled else None
    report = results(run, f"Embedder {run.folder.resolve().name}", "the test split", metrics, caveat)
    if draw:
        draw(report, umap)
    if curves:
        figures.naming(report, curves)
    figures.data_statistics(report, data)
    finish_run(run, metrics, report)


def _closed_set(
    run: Run, model: Any, train: CropSet, test: CropSet, rng: np.random.Generator, curves: dict[str, Floats]
) -> tuple[dict[str, Any], Callable[[Report, bool], None]]:
    """Score the cows that training saw, and add their curve. Return the scores, and what draws the rest."""
    embed = functools.partial(vectors_of, model)
    queries = all_vectors(test, embed)
    neighbours = Neighbours(queries, len(test.cows))
    for vectors, cows in chunks_of(train, embed):
        neighbours.meet(vectors, cows)
    classifies = run.settings().method in ("supervised", "classifier")
    guesses = _classified(run, model, test) if classifies else neighbours.votes()
    right = guesses == test["cow"]
    cameras = {name: test["camera"] == index for index, name in enumerate(test.cameras) if name}
    cameras = {name: chosen for name, chosen in cameras.items() if chosen.any()}
    in_herd = np.unique(train["cow"])
    trial = neighbours.best[:, in_herd], np.searchsorted(in_herd, test["cow"])
    curves["cows seen in training"] = identification.named_against_wrong([trial] * OPEN_SET_DRAWS, rng)
    scores = {
        "protocol": "classifier" if classifies else KNN,
        "test_crops": len(test),
        **identification.accuracy(right, rng),
        "knn_accuracy": round(float((neighbours.votes() == test["cow"]).mean()), 4),
        "accuracy_by_camera": {name: round(float(right[each].mean()), 4) for name, each in cameras.items()},
        "tracklet_accuracy": identification.tracklet_accuracy(test, guesses),
        "named_right_by_share_wrong": identification.named_at(curves["cows seen in training"]),
    }

    def draw(report: Report, umap: bool) -> None:
        figures.confusion(report, "Confusion", test, guesses, train)
        for name, chosen in cameras.items() if 1 < len(cameras) <= 8 else ():
            figures.confusion(
                report, f"Confusion on camera {name}", test.where(chosen), guesses[chosen], train
            )
        if umap:
            shown, some = train.at_most(MAX_PROJECTED), rng.permutation(len(test))[:MAX_PROJECTED]
            mapped = all_vectors(shown, embed), shown["cow"]
            figures.projection(report, mapped, (queries[some], test["cow"][some]), right[some])

    return scores, draw


@torch.no_grad()
def _classified(run: Run, model: Any, test: CropSet) -> Floats:
    if json.loads((run.folder / "classes.json").read_bytes()) != test.cows:
        raise CoatprintError(
            f"The classifier in {run.folder} knows other cows than {test.root} has. Check --data."
        )
    head, device = run.weights("classifier"), distributed.device()

    def guess(inputs: Floats) -> Floats:
        features = model.features(torch.from_numpy(inputs).to(device)).cpu()
        return np.asarray((features @ head["weight"].T + head["bias"])[:, : len(test.cows)].argmax(1))

    return all_vectors(test, functools.partial(embed_with, input_of(model), guess))


def _unseen(crops: CropSet, embed: Embed, rng: np.random.Generator) -> tuple[dict[str, Any], Floats] | None:
    if not 1 < (cows := len(set(crops["cow"]))) < len(crops):
        return None
    trials = functools.partial(identification.one_shot, all_vectors(crops, embed), crops["cow"], rng)
    errors = float(np.mean([(each.argmax(axis=1) != truth).sum() for each, truth in trials()]))
    curve, queries = identification.named_against_wrong(trials(), rng), len(crops) - cows
    scores = {
        "cows": cows,
        "queries": queries,
        "errors": round(errors, 2),
        "accuracy": round(1 - errors / queries, 4),
    }
    return scores | {"named_right_by_share_wrong": identification.named_at(curve)}, curve


def _as_agreement(scores: dict[str, Any]) -> dict[str, Any]:
    return {
        key.replace("accuracy", "agreement"): _as_agreement(value) if key == "unseen_cows" else value
        for key, value in scores.items()
    }
