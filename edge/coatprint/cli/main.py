"""The `coatprint` command's arguments."""

import argparse
import importlib
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from coatprint.choices import Decoding, Device
from coatprint.cli.command import Parser, execute
from coatprint.times import parse_time


def time(text: str) -> float:
    try:
        return parse_time(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} like 2026-08-14T12:00:00Z") from None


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


def _herd_parsers(herd: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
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
            "retire": "say that a cow has left the herd, so that she is no longer matched",
            "undo": "take back the last of these edits",
        }.items()
    }
    for action in parsers.keys() - {"list", "undo"}:
        parsers[action].add_argument("cow", metavar="COW", help="her id, ear tag or name")
    parsers["show"].add_argument("--count", type=count, default=20, help="of sightings, up to 200")
    parsers["name"].add_argument("name", metavar="NAME", nargs="?")
    parsers["tag"].add_argument("tag", metavar="TAG", nargs="?")
    parsers["merge"].add_argument("other", metavar="COW")
    parsers["split"].add_argument("tracks", metavar="TRACK", nargs="+")
    return list(parsers.values())


def build_parser() -> Parser:
    parser = Parser(
        prog="coatprint", description="Tell dairy cows apart by camera, and publish who is where."
    )
    parser.add_argument("--version", action="version", version=version("coatprint"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="identify cows on cameras or in recordings")
    run.add_argument(
        "config", metavar="CONFIG.toml", type=Path, nargs="?", help="settings; flags override them"
    )
    run.add_argument(
        "--camera",
        metavar="NAME=SOURCE",
        action="append",
        default=[],
        help="an rtsp:// URL or a video file; repeat for more",
    )
    run.add_argument(
        "--broker", metavar="URL", help="mqtt[s]://HOST:PORT (live cameras default to an embedded one)"
    )
    run.add_argument("--box", metavar="NAME", help="this box's name in topics (default: generated once)")
    run.add_argument("--events", metavar="FILE", type=Path, help="append every event to this file")
    run.add_argument(
        "--start", metavar="TIME", type=time, help="when the recordings began, if they do not say"
    )

    run.add_argument("--tags", metavar="FILE.csv", type=Path, help="ear tags read during the recordings")

    detect = commands.add_parser("detect", help="print the torsos in pictures")
    detect.add_argument("images", metavar="IMAGE", nargs="+")

    embed = commands.add_parser("embed", help="write a vector for each head-right torso crop")
    embed.add_argument("--out", metavar="FILE.npy", type=Path, required=True)
    embed.add_argument("crops", metavar="CROP", nargs="+")

    events = commands.add_parser("events", help="print the stored record")
    events.add_argument("--format", choices=("jsonl", "csv"), default="jsonl")
    events.add_argument("--after", metavar="SEQ", type=count, default=0, help="only events with a higher seq")
    events.add_argument("--type", choices=("sighting", "cow", "merge", "correction"), action="append")
    events.add_argument("--cow", metavar="ID", help="only events about this cow, under any of her ids")
    events.add_argument("--camera", metavar="NAME", help="only this camera's sightings")
    events.add_argument("--since", metavar="TIME", type=time)
    events.add_argument("--until", metavar="TIME", type=time)

    demo = commands.add_parser("demo", help="watch a simulated herd over two days")
    demo.add_argument("--cows", type=int, choices=range(1, 51), metavar="1..50", default=6)
    demo.add_argument(
        "--out", metavar="DIR", type=Path, help="keep the recordings and the state in this new folder"
    )

    actions = commands.add_parser("models", help="change a box's models, also while it runs").add_subparsers(
        dest="action", required=True, metavar="ACTION"
    )
    install = actions.add_parser("install", help="check a bundle and switch to it; every cow keeps her id")
    install.add_argument("bundle", metavar="BUNDLE", type=Path, help="a folder made by coatprint-export")
    install.add_argument("--force", action="store_true", help="even if it does worse on the stored crops")
    listing = actions.add_parser("list", help="show the active models and the earlier ones")
    rollback = actions.add_parser("rollback", help="return to the models before the last install")

    herd = _herd_parsers(
        commands.add_parser("herd", help="see and correct who is who, also while the box runs")
    )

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

    for command in (install, listing, rollback, backup, restore, *herd):
        command.add_argument(
            "--config", metavar="CONFIG.toml", type=Path, help="the settings that `run` is given"
        )
    for command in (listing, bench):
        command.add_argument("--json", action="store_true", help="print JSON")
    for command in (run, detect, embed, install, rollback, bench):
        command.add_argument(
            "--device", choices=get_args(Device), type=str.lower, help="where models run (default: auto)"
        )
    for command in (run, bench):
        command.add_argument(
            "--decoder", choices=get_args(Decoding), type=str.lower, help="what decodes video (default: auto)"
        )
    for command in (run, events, detect, embed, install, listing, rollback, backup, restore, bench, *herd):
        command.add_argument(
            "--state",
            metavar="DIR",
            type=Path,
            help="the herd and its record (default: ~/.local/state/coatprint)",
        )
    for command in (run, detect, bench):
        command.add_argument(
            "--torso-length",
            metavar="FRACTION",
            type=torso_length,
            help="a torso's share of the picture's width, or FAR,NEAR (default: 0.22)",
        )
    for command in (run, detect, embed, demo, bench):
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
    importlib.import_module(f"coatprint.cli.{options.command}").main(options)
