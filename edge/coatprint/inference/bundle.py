"""A folder of models. Nothing is read from it that does not match its manifest."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydantic

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.manifest import FILE_NAME, FORMAT, BundledFile, EmbedderSpec, Manifest, ModelSpec
from coatprint.schema import explain

STARTER = Path(__file__).parent.parent / "starter"
MAX_MANIFEST_BYTES = 1_000_000
MAX_FILE_BYTES = 2_000_000_000  # An ONNX file can hold no more.
_NOT_ARRAYS = (ValueError, KeyError, IndexError, EOFError, TypeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / FILE_NAME
        if not path.is_file():
            raise CoatprintError(f"{folder} holds no {FILE_NAME}. Name a folder made by coatprint-export.")
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise Damaged(path, "it is over 1 MB")
        try:
            fields = json.loads(path.read_text(encoding="utf-8-sig"))
            if (
                isinstance(fields, dict)
                and isinstance(fields.get("format"), int)
                and fields["format"] > FORMAT
            ):
                raise CoatprintError(f"{folder} is a bundle of a newer format. Upgrade coatprint.")
            manifest = Manifest.model_validate(fields)
        except pydantic.ValidationError as error:
            raise Damaged(path, explain(error).rstrip(".")) from None
        except (ValueError, RecursionError):
            raise Damaged(path, "not JSON") from None
        if not manifest.specs:
            raise Damaged(path, "it names no model")
        return cls(folder, manifest)

    def read(self, file: BundledFile) -> bytes:
        path = self.folder / file.name
        if not path.is_file():
            raise Damaged(path, "the file is missing")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Damaged(path, "it is over 2 GB")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise Damaged(path, "its checksum does not match the manifest")
        return content

    def reference(self, spec: ModelSpec) -> tuple[Image, Floats]:
        """Return inputs, and the outputs that the model must give for them."""
        try:
            arrays = np.load(io.BytesIO(self.read(spec.reference)), allow_pickle=False)
            inputs, outputs = arrays["inputs"], arrays["outputs"]
            if inputs.ndim == 4 and len(inputs) == len(outputs) and inputs.size and outputs.size:
                return inputs, outputs
        except _NOT_ARRAYS:
            pass
        raise Damaged(self.folder / spec.reference.name, "it does not hold inputs and outputs")

    def strangers(self, spec: EmbedderSpec) -> Floats:
        try:
            vectors: Floats = np.asarray(
                np.load(io.BytesIO(self.read(spec.strangers)), allow_pickle=False), np.float32
            )
            if len(vectors) and vectors.shape[1:] == (spec.dimensions,) and np.isfinite(vectors).all():
                return vectors
        except _NOT_ARRAYS:
            pass
        raise Damaged(self.folder / spec.strangers.name, "it does not fit the manifest")


class Damaged(CoatprintError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}). Copy or export the models again.")
        self.path, self.cause = path, cause
