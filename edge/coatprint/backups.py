"""Copies of the state: making them, bringing one up, and putting a damaged database out of the way."""

import logging
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from coatprint import state
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.files import require_new_folder, sync, write_atomically
from coatprint.messaging.outbox import STREAM
from coatprint.models import shelf

log = logging.getLogger(__name__)

BACKUP, DAMAGED = "backup", "damaged"
MOUNT_SECONDS = 90.0  # After a power cut, the disk with the backups may come late.
_STAGING, _LAST_BACKUP = ".copying-", "last-backup"


class _NoRoom(CoatprintError):
    pass


def back_up(settings: Settings, out: Path | None) -> Path:
    """Copy the state to `out`, or else beside its earlier backups, of which the oldest then go."""
    if out:
        require_new_folder(out)
    folder, floor = settings.state, settings.free_megabytes * 1e6
    # No install may remove a bundle between the two copies.
    with state.reading(folder) as database, shelf.changing(folder):
        target, earlier = out or _next(settings.backup_folder, BACKUP), []
        target.parent.mkdir(parents=True, exist_ok=True)
        if not out:
            _remove_leftovers(target.parent)
            # After a fresh start, the backups of the herd before are the only ones that it has.
            lineage = (None, state.read_fact(database, state.LINEAGE))
            earlier = [
                each for each in numbered(target.parent, BACKUP) if _fact(each, state.LINEAGE) in lineage
            ]
            lacking = _size(folder) + floor - shutil.disk_usage(target.parent).free
            if len(earlier) > 1 and 0 < lacking < _size(earlier[0]):
                shutil.rmtree(earlier.pop(0))
        with _copy(folder, database, target.parent, floor) as copy:
            copy.replace(target)
        sync(target.parent)
        for old in [*earlier, target][: -settings.backups_kept]:
            shutil.rmtree(old)
        write_atomically(folder / _LAST_BACKUP, os.fsencode(target.absolute()))
    return target


def last_backup_time(folder: Path) -> float | None:
    with suppress(OSError):
        return (folder / _LAST_BACKUP).stat().st_mtime
    return None


def restore(backup: Path, folder: Path) -> Path | None:
    """Make a backup the state, and return where the one before it was put. The caller must own `folder`."""
    if backup.resolve() == folder.resolve():
        raise CoatprintError(f"{backup} is the state itself. Give the folder that `coatprint backup` made.")
    _remove_leftovers(folder)
    with state.reading(backup) as database, _copy(backup, database, folder, 0) as copy:
        replaced = set_aside(folder, "replaced") if (folder / state.DATABASE).exists() else None
        _move_in(copy, folder)
    return replaced


def _move_in(copy: Path, folder: Path) -> None:
    (folder / shelf.FOLDER).mkdir(exist_ok=True)
    for bundle in (copy / shelf.FOLDER).glob("bundle-*"):
        shutil.rmtree(folder / shelf.FOLDER / bundle.name, ignore_errors=True)
        bundle.replace(folder / shelf.FOLDER / bundle.name)
    (copy / state.DATABASE).replace(folder / state.DATABASE)
    sync(folder)


def set_aside(folder: Path, why: Literal["damaged", "replaced"]) -> Path:
    """Move the database and its models into a new folder. The caller must own `folder`."""
    (aside := _next(folder, why)).mkdir()
    # The database goes last: a log that was left behind would be played into the next one.
    for name in (shelf.FOLDER, *(state.DATABASE + end for end in ("-wal", "-shm", ""))):
        with suppress(FileNotFoundError):
            (folder / name).replace(aside / name)
    sync(folder)
    return aside


def recover(settings: Settings) -> None:
    """If a damaged database was set aside, bring up the newest backup that is whole, or else a new herd."""
    folder = settings.state
    if (folder / state.DATABASE).exists() or not (damaged := numbered(folder, DAMAGED)):
        return
    deadline = time.monotonic() + MOUNT_SECONDS
    while settings.backups and not settings.backups.is_dir() and time.monotonic() < deadline:
        time.sleep(1)
    for backup in reversed(numbered(settings.backup_folder, BACKUP)):
        try:
            _restore_at_all_costs(backup, folder)
        except (CoatprintError, OSError) as error:
            log.warning("Passed over %s. %s", backup, error)
        else:
            log.warning("The herd was restored from %s. The damaged one is in %s.", backup, damaged[-1])
            return
    log.warning(
        "There is no usable backup, so the herd starts afresh. The damaged one is in %s.", damaged[-1]
    )
    if box := _fact(damaged[-1], "box"):  # Subscribers must still find it under its name.
        with state.opened(folder) as new:
            state.settled_fact(new, "box", box)


def _restore_at_all_costs(backup: Path, folder: Path) -> None:
    """With no room for a copy, the backup itself becomes the state, if it is on the same disk."""
    try:
        restore(backup, folder)
    except _NoRoom:
        with state.reading(backup) as database:
            _check(database, backup)
        _move_in(backup, folder)
        shutil.rmtree(backup)


def _fact(folder: Path, name: str) -> str | None:
    with suppress(CoatprintError), state.reading(folder) as database:
        return state.read_fact(database, name)
    return None


def numbered(parent: Path, kind: str) -> list[Path]:
    """Return the oldest first. That goes by their numbers, since the clock may have been wrong."""
    return sorted(parent.glob(f"{kind}-{'[0-9]' * 5}-*"))


def _next(parent: Path, kind: str) -> Path:
    number = max((int(each.name.split("-")[1]) for each in numbered(parent, kind)), default=0) + 1
    return parent / f"{kind}-{number:05}-{time.strftime('%Y%m%d')}"


def _remove_leftovers(parent: Path) -> None:
    for killed in parent.glob(f"{_STAGING}*"):
        shutil.rmtree(killed, ignore_errors=True)


def _size(folder: Path) -> int:
    files = [*folder.glob(f"{state.DATABASE}*"), *(folder / shelf.FOLDER).glob("bundle-*/*")]
    return sum(file.stat().st_size for file in files)


def _check(database: sqlite3.Connection, folder: Path) -> None:
    """The quick check would pass an index that disagrees with its table."""
    if (fault := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise state.DatabaseDamaged(f"{folder / state.DATABASE} is damaged ({fault}). Use an earlier backup.")


@contextmanager
def _copy(folder: Path, database: sqlite3.Connection, parent: Path, floor: float) -> Iterator[Path]:
    """Yield a checked copy that is hidden in `parent`, so that a backup is whole or absent."""
    if (size := _size(folder)) + floor > shutil.disk_usage(parent).free:
        raise _NoRoom(
            f"{parent} has too little room for a copy of {size / 1e6:.0f} MB. Free some, or use another disk."
        )
    with tempfile.TemporaryDirectory(dir=parent, prefix=_STAGING) as staging:
        (copy := Path(staging) / "state").mkdir()
        (copy / state.DATABASE).touch()
        with closing(sqlite3.connect(copy / state.DATABASE)) as target:
            database.backup(target)
            _check(target, folder)
            with target:  # Its events will part from the original's, so it must not go on with their numbers.
                target.execute("DELETE FROM facts WHERE name = ?", (STREAM,))
            target.execute("PRAGMA journal_mode = DELETE")  # Then it can be read on a read-only disk.
        for bundle in (folder / shelf.FOLDER).glob("bundle-*"):
            shutil.copytree(bundle, copy / shelf.FOLDER / bundle.name)
        for path in (*copy.rglob("*"), copy):
            sync(path)
        yield copy
