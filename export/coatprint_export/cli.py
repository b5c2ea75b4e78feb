"""The `coatprint-export` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from coatprint.cli.command import Parser, execute


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="coatprint-export", description="Compile training runs into a verified ONNX bundle.")
    parser.add_argument(
        "runs", metavar="RUN", type=Path, nargs="+", help="a detector's run, an embedder's, or both"
    )
    parser.add_argument("--out", metavar="BUNDLE", type=Path, required=True, help="the folder to write")
    return execute(parser, arguments, _export)


def _export(options: argparse.Namespace) -> None:
    from coatprint_export.bundle import export_bundle

    for line in export_bundle(options.runs, options.out):
        print(line)
