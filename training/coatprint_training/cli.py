"""The `coatprint-train` command's arguments."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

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


def build_parser() -> Parser:
    parser = Parser(prog="coatprint-train", description="Train and evaluate coatprint's models.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    detector = commands.add_parser("detector", help="train a torso detector on marked pictures")
    detector.add_argument("--torso-length", metavar="FRACTION", type=positive, help="default: by the labels")

    embedder = commands.add_parser("embedder", help="train an embedder on crops")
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

    evaluate = commands.add_parser("evaluate", help="score a run again, or make one of the paper's tables")
    evaluate.add_argument("folder", metavar="RUN|DATA", type=Path, help="a run, or with --table a data set")
    evaluate.add_argument("--data", type=Path, help="for a run, if its data has moved")
    evaluate.add_argument(
        "--table", choices=("1", "2", "unseen", "data"), help="train the runs that it needs"
    )
    evaluate.add_argument("--out", type=Path, default=Path("runs/tables"), help="for a table (%(default)s)")
    evaluate.add_argument(
        "--method", choices=("supervised", "self-supervised"), help="only this part of a table"
    )

    tracklets = commands.add_parser("tracklets", help="cut videos into a model-labelled data set")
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

    starter = commands.add_parser("starter", help="rebuild the starter models from the simulator")
    starter.add_argument(
        "--out", type=Path, default=Path("runs/starter"), help="gets a run for each model (%(default)s)"
    )
    starter.add_argument(
        "--only",
        choices=("detector", "embedder", "teacher"),
        help="train one of the two, or the teacher's head",
    )
    starter.add_argument("--start", metavar="RUN|BUNDLE", type=Path, help="go on from these weights")

    adapt = commands.add_parser("adapt", help="improve a box's models from what it has stored, while it runs")
    adapt.add_argument("--state", metavar="DIR", type=Path, help="the box's, or a `coatprint backup` of it")
    adapt.add_argument("--config", metavar="CONFIG.toml", type=Path, help="the settings that `run` is given")
    adapt.add_argument(
        "--minutes", metavar="N", type=positive, default=30, help="for all of it (%(default)s)"
    )
    adapt.add_argument("--only", choices=("detector", "embedder"), help="leave the other alone")
    adapt.add_argument(
        "--out", metavar="BUNDLE", type=Path, help="write the better models here, and install nothing"
    )

    label = commands.add_parser("label", help="mark the cows in pictures and videos, with the teacher")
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
    for command in (adapt, label):
        command.add_argument(
            "--teacher", metavar="DIR", help="a copy of facebook/dinov2-small, in place of the hub's"
        )

    for command in (detector, embedder):
        command.add_argument("data", metavar="DATA", type=Path)
        command.add_argument(
            "--out", metavar="RUN", type=Path, required=True, help="repeat the command to resume"
        )
        command.add_argument(
            "--start", metavar="RUN|BUNDLE", type=Path, help="begin with this model's weights"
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
        command.add_argument("--batch", metavar="N", type=at_least_two, help="for each process")
        command.add_argument("--learning-rate", metavar="RATE", type=positive)
    for command in (detector, embedder, evaluate, starter):
        length = command.add_mutually_exclusive_group()
        length.add_argument(
            "--minutes", metavar="N", type=positive, help="fit a run's schedule into this time"
        )
        if command is not starter:
            length.add_argument("--epochs", metavar="N", type=at_least_one)
        command.add_argument("--seed", metavar="N", type=count, default=0)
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
