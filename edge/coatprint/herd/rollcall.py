"""Calls the roll after a round: the passes that are left over are probably the cows that are missing.

A large herd's roll takes many slices, and the herd goes on between them. So it is weighed against a copy of
the gallery, and each answer is carried out only if it still holds.
"""

from dataclasses import replace

from coatprint.herd.duplicates import Duplicates
from coatprint.herd.register import Register
from coatprint.herd.rounds import MAX_LEFT_OVER, Answer, LeftOver, Round
from coatprint.herd.routes import HORIZON, SELDOM
from coatprint.herd.slices import QUERY, Work
from coatprint.herd.store import Record
from coatprint.herd.unnamed import Unnamed
from coatprint.herd.verdicts import LEARN_AT, NAME_AT
from coatprint.herd.weighing import Weigher


class RollCall:
    def __init__(
        self, weigher: Weigher, register: Register, duplicates: Duplicates, unnamed: Unnamed
    ) -> None:
        self._weigher, self._store, self._recogniser = weigher, weigher.store, weigher.recogniser
        self._register, self._duplicates, self._unnamed = register, duplicates, unnamed
        self._named: list[Record] = []

    def is_called_at(self, camera: str) -> bool:
        return self._weigher.handoff.routes.returns(camera) <= SELDOM

    def take_named(self) -> list[Record]:
        """Return the sightings that have got a name since this was last asked."""
        named, self._named = self._named, []
        return named

    def call(self, this: Round) -> Work[None]:
        """Name, merge and enrol what a round has left over."""
        if not (self.is_called_at(this.camera) and (left_over := (yield from self._left_over(this)))):
            return
        from coatprint.herd.absences import Absences  # A start does without it.

        as_now = replace(self._recogniser, gallery=self._recogniser.gallery.copy())
        answers = yield from Absences(this, self._weigher, as_now, self._came_before).answers(left_over)
        enrolled = set[str]()
        for visit, answer in zip(left_over, answers, strict=True):
            if answer.cow or (answer.is_new and not visit.own):
                self._named += self._carry_out(visit, answer, enrolled)
                yield 10 * QUERY + (0 if answer.cow else visit.effort(as_now.gallery.cows))

    def _left_over(self, this: Round) -> Work[list[LeftOver]]:
        gallery, visits = self._recogniser.gallery, dict[str, LeftOver]()
        for track, cow in reversed(this.names.items()):
            first = gallery.first_look(cow or "")
            if cow and not (first and gallery.time(first) >= this.start - HORIZON):
                yield QUERY // 10
                continue
            if visit := self._if_left_over(track, cow):
                visits.setdefault(visit.records[0].visit, visit)
            if len(visits) == MAX_LEFT_OVER:
                break
            yield QUERY
        return list(visits.values())

    def _if_left_over(self, track: str, cow: str | None) -> LeftOver | None:
        visit = LeftOver([each for each in self._store.visit_of(track) if each.look or each.cow], cow)
        is_alone = self._recogniser.gallery.looks(cow or "").keys() <= {look.id for look in visit.looks}
        return visit if visit.looks and is_alone and {each.cow for each in visit.records} == {cow} else None

    def _came_before(self, visit: LeftOver) -> bool:
        before = min(each.stay.arrived for each in visit.records) - HORIZON
        return any(
            self._unnamed.has_match(
                self._recogniser, look.vector, lambda each: each.steps[-1].stay.end < before
            )
            for look in visit.looks
        )

    def _carry_out(self, weighed: LeftOver, answer: Answer, enrolled: set[str]) -> list[Record]:
        visit = self._if_left_over(weighed.records[0].stay.track, weighed.own)
        if not (visit and visit.records[-1].stay == weighed.records[-1].stay):
            return []
        return self._name(visit, answer.cow, answer.chance) if answer.cow else self._enrol(visit, enrolled)

    def _name(self, visit: LeftOver, cow: str, chance: float) -> list[Record]:
        cow = self._store.id_now(cow)
        if cow in self._store.companions_of(visit.records):
            return []
        chance = self._recogniser.wary(cow, chance)
        if step := self._weigher.handoff.steps.get(visit.records[0].stay.track):
            chance *= step.visit.sureness
        chance /= 1 + min(self._recogniser.rival_odds(cow, look.vector) for look in visit.looks)
        if not visit.own:
            return self._give(visit, cow, chance >= LEARN_AT) if chance >= NAME_AT else []
        if chance < LEARN_AT or cow == visit.own or self._duplicates.are_two(cow, visit.own):
            return []
        self._register.merge((cow, visit.own))
        return visit.records

    def _give(self, visit: LeftOver, cow: str, is_sure: bool) -> list[Record]:
        self._register.move(visit.records, cow)
        for look in visit.good_looks if is_sure else ():
            self._register.learn(cow, look)
        return visit.records

    def _enrol(self, visit: LeftOver, enrolled: set[str]) -> list[Record]:
        """`enrolled` are this roll's newcomers so far. She may be one of them, on a broken track."""
        met = self._store.companions_of(visit.records)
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
