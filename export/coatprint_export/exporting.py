"""Turns whatever the user named into one bundle."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coatprint.config import load_settings
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.devices import require_tensorrt
from coatprint.inference.manifest import FILE_NAME, Precision
from coatprint.pictures import read_picture
from coatprint_export.bundle import build_engines, check_destination, write_bundle
from coatprint_export.candidate import Candidate
from coatprint_export.from_bundle import candidates_of_bundle
from coatprint_export.from_onnx import candidate_of_onnx
from coatprint_export.spec import read_spec

log = logging.getLogger(__name__)

MAX_EXAMPLES = 7


def export(
    folders: Sequence[Path],
    onnx_files: Mapping[Any, Path],
    spec_file: Path | None,
    out: Path,
    precision: Precision | None,
    tensorrt: bool,
    examples: Sequence[str] = (),
    teacher: str | None = None,
) -> Iterator[str]:
    """Yield the report's lines. What is quick to check is checked before any long work.

    `teacher` is the folder of its backbone, or empty for the hub's.
    """
    if spec_file and not onnx_files:
        raise CoatprintError(
            "--spec describes a model trained elsewhere. Name it with --embedder or --detector."
        )
    specs = {role: read_spec(spec_file, role) for role in onnx_files}
    if tensorrt:
        require_tensorrt()
    own = [read_picture(name) for name in examples[:MAX_EXAMPLES]]
    folders = [
        folder for folder in folders if not (folder.resolve() == out.resolve() and (out / FILE_NAME).exists())
    ]
    is_named = bool(folders or onnx_files or teacher is not None)
    if not is_named and (out / FILE_NAME).exists():
        if precision or not tensorrt:
            raise CoatprintError(f"{out} holds a bundle, and its models could be lost. Give another --out.")
    else:
        check_destination(out)
        sources = folders if is_named else [STARTER]
        candidates = [candidate for folder in sources for candidate in _candidates(folder)]
        if teacher is not None:
            from coatprint_export.from_run import candidate_of_teacher  # Only this needs torch.

            candidates.append(candidate_of_teacher(teacher))
        roles = [*(candidate.role for candidate in candidates), *onnx_files]
        if len(set(roles)) < len(roles):
            raise CoatprintError("A bundle holds one detector and one embedder. Name at most one of each.")
        candidates += [candidate_of_onnx(role, path, specs[role], own) for role, path in onnx_files.items()]
        yield from write_bundle(candidates, precision, out)
        if not is_named:
            log.info("No model was named, so these are the starter's.")
    if tensorrt:
        yield from build_engines(Bundle.open(out), load_settings().engines)


def _candidates(folder: Path) -> list[Candidate]:
    if (folder / FILE_NAME).exists():
        return candidates_of_bundle(Bundle.open(folder))
    if not (folder / "settings.json").is_file():
        raise CoatprintError(
            f"{folder} has no settings.json or {FILE_NAME}. Name a folder made by coatprint-train or "
            "coatprint-export, or give an ONNX file to --embedder or --detector."
        )
    from coatprint_export.from_run import candidate_of_run  # Only this needs torch.

    return [candidate_of_run(folder)]
