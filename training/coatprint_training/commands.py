"""What each subcommand of `coatprint-train` does. Each returns what is printed at its end."""

import argparse
import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from coatprint import state
from coatprint.config import load_settings, torso_length_flag
from coatprint.errors import CoatprintError
from coatprint.files import require_new_folder
from coatprint_training import distributed
from coatprint_training.adapt import adapting
from coatprint_training.data import files
from coatprint_training.data.annotations import read_frames
from coatprint_training.data.crops import read_crops
from coatprint_training.detector.training import evaluate_detector, train_detector
from coatprint_training.embedder.training import train_embedder
from coatprint_training.evaluation.runs import evaluate_embedder
from coatprint_training.evaluation.tables import make_table
from coatprint_training.mfa import distilling
from coatprint_training.mfa import tables as mfa_tables
from coatprint_training.mfa.bursts import make_set
from coatprint_training.mfa.photos import Photos
from coatprint_training.mfa.reading import read_photos
from coatprint_training.mfa.training import train_mfa
from coatprint_training.mfa.writing import write_stored_crops
from coatprint_training.runs import Mfa, Run, Settings
from coatprint_training.starter import train_starter
from coatprint_training.teacher.folders import label_files
from coatprint_training.tracklets import Rule, make_tracklets

log = logging.getLogger(__name__)

VIDEOS = (".mp4", ".mkv", ".ts", ".mpg", ".mpeg", ".avi", ".mov", ".m4v", ".dav")
MAX_DESCRIPTIONS = 64
_HEADLINES = (
    "accuracy",
    "accuracy_ci95",
    "map",
    "cmc1",
    "mar",
    "recall",
    "precision",
    "heading_error_deg",
    "torso_length",
)


def detector(options: argparse.Namespace) -> str:
    data = read_frames(options.data, options.angles, options.classes)
    return _outcome(
        train_detector(data, options.data, options.out, options.start, options.epochs, **_chosen(options))
    )


def embedder(options: argparse.Namespace) -> str:
    data = read_crops(options.data)
    return _outcome(train_embedder(data, options.out, options.start, options.epochs, **_chosen(options)))


def mfa(options: argparse.Namespace) -> str:
    chosen = _chosen(options) | {key: getattr(options, key) for key in Mfa.model_fields}
    if options.descriptions:
        chosen["descriptions"] = _descriptions(options.descriptions)
    photos = _photos(options.data, options.out, options.species)
    if options.table or (options.runs or 1) > 1:
        return mfa_tables.make_table(options.table, photos, options.out, options.epochs, options.runs, chosen)
    return _outcome(train_mfa(photos, options.out, options.epochs, **chosen))


def _photos(data: Path, out: Path, species: list[str] | None) -> Photos:
    if (data / state.DATABASE).exists():
        # A copy, because the box goes on storing, and a run that resumes needs the same data.
        with state.reading(data, up_to_date=True) as database:
            box = hashlib.sha256(bytes(data.resolve())).hexdigest()[:6]
            if not (copy := Path(f"{out.resolve()}-crops-{box}")).exists():
                if distributed.count() > 1:
                    raise CoatprintError(
                        "Copy the box's crops first, by starting this once without torchrun."
                    )
                write_stored_crops(database, copy)
        log.info("The box's crops are in %s. Delete that to take them afresh.", copy)
        data = copy
    return read_photos(data, species[0] if species else None)


def _descriptions(path: Path) -> list[str]:
    try:
        lines = [each.strip() for each in path.read_text(encoding="utf-8-sig").splitlines() if each.strip()]
    except UnicodeDecodeError:
        raise CoatprintError(f"{path} is not UTF-8 text. Save it as that.") from None
    if not 0 < len(lines) <= MAX_DESCRIPTIONS or max(map(len, lines)) > 500:
        raise CoatprintError(
            f"Give {path} 1 to {MAX_DESCRIPTIONS} lines, each a sentence of up to 500 letters."
        )
    return lines


def distil(options: argparse.Namespace) -> str:
    teacher = Run(options.run)
    settings = teacher.settings()
    if settings.mfa is None or settings.method != "mfa":
        raise CoatprintError(f"{teacher.folder} was not made by `coatprint-train mfa`. Name a run that was.")
    data = options.data or teacher.data()
    photos = read_photos(data, next(iter(settings.mfa.species), None))
    _scored_on(teacher, photos.digest(), data)
    return _outcome(distilling.distil(teacher, photos, options.out, options.epochs, **_chosen(options)))


