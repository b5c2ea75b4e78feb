"""Decides about recorded visits: which are joined, named, enrolled, learned from and merged."""

import heapq
import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from coatprint.herd.audit import Findings
from coatprint.herd.duplicates import Duplicates
from coatprint.herd.recognition import OTHERS, STRANGER, likeliest, mixed
from coatprint.herd.register import Register
from coatprint.herd.rollcall import RollCall
from coatprint.herd.rounds import Rounds
from coatprint.herd.routes import HORIZON
from coatprint.herd.slices import SLICE, SLICE_SECONDS, Work
from coatprint.herd.store import RELOADED, Record
from coatprint.herd.tagging import Tagging
from coatprint.herd.unnamed import UNNAMED_LOOKS, Unnamed
from coatprint.herd.verdicts import (
    ENROL_AT,
    FAINT_ODDS,
    FAIR_ODDS,
    JOIN_AT,
    LEARN_AT,
    NAME_AT,
    RETRACT_BELOW,
)
from coatprint.herd.visits import Step, Visit, visits_of
from coatprint.herd.weighing import Weigher

RECHECKED = 12  # Of a camera's latest tracks.
DEFERRED_LOOKS = 100  # So many that wait for a roll are kept past the crop budget's other claims.
MAX_LAG = 5.0  # Seconds.
MAX_STEPS = 8  # Of a visit. At a feed fence one might never end.


