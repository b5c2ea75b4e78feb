"""The short TOML file that says how a model trained elsewhere is fed and read. See docs/export.md."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from coatprint.config import read_toml
from coatprint.errors import CoatprintError
from coatprint.inference.manifest import Level, Pixels, Probability, Resize, Role
from coatprint.schema import Strict, explain


def _word(value: Any) -> Any:
    return (
        value.strip().lower().replace("_", "-").replace("gray", "grey") if isinstance(value, str) else value
    )


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


_Word, _Listed = BeforeValidator(_word), BeforeValidator(_listed)
Colour = Annotated[Literal["rgb", "bgr", "grey"], _Word]
Means = Annotated[list[float], _Listed]
Deviations = Annotated[list[Annotated[float, Field(gt=0)]], _Listed]


class Foreign(Strict):
    width: Pixels | None = None
    height: Pixels | None = None
    layout: Annotated[Literal["nchw", "nhwc"], _Word] | None = None
    colour: Colour
    divide_by: float = Field(default=255, gt=0)
    mean: Means
    std: Deviations
    resize: Annotated[Resize, _Word] = "stretch"
    fill: Level = 0
    output_name: str | None = None

    @pydantic.model_validator(mode="after")
    def _normalisation_fits(self) -> "Foreign":
        if not {len(self.mean), len(self.std)} <= {1, 3}:
            raise ValueError("give mean and std as one number or three")
        if self.divide_by > 1 and max(*self.mean, *self.std) > 4 * 255 / self.divide_by:
            raise ValueError("mean and std look like levels from 0 to 255; add divide_by = 1")
        if self.divide_by == 1 and max(self.std) < 1:
            raise ValueError("std looks like a share of 1; remove divide_by")
        return self


class ForeignEmbedder(Foreign):
    output: Annotated[Literal["vector", "flatten", "mean-of-map", "first-token", "mean-of-tokens"], _Word] = (
        "vector"
    )


class ForeignDetector(Foreign):
    """Its defaults are those of every YOLO."""

    colour: Colour = "rgb"
    mean: Means = Field(default=[0])
    std: Deviations = Field(default=[1])
    resize: Annotated[Literal["stretch", "letterbox"], _Word] = "letterbox"
    fill: Level = 114
    output: Annotated[Literal["yolo", "yolo-obb", "yolov5", "yolo-end2end", "yolo-obb-end2end"], _Word]
    classes: Annotated[list[Annotated[int, Field(ge=0)]], _Listed, Field(min_length=1)] | None = None
    sure_score: Probability = 0.4
    weak_score: Probability | None = None

    @pydantic.model_validator(mode="after")
    def _scores_are_ordered(self) -> "ForeignDetector":
        if (self.weak_score or 0) > self.sure_score:
            raise ValueError("weak_score must not be above sure_score")
        return self


class _File(Strict):
    detector: ForeignDetector | None = None
    embedder: ForeignEmbedder | None = None


def read_spec(path: Path | None, role: Role) -> ForeignDetector | ForeignEmbedder:
    if path is None:
        raise CoatprintError(f"--{role} needs a --spec that says how the model is fed. See docs/export.md.")
    tables = read_toml(path)
    if not isinstance(tables.get(role), dict):
        raise CoatprintError(f"{path} has no [{role}] table. Put the model's keys under that heading.")
    try:
        spec: ForeignDetector | ForeignEmbedder = getattr(_File.model_validate(tables), role)
    except pydantic.ValidationError as error:
        keys = [key for model in (_File, ForeignDetector, ForeignEmbedder) for key in model.model_fields]
        raise CoatprintError(f"{path}: {explain(error, keys)}") from None
    return spec
