"""The rules of identity: who is named, enrolled, learned from and merged. See docs/identity.md."""

import base64
import heapq
import logging
import secrets
from collections.abc import Collection, Sequence

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.gallery import Gallery, most_redundant
from coatprint.herd.matching import beats_rival, compare, crowding, probabilities
from coatprint.herd.store import HerdStore, Look
from coatprint.herd.verdicts import UNKNOWN, Change, Corrected, Enrolled, Merged, Sighted, Verdict, Visit
from coatprint.inference.manifest import Calibration
from coatprint.tracking.coat import ENOUGH_SHOTS, Shot

log = logging.getLogger(__name__)

# The probability that each step needs. The harder a mistake is to take back, the higher.
NAME_AT = 0.95
LEARN_AT = 0.98
ENROL_AT = 0.5  # That she is a stranger. A second id for one cow is no wrong name, and merges later.
MERGE_VOTES = 3
SHOTS_TO_ENROL = 4
CROPS_PER_LOOK = 4
UNNAMED_LOOKS = 500  # This many recent sightings without a name can still be given one.
RECHECKED = 12  # Of those, the nearest to a new look.
MAX_CONFIDENCE = 0.9999


class Herd:
    def __init__(
        self, store: HerdStore, calibration: Calibration, strangers: Floats, crop_budget: float
    ) -> None:
        """`strangers` are vectors of cows in no herd. The budget is in bytes."""
        self._store, self._budget = store, crop_budget
        self._taught: set[str] = set()  # Open tracks that have added a look; a long stay adds only one.
        self._warned_full = False
        self.load(calibration, strangers)

    def load(self, calibration: Calibration, strangers: Floats) -> None:
        """Read the stored vectors: at the start, and again when another embedder has replaced them."""
        self._calibration, self._strangers = calibration, strangers
        self._gallery = Gallery(strangers.shape[1])
        for cow, look, vector in self._store.gallery():
            self._gallery.add(cow, look, vector)
        self._unnamed = {look.id: look for look in self._store.unnamed_looks(UNNAMED_LOOKS)}
        self._verdicts: dict[str, tuple[list[Shot], Verdict]] = {}

    def name(self, visits: Sequence[Visit]) -> list[Verdict]:
        """Say who is on each open track of one camera. No cow is named twice."""
        verdicts = [self._remembered_verdict(visit) for visit in visits]
        claims = [verdict.cow for verdict in verdicts]
        # If two tracks both look like her, either may be the wrong one.
        return [verdict if claims.count(verdict.cow) == 1 else UNKNOWN for verdict in verdicts]

    def conclude(self, visit: Visit, others: Sequence[Visit], final: bool) -> list[Change]:
        """Record a sighting and learn from it. `others` are the camera's other open tracks."""
        stay = visit.stay
        self._verdicts.clear()
        self._note_rivals(visit, others)
        verdict = self._verdict(visit)
        self._store.add_sighting(stay, verdict.cow)
        changes: list[Change] = [Sighted(stay, verdict)]
        if len(visit.coat.shots) >= ENOUGH_SHOTS and stay.track not in self._taught:
            look = self._keep_look(visit)
            if verdict.cow is None and (enrolled := self._enrol(look)):
                verdict, changes = enrolled, [Enrolled(str(enrolled.cow)), Sighted(stay, enrolled)]
            if verdict.cow is None:
                self._unnamed[look.id] = look
                if len(self._unnamed) > UNNAMED_LOOKS:
                    del self._unnamed[next(iter(self._unnamed))]
            elif verdict.status == "new" or (verdict.confidence >= LEARN_AT and not visit.coat.strays):
                self._taught.add(stay.track)
                self._add_to_gallery(verdict.cow, look.id, look.vector)
                changes += self._name_past_sightings(verdict.cow, look.vector)
            changes += self._merge_duplicates(look)
            self.keep_to_budget()
        if final:
            self._taught.discard(stay.track)
        return changes

    def keep_to_budget(self) -> None:
        """Delete the oldest crops that no gallery needs, then thin galleries. Each cow keeps one look."""
        while self._store.crop_bytes > self._budget:
            if (look := self._store.oldest_spare_look()) is None:
                cow = self._gallery.fullest()
                if len(looks := self._gallery.looks(cow)) == 1:
                    return
                look = most_redundant(looks)
                self._gallery.drop(cow, look)
            self._store.delete_look(look)
            self._unnamed.pop(look, None)

    def _chances(self, vector: Floats, excluded: Collection[str]) -> Floats | None:
        """Return the probability of each cow in the gallery, or None for a coat too plain to tell."""
        to_strangers = self._strangers @ vector
        if crowding(to_strangers) >= self._calibration.too_plain:
            return None
        rows = [self._gallery.row(cow) for cow in excluded]
        return probabilities(
            compare(self._gallery.similarities(vector), to_strangers, rows), self._calibration
        )

    def _best(self, vector: Floats, excluded: Collection[str]) -> Verdict:
        chances = self._chances(vector, excluded)
        if chances is None or chances.max(initial=0) < NAME_AT:
            return UNKNOWN
        cow, chance = self._gallery.cows[chances.argmax()], float(chances.max())
        if (rival := self._store.rival(cow)) is not None:
            chance *= beats_rival(self._gallery.similarity(cow, vector), rival, self._calibration)
        return Verdict("known", cow, _confidence(chance)) if chance >= NAME_AT else UNKNOWN

    def _note_rivals(self, visit: Visit, others: Sequence[Visit]) -> None:
        """If two cows in one picture both pass for one cow, her coat is less telling than it seemed."""
        cow = self._verdict(visit).cow
        for other in others:
            if cow and other.stay.meets(visit.stay) and self._verdict(other).cow == cow:
                self._store.note_rival(
                    cow, min(self._gallery.similarity(cow, v.coat.vector) for v in (visit, other))
                )

    def _remembered_verdict(self, visit: Visit) -> Verdict:
        """Match again only when the track has a new crop, or the herd has changed."""
        shots, track = [*visit.coat.shots, *visit.coat.strays], visit.stay.track
        if track not in self._verdicts or self._verdicts[track][0] != shots:
            self._verdicts[track] = shots, self._verdict(visit)
        return self._verdicts[track][1]

    def _verdict(self, visit: Visit) -> Verdict:
        if len(visit.coat.shots) < ENOUGH_SHOTS or visit.coat.is_doubtful:
            return UNKNOWN
        return self._best(visit.coat.vector, self._store.companions(visit.stay))

    def _keep_look(self, visit: Visit) -> Look:
        shots = visit.coat.shots
        spread = np.linspace(0, len(shots) - 1, min(len(shots), CROPS_PER_LOOK)).round().astype(int)
        enrollable = visit.walked and len(shots) >= SHOTS_TO_ENROL and not visit.coat.strays
        return self._store.add_look(
            visit.stay, visit.coat.vector, [shots[index].crop for index in spread], enrollable
        )

    def _enrol(self, look: Look) -> Verdict | None:
        chances = self._chances(look.vector, self._store.companions(look.stay))
        if not look.enrollable or chances is None or 1 - chances.sum() < ENROL_AT:
            return None
        if self._store.crop_bytes > self._budget and self._store.bytes_of_last_looks(look.id) > self._budget:
            if not self._warned_full:
                log.warning(
                    "The crop budget is too small for another cow, so none is enrolled. Raise crop_megabytes."
                )
            self._warned_full = True
            return None
        cow = "c" + base64.b32encode(secrets.token_bytes(10)).decode().lower()[:13]  # 65 random bits
        self._store.add_cow(cow, look.stay.end)
        self._store.name_sighting(look.stay.id, cow)
        return Verdict("new", cow, _confidence(1 - chances.sum()))

    def _add_to_gallery(self, cow: str, look: int, vector: Floats) -> None:
        self._store.set_gallery(look, cow)
        if (dropped := self._gallery.add(cow, look, vector)) is not None:
            self._store.set_gallery(dropped, None)

    def _nearest_unnamed(self, vector: Floats) -> list[Look]:
        return heapq.nlargest(RECHECKED, self._unnamed.values(), key=lambda look: float(look.vector @ vector))

    def _name_past_sightings(self, cow: str, new_vector: Floats) -> list[Change]:
        """A new look of a cow may settle sightings that were left unknown."""
        changes: list[Change] = []
        for look in self._nearest_unnamed(new_vector):
            verdict = self._best(look.vector, self._store.companions(look.stay))
            if verdict.cow == cow:
                del self._unnamed[look.id]
                self._store.name_sighting(look.stay.id, cow)
                changes.append(Corrected(look.stay, cow))
        return changes

    def _merge_duplicates(self, look: Look) -> list[Change]:
        """Join the two cows nearest to this look if enough looks pass for both, and they never met."""
        nearest = np.argsort(self._gallery.similarities(look.vector).max(axis=1))[-2:]
        if len(nearest) < 2:
            return []
        pair = self._gallery.cows[nearest[0]], self._gallery.cows[nearest[1]]

        def passes_for(vector: Floats, cow: str, without: str) -> bool:
            return self._best(vector, [without]).cow == cow

        def passes_for_both(vector: Floats) -> bool:
            return passes_for(vector, *pair) and passes_for(vector, *pair[::-1])

        if not passes_for_both(look.vector):
            return []
        votes = [
            passes_for(vector, b, a)
            for a, b in (pair, pair[::-1])
            for vector in self._gallery.looks(a).values()
        ]
        # Two ids of one cow compete, so the views between them are the ones left without a name.
        bridges = {
            each.stay.track for each in self._nearest_unnamed(look.vector) if passes_for_both(each.vector)
        }
        if sum(votes) + len(bridges) < max(MERGE_VOTES, len(votes) / 3):
            return []
        kept, gone = self._store.oldest_first(pair)
        if any(kept in self._store.companions(stay) for stay in self._store.stays(gone)):
            return []
        looks = self._gallery.looks(gone)
        self._gallery.remove(gone)
        for each, vector in looks.items():
            self._add_to_gallery(kept, each, vector)
        self._store.merge(gone, kept)
        return [Merged(gone, kept), *self._name_past_sightings(kept, look.vector)]


def _confidence(probability: float) -> float:
    return min(round(float(probability), 4), MAX_CONFIDENCE)
