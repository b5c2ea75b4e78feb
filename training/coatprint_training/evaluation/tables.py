"""Trains the runs that a table needs, and prints it. Tables 1 and 2 share their runs."""

import logging
from pathlib import Path
from typing import Any

from coatprint.errors import CoatprintError
from coatprint_training import distributed
from coatprint_training.data.crops import FOLDS, CropSet
from coatprint_training.embedder.training import train_embedder
from coatprint_training.evaluation.figures import data_statistics
from coatprint_training.evaluation.runs import KNN
from coatprint_training.report import Report, as_text

log = logging.getLogger(__name__)

METHODS = ("supervised", "self-supervised")
DIMENSIONS = (32, 64)

Rows = list[list[str]]


def make_table(table: str, data: CropSet, out: Path, epochs: int | None, chosen: dict[str, Any]) -> str:
    """Write `out`/table-NAME.html, and return the table as text. `chosen` are settings for every run."""
    if data.model_labelled and table != "data":
        raise CoatprintError(
            f"A model labelled {data.root}, so it cannot show accuracy. Give data with true labels."
        )

    def metrics(name: str, **settings: Any) -> dict[str, Any]:
        log.info("Run %s", out / name)
        run = train_embedder(data, out / name, None, epochs, **chosen | settings)
        return run.metrics() if distributed.is_leader() else {}

    report, rows = Report(f"Table {table}" if table.isdigit() else f"{data.root.resolve().name}: {table}"), []
    if table == "data":
        rows = [["Camera", "Crops", "Cows", "Mean width", "Mean height"], *_data_rows(data)]
    elif table == "unseen":
        results = {
            (recipe, method): [
                metrics(f"{recipe}-{method}-fold{fold}", recipe=recipe, method=method, unseen_fold=fold)
                for fold in range(1, FOLDS + 1)
            ]
            for recipe in ([chosen["recipe"]] if chosen["recipe"] else ["paper", "default"])
            for method in ([chosen["method"]] if chosen["method"] else METHODS[:1])
        }
        rows = _unseen_rows(results) if distributed.is_leader() else []
    else:
        recipe, methods = chosen["recipe"] or "paper", [chosen["method"]] if chosen["method"] else METHODS
        rows = [["Cameras", "Dimensions", *(f"{method.capitalize()} (%)" for method in methods)]]
        for size in DIMENSIONS:
            for camera in (None, *filter(None, data.cameras)):
                name = f"camera-{camera}" if camera else "all"
                settings = {"dimensions": size, "camera": camera}
                cells = [
                    metrics(f"{recipe}-{each}-{size}-{name}", recipe=recipe, method=each, **settings)
                    for each in methods
                ]
                rows.append([camera or "all", str(size), *(_cell(table, each) for each in cells if each)])
        report.text(f"Self-supervised accuracy is {KNN}. It is not accuracy without labels.")
    if not distributed.is_leader():
        return ""
    report.table(rows)
    data_statistics(report, data)
    report.save(out / f"table-{table}.html")
    return as_text(rows)


def _cell(table: str, metrics: dict[str, Any]) -> str:
    if metrics["accuracy"] is None:  # No cow of the test day has a name that training saw.
        return "-"
    if table == "1":
        return f"{100 * metrics['accuracy']:.2f}"
    low, high = metrics["sampled_mean_ci95"]
    return f"{100 * metrics['sampled_mean']:.2f} [{100 * low:.2f}, {100 * high:.2f}]"


def _data_rows(data: CropSet) -> Rows:
    parts = {"all": data} | {name: data.of_camera(name) for name in data.cameras if name}
    return [
        [
            name,
            str(len(each)),
            str(len(set(each["cow"]))),
            *(f"{each[side].mean():.0f}" for side in ("width", "height")),
        ]
        for name, each in parts.items()
    ]


def _unseen_rows(results: dict[tuple[str, str], list[dict[str, Any]]]) -> Rows:
    rows = [["Recipe", "Method", "Unseen cows", "Queries", "Errors", "Accuracy (%)"]]
    for names, folds in results.items():
        if not all("unseen_cows" in each for each in folds):
            raise CoatprintError(f"Each of {FOLDS} folds needs two unseen cows. Give data with more cows.")
        cows, queries, errors = (
            sum(each["unseen_cows"][key] for each in folds) for key in ("cows", "queries", "errors")
        )
        rows.append([*names, str(cows), str(queries), f"{errors:.1f}", f"{100 * (1 - errors / queries):.2f}"])
    return rows
