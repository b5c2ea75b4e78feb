"""What a check comes back with."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str  # Unless all is well, it ends with the remedy.
