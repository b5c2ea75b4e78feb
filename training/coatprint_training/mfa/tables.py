"""The paper's Tables 2 to 5, the control, and repeated runs. Tables in one folder share their runs."""

import itertools
import json
import logging
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint_training import distributed
from coatprint_training.mfa.photos import Photos
from coatprint_training.mfa.reading import plain
from coatprint_training.mfa.recipes import settle, species_named
from coatprint_training.mfa.scoring import interval
from coatprint_training.mfa.training import train_mfa
from coatprint_training.mfa.words import KINDS
from coatprint_training.report import AGREEMENT_ONLY, Report, as_text
from coatprint_training.runs import Mfa

log = logging.getLogger(__name__)

TUNED = ("fine-tune", "clip-reid", "reid-aw")
RUNS = {"default": 3, "paper": 10}
MEASURES = {"map": "mAP", "cmc1": "CMC-1"}
MEAN = "mean"

Chosen = dict[str, Any]


def make_table(
    table: str | None, photos: Photos, out: Path, epochs: int | None, runs: int | None, chosen: Chosen
) -> str:
    """Return the table as text. Without a `table` it has one row, whose runs keep their weights."""
    if (out / "settings.json").exists():
        raise CoatprintError(f"{out} holds a single run. Give --out another folder.")
    if table and (chosen["fusion"] == "none" or chosen["baseline"] == "zero-shot"):
        raise CoatprintError("A table compares adapters. Leave out --fusion none and --baseline zero-shot.")
    seeds = range(chosen["seed"], chosen["seed"] + (runs or RUNS[chosen["recipe"] or "default"]))
    plan = [[chosen | row | part for part in _parts(table, photos, chosen)] for row in _rows(table, chosen)]
    # Any fault shows now, and not after hours.
    settled = [[(each, settle(photos, epochs, each).mfa) for each in row] for row in plan]
    results: dict[str, dict[str, Any]] = {}
    for row in settled:
        scores: dict[int, dict[str, Any]] = {}
        for (settings, mfa), seed in itertools.product(row, seeds):
            assert mfa
            if mfa.baseline == "zero-shot" and seed != seeds[0]:  # Nothing in it is random.
                continue
            sets = dict.fromkeys("+".join(map(plain, each)) for each in (mfa.species, mfa.test_species))
            within = out / "-to-".join(sets) / _label(mfa).replace(" ", "-") if table else out
            folder = within / f"seed{seed}"
            log.info("Run %s", folder)
            run = train_mfa(photos, folder, epochs, table is None, **settings | {"seed": seed})
            metrics = run.metrics() if distributed.is_leader() else {"species": {}}
            scores.setdefault(seed, {}).update(metrics.get("agreement_with_model_labels", metrics)["species"])
            label = _label(mfa)
        results[label] = _summary(list(scores.values())) if distributed.is_leader() else {}
    return _publish(table, results, photos, out) if distributed.is_leader() else ""


def _rows(table: str | None, chosen: Chosen) -> Iterator[Chosen]:
    baselines = [chosen["baseline"]] if chosen["baseline"] else TUNED[: 1 if table == "control" else None]
    unaided = {"fusion": "none", "shuffled": False}
    if table is None:
        yield {}
    elif table in ("2", "3", "control"):
        yield {"baseline": "zero-shot", "descriptions": None} | unaided
    for baseline in (each for each in baselines if table):
        base = {"baseline": baseline} | ({} if baseline == "reid-aw" else {"descriptions": None})
        if table == "4":
            yield from (base | {"fusion": each} for each in ("basic", "cross", "gated"))
        elif table == "5":
            subsets = (
                each
                for size in (1, 2, 3)
                for each in itertools.combinations(chosen["metadata"] or KINDS, size)
            )
            yield from (base | {"metadata": "".join(each)} for each in subsets)
        else:
            yield from (base | unaided, base, *[base | {"shuffled": True}] * (table == "control"))


def _parts(table: str | None, photos: Photos, chosen: Chosen) -> list[Chosen]:
    """Return the runs that fill a row: one for each species, or one across them."""
    named = species_named(photos, chosen["species"] or ())
    if table is None or chosen["test_species"]:
        return [{}]
    if table != "3":
        return [{"species": [each]} for each in named or photos.species]
    trained = named or photos.species[: len(photos.species) // 2]  # In MAAR, these are the paper's three.
    if not (trained and (tested := [each for each in photos.species if each not in trained])):
        raise CoatprintError(
            f"Table 3 tests on other species than it trains on, and {photos.root} has none left."
        )
    return [{"species": trained, "test_species": tested}]


def _label(mfa: Mfa) -> str:
    adapter = [mfa.fusion, mfa.metadata, *["shuffled"] * mfa.shuffled] if mfa.fusion != "none" else []
    return " ".join([mfa.baseline, *adapter])


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Take each seed's scores by species, and return their means and intervals."""

    def over(names: list[str]) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for key in MEASURES:
            values = [statistics.fmean(run[name][key] for name in names) for run in runs]
            mean, half = statistics.fmean(values), interval(values)
            scores |= {key: mean, f"{key}_ci95": None if half is None else [mean - half, mean + half]}
        return scores

    return over(list(runs[0])) | {"runs": len(runs), "species": {name: over([name]) for name in runs[0]}}


def _publish(table: str | None, results: dict[str, dict[str, Any]], photos: Photos, out: Path) -> str:
    def cell(scores: dict[str, Any], key: str) -> str:
        ends = scores[f"{key}_ci95"]
        return f"{100 * scores[key]:.1f}" + (f" +/- {50 * (ends[1] - ends[0]):.1f}" if ends else "")

    first, rows = next(iter(results.values())), []
    for label, scores in results.items():
        columns = [*scores["species"].items(), *[(MEAN, scores)] * (len(scores["species"]) > 1)]
        rows.append(
            [label, str(scores["runs"]), *(cell(each, key) for _, each in columns for key in MEASURES)]
        )
    rows.insert(
        0, ["Method", "Runs", *(f"{name} {each}" for name, _ in columns for each in MEASURES.values())]
    )
    notes = [AGREEMENT_ONLY] * photos.model_labelled + ["Percent, with 95% intervals over the runs."]
    name = f"table-{table}" if table else "report"
    report = Report(f"{photos.root.resolve().name}: {f'table {table}' if table else 'repeated runs'}")
    for each in notes:
        report.text(each)
    report.table(rows)
    report.save(out / f"{name}.html")
    content = results if table else first
    content = {"agreement_with_model_labels": content} if photos.model_labelled else content
    write_atomically(out / f"{name if table else 'metrics'}.json", json.dumps(content, indent=1).encode())
    return "\n".join([*notes, as_text(rows)])
