"""What goes into the herd, and what comes out."""

from dataclasses import dataclass
from typing import Literal

from coatprint.herd.store import Stay
from coatprint.tracking.coat import Coat

# The probability that each step needs. The harder a mistake is to take back, the higher.
ENROL_AT = 0.5  # That she is a stranger. A second id for one cow is no wrong name, and merges later.
ENROL_BY_ROLL_AT = 0.65
NAME_AT = 0.95
LEARN_AT = 0.98
JOIN_AT = 0.98
RETRACT_BELOW = 0.2
# That she is one known cow, against her being any stranger. Above these, enrolling waits.
FAIR_ODDS, FAINT_ODDS = 0.12, 0.012
MAX_CONFIDENCE = 0.9999

By = Literal["model", "person"]


@dataclass(frozen=True)
class Passage:
    """What a track has shown so far."""

    stay: Stay
    coat: Coat
    walked: bool  # A trough that looks like a cow never does.


@dataclass(frozen=True)
class Verdict:
    status: Literal["known", "new", "unknown"]
    cow: str | None
    confidence: float
    tag: str | None = None
    name: str | None = None


UNKNOWN = Verdict("unknown", None, 0.0)


@dataclass(frozen=True)
class Described:
    """A cow's whole state, when she is enrolled, survives a merge, or any of it changes."""

    cow: str
    tag: str | None = None
    name: str | None = None
    retired: bool = False


@dataclass(frozen=True)
class Sighted:
    stay: Stay
    verdict: Verdict


@dataclass(frozen=True)
class Merged:
    cow: str
    into: str | None  # None undoes a merge.
    by: By = "model"


@dataclass(frozen=True)
class Corrected:
    stay: Stay
    cow: str | None
    tag: str | None = None
    by: By = "model"


Change = Described | Sighted | Merged | Corrected
