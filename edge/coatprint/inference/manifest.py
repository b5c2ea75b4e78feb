"""The manifest of a model bundle. docs/bundles.md describes each field and the models' tensors."""

from typing import Annotated, ClassVar, Literal

import pydantic
from pydantic import Field, JsonValue

from coatprint.schema import Strict
from coatprint.tracking.geometry import Size

FORMAT = 1
FILE_NAME = "manifest.json"
MAX_SIDE = 4096
MAX_DIMENSIONS = 8192
MAX_FIXED_BATCH = 256

Role = Literal["detector", "embedder"]
Precision = Literal["fp32", "fp16"]
Boxes = Literal["headed", "rotated", "upright"]
Resize = Literal["stretch", "letterbox", "crop"]
ROLES: tuple[Role, ...] = ("detector", "embedder")

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Pixels = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Level = Annotated[int, Field(ge=0, le=255)]


class BundledFile(Strict):
    name: str = Field(pattern=r"^\w[\w.-]*$")
    sha256: Sha256


class Input(Strict):
    """What a model must be given."""

    colour: Literal["grey", "bgr"] = "grey"
    range: Literal["full"] = "full"  # 0 to 255; video is stretched to that.
    width: Pixels | None = None
    height: Pixels | None = None
    resize: Resize = "stretch"  # How a picture of another shape is brought to that size.
    fill: Level = 0  # A letterbox's bars.
    batch: int | None = Field(default=None, gt=0, le=MAX_FIXED_BATCH)  # Set only if the graph takes no other.

    @property
    def channels(self) -> int:
        return 1 if self.colour == "grey" else 3

    @property
    def size(self) -> Size | None:
        return (self.width, self.height) if self.width and self.height else None


class ModelSpec(Input):
    role: ClassVar[Role]

    model: BundledFile
    reference: BundledFile  # An .npz with `inputs` and the `outputs` that the original model gave for them.
    precision: Precision | None = None  # None is an FP32 graph that a GPU may run in FP16.
    provenance: dict[str, JsonValue]

    @property
    def is_adapted(self) -> bool:
        """Tell whether `coatprint-train adapt` made it, from one farm's own crops or frames."""
        return self._made().get("method") == "adapted"

    @property
    def is_starter(self) -> bool:
        made = self._made()
        return (
            made.get("data") == "simulator"
            and made.get("recipe") != "teacher"
            and not made.get("data_digest")
        )

    def _made(self) -> dict[str, JsonValue]:
        settings = self.provenance.get("settings")
        return settings if isinstance(settings, dict) else {}

    @property
    def files(self) -> list[BundledFile]:
        return [value for _, value in self if isinstance(value, BundledFile)]


class DetectorSpec(ModelSpec):
    role = "detector"

    torso_pixels: Pixels | None = None  # Pictures are scaled by this, unless the model has one size.
    size_multiple: Pixels = 1
    boxes: Boxes = "headed"  # Motion supplies what the last two lack.
    sure_score: Probability  # A torso with this score is reported, and may start a track.
    weak_score: Probability  # One with this score may continue a track.

    @pydantic.model_validator(mode="after")
    def _has_one_scale(self) -> "DetectorSpec":
        if (self.torso_pixels is None) == (self.size is None):
            raise ValueError("give either torso_pixels, or width and height")
        return self


class Calibration(Strict):
    """Turns the cosine similarity of two tracks into evidence; see `herd.matching`."""

    slope: float = Field(gt=0)
    even_odds: float
    crowding_weight: float = Field(ge=0)
    too_plain: float = Field(gt=-1, le=1)  # A coat this like the strangers' is never named.
    same_track: float = Field(gt=-1, lt=1)  # A crop less like its track than this shows another cow.


class EmbedderSpec(ModelSpec):
    role = "embedder"

    width: Pixels
    height: Pixels
    dimensions: int = Field(gt=0, le=MAX_DIMENSIONS)
    calibration: Calibration
    strangers: BundledFile  # An .npy with the vectors of cows that are in no herd.


class Manifest(Strict):
    format: Literal[1] = 1
    detector: DetectorSpec | None = None
    embedder: EmbedderSpec | None = None

    @property
    def specs(self) -> dict[Role, ModelSpec]:
        return {spec.role: spec for spec in (self.detector, self.embedder) if spec}
