"""Holds each camera's latest tracks, and works out which of them an arrival continues."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.routes import HORIZON, Arrival, Routes, delays
from coatprint.herd.visits import Step, Visit

QUEUE = 128  # Tracks of each camera.
CANDIDATES = 8  # Those are weighed in full, and
KEPT = 4  # so many stay in the running,
NEGLIGIBLE = 0.01  # unless their odds are below this.
RIVALS = 6
ABREAST = 1.0  # Seconds. Which of two such cows came first says nothing.


class _Queue:
    """One camera's tracks, in the order of their arrival."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.arrivals = 0
        self._vectors: Floats | None = None

    def changed(self) -> None:
        self._vectors = None

    def similarities(self, vector: Floats) -> Floats:
        """Return a cosine for each track, and NaN for those that show no coat."""
        if self._vectors is None:
            unseen = np.full_like(vector, np.nan)
            rows = [unseen if each.vector is None else each.vector for each in self.steps]
            self._vectors = np.array(rows).reshape(-1, len(vector))
        return self._vectors @ vector


class HandOff:
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.steps: dict[str, Step] = {}  # By track.
        self._queues: dict[str, _Queue] = defaultdict(_Queue)

    def add(self, step: Step) -> None:
        queue = self._queues[step.stay.camera]
        step.number, self.steps[step.stay.track] = queue.arrivals, step
        queue.arrivals += 1
        queue.steps.append(step)
        queue.changed()
        if len(queue.steps) > QUEUE and (oldest := next((each for each in queue.steps if each.ended), None)):
            self._drop(oldest)

    def changed(self, step: Step) -> None:
        self._queues[step.stay.camera].changed()

    def expire(self, time: float) -> None:
        for queue in self._queues.values():
            if queue.steps and abs(time - queue.steps[0].stay.arrived) > HORIZON:
                for step in [each for each in queue.steps if abs(time - each.stay.end) > HORIZON]:
                    self._drop(step)

    def _drop(self, step: Step) -> None:
        queue = self._queues[step.stay.camera]
        queue.steps.remove(step)
        queue.changed()
        del self.steps[step.stay.track]
        step.follows = None  # A chain of these would keep all tracks in memory.
        self._release(step)
        if step is step.visit.steps[0]:
            self.propose(step.visit, {})

    def at(self, camera: str) -> list[Step]:
        return self._queues[camera].steps

    def claims_beside(self, step: Step) -> set[str]:
        """Return the cows that the open tracks in her picture pass for."""
        return {each.claim for each in self.at(step.stay.camera) if each.claim and each.stay.meets(step.stay)}

    def candidates(
        self, visit: Visit, by_chance: float, pair_odds: Callable[[Floats], Floats], named: Collection[Step]
    ) -> dict[Step, float]:
        """Return the tracks that a visit may continue, each with its odds by timing and order alone.

        Off any route they are `by_chance`. Coats choose the candidates, and so do the `named`.
        """
        head = visit.steps[0]
        if head.stay.track not in self.steps:
            return {}
        # All cameras' tracks are scored in one array, so that more cameras add next to no time.
        steps = [step for queue in self._queues.values() for step in queue.steps]
        odds = np.concatenate([self._route_odds(head, source) for source in self._queues])
        alike: Floats | float = 1.0
        if head.vector is not None:
            similarities = [queue.similarities(head.vector) for queue in self._queues.values()]
            alike = np.fmax(pair_odds(np.concatenate(similarities)), 0)
        promise = odds + (odds + by_chance) * alike
        ranked = np.argsort(-promise, kind="stable")

        def best(indices: Iterable[int]) -> Iterator[int]:
            return itertools.islice(
                (each for each in indices if _may_precede(steps[each], visit)), CANDIDATES
            )

        chosen = [
            *best(index for index in ranked.tolist() if steps[index] in named),
            *best(ranked[promise[ranked] > NEGLIGIBLE].tolist()),
        ]
        camera = head.stay.camera
        returns = self.routes.returns(camera)
        return {
            steps[index]: float(odds[index])
            + by_chance * (returns if camera in steps[index].visit.cameras else 1)
            for index in chosen
        }

    def _route_odds(self, head: Step, source: str) -> Floats:
        """Return the odds that she continues each of a camera's tracks, by timing and order."""
        steps, route = self.at(source), self.routes.into(head.stay.camera).get(source)
        if not (steps and route):
            return np.zeros(len(steps))
        arrived, left, numbers = np.array(
            [(each.stay.arrived, each.stay.end, each.number) for each in steps]
        ).T
        expected = self._expected_number(head, source)
        shifts = None if expected is None else expected - numbers
        return route.odds(delays(arrived, left, head.stay.arrived), shifts)

    def _expected_number(self, head: Step, source: str) -> int | None:
        """Return her place at the source, had she kept her place behind the last few who came from there."""
        offsets = [
            each.number - each.follows.number
            for each in self.at(head.stay.camera)
            if each.number < head.number and each.follows and each.follows.stay.camera == source
        ]
        if not offsets:
            return None
        expected = head.number - statistics.median_low(offsets[-3:])
        has_no_order = _is_abreast(self.at(head.stay.camera), head.number) or _is_abreast(
            self.at(source), expected
        )
        return None if has_no_order else expected

    def propose(self, visit: Visit, odds: dict[Step, float]) -> None:
        """Set the odds of a visit's links, and work out their probabilities beside those of its rivals."""
        for step in visit.odds:
            step.suitors.discard(visit)
        kept = sorted(odds, key=odds.__getitem__, reverse=True)[:KEPT]
        visit.odds = {step: odds[step] for step in kept if odds[step] > NEGLIGIBLE}
        for step in visit.odds:
            step.suitors.add(visit)
        visit.links = _shares(visit.odds, [rival.odds for rival in _rivals(visit)])
        visit.steps[0].follows = next((step for step, chance in visit.links.items() if chance > 0.5), None)

    def upset_by(self, visit: Visit) -> list[Visit]:
        """Return her camera's open visits whose links have changed, now that this one wants what it does."""
        upset, rivals = [], {other for step in visit.odds for other in step.suitors} - {visit}
        for rival in (each for each in rivals if not each.parts and each.cameras & visit.cameras):
            before = rival.links
            self.propose(rival, rival.odds)
            upset += [rival] * any(abs(before[step] - rival.links[step]) > NEGLIGIBLE for step in before)
        return upset

    def learn(self, visit: Visit, returned: bool, population: float) -> None:
        """Count a visit's first track towards the routes."""
        head = visit.steps[0]
        before = sum(each.stay.end < head.stay.arrived for each in self.at(head.stay.camera))
        arrival = Arrival(head.stay.arrived, returned, round(min(1, before / population), 2))
        if source := max(visit.links, key=visit.links.__getitem__, default=None):
            expected = self._expected_number(head, source.stay.camera)
            chance = sum(each for step, each in visit.links.items() if step.stay.camera == source.stay.camera)
            arrival = arrival._replace(
                source=source.stay.camera,
                # Sharpened, or the doubts of a young route would be its own reason for doubt.
                chance=round(chance**2 / (chance**2 + (1 - chance) ** 2), 2),
                delay=float(delays(source.stay.arrived, source.stay.end, head.stay.arrived)),
                shift=None if expected is None else expected - source.number,
            )
        self.routes.note(head.stay.camera, head.stay.track, arrival)

    def join(self, visit: Visit, source: Step) -> Visit:
        """Make a visit the continuation of the one that ends in `source`, and return the whole."""
        whole, chance = source.visit, visit.links[source]
        self.propose(visit, {})
        self._release(source)
        visit.steps[0].follows = source
        whole.steps += visit.steps
        whole.sureness *= visit.sureness * chance
        for step in visit.steps:
            step.visit = whole
        return whole

    def _release(self, step: Step) -> None:
        for suitor in list(step.suitors):
            self.propose(suitor, {each: odds for each, odds in suitor.odds.items() if each is not step})