class Settler:
    def __init__(self, weigher: Weigher, register: Register) -> None:
        self._weigher, self._register = weigher, register
        self._store, self._handoff = weigher.store, weigher.handoff
        self._recogniser, self._tags = weigher.recogniser, weigher.tags
        self._duplicates = Duplicates(self._store, self._handoff.routes, self._tags, self._recogniser)
        self._tagging = Tagging(self._store, self._tags, register, self._recogniser, self._duplicates)
        self._rounds, self._deferred = Rounds(self._store), deque[int](maxlen=DEFERRED_LOOKS)
        self._recall()
        self._roll = RollCall(weigher, register, self._duplicates, self._unnamed)
        self._calling: Work[None] | None = None
        self._last_slice = -math.inf

    def _recall(self) -> None:
        """Take up the latest visits, and those that still lack a name."""
        latest = self._store.latest(RELOADED)
        visits = visits_of(
            {each.stay.id: each for each in self._store.unnamed(UNNAMED_LOOKS) + latest}.values()
        )
        self.last_seen = now = latest[-1].stay.end if latest else 0.0
        recent = [step for visit in visits for step in visit.steps if abs(now - step.stay.end) <= HORIZON]
        for step in sorted(recent, key=lambda each: each.stay.arrived):
            self._handoff.add(step)
        self._rounds.resume(step.stay for step in recent)
        self._unnamed = Unnamed(visits)
        # Those that a crash left waiting for their next camera, and when to stop waiting.
        self._waiting = {step.visit: self._due(step.visit) for step in recent if step.visit in self._unnamed}

    @property
    def awaited_looks(self) -> set[int]:
        """Those that a newcomer may yet be enrolled with."""
        return {look.id for visit in self._waiting for look in visit.looks} | {*self._deferred}

    def is_due(self, time: float) -> bool:
        return any(due <= time for due in self._waiting.values()) or self._is_slice_due(time)

    def _is_slice_due(self, time: float) -> bool:
        if self._calling:  # Each camera has its own lag, but only a clock goes far back.
            return not -MAX_LAG < time - self._last_slice < SLICE_SECONDS
        return self._rounds.is_due(time)

    def catch_up(self, time: float, call_rolls: bool) -> None:
        """Decide about newcomers who have not reached their next camera, and about rounds that are over."""
        for visit in [visit for visit, due in self._waiting.items() if due <= time]:
            if visit in self._waiting:
                self.bind_tags(self.settle(visit, time))
        if call_rolls and self._is_slice_due(time):
            self._call_rolls(time)

    def _call_rolls(self, time: float) -> None:
        """Do one slice, or everything at the end of time."""
        self._last_slice, effort_left = time, SLICE if time < math.inf else math.inf
        while effort_left > 0 and self._rounds.is_due(time):
            self._calling = self._calling or self._roll.call(self._rounds.begin(time))
            for effort in self._calling:
                if (effort_left := effort_left - effort) <= 0:
                    break
            else:
                self._calling = None
                self._rounds.end()
            self._review_tags(each.stay.track for each in self._roll.take_named())
        if not self._rounds.is_due(math.inf):
            self._deferred.clear()

    def act_on(self, findings: Findings) -> None:
        """Carry out an audit, as far as it still holds, and try all unnamed visits again."""
        store = self._store
        for split in findings.splits:
            visits = [record for track in split.visits for record in store.visit_of(track)]
            if records := [record for record in visits if record.cow == store.id_now(split.cow)]:
                self._set_apart(records)
        for pair in findings.merges:
            cow, other = map(store.id_now, pair)
            if cow != other and not self._duplicates.are_two(cow, other):
                self._merge(cow, other)
        for visit in self._unnamed:
            visit.match_afresh()
            if visit in self._unnamed:
                self.bind_tags(self.settle(visit, self.last_seen))

    def _set_apart(self, records: list[Record]) -> None:
        """Give these sightings to the cow that they surely show, or else to a new one."""
        if not (looks := [record.look for record in records if record.look]):
            return
        ids, others = [look.id for look in looks], {*self._store.companions_of(records), str(records[0].cow)}
        odds = mixed((1, self._recogniser.likeness(look.vector, ids, others).odds) for look in looks)
        cow, chance = likeliest(self._recogniser.chances(odds))
        if chance >= LEARN_AT:
            self._register.move(records, cow)
        elif not self._register.set_apart(records):
            self._register.move(records, None)
        self._tagging.review_split(str(records[0].cow), [record.stay.track for record in records])
        self._follow_register()

    def settle(self, visit: Visit, time: float) -> Visit:
        """Join a recorded visit to the one before it, and name, enrol and learn from the whole."""
        self.last_seen = max(self.last_seen, visit.steps[-1].stay.end)
        self._weigher.weigh(visit)
        if visit.steps[0].stay.track in self._handoff.steps:
            self._handoff.learn(visit, self._weigher.has_returned(visit), self._recogniser.population)
        while source := self._sure_source(visit):
            self._strike(visit)
            visit = self._handoff.join(visit, source)
            self._store.join((step.stay.track for step in visit.steps), visit.id)
            visit.match_afresh()
            self._weigher.weigh(visit)
        self._waiting.pop(visit, None)
        self._merge_own(visit)
        cow, chance = (visit.own[0], 1.0) if visit.own else likeliest(visit.chances or {})
        chance = self._recogniser.wary(cow, chance)
        if any(cow in self._handoff.claims_beside(step) for step in visit.steps):
            chance = 0
        if (
            chance * visit.sureness < NAME_AT
            and not visit.is_named
            and (enrolled := self._enrol(visit, time))
        ):
            cow, chance = enrolled, 1.0
        self._name(visit, cow, chance * visit.sureness)
        self._unnamed.review(visit)
        return visit

    def _strike(self, visit: Visit) -> None:
        self._unnamed.discard(visit)
        self._waiting.pop(visit, None)

    def _sure_source(self, visit: Visit) -> Step | None:
        for source, chance in visit.links.items():
            sureness = chance * visit.sureness * source.visit.sureness
            has_room = len(source.visit.steps) + len(visit.steps) <= MAX_STEPS
            if chance >= JOIN_AT and sureness >= NAME_AT and source.parts and has_room:
                return source
        return None

    def _name(self, visit: Visit, cow: str | None, chance: float) -> None:
        name, chances = cow if chance >= NAME_AT else None, visit.chances or {}
        for step in (each for each in visit.steps if not each.is_doubtful):
            for part in step.parts:
                stands = part.cow and (part.cow in visit.own or chances.get(part.cow, 0) >= RETRACT_BELOW)
                if part.cow != name and not stands:
                    part.cow, step.taught = name, False
                    self._register.rename(part.stay, name)
                is_sure = part.cow == name and chance >= LEARN_AT and step.clean
                if name and is_sure and part.look and not step.taught:
                    step.taught = True
                    self._register.learn(name, part.look)

    def _due(self, visit: Visit) -> float:
        last = visit.steps[-1]
        return last.stay.end + (self._handoff.routes.patience(last.stay.camera) if last.ended else 0)

    def _enrol(self, visit: Visit, time: float) -> str | None:
        """A newcomer is enrolled when her visit is over, since her next view may yet show a known cow."""
        last = visit.steps[-1]
        heirs = [suitor for suitor in last.suitors if suitor.links[last] > RETRACT_BELOW]
        in_view = [each.stay.end for heir in heirs for each in heir.steps if not each.parts]
        if time < (due := max([self._due(visit), *(end + 5 for end in in_view)])):
            self._waiting[visit] = due
            return None
        visit.match_afresh()
        chances = self._weigher.weigh(visit)
        marked = [step for step in visit.seen if not self._weigher.likeness(step).plain]
        looks = [part.look for step in marked for part in step.parts if part.look and part.look.enrollable]
        looks = [look for look in looks if self._store.has_look(look.id)]
        if chances[STRANGER] < ENROL_AT or not looks or any(heir.is_named for heir in heirs):
            return None
        if self._may_be_known(visit, likeliest(chances)[1] / chances[STRANGER]):
            self._deferred += {looks[0].id} - {*self._deferred}
            return None
        if cow := self._register.enrol(looks[0]):
            visit.own = [cow]
        return cow

    def _may_be_known(self, visit: Visit, odds: float) -> bool:
        """A fair likeness of a known cow may be a poor view of her, and so may part of a visit."""
        routes, first, last = self._handoff.routes, visit.steps[0].stay.camera, visit.steps[-1].stay.camera
        if self._roll.is_called_at(last):  # The roll will know more.
            return odds > FAINT_ODDS or not routes.is_entrance(first) or routes.patience(last) > 0
        return odds > FAIR_ODDS and not any(
            self._unnamed.has_match(
                self._recogniser, step.vector, lambda each: each is not visit and not each.meets(visit)
            )
            for step in visit.steps
            if step.vector is not None
        )

    def _merge_own(self, visit: Visit) -> None:
        """An id that rests on this visit alone is dropped when the visit turns out to have another."""
        cow, chance = likeliest(visit.chances or {})
        is_sure = cow not in visit.own and chance * visit.sureness >= LEARN_AT
        ids = [*visit.own, *([cow] if cow and is_sure else [])]
        if len(ids) < 2:
            return
        looks, gallery = {look.id for look in visit.looks}, self._register.gallery
        rests_on_it = any(gallery.looks(each).keys() <= looks for each in (ids[0], ids[-1]))
        if rests_on_it and not self._duplicates.are_two(ids[0], ids[-1]):
            self._merge(ids[0], ids[-1])
            self._weigher.weigh(visit)

    def rethink(self, step: Step, time: float) -> None:
        """A new sighting may settle earlier ones: by its place in the queue, by its coat, or by a merge."""
        visit, camera = step.visit, step.stay.camera
        self._rounds.note(step.stay)
        unjoined = [each.visit for each in self._handoff.at(camera) if each is each.visit.steps[0]]
        earlier = unjoined[-RECHECKED:] if self._handoff.routes.into(camera) else []
        self._settle_again([*step.suitors, *earlier], visit, time)
        if (vector := step.vector) is None:
            return
        nearest = self._unnamed.nearest(vector)
        odds = self._weigher.likeness(step).odds | dict.fromkeys(step.visit.own, math.inf) | {OTHERS: 0}
        passes_for = [cow for cow in odds if odds[cow] > self._recogniser.outsiders]
        if len(passes_for) > 1:
            cow, other = heapq.nlargest(2, passes_for, key=odds.__getitem__)
            if self._duplicates.are_one(cow, other, [each.looks[0].vector for each in nearest]):
                self._merge(cow, other)
                self.settle(step.visit, time)
        if step.visit.is_named:
            fits = self._recogniser.pair_odds(self._weigher.likeness(step), np.array([*nearest.values()]))
            alike = [each for each, fit in zip(nearest, fits, strict=True) if fit > 1]
            for each in alike:
                each.match_afresh()
            self._settle_again(alike, step.visit, time)

    def _settle_again(self, visits: Iterable[Visit], but: Visit, time: float) -> None:
        for visit in sorted(set(visits) - {but}, key=lambda each: (each.steps[0].stay.arrived, each.id)):
            if visit.steps[0].visit is visit and visit.steps[0].parts and visit.steps[0].clean:
                self.settle(visit, time)

    def bind_tags(self, visit: Visit) -> None:
        self._review_tags(step.stay.track for step in visit.steps)

    def _review_tags(self, tracks: Iterable[str]) -> None:
        for tag in sorted({tag for track in tracks for tag in self._tags.read_on(track)}):
            self._tagging.review(tag)
        self._follow_register()

    def _merge(self, cow: str, other: str) -> None:
        self._register.merge((cow, other))
        self._follow_register()

    def _follow_register(self) -> None:
        """Bring the visits in memory up to the register's merges and moves."""
        aliases, names = self._register.take_news()
        if not (aliases or names):
            return
        for visit in {step.visit for step in self._handoff.steps.values()} | {*self._unnamed}:
            for part in visit.parts:
                cow = names.get(part.stay.id, part.cow)
                part.cow = self._store.id_now(cow) if cow and cow in aliases else cow
            if visit.is_named:
                self._strike(visit)
            visit.chances, visit.own = None, []
            visit.match_afresh()
