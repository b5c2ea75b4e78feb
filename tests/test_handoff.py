"""Hand-off between cameras, on vectors whose similarities are known."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barnyard import DAY
from coatprint import state
from coatprint.herd.handoff import _shares
from coatprint.herd.routes import Routes
from coatprint.herd.verdicts import Corrected, Merged
from pasture import AXES, PLAIN, Farm, like

COWS = 16


class Milking:
    """Cows pass `entry` about every 4 seconds, and `exit` `delay` seconds later."""

    def __init__(self, farm, delay=12):
        self.farm, self.delay, self.days, self.rng = farm, delay, itertools.count(), np.random.default_rng(0)

    def plan(self, order=None):
        order = self.rng.permutation(COWS).tolist() if order is None else order
        times = next(self.days) * DAY + np.cumsum(self.rng.uniform(3, 5, len(order)))
        return {
            (cow, camera): {"vector": like(AXES[cow], 0.95, 100 + self.rng.integers(50)), "at": time + delay}
            for cow, time in zip(order, times, strict=True)
            for camera, delay in (("entry", 0), ("exit", self.delay + self.rng.normal(0, 0.2)))
        }

    def run(self, plan=None, reads=()):
        passages = {
            key: self.farm.visit(camera=key[1], **each) for key, each in (plan or self.plan()).items()
        }
        self.farm.play(list(passages.values()), [(passages[key], tag) for key, tag in reads])
        self.passages = passages
        return {key: self.farm.name_of(each) for key, each in passages.items()}

    def settle(self, days=3):
        names = [self.run() for _ in range(days)]
        assert all(each == names[0] for each in names)
        assert len(set(names[0].values()) - {None}) == COWS
        return [names[0][cow, "entry"] for cow in range(COWS)]


@pytest.fixture
def milking(farm):
    return Milking(farm)


def poor(cow):
    """A view that alone is neither named nor enrolled."""
    return like(AXES[cow], 0.48, 160 + cow)


def test_a_route_is_learned_from_the_traffic_and_survives_a_restart(milking, database):
    milking.settle()
    routes = Routes(database)
    assert (list(routes.into("exit")), list(routes.into("entry"))) == (["entry"], [])
    odds = routes.into("exit")["entry"].odds(np.array([3.0, 7.0, 11.0, 300.0]), None)  # Each stay takes 5 s.
    assert odds[1] > 15 > 5 > max(odds[[0, 2, 3]])
    assert routes.patience("entry") > 7
    assert routes.patience("exit") == 0


@pytest.mark.parametrize("delay", [12, 2], ids=["apart", "overlapping"])
def test_a_clear_view_names_a_poor_one_before_and_after_it(farm, delay):
    milking = Milking(farm, delay)
    ids, plan = milking.settle(), milking.plan()
    plan[3, "exit"]["vector"], plan[4, "entry"]["vector"] = poor(3), poor(4)
    farm.restart()
    names = milking.run(plan)
    assert (names[3, "exit"], names[4, "entry"]) == (ids[3], ids[4])
    assert farm.live[milking.passages[3, "exit"].stay.id].cow == ids[3]
    assert farm.live[milking.passages[4, "entry"].stay.id].cow is None
    assert delay == 2 or Corrected(milking.passages[4, "entry"].stay, ids[4]) in farm.history


def test_unrelated_cameras_lend_each_other_nothing(farm, milking):
    def unrelated():
        plan = milking.plan()
        times = milking.rng.permutation([plan[cow, "exit"]["at"] for cow in range(COWS)])
        for cow, time in enumerate(times):  # Other cows, at the same hours.
            plan[cow, "exit"] = {"vector": like(AXES[cow + 50], 0.95, 150), "at": time}
        return plan

    for _ in range(3):
        names = milking.run(unrelated())
    assert len(set(names.values())) == 2 * COWS
    (plan := unrelated())[3, "exit"]["vector"] = poor(53)
    assert milking.run(plan)[3, "exit"] is None


def test_a_cow_without_a_good_crop_is_carried_along_but_a_trough_is_not(milking):
    ids, plan = milking.settle(5), milking.plan(range(COWS))
    plan[8, "exit"]["shots"] = 0
    plan[12, "exit"] |= {"shots": 0, "walked": False}
    names = milking.run(plan)
    assert (names[8, "exit"], names[12, "exit"]) == (ids[8], None)


def test_a_plain_cow_who_is_tagged_at_one_camera_is_named_at_the_next(milking):
    milking.settle()
    for day in range(4):
        plan = milking.plan()
        for camera in ("entry", "exit"):
            plan[0, camera]["vector"] = like(PLAIN, 0.97, 220 + 2 * day + len(camera) % 2)
        names = milking.run(plan, [((0, "entry"), "007")])
        assert (names[0, "entry"] is None) == (day == 0)
    assert milking.farm.live[milking.passages[0, "exit"].stay.id].tag == "007"


def test_cows_may_overtake_bypass_and_turn_back(milking):
    ids, plan = milking.settle(), milking.plan(range(COWS))
    plan[3, "exit"]["at"], plan[4, "exit"]["at"] = plan[4, "exit"]["at"], plan[3, "exit"]["at"]
    plan[40, "exit"] = plan.pop((8, "exit")) | {
        "vector": like(AXES[8], -0.1, 40)
    }  # A stranger, just where she was due.
    plan[12, "entry", "again"] = plan[12, "entry"] | {"at": plan[12, "entry"]["at"] + 60}
    names = milking.run(plan)
    assert names.pop((40, "exit")) not in ids
    assert names == {key: ids[key[0]] for key in names}


def test_two_look_alikes_who_may_have_swapped_are_not_named(milking):
    milking.settle()
    plan = milking.plan(range(COWS))
    plan[6, "entry"]["at"] = plan[5, "entry"]["at"] + 0.1
    between = (AXES[5] + AXES[6]) / 2**0.5
    plan[6, "exit"]["at"] = plan[5, "exit"]["at"] + 0.1
    plan[5, "exit"]["vector"], plan[6, "exit"]["vector"] = like(between, 0.9, 201), like(between, 0.9, 202)
    names = milking.run(plan)
    assert (names[5, "exit"], names[6, "exit"]) == (None, None)


def test_order_carries_a_poor_view_where_timing_says_little(farm):
    def queued():  # A single file that waits for minutes, and for longer each day.
        plan, wait = milking.plan(), milking.rng.uniform(100, 600)
        for key in (key for key in plan if key[1] == "exit"):
            plan[key]["at"] += (wait := wait + milking.rng.uniform(0, 10))
        return plan

    milking = Milking(farm)
    for _ in range(4):
        names = milking.run(queued())
    plan = queued()
    cow = list(plan)[20][0]
    plan[cow, "exit"]["vector"] = poor(cow)
    assert milking.run(plan)[cow, "exit"] == names[cow, "entry"] is not None


def test_a_newcomer_is_enrolled_once_when_her_visit_is_over(farm, milking):
    milking.settle()
    plan = milking.plan([40, 0, 41])
    del plan[41, "exit"]  # She is waited for in vain.
    plan[40, "exit"]["vector"] = like(plan[40, "entry"]["vector"], 0.6, 201)
    names = milking.run(plan)
    assert None not in names.values()
    assert names[40, "entry"] == names[40, "exit"]
    assert farm.store.count_cows() == COWS + 2
    assert Corrected(milking.passages[41, "entry"].stay, names[41, "entry"]) in farm.history


def test_a_newcomer_who_was_waited_for_is_enrolled_after_a_crash(farm, milking):
    milking.settle()
    assert farm.end(passage := farm.visit(AXES[40], at=10 * DAY, camera="entry")).cow is None
    farm.restart()
    farm.hear(farm.herd.catch_up(11 * DAY))
    assert farm.name_of(passage) is not None


def test_ids_made_before_the_route_was_known_are_merged(farm, milking):
    plan = milking.plan(range(3 * COWS))
    plan[0, "exit"]["vector"] = like(plan[0, "entry"]["vector"], 0.24, 201)
    names = milking.run(plan)
    assert any(isinstance(change, Merged) for change in farm.history)
    assert names[0, "entry"] == names[0, "exit"]


def test_at_a_feed_fence_cows_come_back_again_and_again(farm):
    rng, passages = np.random.default_rng(0), []
    cows = [*range(10), *rng.integers(10, size=70)]
    for number, cow in enumerate(cows):
        passages.append(farm.visit(like(AXES[cow], 0.9, 100 + number), at=7 * number))
    farm.play(passages)
    assert len({(cow, farm.name_of(each)) for cow, each in zip(cows, passages, strict=True)}) == 10


@given(st.lists(st.dictionaries(st.integers(0, 4), st.floats(0.01, 1e4), max_size=3), min_size=1, max_size=4))
def test_links_share_their_sources_as_a_full_count_would(wishes):
    weights = dict.fromkeys([None, *wishes[0]], 0)
    for choice in itertools.product(*([None, *each] for each in wishes)):
        if len(taken := [each for each in choice if each is not None]) == len(set(taken)):
            weights[choice[0]] += math.prod(
                odds.get(each, 1) for odds, each in zip(wishes, choice, strict=True)
            )
    expected = {source: weights[source] / sum(weights.values()) for source in wishes[0]}
    assert _shares(wishes[0], wishes[1:]) == pytest.approx(expected)


@settings(max_examples=6)
@given(st.integers(0, 999))
def test_after_any_traffic_a_subscriber_agrees_and_no_cow_was_in_two_places(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    coats = [like(AXES[cow // 2], 0.9, 20 + cow) for cow in range(8)] + [PLAIN]
    with state.writing(tmp_path_factory.mktemp("herd")) as database:
        farm = Farm(database)
        for day in range(5):
            passages, reads = [], []
            for place, cow in enumerate(rng.permutation(len(coats))):
                for camera in np.flatnonzero(rng.random(3) < 0.85):
                    view = like(coats[cow], rng.uniform(0.5, 1), rng.integers(100, 104))
                    at = day * DAY + 3 * place + 4 * camera + rng.normal(0, 1)
                    passages.append(
                        farm.visit(view, at=at, camera=str(camera), shots=rng.choice([1, 5, 5, 5]))
                    )
                    reads += [(passages[-1], str(cow + (rng.random() < 0.2)))] * int(camera == 0 and seed % 2)
            farm.play(passages, reads)
            farm.assert_subscriber_agrees()
            for one, other in itertools.combinations(passages, 2):
                assert not (
                    one.stay.meets(other.stay) and farm.name_of(one) == farm.name_of(other) is not None
                )
            if rng.random() < 0.5:
                farm.restart()


def test_a_newcomer_is_enrolled_when_the_galleries_fill_the_crop_budget(farm, milking):
    milking.settle()
    farm.budget = farm.store.crop_bytes / 2
    farm.restart()
    plan = milking.plan([40, 0, 41])
    del plan[41, "exit"]
    assert None not in milking.run(plan).values()


@pytest.mark.parametrize("case", ["on time", "at another time", "a heifer in her place"])
def test_the_roll_names_a_faint_view_by_her_time_at_the_next_camera(milking, case):
    ids = milking.settle()
    plan = milking.plan(list(range(COWS)))
    plan[5, "entry"] |= {"vector": like(AXES[5], 0.2, 170), "shots": 3}  # Her coat says nothing either way.
    if case == "at another time":
        plan[5, "exit"]["at"] += 200
    if case == "a heifer in her place":  # She steps in beside cow 5, who bypasses the entry.
        plan[5, "entry"]["vector"] = AXES[40]
    assert milking.run(plan)[5, "entry"] == (ids[5] if case == "on time" else None)
    assert milking.farm.name_of(milking.passages[5, "exit"]) == ids[5]
