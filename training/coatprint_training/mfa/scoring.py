"""Scores retrieval as the paper does: each query ranks the whole gallery of its species."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.stats
from matplotlib import colormaps

from coatprint.arrays import Floats
from coatprint.errors import CoatprintError
from coatprint.tracking.geometry import resize
from coatprint_training.mfa.photos import GALLERY, QUERY, Photos
from coatprint_training.report import AGREEMENT_ONLY, Report, finish_run, panels
from coatprint_training.runs import Run

RANKS = (1, 5, 10)
MAPPED, SHOWN_QUERIES, SHOWN_RANKS = 2000, 8, 6
_RIGHT, _WRONG = (255, 140, 0), (0, 0, 255)


@dataclass(frozen=True)
class Retrieval:
    precisions: Floats  # Each query's average precision.
    ranks: Floats  # Of her first match, from 1.
    nearest: Floats  # [queries, SHOWN_RANKS]

    def scores(self) -> dict[str, float]:
        return {"map": float(self.precisions.mean())} | {
            f"cmc{k}": float(np.mean(self.ranks <= k)) for k in RANKS
        }


def retrieve(queries: Floats, theirs: Floats, gallery: Floats, owners: Floats) -> Retrieval:
    """Take unit vectors, each set with its animals. Equal similarities share the worst of their ranks."""
    precisions, ranks, nearest = [], [], []
    for vector, animal in zip(queries, theirs, strict=True):
        distances = -(gallery @ vector)
        order, hers = np.argsort(distances, kind="stable"), np.sort(distances[owners == animal])
        places = np.searchsorted(distances[order], hers, side="right")
        precisions.append(np.mean(np.searchsorted(hers, hers, side="right") / places))
        ranks.append(places[0])
        nearest.append(order[:SHOWN_RANKS])
    return Retrieval(np.array(precisions), np.array(ranks), np.array(nearest))


def interval(values: Sequence[float]) -> float | None:
    """Return half the width of the mean's 95% interval, by Student's t."""
    if len(values) < 2:
        return None
    return float(scipy.stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)


def queries_and_gallery(photos: Photos, species: str) -> tuple[Photos, Photos]:
    """Return the queries that have a match, and the gallery."""
    queries, gallery = photos.of([species], QUERY), photos.of([species], GALLERY)
    known = {each.animal for each in gallery}
    queries = replace(queries, rows=[each for each in queries if each.animal in known])
    if not len(queries) or len(known) < 2:
        raise CoatprintError(
            f"{species} in {photos.root} cannot be scored. "
            "It takes two animals in the gallery, and a query of one."
        )
    return queries, gallery


def finish(
    run: Run,
    photos: Photos,
    species: Sequence[str],
    embed: Callable[[Photos], Floats],
    metrics: dict[str, Any],
) -> None:
    """Score each species, and end the run with its report. `embed` returns unit vectors."""
    report, results, drawings = Report(f"{run.folder.resolve().name}: retrieval"), {}, []
    for name in species:
        queries, gallery = queries_and_gallery(photos, name)
        vectors = embed(queries), embed(gallery)
        animals = replace(photos, rows=queries.rows + gallery.rows).animals()
        found = retrieve(vectors[0], animals[: len(queries)], vectors[1], animals[len(queries) :])
        results[name] = found.scores() | {"queries": len(queries), "gallery": len(gallery)}
        drawings.append((name, queries, gallery, found, np.concatenate(vectors), animals))
    means = {key: float(np.mean([each[key] for each in results.values()])) for key in found.scores()}
    scores = means | {"species": results}
    if photos.model_labelled:
        report.text(AGREEMENT_ONLY)
    report.facts("Results", means | metrics)
    report.table(
        [
            ["", *results[name]],
            *([key, *(f"{x:.4g}" for x in each.values())] for key, each in results.items()),
        ]
    )
    for name, queries, gallery, found, points, animals in drawings:
        report.heading(name)
        _curves(report, found, points, animals)
        _examples(report, queries, gallery, found)
    if curves := run.curves():
        report.curves(curves)
    scored = {"agreement_with_model_labels": scores} if photos.model_labelled else scores
    finish_run(run, metrics | scored, report)


def _curves(report: Report, found: Retrieval, vectors: Floats, animals: Floats) -> None:
    """CMC, and Figure 5."""
    from sklearn.manifold import TSNE

    figure, (cmc, mapped) = panels(2, size=(5, 4))
    cmc.plot(range(1, 21), [np.mean(found.ranks <= rank) for rank in range(1, 21)])
    cmc.set(title="CMC", xlabel="rank", xticks=[1, 5, 10, 15, 20])
    shown = np.argsort(animals, kind="stable")[:MAPPED]
    points = TSNE(perplexity=min(30, (len(shown) - 1) / 3), max_iter=500, random_state=0).fit_transform(
        vectors[shown]
    )
    mapped.scatter(*points.T, s=8, color=colormaps["turbo"](animals[shown] * 0.618 % 1))
    mapped.set(title="t-SNE, with a colour for each animal", xticks=[], yticks=[])
    report.figure(figure)


def _examples(report: Report, queries: Photos, gallery: Photos, found: Retrieval) -> None:
    """Figure 6."""
    report.text("Queries, from the worst to the best, and their nearest. Blue is her, and red another.")
    order = np.argsort(found.precisions, kind="stable")
    for index in order[np.unique(np.linspace(0, len(order) - 1, SHOWN_QUERIES).astype(int))]:
        query, size = queries[index], (int(np.clip(110 * queries[index].aspect, 40, 160)), 110)
        row = [resize(queries.picture(index), size), np.full((size[1], 12, 3), 255, np.uint8)]
        for other in found.nearest[index]:
            row.append(resize(gallery.picture(other), size).copy())
            row[-1][-8:] = _RIGHT if gallery[other].animal == query.animal else _WRONG
        report.text(query.words.prompt(query.species, query.animal))
        report.picture(np.hstack(row))
