"""Every payload that coatprint publishes or accepts. docs/mqtt.md is the contract."""

import uuid
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainSerializer, WithJsonSchema

from coatprint.choices import CameraState
from coatprint.schema import Strict
from coatprint.times import format_time

Time = Annotated[
    float, PlainSerializer(format_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
Torso = Annotated[list[float], Field(min_length=5, max_length=5, description="x, y, length, width, heading")]
Point = Annotated[list[float], Field(min_length=6, max_length=6, description="Seconds, and then a torso.")]


def new_id() -> str:
    return str(uuid.uuid4())


def whole_topic(box: str, topic: str) -> str:
    return f"coatprint/{box}/{topic}"


class Sent(Strict):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Event(Sent):
    version: Literal[1] = Field(default=1, serialization_alias="schema")
    id: str = Field(default_factory=new_id)
    type: str
    box: str
    time: Time
    clock_ok: bool

    @property
    def topic(self) -> str:
        """The part after `coatprint/{box}/`."""
        return f"herd/{self.type}"

    def payload(self) -> str:
        return self.model_dump_json(by_alias=True)


class Identity(Event):
    """A cow in view, named or not. It is not stored, and is dropped rather than sent late."""

    type: Literal["identity"] = "identity"
    camera: str
    track: str
    cow: str | None
    tag: str | None = None
    name: str | None = None
    confidence: float
    torso: Torso
    ended: bool

    @property
    def topic(self) -> str:
        return f"camera/{self.camera}/identity"


class Recorded(Event):
    """An event of the record. The outbox numbers it."""

    stream: str = ""
    seq: int = 0


class Sighting(Recorded):
    """A track has ended, or a long stay has lasted another ten minutes."""

    type: Literal["sighting"] = "sighting"
    camera: str
    track: str
    start: Time
    end: Time
    final: bool
    status: Literal["known", "new", "unknown"]
    cow: str | None
    tag: str | None = None
    name: str | None = None
    confidence: float
    path: list[Point]

    @property
    def topic(self) -> str:
        return f"camera/{self.camera}/sighting"


class Cow(Recorded):
    """A cow's whole state, when she is enrolled or any of it changes."""

    type: Literal["cow"] = "cow"
    cow: str
    tag: str | None = None
    name: str | None = None
    retired: bool = False


class Merge(Recorded):
    """`cow` becomes an alias of `into`. Null undoes that."""

    type: Literal["merge"] = "merge"
    cow: str
    into: str | None
    by: Literal["model", "person"] = "model"


class Correction(Recorded):
    """A past sighting gets a name, another, or none."""

    type: Literal["correction"] = "correction"
    sighting: str
    track: str
    cow: str | None
    tag: str | None = None
    by: Literal["model", "person"] = "model"


class Losses(Sent):
    """What the box has had to give up, since its state began."""

    frames: int = 0
    crops: int = 0
    history: int = 0
    unsent: int = 0
    sightings: int = 0


class StorageStatus(Sent):
    state: Literal["ok", "low", "failing"]
    detail: str
    free_megabytes: int
    first_seq: int
    last_seq: int
    lost: Losses


class Status(Event):
    """The box's health. Its last will sets `online` false."""

    type: Literal["status"] = "status"
    online: bool
    stream: str
    release: str
    device: str
    decoder: str
    tag_checks: dict[str, int] = Field(default_factory=dict)
    storage: StorageStatus | None = None
    damaged: list[str] = Field(default_factory=list)
    last_backup: Time | None = None
    sent_seq: int = 0
    refusal: str | None = None

    @property
    def topic(self) -> str:
        return "status"


class CameraStatus(Event):
    """A camera's health. It holds only while the box is online."""

    type: Literal["camera_status"] = "camera_status"
    camera: str
    online: bool
    state: CameraState
    detail: str
    last_frame: Time | None = None
    skipped_frames: int = 0

    @property
    def topic(self) -> str:
        return f"camera/{self.camera}/status"


class LastCow(Event):
    """A camera's latest sighting, as it stands after corrections. `cow` is null if she is unknown."""

    type: Literal["last_cow"] = "last_cow"
    camera: str
    sighting: str
    cow: str | None
    tag: str | None
    name: str | None

    @property
    def topic(self) -> str:
        return f"camera/{self.camera}/last_cow"


class LastSeen(Event):
    """Where a cow was last. An empty message clears it when she is merged away or retired."""

    type: Literal["last_seen"] = "last_seen"
    cow: str
    camera: str
    sighting: str

    @property
    def topic(self) -> str:
        return last_seen_topic(self.cow)


def last_seen_topic(cow: str) -> str:
    return f"cow/{cow}/last_seen"


class ReplayRequest(Strict):
    """Asks for the record after this `seq` once more."""

    after: int = Field(ge=0, lt=2**63, strict=True)
    stream: str | None = None
