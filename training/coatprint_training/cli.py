"""The arguments of `coatprint-train`."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coatprint.cli.command import Parser, execute, positive
from coatprint.cli.main import count, torso_length


def at_least_one(text: str) -> int:
    if count(text) < 1:
        raise ValueError(text)
    return int(text)


def at_least_two(text: str) -> int:
    if not 2 <= int(text) <= 8192:
        raise ValueError(text)
    return int(text)


def metadata_kinds(text: str) -> str:
    if not (letters := set(re.sub(r"[\s,+]", "", text.upper()))) or not letters <= set("TCF"):
        raise ValueError(text)
    return "".join(each for each in "TCF" if each in letters)


def size(text: str) -> tuple[int, int]:
    """Take the height first, as the paper does, and return the width first."""
    height, width = map(int, text.lower().split("x"))
    if not (16 <= height <= 1024 and 16 <= width <= 1024):
        raise ValueError(text)
    return width, height


def species(text: str) -> str:
    if not re.fullmatch(r"\w[\w -]{0,59}", text.strip()):
        raise ValueError(text)
    return text.strip()


def _detector(commands: Any) -> Parser:
    detector: Parser = commands.add_parser("detector", help="train a torso detector on marked pictures")
    detector.add_argument("--torso-length", metavar="FRACTION", type=positive, help="default: by the labels")
    return detector


def _embedder(commands: Any) -> Parser:
    embedder: Parser = commands.add_parser("embedder", help="train an embedder on crops")
    embedder.add_argument(
        "--method", choices=("supervised", "self-supervised", "classifier"), default="supervised"
    )
    embedder.add_argument(
        "--dimensions", metavar="N", type=at_least_two, help="default: 128; the paper's: 32"
    )
    embedder.add_argument("--camera", metavar="NAME", help="use only this camera's crops")
    embedder.add_argument(
        "--unseen-fold", type=int, choices=(1, 2, 3), help="keep this third of the cows out"
    )
    embedder.add_argument("--unaligned", action="store_true", help="the cows in the crops face any way")
    return embedder


def _mfa(commands: Any) -> Parser:
    mfa: Parser = commands.add_parser(
        "mfa", help="tune CLIP or SigLIP as an embedder, with the Meta-Feature Adapter"
    )
    mfa.add_argument("data", metavar="DATA", type=Path, help="MAAR, pictures with a table, or a box's state")
    mfa.add_argument(
        "--baseline", choices=("zero-shot", "fine-tune", "clip-reid", "reid-aw"), help="default: fine-tune"
    )
    mfa.add_argument(
        "--fusion", choices=("gated", "cross", "basic", "none"), help="none leaves the adapter out (gated)"
    )
    mfa.add_argument(
        "--metadata", metavar="TCF", type=metadata_kinds, help="any of temperature, day or night, direction"
    )
    mfa.add_argument("--shuffled", action="store_true", help="the control: deal the metadata out at random")
    mfa.add_argument("--equation-3", choices=("printed", "reversed", "off"), help="the adapter's own loss")
    mfa.add_argument("--backbone", metavar="NAME|DIR", help="default: openai/clip-vit-base-patch16")
    mfa.add_argument(
        "--tuned-blocks", metavar="N", type=count, help="the last 3, or 0 on a CPU; the paper tunes all"
    )
    mfa.add_argument("--size", metavar="HEIGHTxWIDTH", type=size, help="256x128, or 128x256 for wide crops")
    mfa.add_argument("--species", metavar="NAME", nargs="+", help="to train on (all)")
    mfa.add_argument("--test-species", metavar="NAME", nargs="+", help="to score on (the same)")
    mfa.add_argument("--descriptions", metavar="FILE", type=Path, help="for reid-aw: a sentence on each part")
    mfa.add_argument("--runs", metavar="N", type=at_least_one, help="repeat with the next seeds")
    mfa.add_argument("--table", choices=("2", "3", "4", "5", "control"), help="train the runs that it needs")
    mfa.add_argument("--recipe", choices=("default", "paper"))
    return mfa


def _distil(commands: Any) -> Parser:
    distil: Parser = commands.add_parser(
        "distil", help="teach the ResNet18 embedder what an `mfa` run has learned"
    )
    distil.add_argument("run", metavar="RUN", type=Path)
    distil.add_argument("--data", type=Path, help="if the run's data has moved")
    return distil


def _bursts(commands: Any) -> None:
    bursts: Parser = commands.add_parser(
        "bursts", help="make a model-labelled set for `mfa` from camera traps' photos"
    )
    bursts.add_argument("photos", metavar="PHOTOS", type=Path, help="with a folder for each camera")
    bursts.add_argument("--species", metavar="NAME", type=species, required=True)
    bursts.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder")
    bursts.add_argument(
        "--gap", metavar="SECONDS", type=positive, default=10, help="a longer one ends a burst (%(default)s)"
    )
    bursts.add_argument(
        "--detector", metavar="NAME|DIR", default="facebook/detr-resnet-50", help="(%(default)s)"
    )


def _evaluate(commands: Any) -> Parser:
    evaluate: Parser = commands.add_parser(
        "evaluate", help="score a run again, or make one of the paper's tables"
    )
    evaluate.add_argument("folder", metavar="RUN|DATA", type=Path, help="a run, or with --table a data set")
    evaluate.add_argument("--data", type=Path, help="for a run, if its data has moved")
    evaluate.add_argument(
        "--table", choices=("1", "2", "unseen", "data"), help="train the runs that it needs"
    )
    evaluate.add_argument("--out", type=Path, default=Path("runs/tables"), help="for a table (%(default)s)")
    evaluate.add_argument(
        "--method", choices=("supervised", "self-supervised"), help="only this part of a table"
    )
    return evaluate


def _tracklets(commands: Any) -> None:
    tracklets: Parser = commands.add_parser("tracklets", help="cut videos into a model-labelled data set")
    tracklets.add_argument(
        "videos",
        metavar="VIDEO",
        type=Path,
        nargs="*",
        help="a file or folder; a file's name is its camera's",
    )
    tracklets.add_argument(
        "--camera",
        metavar="NAME=VIDEO",
        action="append",
        default=[],
        help="a camera's file or folder; repeat for more",
    )
    tracklets.add_argument("--out", metavar="DIR", type=Path, required=True)
    tracklets.add_argument(
        "--config", metavar="CONFIG.toml", type=Path, help="for each camera's region and torso length"
    )
    tracklets.add_argument("--torso-length", metavar="FRACTION", type=torso_length, help="for every camera")
    tracklets.add_argument(
        "--models", metavar="DIR", type=Path, help="a bundle, in place of the active models"
    )
    tracklets.add_argument(
        "--max-step", metavar="PIXELS", type=positive, default=120, help="between two frames (120)"
    )
    tracklets.add_argument(
        "--max-turn", metavar="DEGREES", type=positive, default=45, help="between two frames (45)"
    )
    tracklets.add_argument(
        "--end-at-miss", action="store_true", help="end a tracklet at any gap, as the paper does"
    )


def _starter(commands: Any) -> Parser:
    starter: Parser = commands.add_parser("starter", help="rebuild the starter models from the simulator")
    starter.add_argument(
        "--out", type=Path, default=Path("runs/starter"), help="gets a run for each model (%(default)s)"
    )
    starter.add_argument(
        "--only",
        choices=("detector", "embedder", "teacher"),
        help="train one of the two, or the teacher's head",
    )
    starter.add_argument("--start", metavar="RUN|BUNDLE", type=Path, help="go on from these weights")
    return starter


def _adapt(commands: Any) -> Parser:
    adapt: Parser = commands.add_parser(
        "adapt", help="improve a box's models from what it has stored, while it runs"
    )
    adapt.add_argument("--state", metavar="DIR", type=Path, help="the box's, or a `coatprint backup` of it")
    adapt.add_argument("--config", metavar="CONFIG.toml", type=Path, help="the settings that `run` is given")
    adapt.add_argument(
        "--minutes", metavar="N", type=positive, default=30, help="for all of it (%(default)s)"
    )
    adapt.add_argument("--only", choices=("detector", "embedder"), help="leave the other alone")
    adapt.add_argument(
        "--out", metavar="BUNDLE", type=Path, help="write the better models here, and install nothing"
    )
    return adapt


def _label(commands: Any) -> Parser:
    label: Parser = commands.add_parser(
        "label", help="mark the cows in pictures and videos, with the teacher"
    )
    label.add_argument(
        "sources", metavar="SOURCE", type=Path, nargs="+", help="a picture, a video, or a folder of them"
    )
    label.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder, for `detector`")
    label.add_argument(
        "--torso-length", metavar="FRACTION", type=torso_length, help="or FAR,NEAR (default: 0.22)"
    )
    label.add_argument(
        "--every", metavar="SECONDS", type=positive, default=10, help="between a video's clips (%(default)s)"
    )
    return label


def build_parser() -> Parser:
    parser = Parser(prog="coatprint-train", description="Train and evaluate coatprint's models.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    detector, embedder, mfa, distil = (add(commands) for add in (_detector, _embedder, _mfa, _distil))
    _bursts(commands)
    evaluate = _evaluate(commands)
    _tracklets(commands)
    starter, adapt, label = (add(commands) for add in (_starter, _adapt, _label))

    for command in (adapt, label):
        command.add_argument(
            "--teacher", metavar="DIR", help="a copy of facebook/dinov2-small, in place of the hub's"
        )

    for command in (detector, embedder):
        command.add_argument("data", metavar="DATA", type=Path)
        command.add_argument(
            "--start", metavar="RUN|BUNDLE", type=Path, help="begin with this model's weights"
        )
    for command in (detector, embedder, mfa, distil):
        command.add_argument(
            "--out", metavar="RUN", type=Path, required=True, help="repeat the command to resume"
        )
    for command in (detector, evaluate):
        command.add_argument(
            "--angles", choices=("clockwise", "counter-clockwise"), help="of rotated COCO boxes"
        )
        command.add_argument(
            "--class",
            metavar="NAME",
            dest="classes",
            action="append",
            default=[],
            help="a class that is cows",
        )
    for command in (detector, embedder, evaluate):
        command.add_argument("--recipe", choices=("default", "paper"))
        command.add_argument("--backbone", metavar="NAME", help="a timm model, such as resnet50")
    for command in (detector, embedder, evaluate, mfa, distil):
        command.add_argument("--batch", metavar="N", type=at_least_two, help="for each process")
        command.add_argument("--learning-rate", metavar="RATE", type=positive)
    for command in (detector, embedder, evaluate, starter, mfa, distil):
        length = command.add_mutually_exclusive_group()
        length.add_argument(
            "--minutes", metavar="N", type=positive, help="fit a run's schedule into this time"
        )
        if command is not starter:
            length.add_argument("--epochs", metavar="N", type=at_least_one)
        command.add_argument("--seed", metavar="N", type=count, default=0)
        if command is not mfa:
            command.add_argument("--from-scratch", action="store_true", help="use no pretrained weights")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # Otherwise torch's idle threads spin, and starve its data loaders and a box that runs beside it.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return execute(build_parser(), arguments, _dispatch)


def _dispatch(options: argparse.Namespace) -> None:
    from coatprint_training import commands, distributed  # Slow to import, and `--help` does without.

    with distributed.joined():
        outcome = getattr(commands, options.command)(options)
        if distributed.is_leader():
            print(outcome)
