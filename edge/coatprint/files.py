"""Writing output, so that a crash leaves the old file or the new one, and no other work is overwritten."""

import os
from pathlib import Path

from coatprint.errors import CoatprintError


def write_atomically(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced by a file.
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))  # Nor must a link, such as /dev/stdout.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Put a file, or the names in a folder, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_new_folder(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise CoatprintError(f"{out} is not empty. Give --out a new folder.")
