"""The herd as the pipeline sees it: tracks in, names and changes out. docs/identity.md has the rules."""

from collections.abc import Iterable, Sequence

from coatprint.arrays import Floats, spread_over
from coatprint.herd.audit import Findings
from coatprint.herd.gallery import Gallery
from coatprint.herd.handoff import HandOff
from coatprint.herd.recognition import STRANGER, Recogniser, likeliest
from coatprint.herd.register import Register
from coatprint.herd.routes import Routes
from coatprint.herd.settling import Settler
from coatprint.herd.store import HerdStore, Look
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import (
    ENROL_AT,
    MAX_CONFIDENCE,
    NAME_AT,
    UNKNOWN,
    Change,
    Passage,
    Sighted,
    Verdict,
)
from coatprint.herd.visits import Part, Step
from coatprint.herd.weighing import Weigher
from coatprint.inference.manifest import Calibration
from coatprint.tracking.coat import ENOUGH_SHOTS, SHOTS_TO_ENROL, Shot

CROPS_PER_LOOK = 4


class Herd:
    def __init__(
        self, store: HerdStore, calibration: Calibration, strangers: Floats, crop_budget: float
    ) -> None:
        """`strangers` are vectors of cows in no herd. The budget is in bytes."""
        self.store, self._budget = store, crop_budget
        self.load(calibration, strangers)

    def load(self, calibration: Calibration, strangers: Floats) -> None:
        """Read what is stored: at the start, after the vectors were replaced, and after a failed write."""
        self.store.count_crop_bytes()
        self._calibration, self._strangers = calibration, strangers
        self._take_up(Gallery(strangers.shape[1]).add_all(self.store.gallery()))

    def refresh(self, cows: Iterable[str]) -> None:
        """Read what an `Editor` has done to these cows."""
        gallery, cows = self.register.gallery, list(cows)
        for look in [look for cow in cows for look in gallery.looks(cow)]:
            gallery.drop(look)
        for cow in (each for each in cows if not self.store.is_retired(each)):
            gallery.add_all(self.store.gallery(cow))
        self._take_up(gallery)

    def _take_up(self, gallery: Gallery) -> None:
        store = self.store
        self.tags, self._handoff = Tags(store.database), HandOff(Routes(store.database))
        self.register = Register(store, self.tags, gallery, self._budget)
        recogniser = Recogniser(store, gallery, self._calibration, self._strangers)
        self._weigher = Weigher(store, recogniser, self._handoff, self.tags)
        self._settler = Settler(self._weigher, self.register)
        self._shots: dict[str, list[Shot]] = {}  # Of open tracks, as they were when last weighed.
        self._verdicts: dict[str, dict[str, Verdict]] = {}  # By camera and open track.

    @property
    def last_seen(self) -> float:
        return self._settler.last_seen

    def name(self, passages: Sequence[Passage]) -> list[Verdict]:
        """Say who is on each open track of one camera. No cow is named twice."""
        steps = [self._observe(passage) for passage in passages]
        remembered = self._verdicts.setdefault(steps[0].stay.camera, {}) if steps else {}
        for step, passage in zip(steps, passages, strict=True):
            if step.stay.track not in remembered:
                self._verdict(step, passage)
                for rival in self._handoff.upset_by(step.visit):
                    remembered.pop(rival.id, None)
        verdicts = [self._verdict(step, passage) for step, passage in zip(steps, passages, strict=True)]
        claims = [verdict.cow for verdict in verdicts]
        # If two tracks both look like her, either may be the wrong one.
        return [verdict if claims.count(verdict.cow) == 1 else UNKNOWN for verdict in verdicts]

    def conclude(self, passage: Passage, others: Sequence[Passage], final: bool) -> list[Change]:
        """Record a sighting and learn from it. `others` are the camera's other open tracks."""
        stay, step = passage.stay, self._observe(passage)
        self._handoff.expire(stay.end)
        self._note_rivals(step, others)
        if self.tags.read_on(stay.track):
            cow, chance = likeliest(self._weigher.weigh(step.visit, with_tags=False))
            self.tags.check(stay.track, cow if chance >= NAME_AT else None)
        verdict = self._decide(step, passage, ended=final)
        if verdict.cow in self._handoff.claims_beside(step):
            verdict = UNKNOWN

        self.store.add_sighting(stay, verdict.cow)
        self.store.join([stay.track], step.visit.id)
        step.is_doubtful = passage.coat.is_doubtful
        is_worth_keeping = len(passage.coat.shots) >= ENOUGH_SHOTS and not (step.taught or step.is_doubtful)
        look = self._keep_look(passage) if is_worth_keeping else None
        step.parts.append(part := Part(stay, verdict.cow, look))
        step.ended, step.clean, step.claim = final, not passage.coat.strays, None
        if final:
            del self._shots[stay.track]

        if not step.is_doubtful:
            self._settler.settle(step.visit, stay.end)
        self._settler.rethink(step, stay.end)
        self._settler.bind_tags(step.visit)
        self.register.keep_to_budget(self._settler.awaited_looks)
        self._verdicts.pop(stay.camera, None)
        return self._report(Sighted(stay, self._outcome(step, part, verdict)))

    def read_tag(self, track: str, tag: str, time: float) -> list[Change]:
        """Take a read that was made on a track, open or ended."""
        if self.tags.add_read(track, tag, time) and (step := self._handoff.steps.get(track)):
            step.likeness = None
            self._verdicts.pop(step.stay.camera, None)
            if step.ended:
                self.tags.check(track, step.parts[-1].cow)
                self._settler.settle(step.visit, time)
                self._settler.bind_tags(step.visit)
        return self._report()

    def is_due(self, time: float) -> bool:
        return self._settler.is_due(time)

    def catch_up(self, time: float, call_rolls: bool = True) -> list[Change]:
        self._settler.catch_up(time, call_rolls)
        return self._report()

    def give_up_crops(self) -> bool:
        """Delete the oldest look that no cow needs, if there is one."""
        if (look := self.store.oldest_spare_look(self._settler.awaited_looks)) is not None:
            self.store.delete_look(look)
        return look is not None

    def act_on(self, findings: Findings) -> list[Change]:
        self._settler.act_on(findings)
        return self._report()

    def _observe(self, passage: Passage) -> Step:
        stay, coat = passage.stay, passage.coat
        if (step := self._handoff.steps.get(stay.track)) is None:
            self._handoff.add(step := Step(stay))
        step.stay, step.walked, step.ended = stay, passage.walked, False
        shots = [*coat.shots, *coat.strays] if len(coat.shots) >= ENOUGH_SHOTS else []  # Fewer say nothing.
        if self._shots.get(stay.track) != shots:
            self._shots[stay.track] = shots
            step.vector, step.likeness = coat.vector if shots else None, None
            self._handoff.changed(step)
            self._verdicts.get(stay.camera, {}).pop(stay.track, None)
        return step

    def _verdict(self, step: Step, passage: Passage) -> Verdict:
        """Weigh again only when the track has a new crop, or its camera has recorded another."""
        verdicts = self._verdicts.setdefault(step.stay.camera, {})
        if step.stay.track not in verdicts:
            verdicts[step.stay.track] = self._decide(step, passage, ended=False)
            step.claim = verdicts[step.stay.track].cow
        return verdicts[step.stay.track]

    def _decide(self, step: Step, passage: Passage, ended: bool) -> Verdict:
        visit = step.visit
        cow, chance = likeliest(self._weigher.weigh(visit))
        if visit.own:
            cow, chance = visit.own[0], 1.0
        chance = self._weigher.recogniser.wary(cow, chance) * visit.sureness
        # While she is in view her coat may yet show, so timing alone does not name her.
        if chance < NAME_AT or passage.coat.is_doubtful or (step.vector is None and not ended):
            return UNKNOWN
        return Verdict(
            "known", cow, _confidence(chance), self.tags.of(cow), self.register.names.get(cow or "")
        )

    def _note_rivals(self, step: Step, others: Sequence[Passage]) -> None:
        """If two cows in one picture both pass for one cow, her coat is less telling than it seemed."""
        gallery, rivals = self.register.gallery, [self._observe(other) for other in others]
        if cow := self._weigher.passes_for(step):
            for rival in rivals:
                if rival.stay.meets(step.stay) and self._weigher.passes_for(rival) == cow:
                    vectors = [each.vector for each in (step, rival) if each.vector is not None]
                    self.store.note_rival(cow, min(gallery.similarity(cow, each) for each in vectors))
                    step.likeness = rival.likeness = None
                    self._verdicts.pop(step.stay.camera, None)
        for rival, other in zip(rivals, others, strict=True):
            self._verdict(rival, other)

    def _keep_look(self, passage: Passage) -> Look:
        coat, shots = passage.coat, passage.coat.shots
        spread = spread_over(len(shots), CROPS_PER_LOOK)
        enrollable = passage.walked and len(shots) >= SHOTS_TO_ENROL and not coat.strays
        return self.store.add_look(passage.stay, coat.vector, [shots[index] for index in spread], enrollable)

    def _outcome(self, step: Step, part: Part, verdict: Verdict) -> Verdict:
        """Return the sighting's verdict after all that it has led to."""
        if part.cow is None:
            return UNKNOWN
        visit, tag = step.visit, self.tags.of(part.cow)
        chances = visit.chances or {}
        if part.cow in self.register.enrolled:
            return Verdict("new", part.cow, _confidence(chances.get(STRANGER, ENROL_AT)), tag)
        confidence = verdict.confidence or max(NAME_AT, chances.get(part.cow, 0) * visit.sureness)
        return Verdict("known", part.cow, _confidence(confidence), tag, self.register.names.get(part.cow))

    def _report(self, sighted: Sighted | None = None) -> list[Change]:
        changes = self.register.report(sighted)
        if any(not isinstance(change, Sighted) for change in changes):
            self._verdicts.clear()
        return changes


def _confidence(probability: float) -> float:
    return min(round(float(probability), 4), MAX_CONFIDENCE)
