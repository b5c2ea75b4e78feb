"""What goes into the herd, and what comes out."""

from dataclasses import dataclass
from typing import Literal

from coatprint.herd.store import Stay
from coatprint.tracking.coat import Coat


@dataclass(frozen=True)
class Visit:
    """What a track has shown so far."""

    stay: Stay
    coat: Coat
    walked: bool  # A trough that looks like a cow never does.


@dataclass(frozen=True)
class Verdict:
    status: Literal["known", "new", "unknown"]
    cow: str | None
    confidence: float


UNKNOWN = Verdict("unknown", None, 0.0)


@dataclass(frozen=True)
class Enrolled:
    cow: str


@dataclass(frozen=True)
class Sighted:
    stay: Stay
    verdict: Verdict


@dataclass(frozen=True)
class Merged:
    cow: str
    into: str


@dataclass(frozen=True)
class Corrected:
    stay: Stay
    cow: str


Change = Enrolled | Sighted | Merged | Corrected
