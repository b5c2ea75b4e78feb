"""A visit is one cow's way past the cameras: the tracks that hand-off has joined, in order."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from coatprint.arrays import Floats
from coatprint.herd.recognition import Chances, Likeness
from coatprint.herd.store import Look, Record, Stay


@dataclass
class Part:
    """One recorded sighting of a track. Only a long stay has several."""

    stay: Stay
    cow: str | None
    look: Look | None


@dataclass(eq=False)
class Step:
    """One track of a visit."""

    stay: Stay
    vector: Floats | None = None  # None until she has enough crops.
    likeness: Likeness | None = None  # None until it is asked for.
    walked: bool = True
    parts: list[Part] = field(default_factory=list)
    ended: bool = False
    is_doubtful: bool = False  # She may be two cows, or a person has named her, so her visit does not.
    clean: bool = True  # All her crops showed one coat.
    taught: bool = False  # A track adds only one look to a gallery, however long it is.
    claim: str | None = None  # Whom an open track passes for.
    number: int = 0  # Her place in the order of arrival at this camera.
    follows: "Step | None" = None  # The track that she surely, or most probably, comes from.
    suitors: set["Visit"] = field(default_factory=set)  # The visits that may be this one's continuation.
    visit: "Visit" = field(init=False)

    def __post_init__(self) -> None:
        self.visit = Visit([self])

    @property
    def is_last(self) -> bool:
        return self.visit.steps[-1] is self


@dataclass(eq=False)
class Visit:
    steps: list[Step]
    sureness: float = 1.0  # That all its steps are one cow.
    chances: Chances | None = None
    own: list[str] = field(default_factory=list)  # The ids that were enrolled with this visit's looks.
    # For each track that she may come from: its odds against her coming from none, and then its probability.
    odds: dict[Step, float] = field(default_factory=dict)
    links: dict[Step, float] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.steps[0].stay.track

    @property
    def parts(self) -> list[Part]:
        return [part for step in self.steps for part in step.parts]

    @property
    def looks(self) -> list[Look]:
        return [part.look for part in self.parts if part.look]

    @property
    def seen(self) -> list[Step]:
        """The steps that show her coat."""
        return [step for step in self.steps if step.vector is not None]

    @property
    def cameras(self) -> set[str]:
        return {step.stay.camera for step in self.steps}

    @property
    def is_named(self) -> bool:
        return any(part.cow for part in self.parts)

    def views(self) -> list[tuple[float, Floats]]:
        """Return her vectors and those of the visit that she probably continues, with their probabilities."""
        source = self.steps[0].follows
        before = (
            [(self.links[source], step) for step in source.visit.steps]
            if source in self.links and source
            else []
        )
        steps = [*before, *((1.0, step) for step in self.steps)]
        return [(chance, step.vector) for chance, step in steps if step.vector is not None]

    def match_afresh(self) -> None:
        for step in self.steps:
            step.likeness = None

    def meets(self, other: "Visit") -> bool:
        return any(mine.stay.meets(theirs.stay) for mine in self.steps for theirs in other.steps)


def visits_of(records: Iterable[Record]) -> list[Visit]:
    """Put stored sightings together again, in the order of their arrival."""
    steps: dict[str, Step] = {}
    visits: dict[str, Visit] = {}
    for record in sorted(records, key=lambda each: (each.stay.arrived, each.stay.camera, each.stay.start)):
        if (step := steps.get(record.stay.track)) is None:
            step = steps[record.stay.track] = Step(record.stay, ended=True)
            if (visit := visits.setdefault(record.visit, step.visit)) is not step.visit:
                step.visit, step.follows = visit, visit.steps[-1]
                visit.steps.append(step)
        step.stay = record.stay
        step.parts.append(Part(record.stay, record.cow, record.look))
        # The store does not say why she has no look.
        step.is_doubtful = record.is_fixed or not (record.look or record.cow)
        if record.look:
            step.vector, step.taught = record.look.vector, record.cow is not None
    return list(visits.values())
