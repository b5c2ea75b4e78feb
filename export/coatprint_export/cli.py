"""The `coatprint-export` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from coatprint.cli.command import Parser, execute


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="coatprint-export", description="Compile models into a verified ONNX bundle.")
    parser.add_argument(
        "runs",
        metavar="RUN",
        type=Path,
        nargs="*",
        help="a training run or a bundle (default: the starter)",
    )
    for role in ("embedder", "detector"):
        parser.add_argument(f"--{role}", metavar="FILE.onnx", type=Path, help=f"{role} trained elsewhere")
    parser.add_argument(
        "--teacher",
        metavar="DIR",
        nargs="?",
        const="",
        help="take the teacher as the detector, for a GPU; DIR holds its backbone, in place of the hub",
    )
    parser.add_argument("--spec", metavar="SPEC.toml", type=Path, help="how those are fed and read")
    parser.add_argument(
        "--example",
        metavar="IMAGE",
        action="append",
        default=[],
        help="a snapshot with cows, to check that detector on",
    )
    parser.add_argument("--out", metavar="BUNDLE", type=Path, required=True, help="the folder to write")
    parser.add_argument("--tensorrt", action="store_true", help="also build engines for this machine's GPU")
    parser.add_argument(
        "--precision",
        choices=("fp32", "fp16"),
        type=str.lower,
        help="default: an FP32 file, which a GPU runs in FP16 if that computes the same",
    )
    return execute(parser, arguments, _export)


def _export(options: argparse.Namespace) -> None:
    from coatprint_export.exporting import export  # Slow to import, and `--help` does without.

    files = {role: path for role in ("detector", "embedder") if (path := getattr(options, role))}
    for line in export(
        options.runs,
        files,
        options.spec,
        options.out,
        options.precision,
        options.tensorrt,
        options.example,
        options.teacher,
    ):
        print(line, flush=True)
