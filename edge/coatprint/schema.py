"""The base of all settings, manifests and events, and readable messages for their faults."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, WithJsonSchema
from pydantic_core import ErrorDetails

from coatprint.times import parse_written_time


class Strict(pydantic.BaseModel):
    """A typo is an error, and never a default quietly taking its place."""

    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


def _written(text: Any) -> float:
    if not isinstance(text, str):
        raise ValueError("give a text like 2026-08-14T12:00:00Z")
    return parse_written_time(text)


WrittenTime = Annotated[
    float, BeforeValidator(_written), WithJsonSchema({"type": "string", "format": "date-time"})
]


def first_fault(error: pydantic.ValidationError) -> ErrorDetails:
    # A mistyped key also shows as a missing one, and the typo is the cause.
    return min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")


def explain(error: pydantic.ValidationError, known_keys: Iterable[str] = ()) -> str:
    """Describe the first fault in one line. Values are left out, because one may be a password."""
    fault = first_fault(error)
    where = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    if fault["type"] == "extra_forbidden":
        similar = difflib.get_close_matches(str(fault["loc"][-1]).lower(), list(known_keys), n=1)
        return f"unknown key '{where}'. " + (f"Did you mean '{similar[0]}'?" if similar else "Remove it.")
    message = fault["msg"].removeprefix("Value error, ")
    return f"{where}: {message}." if where else f"{message}."
