"""Weighs the passes that a round has left over against the cows that were missing from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd import pairing
from coatprint.herd.recognition import Recogniser
from coatprint.herd.rounds import MAX_LEFT_OVER, Answer, LeftOver, Round
from coatprint.herd.routes import SELDOM
from coatprint.herd.slices import Work
from coatprint.herd.timing import Timing
from coatprint.herd.verdicts import ENROL_BY_ROLL_AT, FAIR_ODDS, RETRACT_BELOW
from coatprint.herd.weighing import Weigher

EXPECTED = 3 * 86_400  # A cow who has not been named for longer is not missed.
# On a route each camera gives a look of her. An id with only one, which has not come back for so long,
# is more often left from a broken hand-off than a missing cow.
STALE, STALE_ODDS = 1.5 * 86_400, 0.25
# The least odds, against enrolling, of a cow who was named only at the route's other cameras.
ON_HER_WAY = 3.0
FEW = 0.25  # Of a round. If more is left over, the models are weak, and those are hardly newcomers.
_MAX_ODDS = 1e9  # Sums of greater ones lose the small ones.


@dataclass(frozen=True)
class Absences:
    """Works out the answers of one roll, and changes nothing."""

    this: Round
    weigher: Weigher
    recogniser: Recogniser  # Its gallery must stay as it is between slices.
    came_before: Callable[[LeftOver], bool]

    def answers(self, left_over: Sequence[LeftOver]) -> Work[list[Answer]]:
        # Where cows do pass again after a while, nobody's absence says anything.
        return (self._by_coat if self.this.repeats > SELDOM else self._by_count)(left_over)

    def _by_coat(self, left_over: Sequence[LeftOver]) -> Work[list[Answer]]:
        fair, answers = FAIR_ODDS * self.recogniser.outsiders, []
        for visit in left_over:
            answers.append(Answer(is_new=self._odds(visit).max(initial=0) <= fair or self.came_before(visit)))
            yield 2 * visit.effort(self.recogniser.gallery.cows)
        return answers

    def _by_count(self, left_over: Sequence[LeftOver]) -> Work[list[Answer]]:
        this, gallery, routes = self.this, self.recogniser.gallery, self.weigher.handoff.routes
        known = len(this.present - {visit.own for visit in left_over})
        unknown = list(this.names.values()).count(None) + len(this.present) - known
        surplus = unknown - int(FEW * len(this.names))
        last_seen = self._missing(surplus)
        missing = list(last_seen)
        is_stale = [
            end < this.start - STALE and len(gallery.looks(cow)) == 1 for cow, end in last_seen.items()
        ]
        on_the_way = routes.on_the_way(this.camera)
        expected = np.where(is_stale, STALE_ODDS if on_the_way else 1, 1)
        columns = np.array(gallery.rows(missing), int)
        passed = {
            camera: np.array([cow in theirs for cow in missing], bool)
            for camera, theirs in this.passed.items()
        }

        def passed_any(cameras: set[str]) -> Floats:
            return sum((passed[each] for each in cameras & passed.keys()), np.zeros(len(missing), bool))

        # A cow who is long away counts as she would without a roll.
        weights = np.full(len(gallery.cows), pairing.DOUBT / self.recogniser.outsiders)
        weights[gallery.rows([*this.present, *missing])] = this.repeats
        # Whoever was named at another of a visit's cameras is hardly she.
        is_free = np.array([~passed_any({each.stay.camera for each in visit.records}) for visit in left_over])
        timing = Timing(routes, this, missing)
        likeness, to_others = np.zeros(is_free.shape), np.zeros(len(left_over))
        yield 20 * len(gallery.cows)
        for row, visit in enumerate(left_over):
            odds = self._odds(visit)
            likeness[row] = odds[columns] * expected * is_free[row] * timing.odds(visit.records)
            to_others[row] = np.delete(odds * weights, columns[is_free[row]]).sum()
            yield visit.effort(gallery.cows)
        odds, strange = yield from pairing.weighed(likeness, to_others, known, unknown)
        pairs = yield from pairing.likeliest_pairs(odds)
        on_her_way = passed_any(on_the_way)
        chances = yield from pairing.chances_of(np.maximum(odds, ON_HER_WAY * is_free * on_her_way))
        # She may also be the second pass of a missing cow.
        strange *= (1 - chances.sum(axis=1)) / (
            1 + this.repeats * likeness.sum(axis=1) / max(unknown, pairing.DOUBT)
        )

        answers = []
        for row, visit in enumerate(left_over):
            if row in pairs:
                answers.append(Answer(missing[pairs[row][0]], pairs[row][1]))
            elif strange[row] >= ENROL_BY_ROLL_AT:
                answers.append(Answer(is_new=True))
            # Among hundreds of missing cows, such as another group's, a newcomer is a little like many.
            elif surplus <= 0 and chances[row].max(initial=0) < RETRACT_BELOW:
                answers.append(Answer(is_new=self.came_before(visit)))
                yield visit.effort(gallery.cows)
            else:
                answers.append(Answer())
        return answers

    def _missing(self, surplus: int) -> dict[str, float]:
        """Return the cows who were named lately, and when. Earlier ones too, if many passes are left over."""
        in_view = {step.claim for step in self.weigher.handoff.at(self.this.camera)}
        absent = set(self.recogniser.gallery.cows) - self.this.present - in_view
        last = [(cow, stay.end) for cow, stay in self.weigher.store.last_stays().items() if cow in absent]
        expected = sum(end >= self.this.start - EXPECTED for _, end in last)
        return dict(last[::-1][: min(max(expected, 2 * surplus), MAX_LEFT_OVER)])

    def _odds(self, visit: LeftOver) -> Floats:
        """Return what her coat and her ear tag say for each cow."""
        weigher, ids = self.weigher, [look.id for look in visit.looks]
        met = weigher.store.companions_of(visit.records)
        odds = np.mean([self.recogniser.match(look.vector, ids, met).odds for look in visit.looks], axis=0)
        if read := {tag for each in visit.records for tag in weigher.tags.read_on(each.stay.track)}:
            odds *= [weigher.tag_odds(cow, read) for cow in self.recogniser.gallery.cows]
        return np.asarray(np.minimum(odds, _MAX_ODDS))
