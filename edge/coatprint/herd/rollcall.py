"""Calls the roll after a round: the passes that are left over are probably the cows that are missing."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd import pairing
from coatprint.herd.duplicates import Duplicates
from coatprint.herd.register import Register
from coatprint.herd.rounds import Round
from coatprint.herd.routes import HORIZON, SELDOM
from coatprint.herd.store import Look, Record
from coatprint.herd.timing import Timing
from coatprint.herd.unnamed import Unnamed
from coatprint.herd.verdicts import ENROL_BY_ROLL_AT, FAIR_ODDS, LEARN_AT, NAME_AT, RETRACT_BELOW
from coatprint.herd.weighing import Weigher

MAX_LEFT_OVER = 1500  # The visits of one round that are weighed, and the cows that they are shared among.
EXPECTED = 3 * 86_400  # A cow who has not been named for longer is not missed.
ON_HER_WAY = (
    3.0  # The least odds, against enrolling, of a cow who was named only at the route's other cameras.
)
FEW = 0.25  # Of a round. If more is left over, the models are weak, and those are hardly newcomers.
_MAX_ODDS = 1e9  # Sums of greater ones lose the small ones.


@dataclass(frozen=True)
class _LeftOver:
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


class _Answer(NamedTuple):
    cow: str | None = None
    chance: float = 0.0
    is_new: bool = False


class RollCall:
    def __init__(
        self, weigher: Weigher, register: Register, duplicates: Duplicates, unnamed: Unnamed
    ) -> None:
        self._weigher, self._register, self._duplicates, self._unnamed = (
            weigher,
            register,
            duplicates,
            unnamed,
        )
        self._store, self._recogniser, self._routes = (
            weigher.store,
            weigher.recogniser,
            weigher.handoff.routes,
        )

    def is_called_at(self, camera: str) -> bool:
        return self._routes.returns(camera) <= SELDOM

    def call(self, this: Round) -> list[Record]:
        """Name, merge and enrol what a round has left over, and return the sightings that got a name."""
        if not self.is_called_at(this.camera):
            return []
        left_over, named, enrolled = (
            list(itertools.islice(self._left_over(this), MAX_LEFT_OVER)),
            [],
            set[str](),
        )
        # Where cows do pass again after a while, nobody's absence says anything.
        answer = self._by_coat if this.repeats > SELDOM else self._by_count
        for visit, (cow, chance, is_new) in zip(
            left_over, answer(left_over, this) if left_over else [], strict=True
        ):
            if cow:
                named += self._name(visit, cow, chance)
            elif is_new and not visit.own:
                named += self._enrol(visit, enrolled)
        return named

    def _by_coat(self, left_over: list[_LeftOver], _: Round) -> list[_Answer]:
        fair = FAIR_ODDS * self._recogniser.outsiders
        return [
            _Answer(is_new=self._odds(each).max(initial=0) <= fair or self._came_before(each))
            for each in left_over
        ]

    def _by_count(self, left_over: list[_LeftOver], this: Round) -> list[_Answer]:
        known = len(this.present - {visit.own for visit in left_over})
        unknown = list(this.names.values()).count(None) + len(this.present) - known
        surplus = unknown - int(FEW * len(this.names))
        missing, gallery = self._missing(this, surplus), self._recogniser.gallery
        columns = np.array(gallery.rows(missing), int)
        passed = {
            camera: np.array([cow in theirs for cow in missing], bool)
            for camera, theirs in this.passed.items()
        }

        def passed_any(cameras: set[str]) -> Floats:
            return sum((passed[each] for each in cameras & passed.keys()), np.zeros(len(missing), bool))

        # A cow who is long away counts as she would without a roll.
        weights = np.full(len(gallery.cows), pairing.DOUBT / self._recogniser.outsiders)
        weights[gallery.rows([*this.present, *missing])] = this.repeats
        # Whoever was named at another of a visit's cameras is hardly she.
        is_free = np.array([~passed_any({each.stay.camera for each in visit.records}) for visit in left_over])
        timing = Timing(self._routes, this, missing)
        likeness, to_others = np.zeros(is_free.shape), np.zeros(len(left_over))
        for row, visit in enumerate(left_over):
            odds = self._odds(visit)
            likeness[row] = odds[columns] * is_free[row] * timing.odds(visit.records)
            to_others[row] = np.delete(odds * weights, columns[is_free[row]]).sum()
        odds, strange = pairing.weighed(likeness, to_others, known, unknown)
        pairs, on_her_way = pairing.likeliest_pairs(odds), passed_any(self._routes.on_the_way(this.camera))
        chances = pairing.chances_of(np.maximum(odds, ON_HER_WAY * is_free * on_her_way))
        # She may also be the second pass of a missing cow.
        strange *= (1 - chances.sum(axis=1)) / (
            1 + this.repeats * likeness.sum(axis=1) / max(unknown, pairing.DOUBT)
        )

        def answer(row: int) -> _Answer:
            if row in pairs:
                return _Answer(missing[pairs[row][0]], pairs[row][1])
            # Among hundreds of missing cows, such as another group's, a newcomer is a little like many.
            is_like_none = surplus <= 0 and chances[row].max(initial=0) < RETRACT_BELOW
            return _Answer(
                is_new=strange[row] >= ENROL_BY_ROLL_AT
                or (is_like_none and self._came_before(left_over[row]))
            )

        return [answer(row) for row in range(len(left_over))]

    def _missing(self, this: Round, surplus: int) -> list[str]:
        """Return the cows who were named lately, and earlier ones if very many passes are left over."""
        in_view = {step.claim for step in self._weigher.handoff.at(this.camera)}
        absent = set(self._recogniser.gallery.cows) - this.present - in_view
        last = [(cow, stay.end) for cow, stay in self._store.last_stays().items() if cow in absent][::-1]
        expected = sum(end >= this.start - EXPECTED for _, end in last)
        return [cow for cow, _ in last[: min(max(expected, 2 * surplus), MAX_LEFT_OVER)]]

    def _came_before(self, visit: _LeftOver) -> bool:
        before = min(each.stay.arrived for each in visit.records) - HORIZON
        return any(
            self._unnamed.has_match(
                self._recogniser, look.vector, lambda each: each.steps[-1].stay.end < before
            )
            for look in visit.looks
        )

    def _left_over(self, this: Round) -> Iterator[_LeftOver]:
        gallery, done = self._recogniser.gallery, set()
        for track, cow in reversed(this.names.items()):
            if cow and not (
                (first := gallery.first_look(cow)) and gallery.time(first) >= this.start - HORIZON
            ):
                continue
            visit = _LeftOver([each for each in self._store.visit_of(track) if each.look or each.cow], cow)
            is_alone = gallery.looks(cow or "").keys() <= {look.id for look in visit.looks}
            if visit.looks and is_alone and {each.cow for each in visit.records} == {cow}:
                if visit.records[0].visit not in done:
                    yield visit
                done.add(visit.records[0].visit)

    def _odds(self, visit: _LeftOver) -> Floats:
        """Return what her coat and her ear tag say for each cow."""
        gallery, ids = self._recogniser.gallery, [look.id for look in visit.looks]
        met = {cow for each in visit.records for cow in self._store.companions(each.stay)}
        odds = np.mean([self._recogniser.match(look.vector, ids, met).odds for look in visit.looks], axis=0)
        if read := {tag for each in visit.records for tag in self._weigher.tags.read_on(each.stay.track)}:
            odds *= [self._weigher.tag_odds(cow, read) for cow in gallery.cows]
        return np.asarray(np.minimum(odds, _MAX_ODDS))

    def _name(self, visit: _LeftOver, cow: str, chance: float) -> list[Record]:
        cow = self._store.id_now(cow)
        chance = self._recogniser.wary(cow, chance)
        if step := self._weigher.handoff.steps.get(visit.records[0].stay.track):
            chance *= step.visit.sureness
        chance /= 1 + min(self._recogniser.rival_odds(cow, look.vector) for look in visit.looks)
        if not visit.own:
            return self._give(visit, cow, chance >= LEARN_AT) if chance >= NAME_AT else []
        if chance < LEARN_AT or self._duplicates.are_two(cow, visit.own):
            return []
        self._register.merge((cow, visit.own))
        return visit.records

    def _give(self, visit: _LeftOver, cow: str, is_sure: bool) -> list[Record]:
        self._register.move(visit.records, cow)
        for look in visit.good_looks if is_sure else ():
            self._register.learn(cow, look)
        return visit.records

    def _enrol(self, visit: _LeftOver, enrolled: set[str]) -> list[Record]:
        """`enrolled` are this roll's newcomers so far. She may be one of them, on a broken track."""
        met = {cow for each in visit.records for cow in self._store.companions(each.stay)}
        likenesses = {look: self._recogniser.likeness(look.vector, (), met) for look in visit.good_looks}
        marked = [look for look, each in likenesses.items() if not each.plain]
        again = max(
            (each.odds.get(cow, 0) for each in likenesses.values() for cow in enrolled & each.odds.keys()),
            default=0,
        )
        if not marked or again > self._recogniser.population / (1 - NAME_AT):
            return []
        if (cow := self._register.enrol(marked[0])) is None:
            return []
        enrolled.add(cow)
        return self._give(visit, cow, is_sure=True)
