"""The cache of TensorRT engines. It needs no GPU: building and starting an engine are handed in."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import filelock
import pydantic

from coatprint.files import write_atomically
from coatprint.inference.manifest import Precision, Role
from coatprint.inference.runner import DeviceError, Mismatch, Runner
from coatprint.schema import Strict

log = logging.getLogger(__name__)

MAX_ENGINES = 24
_MAX_HEADER_BYTES = 10_000


class EngineKey(Strict):
    """All that an engine depends on."""

    model: str  # The hashes of the ONNX file and of its reference outputs.
    reference: str
    precision: Precision
    tensorrt: str
    gpu: str
    shapes: str

    @property
    def family(self) -> str:
        return f"{self.model[:16]}-{self.precision}"


class _Header(Strict):
    """The first line of an engine's file. The engine follows."""

    key: EngineKey
    sha256: str
    refusal: str | None = None  # Why it was wrong. Remembered, because building it again takes minutes.


class EngineCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def start(
        self, role: Role, key: EngineKey, build: Callable[[], bytes], start: Callable[[bytes], Runner]
    ) -> Runner:
        """Start the cached engine, or else a new one. `start` raises Mismatch for one that is wrong."""
        path = self._folder / f"{key.family}-{_digest(key.model_dump_json().encode())[:16]}.engine"
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / "lock"):  # A second process waits, and finds it built.
            header, plan = _read(path)
            if header is None or header.sha256 != _digest(plan):
                reason = "the cached one is damaged" if path.exists() else self._why_none(key)
            elif header.refusal:
                path.touch()
                raise Mismatch(f"{header.refusal}; delete {path} to try again")
            else:
                try:
                    path.touch()
                    return start(plan)
                except DeviceError as error:
                    reason = f"the cached one failed: {error}"
            log.info(
                "Building the %s's %s engine, because %s. That can take some minutes.",
                role, key.precision.upper(), reason,
            )  # fmt: skip
            plan = build()
            try:
                runner = start(plan)
            except Mismatch as error:
                self._write(path, key, b"", str(error))
                raise
            self._write(path, key, plan)
            return runner

    def _why_none(self, key: EngineKey) -> str:
        for path in self._folder.glob(f"{key.family}-*.engine"):
            header = _read(path)[0]
            if header and (header.key.tensorrt, header.key.gpu) != (key.tensorrt, key.gpu):
                return f"the cached one is for TensorRT {header.key.tensorrt} on {header.key.gpu}"
        return "none is cached"

    def _write(self, path: Path, key: EngineKey, plan: bytes, refusal: str | None = None) -> None:
        header = _Header(key=key, sha256=_digest(plan), refusal=refusal)
        write_atomically(path, f"{header.model_dump_json()}\n".encode() + plan)
        # By name and not by date alone, since a box's clock can start in 1970.
        others = sorted(set(self._folder.glob("*.engine")) - {path}, key=lambda each: -each.stat().st_mtime)
        for unused in others[MAX_ENGINES - 1 :]:
            unused.unlink()


def _read(path: Path) -> tuple[_Header | None, bytes]:
    try:
        with path.open("rb") as file:
            return _Header.model_validate_json(file.readline(_MAX_HEADER_BYTES)), file.read()
    except (FileNotFoundError, pydantic.ValidationError):
        return None, b""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
