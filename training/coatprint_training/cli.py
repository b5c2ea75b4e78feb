"""The `coatprint-train` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from coatprint.cli.command import Parser, execute, positive


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="coatprint-train", description="Train coatprint's models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    starter = commands.add_parser("starter", help="rebuild the starter models from the simulator")
    starter.add_argument(
        "--out", type=Path, default=Path("runs/starter"), help="gets a run for each model (%(default)s)"
    )
    starter.add_argument("--only", choices=("detector", "embedder"), help="train one of the two")
    starter.add_argument(
        "--minutes", type=positive, help="fit the training into this time, not the full schedule"
    )
    starter.add_argument("--seed", type=int, default=0)
    starter.add_argument("--from-scratch", action="store_true", help="download no pretrained backbones")
    starter.set_defaults(action=_starter)
    return execute(parser, arguments, lambda options: options.action(options))


def _starter(options: argparse.Namespace) -> None:
    from coatprint_training.starter import train_starter

    runs = train_starter(options.out, options.only, options.minutes, options.seed, not options.from_scratch)
    print(f"Next: coatprint-export {' '.join(str(run.folder) for run in runs)} --out BUNDLE")
