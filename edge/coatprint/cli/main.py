"""The `coatprint` command's arguments."""

import argparse
import gc
import importlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from coatprint.choices import Decoding, Device, RecordedType
from coatprint.cli.command import Parser, execute, positive
from coatprint.times import format_time, parse_time


def time(text: str) -> float:
    try:
        format_time(seconds := parse_time(text))  # In UTC, its year may be out of range.
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} like 2026-08-14T12:00:00Z") from None
    return seconds


def torso_length(text: str) -> float | list[float]:
    try:
        shares = [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} like 0.22, or FAR,NEAR like 0.15,0.3") from None
    return shares if len(shares) > 1 else shares[0]


def count(text: str) -> int:
    if not 0 <= int(text) < 2**63:
        raise ValueError(text)
    return int(text)


def height(text: str) -> int:
    if int(text) not in range(180, 2161, 2):
        raise argparse.ArgumentTypeError("give an even number from 180 to 2160")
    return int(text)


def _herd_parsers(herd: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    actions = herd.add_subparsers(dest="action", required=True, metavar="ACTION")
    parsers = {
        action: actions.add_parser(action, help=meaning)
        for action, meaning in {
            "list": "print every cow",
            "show": "print a cow and her latest sightings",
            "name": "give a cow a name, or take it away",
            "tag": "give a cow an ear tag that no read moves, or take hers away",
            "merge": "say that two ids are one cow",
            "split": "say that some of a cow's tracks show another, who gets a new id",
            "apart": "say that two ids are two cows",
            "confirm": "say that some of a cow's tracks do show her",
            "retire": "say that a cow has left the herd, so that she is no longer matched",
            "enrol": "make a cow known from photos",
            "import": "take names and ear tags from the farm's herd list",
            "undo": "take back the last of these edits",
            "review": "print the questions whose answers help most",
            "export": "print the herd as CSV",
        }.items()
    }
    for action in ("show", "name", "tag", "merge", "split", "apart", "confirm", "retire"):
        parsers[action].add_argument("cow", metavar="COW", help="her id, ear tag or name")
    parsers["show"].add_argument("--count", type=count, default=20, help="of sightings (20)")
    parsers["name"].add_argument("name", metavar="NAME", nargs="?")
    parsers["tag"].add_argument("tag", metavar="TAG", nargs="?")
    parsers["merge"].add_argument("other", metavar="COW")
    parsers["split"].add_argument("tracks", metavar="TRACK", nargs="+")
    parsers["apart"].add_argument("other", metavar="COW")
    parsers["confirm"].add_argument("tracks", metavar="TRACK", nargs="+")
    parsers["list"].add_argument("search", metavar="TEXT", nargs="?", default="", help="in a name or tag")
    parsers["list"].add_argument(
        "--overdue", action="store_true", help="only cows who are unusually long away"
    )
    parsers["review"].add_argument("--count", type=count, default=10, help="of questions, up to 100")
    parsers["enrol"].add_argument(
        "folder", metavar="FOLDER", type=Path, help="of one cow, or with one for each"
    )
    parsers["enrol"].add_argument("--name", help="default: the folder's, unless that is a tag")
    parsers["enrol"].add_argument("--tag", help="default: the folder's name, if it has eight digits or more")
    parsers["enrol"].add_argument(
        "--crops", action="store_true", help="the photos are torsos, head to the right"
    )
    parsers["import"].add_argument("file", metavar="FILE.csv", type=Path)
    for action in ("list", "show", "review"):
        parsers[action].add_argument(
            "--json", action="store_true", help="print JSON lines, as the API has it"
        )
    return parsers


def build_parser() -> Parser:
    parser = Parser(
        prog="coatprint", description="Tell dairy cows apart by camera, and publish who is where."
    )
    parser.add_argument("--version", action="version", version=version("coatprint"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="identify cows on cameras or in recordings")
    doctor = commands.add_parser("doctor", help="check the settings, cameras, broker and machine")
    command: argparse.ArgumentParser
    for command in (run, doctor):
        command.add_argument(
            "config", metavar="CONFIG.toml", type=Path, nargs="?", help="settings; flags override them"
        )
        command.add_argument(
            "--camera",
            metavar="NAME=SOURCE",
            action="append",
            default=[],
            help="an rtsp:// URL or a video file; repeat for more",
        )
        command.add_argument(
            "--broker", metavar="URL", help="mqtt[s]://HOST:PORT (live cameras default to an embedded one)"
        )
        command.add_argument(
            "--box", metavar="NAME", help="this box's name in topics (default: generated once)"
        )
    doctor.add_argument("--seconds", metavar="N", type=positive, default=10, help="to watch the cameras (10)")
    doctor.add_argument(
        "--out", metavar="DIR", type=Path, help="for the snapshots (default: a temporary one)"
    )
    run.add_argument("--events", metavar="FILE", type=Path, help="append every event to this file")
    run.add_argument(
        "--start", metavar="TIME", type=time, help="when the recordings began, if they do not say"
    )

    run.add_argument("--tags", metavar="FILE.csv", type=Path, help="ear tags read during the recordings")
    run.add_argument("--video-out", metavar="FILE.mp4", type=Path, help="draw the cows on the recordings")

    web = commands.add_parser("web", help="serve the page of a box that does not serve it itself")
    schemas = commands.add_parser("schemas", help="write the JSON Schemas and the AsyncAPI file")
    schemas.add_argument("folder", metavar="DIR", type=Path)

    detect = commands.add_parser("detect", help="print the torsos in pictures")
    detect.add_argument("images", metavar="IMAGE", nargs="+")

    embed = commands.add_parser("embed", help="write a vector for each head-right torso crop")
    embed.add_argument("--out", metavar="FILE.npy", type=Path, required=True)
    embed.add_argument("crops", metavar="CROP", nargs="+")

    events = commands.add_parser("events", help="print the stored record")
    events.add_argument("--format", choices=("jsonl", "csv"), default="jsonl")
    events.add_argument("--after", metavar="SEQ", type=count, default=0, help="only events with a higher seq")
    events.add_argument("--type", choices=get_args(RecordedType), action="append")
    events.add_argument("--cow", metavar="ID", help="only events about this cow, under any of her ids")
    events.add_argument("--camera", metavar="NAME", help="only this camera's sightings")
    events.add_argument("--since", metavar="TIME", type=time)
    events.add_argument("--until", metavar="TIME", type=time)

    demo = commands.add_parser("demo", help="watch a simulated herd over two days")
    demo.add_argument("--cows", type=int, choices=range(1, 51), metavar="1..50", default=6)
    demo.add_argument(
        "--out", metavar="DIR", type=Path, help="keep the recordings and the state in this new folder"
    )
    demo.add_argument(
        "--stay", action=argparse.BooleanOptionalAction, help="go on with the page (default: in a terminal)"
    )
    for command in (run, doctor, web, demo):
        command.add_argument(
            "--http", metavar="HOST:PORT", help="where the page is, or off (default: 127.0.0.1:8420)"
        )

    actions = commands.add_parser("models", help="change a box's models, also while it runs").add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )
    install = actions.add_parser("install", help="check a bundle and switch to it; every cow keeps her id")
    install.add_argument("bundle", metavar="BUNDLE", type=Path, help="a folder made by coatprint-export")
    install.add_argument("--force", action="store_true", help="even if it does worse on the stored crops")
    listing = actions.add_parser("list", help="show the active models and the earlier ones")
    rollback = actions.add_parser("rollback", help="return to the models before the last install")

    herd_actions = _herd_parsers(
        commands.add_parser("herd", help="see and correct who is who, also while the box runs")
    )
    herd, enrol = herd_actions.values(), herd_actions["enrol"]

    backup = commands.add_parser("backup", help="copy the state, also while the box runs")
    backup.add_argument(
        "--out", metavar="DIR", type=Path, help="a new folder (default: beside the earlier backups)"
    )
    restore = commands.add_parser("restore", help="bring the herd up from a backup, with the box stopped")
    restore.add_argument("backup", metavar="BACKUP", type=Path, help="a folder made by `coatprint backup`")

    bench = commands.add_parser(
        "bench", help="time each stage, and count the cameras that this box can carry"
    )
    source = bench.add_mutually_exclusive_group()
    source.add_argument("--video", metavar="FILE", type=Path, help="a recording of your own camera")
    source.add_argument(
        "--height", type=height, metavar="PIXELS", default=1080,
        help="of the simulated camera (default: 1080)",
    )  # fmt: skip

    for command in (events, detect, embed, bench, install, listing, rollback, backup, restore, web, *herd):
        command.add_argument(
            "--config", metavar="CONFIG.toml", type=Path, help="the settings that `run` is given"
        )
    for command in (listing, bench):
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in (run, doctor, detect, embed, install, rollback, bench):
        command.add_argument(
            "--device", choices=get_args(Device), type=str.lower, help="where models run (default: auto)"
        )
    for command in (run, doctor, bench):
        command.add_argument(
            "--decoder", choices=get_args(Decoding), type=str.lower, help="what decodes video (default: auto)"
        )
    for command in (
        run, doctor, web, events, detect, embed, install, listing, rollback, backup, restore, bench, *herd
    ):  # fmt: skip
        command.add_argument(
            "--state",
            metavar="DIR",
            type=Path,
            help="the herd and its record (default: ~/.local/state/coatprint)",
        )
    for command in (run, doctor, detect, bench, enrol):
        command.add_argument(
            "--torso-length",
            metavar="FRACTION",
            type=torso_length,
            help="a torso's share of the picture's width, or FAR,NEAR (default: 0.22)",
        )
    for command in (run, doctor, detect, embed, demo, bench):
        command.add_argument(
            "--models",
            metavar="DIR",
            type=Path,
            help="a bundle from coatprint-export (default: what is installed, or the starter)",
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    # Libraries read these on import. The herd's products are small, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", "200000000")
    return execute(build_parser(), arguments, _dispatch)


def _dispatch(options: argparse.Namespace) -> None:
    gc.disable()  # Imports make many objects and no garbage, so no collection need ever go over them.
    command = importlib.import_module(f"coatprint.cli.{options.command}")
    gc.freeze()
    gc.enable()
    command.main(options)
