"""A round is one camera's traffic between two quiet spells, such as a milking."""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from coatprint import state
from coatprint.herd.routes import HORIZON, MIN_RETURNS, RECOGNISED
from coatprint.herd.slices import QUERY
from coatprint.herd.store import HerdStore, Look, Record, Stay

LONGEST = 8 * 3600.0  # Seconds. Some cameras are never quiet.
MAX_SIGHTINGS = 50_000  # Of all cameras, that are read to find one.
MAX_LEFT_OVER = 1500  # The visits of one round that are weighed, and the cows that they are shared among.
_CALLING = "roll under way"  # A fact, so that a restart or an edit does not cut a roll short.

Span = tuple[float, float]  # When she came, and when she left.


@dataclass(frozen=True)
class Round:
    camera: str
    start: float
    names: dict[str, str | None]  # By track, the latest first.
    passed: dict[str, dict[str, Span]]  # The cows that each camera named at about that time,
    unnamed: dict[str, list[Span]]  # and its other passes.

    @cached_property
    def present(self) -> set[str]:
        return set(filter(None, self.names.values()))

    @property
    def repeats(self) -> float:
        """How likely a cow is to pass a second time."""
        again = sum(map(bool, self.names.values())) - len(self.present)
        return max(MIN_RETURNS, again / RECOGNISED / max(1, len(self.present)))


@dataclass(frozen=True)
class LeftOver:
    """A visit without a name, or with an id that rests on it alone."""

    records: list[Record]
    own: str | None

    @property
    def looks(self) -> list[Look]:
        return [each.look for each in self.records if each.look]

    @property
    def good_looks(self) -> list[Look]:
        """Those fit for a gallery, and only one of a long stay."""
        return list({each.stay.track: each for each in self.looks if each.enrollable}.values())

    def effort(self, cows: Collection[str]) -> int:
        return len(self.looks) * (len(cows) + 3 * QUERY)


class Answer(NamedTuple):
    cow: str | None = None
    chance: float = 0.0
    is_new: bool = False


class Rounds:
    def __init__(self, store: HerdStore) -> None:
        self._store = store
        self._open: dict[str, tuple[float, float]] = {}  # By camera: its first and its last time.
        self._closed: tuple[str, float] | None = None  # The camera and last time of a round that is closed.

    def note(self, stay: Stay) -> None:
        first, last = self._open.get(stay.camera, (stay.end, stay.end))
        # Tracks that end together are recorded in any order, but a clock may also have stepped back.
        self._open[stay.camera] = first, max(last, stay.end) if last - stay.end < HORIZON else stay.end

    def resume(self, stays: Iterable[Stay]) -> None:
        """Take up the rounds that an earlier run left open."""
        for stay in sorted(stays, key=lambda each: each.end):
            self.note(stay)
        for camera, (_, last) in list(self._open.items()):
            if state.read_fact(self._store.database, f"roll {camera}") == repr(last):
                del self._open[camera]
        self._closed = json.loads(state.read_fact(self._store.database, _CALLING) or "null")

    def is_due(self, time: float) -> bool:
        return bool(self._closed or self._over(time))

    def begin(self, time: float) -> Round:
        """Close the round that is due. Until `end`, a new start goes back to it."""
        if not self._closed:
            camera = self._over(time)[0]
            self._closed = _, last = camera, self._open.pop(camera)[1]
            state.write_fact(self._store.database, f"roll {camera}", repr(last))
            state.write_fact(self._store.database, _CALLING, json.dumps(self._closed))
        return self._read(*self._closed)

    def end(self) -> None:
        self._closed = None
        state.write_fact(self._store.database, _CALLING, "null")

    def _over(self, time: float) -> list[str]:
        """Return the cameras whose rounds can be closed, in the order in which they began."""
        due = (
            each for each, (first, last) in self._open.items() if time >= min(last + HORIZON, first + LONGEST)
        )
        return sorted(due, key=self._open.__getitem__)

    def _read(self, camera: str, last: float) -> Round:
        """It is read from the record, since it may have begun in an earlier run."""
        start, names, passed = last, dict[str, str | None](), defaultdict[str, dict[str, Span]](dict)
        unnamed = defaultdict[str, list[Span]](list)
        for where, track, arrived, end, cow in itertools.islice(self._store.latest_names(), MAX_SIGHTINGS):
            if not max(start, last - LONGEST) - HORIZON <= end <= last + LONGEST:
                if where == camera:
                    break
                continue
            if where == camera:
                names[track], start = names.get(track) or cow, min(start, end)
            if cow:
                passed[where][cow] = arrived, end
            else:
                unnamed[where].append((arrived, end))
        return Round(camera, start, names, passed, unnamed)
