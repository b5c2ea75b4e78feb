"""The bundles that are installed in a state folder, and which of them are active."""

import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coatprint import state
from coatprint.errors import CoatprintError
from coatprint.files import sync, write_atomically
from coatprint.inference.bundle import STARTER, Bundle, Damaged
from coatprint.inference.manifest import FILE_NAME, ROLES, Calibration, ModelSpec, Role
from coatprint.times import format_time

KEPT_INSTALLS, KEPT_ROLLED_BACK = 5, 2
FOLDER = "models"
_FIRST_SCHEMA = 2


@dataclass(frozen=True)
class Install:
    """A bundle's name for each role, where None is the starter. With no number, nothing is installed."""

    detector: str | None = None
    embedder: str | None = None
    calibration: Calibration | None = None  # Fitted on this farm; None is the embedder's own.
    source: str = "starter"
    number: int = 0
    time: float = 0.0
    rolled_back: bool = False


def installs(database: sqlite3.Connection) -> list[Install]:
    """Return the newest first."""
    if state.schema_version(database) < _FIRST_SCHEMA:  # A reader does not migrate.
        return []
    rows = database.execute(
        "SELECT detector, embedder, calibration, source, id, time, rolled_back FROM installs ORDER BY id DESC"
    )
    return [
        Install(detector, embedder, calibration and Calibration.model_validate_json(calibration), *rest)
        for detector, embedder, calibration, *rest in rows
    ]


def standing(database: sqlite3.Connection) -> list[Install]:
    """Return the active install, and then each that a rollback would return to."""
    return [*(each for each in installs(database) if not each.rolled_back), Install()]


def active_in(folder: Path) -> Install:
    if not (folder / state.DATABASE).is_file():
        return Install()
    with state.reading(folder, may_be_new=True) as database:
        return standing(database)[0]


def record(database: sqlite3.Connection, install: Install) -> None:
    """Make a new install or an earlier one active, in the caller's transaction."""
    if install in standing(database):
        database.execute("UPDATE installs SET rolled_back = 1 WHERE id > ?", (install.number,))
    else:
        calibration = install.calibration and install.calibration.model_dump_json()
        database.execute(
            "INSERT INTO installs (time, source, detector, embedder, calibration) VALUES (?, ?, ?, ?, ?)",
            (time.time(), install.source, install.detector, install.embedder, calibration),
        )
    for rolled_back, kept in ((0, KEPT_INSTALLS), (1, KEPT_ROLLED_BACK)):
        database.execute(
            "DELETE FROM installs WHERE id IN "
            "(SELECT id FROM installs WHERE rolled_back = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            (rolled_back, kept),
        )


def stored_bundle(folder: Path, name: str | None) -> Bundle:
    if name and not (folder / FOLDER / name / FILE_NAME).is_file():
        raise Damaged(folder / FOLDER / name / FILE_NAME, "the file is missing")
    return Bundle.open(folder / FOLDER / name if name else STARTER)


def bundle_for(role: Role, install: Install, folder: Path, override: Path | None) -> Bundle:
    """`override` is the `models` setting, which beats the install for each role that it holds."""
    if override and role in (bundle := Bundle.open(override)).manifest.specs:
        return bundle
    return stored_bundle(folder, getattr(install, role))


def origin_of(spec: ModelSpec) -> str:
    return "the starter" if spec.is_starter else "adapted to a farm" if spec.is_adapted else "imported"


def models_in_use(
    database: sqlite3.Connection, folder: Path, override: Path | None
) -> dict[Role, dict[str, Any]]:
    active, models = standing(database)[0], {}
    for role in ROLES:
        spec = (bundle := bundle_for(role, active, folder, override)).manifest.specs[role]
        is_installed = bundle.folder not in (STARTER, override)
        models[role] = {
            "origin": origin_of(spec),
            "installed": format_time(active.time) if is_installed else None,
            "sha256": spec.model.sha256,
        }
    return models


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Let one command at a time add bundles, and then remove those that no install names."""
    taken = CoatprintError(f"Another command is changing the models in {folder}. Wait for it.")
    with state.lock(folder / FOLDER, taken):
        try:
            yield
        except CoatprintError:
            _tidy(folder)
            raise
        _tidy(folder)  # Not after an interruption, when the box may be just about to switch.


def _tidy(folder: Path) -> None:
    named: set[str | None] = set()
    if (folder / state.DATABASE).is_file():
        with state.reading(folder, may_be_new=True) as database:
            named = {name for each in installs(database) for name in (each.detector, each.embedder)}
    for path in (folder / FOLDER).glob("bundle-*"):
        if path.name not in named:
            shutil.rmtree(path, ignore_errors=True)


def store(folder: Path, bundle: Bundle) -> str:
    """Copy a bundle into the state, and return its name there. The name follows from its content."""
    manifest = bundle.manifest.model_dump_json(indent=1, exclude_none=True).encode()
    name = f"bundle-{hashlib.sha256(manifest).hexdigest()[:12]}"
    for spec in bundle.manifest.specs.values():
        for file in spec.files:
            write_atomically(folder / FOLDER / name / file.name, bundle.read(file))
    write_atomically(folder / FOLDER / name / FILE_NAME, manifest)
    for parent in (folder / FOLDER, folder):  # These too must be on the disk before the database names them.
        sync(parent)
    return name
