"""Weighs all that is known of a visit: her coat in each view, where she came from, and her ear tag."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.handoff import HandOff
from coatprint.herd.recognition import OTHERS, STRANGER, Chances, Likeness, Odds, Recogniser, likeliest, mixed
from coatprint.herd.routes import HORIZON
from coatprint.herd.store import HerdStore
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import NAME_AT
from coatprint.herd.visits import Step, Visit

FAINT = 0.05  # Odds below these are not worth a look into the record.
READ_ODDS = 10.0  # With no other evidence, that a bound tag's cow is the one at the reader and not beside it.
OTHER_TAG = 0.1  # How likely a tagged cow is to be read with another tag: her neighbour's, or a new one.


@dataclass(frozen=True)
class Weigher:
    store: HerdStore
    recogniser: Recogniser
    handoff: HandOff
    tags: Tags

    def weigh(self, visit: Visit, with_tags: bool = True) -> Chances:
        """Return who she is, and bring the visit's `chances`, `links` and `own` up to date."""
        recogniser, excluded = self.recogniser, self.excluded(visit)
        odds = self._own_odds(visit, excluded, with_tags)
        lately = {cow: self._elsewhere(visit, cow) for cow in odds if cow != OTHERS and odds[cow] > FAINT}
        named = {
            step for tracks in lately.values() for track in tracks if (step := self.handoff.steps.get(track))
        }
        priors = self.handoff.candidates(visit, 1 / recogniser.population, self._pair_odds(visit), named)
        sources = {step: self._chances(step.visit) for step in priors}

        # If she continues none of them, she is none of their cows, and hardly one that has just passed here.
        fresh, cameras = dict(odds), visit.cameras
        for cow, tracks in lately.items():
            present = sum(as_named(step.visit, each).get(cow, 0) for step, each in sources.items())
            fresh[cow] *= min(
                [max(0, 1 - present), *map(self.handoff.routes.returns, cameras & {*tracks.values()})]
            )
        fit = (sum(fresh.values()) + recogniser.outsiders) / recogniser.population if visit.seen else 1
        alike = self._alike(visit, sources)
        self.handoff.propose(
            visit,
            {
                step: priors[step] * _fit(visit, odds, excluded, step.visit, each, alike.get(step)) / fit
                for step, each in sources.items()
            },
        )

        guesses = [(1 - sum(visit.links.values()), recogniser.chances(fresh))]
        for step, chance in visit.links.items():
            both = mixed([(len(step.visit.seen), recogniser.odds(sources[step])), (len(visit.seen), odds)])
            both = {
                cow: each for cow, each in both.items() if cow not in excluded and cow not in step.visit.own
            }
            guesses.append((chance, as_named(step.visit, recogniser.chances(both))))
        visit.chances = mixed(guesses)
        return visit.chances

    def excluded(self, visit: Visit) -> set[str]:
        """Return the cows that she is not, because they were recorded in one picture with her."""
        return {cow for step in visit.steps for cow in self.store.companions(step.stay)}

    def likeness(self, step: Step) -> Likeness:
        if step.likeness is None:
            assert step.vector is not None
            holders = [cow for tag in self.tags.read_on(step.stay.track) if (cow := self.tags.holder(tag))]
            looks = [look.id for look in step.visit.looks]
            step.likeness = self.recogniser.likeness(
                step.vector, looks, self.store.companions(step.stay), holders
            )
        return step.likeness

    def passes_for(self, step: Step) -> str | None:
        """Return the name that her coat alone would earn."""
        if step.vector is None:
            return None
        cow, chance = likeliest(self.recogniser.chances(self.likeness(step).odds))
        return cow if chance >= NAME_AT else None

    def has_returned(self, visit: Visit) -> bool:
        """Tell whether she passes for a cow who was under this camera a moment before."""
        head = visit.steps[0]
        if (cow := self.passes_for(head)) is None:
            return False
        earlier = {step.stay.track for step in self.handoff.at(head.stay.camera) if step.number < head.number}
        return bool(earlier & self._elsewhere(visit, cow).keys())

    def _elsewhere(self, visit: Visit, cow: str) -> dict[str, str]:
        """Return a cow's other tracks at about the time of a visit, each with its camera."""
        tracks = self.store.tracks_near(cow, visit.steps[0].stay.arrived, HORIZON)
        for step in visit.steps:
            tracks.pop(step.stay.track, None)
        return tracks

    def _own_odds(self, visit: Visit, excluded: set[str], with_tags: bool) -> Odds:
        looks, gallery = {look.id for look in visit.looks}, self.recogniser.gallery
        names = dict.fromkeys(part.cow for part in visit.parts if part.cow)
        visit.own = [cow for cow in names if gallery.first_look(cow) in looks]
        odds = mixed((1, self.likeness(step).odds) for step in visit.seen)
        odds = {cow: each for cow, each in odds.items() if cow not in excluded and cow not in visit.own}
        read = {tag for step in visit.seen for tag in self.tags.read_on(step.stay.track)} if with_tags else ()
        for cow in odds if read else ():
            odds[cow] *= self.tag_odds(cow, read)
        return odds

    def tag_odds(self, cow: str, read: Collection[str]) -> float:
        """Return what the tags that were read on a visit say for a cow."""
        if (tag := self.tags.of(cow)) is None:
            return 1.0
        return READ_ODDS * self.recogniser.population if tag in read else OTHER_TAG

    def _chances(self, visit: Visit) -> Chances:
        if visit.chances is None:  # After a restart. Its links are not worked out again.
            visit.chances = self.recogniser.chances(self._own_odds(visit, self.excluded(visit), True))
        return visit.chances

    def _pair_odds(self, visit: Visit) -> Callable[[Floats], Floats]:
        return lambda similarities: self.recogniser.pair_odds(self.likeness(visit.steps[0]), similarities)

    def _alike(self, visit: Visit, sources: Iterable[Step]) -> dict[Step, float]:
        """Return the odds that her coat is that of each source's visit, where both show one."""
        views = {step: step.visit.views() for step in sources if step.visit.seen}
        if not (views and visit.seen):
            return {}
        theirs = np.array([vector for each in views.values() for _, vector in each])
        ours = [self.recogniser.pair_odds(self.likeness(each), theirs @ each.vector) for each in visit.seen]
        odds = iter(np.mean(ours, axis=0).tolist())
        return {
            step: sum(share * next(odds) for share, _ in each) / sum(share for share, _ in each)
            for step, each in views.items()
        }


def _fit(
    visit: Visit, odds: Odds, excluded: set[str], source: Visit, chances: Chances, alike: float | None
) -> float:
    """Return how much better her coat fits the cow of `source` than a stranger."""
    possible = 1 - sum(chance for cow, chance in as_named(source, chances).items() if cow in excluded)
    if alike is None:
        return max(0, possible) * all(step.walked for step in (visit.steps[0], source.steps[-1]))
    # A known cow shows in her gallery too, which then counts as much as this visit's views of her.
    known = {cow: chance for cow, chance in chances.items() if cow not in (STRANGER, OTHERS)}
    in_gallery = sum(chance * _forgiving(odds.get(cow, 0)) for cow, chance in known.items())
    return max(0, possible) * _forgiving(alike) * (1 - sum(known.values()) / 2) + in_gallery / 2


def _forgiving(odds: float) -> float:
    """A poor view of her is far more common than a perfect likeness of another, so a mismatch says less."""
    return max(odds, math.sqrt(odds))


def as_named(visit: Visit, chances: Chances) -> Chances:
    """A visit's chances leave out the id that it was enrolled under, which is hers whoever she is."""
    if not visit.own:
        return chances
    return {visit.own[0]: 1.0}