def _is_abreast(queue: list[Step], number: int) -> bool:
    times = [step.stay.arrived for step in queue if abs(step.number - number) <= 1]
    return any(abs(later - earlier) < ABREAST for earlier, later in itertools.pairwise(times))


def _may_precede(step: Step, visit: Visit) -> bool:
    earlier, later = step.stay, visit.steps[0].stay
    if earlier.camera == later.camera and earlier.end >= later.arrived:
        return False
    is_before = (earlier.arrived, earlier.camera) < (later.arrived, later.camera)
    return (
        is_before and later.arrived - earlier.end <= HORIZON and step.is_last and not step.visit.meets(visit)
    )


def _shares(wishes: dict[Step, float], rivals: list[dict[Step, float]]) -> dict[Step, float]:
    """Return the probability of each wish, given that no track has two heirs.

    Every way of sharing is added up. Passing messages would be quicker, but overrates the better of two
    near-equal ways, which is just the case of two look-alikes nose to tail.
    """
    wanted = Counter(step for each in (wishes, *rivals) for step in each)
    bits = {step: bit for bit, step in enumerate(step for step, count in wanted.items() if count > 1)}

    def where(ways: Floats, step: Step, is_taken: bool) -> Floats:
        return ways.reshape(-1, 2, 1 << bits[step])[:, int(is_taken)]

    ways = np.zeros(1 << len(bits))  # The weight of each set of contested tracks that the rivals may take.
    ways[0] = 1
    for rival in rivals:
        before, ways = ways, ways * (1 + sum(odds for step, odds in rival.items() if step not in bits))
        for step in (each for each in rival if each in bits):
            where(ways, step, True)[:] += rival[step] * where(before, step, False)
    weights = {
        step: odds * float((where(ways, step, False) if step in bits else ways).sum())
        for step, odds in wishes.items()
    }
    total = float(ways.sum()) + sum(weights.values())
    return {step: weight / total for step, weight in weights.items()}


def _rivals(visit: Visit) -> list[Visit]:
    """Return the visits that want the same tracks, then those that want theirs, the keenest first."""

    def of(each: Visit) -> Iterator[Visit]:
        wishes = [(other.odds[step], other.id, other) for step in each.odds for other in step.suitors]
        return (other for *_, other in sorted(wishes, key=lambda wish: wish[:2], reverse=True))

    found = [visit]
    for each in found:
        found += [other for other in dict.fromkeys(of(each)) if other not in found]
        if len(found) > RIVALS:
            break
    return found[1 : RIVALS + 1]
