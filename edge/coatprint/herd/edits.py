"""What a person can ask of the herd. Cows are given by id, ear tag or name."""

import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from coatprint.schema import Strict
from coatprint.tag_reads import Tag

MAX_TRACKS = 100


def tidy_name(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _name(text: str) -> str:
    if not 0 < len(name := tidy_name(text)) <= 64 or any(unicodedata.category(each) == "Cc" for each in name):
        raise ValueError("give 1 to 64 characters, and no control codes")
    return name


class Naming(Strict):
    action: Literal["name"] = "name"
    cow: str
    name: Annotated[str, AfterValidator(_name)] | None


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


class Retiring(Strict):
    action: Literal["retire"] = "retire"
    cow: str


class Undoing(Strict):
    action: Literal["undo"] = "undo"


Edit = Naming | Retagging | Merging | Splitting | Retiring | Undoing


class EditRequest(Strict):
    edit: Edit = Field(discriminator="action")
