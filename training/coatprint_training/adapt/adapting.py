"""One adaptation, from start to end. It only reads the state, and hands its result to the box."""

import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from coatprint import state
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.files import sync, write_atomically
from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import ROLES, Role
from coatprint.models import requests, shelf
from coatprint_export.exporting import export
from coatprint_training.adapt.detector import adapt_detector, label_clips
from coatprint_training.adapt.embedder import adapt_embedder
from coatprint_training.adapt.planning import Budget, LeftAlone, Poisoned
from coatprint_training.adapt.sample import take_sample
from coatprint_training.runs import Run

log = logging.getLogger(__name__)

FOLDER = "adapt"
RESUMABLE_SECONDS = 2 * 86_400
NICENESS = 10  # The cameras come first.


def adapt(
    settings: Settings, minutes: float, only: Role | None, out: Path | None, backbone: str | None
) -> str:
    """Return what became of each model. With `out`, a better bundle is written there and not installed."""
    budget, lines, better, is_sound = Budget(minutes), [], [], True
    with state.reading(settings.state, up_to_date=True) as database:
        active = shelf.standing(database)[0]
    bundles = {role: shelf.bundle_for(role, active, settings.state, settings.models) for role in ROLES}
    os.nice(max(0, NICENESS - os.nice(0)))

    with _workshop(settings.state, [active.detector, active.embedder, minutes]) as work:

        def once(name: str, make: Callable[..., None]) -> Path:
            """Read from the state only what a stopped run has not. A snapshot is whole or absent."""
            if not (work / name).exists():
                shutil.rmtree(partial := work / f"{name}.partial", ignore_errors=True)
                with state.reading(settings.state) as database:
                    make(database, partial)
                for path in (partial, *partial.rglob("*")):
                    sync(path)
                partial.rename(work / name)
            return work / name

        def detector(run: Run) -> str:
            frames = once("frames", lambda database, to: label_clips(database, to, backbone, budget))
            return adapt_detector(frames, bundles["detector"], run, budget)

        def embedder(run: Run) -> str:
            crops = once("crops", lambda database, to: take_sample(database).save(to))
            assert bundles["embedder"].manifest.embedder
            budget.lap()
            calibration = active.calibration or bundles["embedder"].manifest.embedder.calibration
            return adapt_embedder(crops, bundles["embedder"], calibration, run, budget)

        for role, work_on in zip(ROLES, (detector, embedder), strict=True):
            if only in (None, role):
                try:
                    _require_ours(bundles[role], role, settings)
                    lines.append(f"The {role} is better. {work_on(Run(work / role))}")
                    better.append(work / role)
                except (LeftAlone, CoatprintError) as reason:  # One model's failure is not the other's.
                    lines.append(f"The {role} stays as it was. {reason}")
                    is_sound &= not isinstance(reason, Poisoned)
                log.info("%s", lines[-1])

        bundle = out or work / "adapted"
        if better and is_sound:
            for line in export(better, {}, None, bundle, None, tensorrt=False):
                log.info("%s", line)
            with state.reading(settings.state) as database:
                if not out and shelf.standing(database)[0] != active:
                    raise CoatprintError("Other models were installed meanwhile, and they stay. Adapt again.")
            # Forced, because held-out tracks have said more than an install's comparison can.
            lines.append(
                f"Next, on the box: coatprint models install --force {out}"
                if out
                else requests.install(settings, bundle, force=True)
            )
        elif better:
            lines.append("Nothing was installed, because the stored data cannot be trusted.")
        # A new embedder has had the herd checked as it was installed.
        if is_sound and not out and only != "detector" and work / "embedder" not in better:
            lines.append(requests.audit(settings))
    return "\n".join(lines)


def _require_ours(bundle: Bundle, role: Role, settings: Settings) -> None:
    if bundle.folder == settings.models:
        raise LeftAlone(f"The `models` setting chooses it, from {settings.models}.")
    if not (bundle.manifest.specs[role].is_starter or bundle.manifest.specs[role].is_adapted):
        raise LeftAlone("It was installed by hand, and only the starter and its adaptations are replaced.")


@contextmanager
def _workshop(folder: Path, purpose: list[object]) -> Iterator[Path]:
    """Yield the folder to work in. A run that was stopped leaves it, for the next with the same `purpose`."""
    taken = CoatprintError(f"Another adaptation of {folder} is running. Wait for it.")
    with state.lock(folder / FOLDER, taken):
        work, wanted = folder / FOLDER / "work", json.dumps(purpose).encode()
        note = work / "purpose.json"
        if (
            note.exists()
            and note.read_bytes() == wanted
            and 0 <= time.time() - note.stat().st_mtime < RESUMABLE_SECONDS
        ):
            log.info("Resuming the adaptation that was stopped.")
        else:
            note.unlink(missing_ok=True)
            shutil.rmtree(work, ignore_errors=True)
            write_atomically(note, wanted)
        yield work
        for role in ROLES:
            if (report := Run(work / role).report).exists():
                report.replace(folder / FOLDER / f"{role}.html")
        note.unlink()  # First, so that what a kill leaves now is never resumed.
        shutil.rmtree(work)
