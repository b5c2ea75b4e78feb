"""Finds the model for each role, and reads nothing that does not match its manifest."""

import hashlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from coatprint.errors import CoatprintError
from coatprint.inference.manifest import FILE_NAME, FORMAT, BundledFile, Manifest
from coatprint.schema import explain

STARTER = Path(__file__).parent.parent / "starter"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / FILE_NAME
        if not path.is_file():
            raise CoatprintError(
                f"{folder} holds no {FILE_NAME}. Give --models a folder made by coatprint-export."
            )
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
            raise damaged(path, explain(error).rstrip(".")) from None
        except (ValueError, RecursionError):
            raise damaged(path, "not JSON") from None
        if not (manifest.detector or manifest.embedder):
            raise damaged(path, "it names no model")
        return cls(folder, manifest)

    def read(self, file: BundledFile) -> bytes:
        path = self.folder / file.name
        if not path.is_file():
            raise damaged(path, "the file is missing")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise damaged(path, "its checksum does not match the manifest")
        return content

    def arrays(self, file: BundledFile) -> Any:
        return np.load(io.BytesIO(self.read(file)), allow_pickle=False)


def damaged(path: Path, cause: str) -> CoatprintError:
    return CoatprintError(f"{path} is damaged ({cause}). Copy or export the models again.")


def bundle_for(role: Literal["detector", "embedder"], models: Path | None) -> Bundle:
    """Return the user's bundle if it has a model for this role, and the starter otherwise."""
    bundle = Bundle.open(models or STARTER)
    return bundle if getattr(bundle.manifest, role) else Bundle.open(STARTER)