def bursts(options: argparse.Namespace) -> str:
    return make_set(options.photos, options.out, options.species, options.gap, options.detector)


def evaluate(options: argparse.Namespace) -> str:
    if options.table:
        return make_table(
            options.table, read_crops(options.folder), options.out, options.epochs, _chosen(options)
        )
    if not (options.folder / "settings.json").exists():
        raise CoatprintError(f"{options.folder} is not a training run. For a data set, give --table.")
    run = Run(options.folder)
    metrics, settings = run.metrics(), run.settings()
    if settings.mfa:
        raise CoatprintError(f"{run.report} has all of this run's scores and figures already.")
    data = options.data or run.data()
    if settings.role == "detector":
        frames = read_frames(data, options.angles, options.classes)
        evaluate_detector(_scored_on(run, frames.digest(), data), frames, metrics)
    else:
        crops = read_crops(data)
        evaluate_embedder(_scored_on(run, crops.digest(), data), crops, metrics, umap=True)
    return _outcome(run)


def _scored_on(run: Run, digest: str, data: Path) -> Run:
    if digest != run.settings().data_digest:
        raise CoatprintError(
            f"{data} is not the data that {run.folder} was trained on, so its test split may hold "
            "pictures that training saw. Give --data the same pictures and labels."
        )
    return run


def starter(options: argparse.Namespace) -> str:
    runs = train_starter(
        options.out, options.only, options.minutes, options.seed, not options.from_scratch, options.start
    )
    return f"Next: coatprint-export {' '.join(str(run.folder) for run in runs)} --out BUNDLE"


def adapt(options: argparse.Namespace) -> str:
    if distributed.count() > 1:
        raise CoatprintError("Adapting runs in one process. Start it without torchrun.")
    if options.out:
        require_new_folder(options.out)
    settings = load_settings(options.config, state=options.state)
    return adapting.adapt(settings, options.minutes, options.only, options.out, options.teacher)


def label(options: argparse.Namespace) -> str:
    paths = [file for path in options.sources for file in _files_in(path, files.PICTURES + VIDEOS)]
    if not paths:
        raise CoatprintError("No picture or video was found. Name some, or folders that hold them.")
    return label_files(
        paths, options.out, torso_length_flag(options.torso_length), options.every, options.teacher
    )


def tracklets(options: argparse.Namespace) -> str:
    given: list[tuple[str | None, Path]] = [(None, path) for path in options.videos]
    for camera in options.camera:
        name, equals, path = camera.partition("=")
        if not equals:
            raise CoatprintError("--camera needs a name too, as in --camera 1=videos/camera1.")
        given.append((name, Path(path)))
    videos = [(name or file.stem, file) for name, path in given for file in _files_in(path, VIDEOS)]
    if not videos:
        raise CoatprintError("No video was found. Name video files, or folders that hold some.")
    sources = {name: str(path.absolute()) for name, path in videos}
    settings = load_settings(
        options.config, sources=sources, torso_length=options.torso_length, models=options.models
    )
    rule = Rule(options.max_step, options.max_turn, options.end_at_miss)
    return make_tracklets(videos, settings, rule, options.out)


def _files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """A file that is named is taken whatever its suffix."""
    return list(files.walk(path, suffixes)) if path.is_dir() else [path]


def _chosen(options: argparse.Namespace) -> dict[str, Any]:
    keys = Settings.model_fields.keys() - {"data", "start"}
    return {key: value for key, value in vars(options).items() if key in keys} | {
        "pretrained": not getattr(options, "from_scratch", False)
    }


def _outcome(run: Run) -> str:
    if not distributed.is_leader():
        return ""
    metrics = run.metrics()
    headlines = {key: metrics[key] for key in _HEADLINES if metrics.get(key) is not None}
    if agreement := metrics.get("agreement_with_model_labels"):
        headlines["agreement_with_model_labels"] = {
            key: agreement[key] for key in ("agreement", *_HEADLINES) if key in agreement
        }
    return f"{json.dumps(headlines)}\nSee {run.report}. Next: coatprint-export {run.folder} --out BUNDLE"
