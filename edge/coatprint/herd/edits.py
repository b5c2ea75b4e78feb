"""What a person can ask of the herd. Cows are given by id, ear tag or name."""

import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from coatprint.herd.gallery import MAX_LOOKS
from coatprint.schema import Strict
from coatprint.tag_reads import Tag

MAX_TRACKS = 100
MAX_ROWS = 50_000


def tidy_name(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _name(text: str) -> str:
    if not 0 < len(name := tidy_name(text)) <= 64 or any(unicodedata.category(each) == "Cc" for each in name):
        raise ValueError("give 1 to 64 characters, and no control codes")
    return name


CowName = Annotated[str, AfterValidator(_name)]


class Naming(Strict):
    action: Literal["name"] = "name"
    cow: str
    name: CowName | None


class Retagging(Strict):
    action: Literal["tag"] = "tag"
    cow: str
    tag: Tag | None


class Merging(Strict):
    action: Literal["merge"] = "merge"
    cow: str
    other: str


class Splitting(Strict):
    action: Literal["split"] = "split"
    cow: str
    tracks: list[str] = Field(min_length=1, max_length=MAX_TRACKS)


class Parting(Strict):
    """Two ids are two cows."""

    action: Literal["apart"] = "apart"
    cow: str
    other: str


class Confirming(Strict):
    """These tracks do show her."""

    action: Literal["confirm"] = "confirm"
    cow: str
    tracks: list[str] = Field(min_length=1, max_length=MAX_TRACKS)


class Enrolling(Strict):
    """Photos of one cow. If a cow has the tag or the name already, they are added to hers."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    action: Literal["enrol"] = "enrol"
    crops: list[bytes] = Field(max_length=MAX_LOOKS)  # JPEG, head to the right, with a margin.
    name: CowName | None = None
    tag: Tag | None = None


class Row(Strict):
    """What is left out stays as it is."""

    line: int
    cow: str | None = None
    tag: Tag | None = None
    name: CowName | None = None
    number: CowName | None = None  # The farm's. It stands in for a name.
    retired: bool = False


class Importing(Strict):
    action: Literal["import"] = "import"
    rows: list[Row] = Field(max_length=MAX_ROWS)


class Retiring(Strict):
    action: Literal["retire"] = "retire"
    cow: str


class Undoing(Strict):
    action: Literal["undo"] = "undo"


SmallEdit = Naming | Retagging | Merging | Splitting | Parting | Confirming | Retiring | Undoing
Edit = SmallEdit | Enrolling | Importing


class EditRequest(Strict):
    edit: Edit = Field(discriminator="action")
