"""The manifest of a model bundle. docs/models.md describes each field and the models' tensors."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from coatprint.schema import Strict

FORMAT = 1
FILE_NAME = "manifest.json"

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Pixels = Annotated[int, Field(gt=0, le=4096)]
Probability = Annotated[float, Field(gt=0, lt=1)]


class BundledFile(Strict):
    name: str = Field(pattern=r"^\w[\w.-]*$")
    sha256: Sha256


class ModelSpec(Strict):
    model: BundledFile
    reference: BundledFile  # An .npz with `inputs` and the `outputs` that PyTorch gave for them.
    colour: Literal["grey"] = "grey"
    range: Literal["full"] = "full"  # 0 to 255; video is stretched to that.
    provenance: dict[str, JsonValue]


class DetectorSpec(ModelSpec):
    torso_pixels: Pixels
    size_multiple: Pixels
    sure_score: Probability  # A torso with this score is reported, and may start a track.
    weak_score: Probability  # One with this score may continue a track.


class Calibration(Strict):
    """Turns the cosine similarity of two tracks into evidence; see `herd.matching`."""

    slope: float = Field(gt=0)
    even_odds: float
    crowding_weight: float = Field(ge=0)
    too_plain: float = Field(gt=-1, le=1)  # A coat this like the strangers' is never named.
    same_track: float = Field(gt=-1, lt=1)  # A crop less like its track than this shows another cow.


class EmbedderSpec(ModelSpec):
    width: Pixels
    height: Pixels
    dimensions: int = Field(gt=0, le=8192)
    calibration: Calibration
    strangers: BundledFile  # An .npy with the vectors of cows that are in no herd.


class Manifest(Strict):
    format: Literal[1] = 1
    detector: DetectorSpec | None = None
    embedder: EmbedderSpec | None = None
