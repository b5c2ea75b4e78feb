"""The roll call after a milking, on vectors whose similarities are known."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnyard import DAY
from coatprint.herd import pairing, settling
from coatprint.herd.routes import HORIZON
from coatprint.herd.verdicts import Merged
from pasture import AXES, Farm, like

COWS = 30
FAIR, FAINT = 0.52, 0.2  # Similarities that give odds of about 90 and 1. A name alone takes over 300.


class Parlour:
    """One camera, which the herd passes in single file once a day."""

    def __init__(self, database):
        self.farm, self.days = Farm(database), itertools.count()
        self.ids = self.milk()
        assert self.milk() == self.ids

    def queue(self, changes=(), day=None):
        """`changes` replace, add or (with None) remove vectors."""
        vectors, start = (
            {cow: AXES[cow] for cow in range(COWS)} | dict(changes),
            DAY * (day or next(self.days)),
        )
        return {
            key: self.farm.visit(vector, at=start + 7 * place)
            for place, (key, vector) in enumerate(vectors.items())
            if vector is not None
        }

    def milk(self, changes=(), day=None):
        self.farm.play(list((passages := self.queue(changes, day)).values()))
        self.farm.assert_subscriber_agrees()
        return {key: self.farm.name_of(each) for key, each in passages.items()}


@pytest.fixture
def parlour(database):
    return Parlour(database)


def test_a_fair_view_is_the_missing_cow_once_the_camera_is_quiet(parlour):
    farm, passages = parlour.farm, parlour.queue({3: like(AXES[3], FAIR, 100)})
    assert [farm.end(each).cow for each in passages.values()][3] is None
    end = passages[COWS - 1].stay.end
    assert not farm.herd.is_due(end + HORIZON - 1)
    farm.hear(farm.herd.catch_up(math.inf, call_rolls=False))
    assert farm.name_of(passages[3]) is None
    farm.restart()
    farm.hear(farm.herd.catch_up(end + HORIZON))
    assert farm.name_of(passages[3]) == parlour.ids[3]
    farm.restart()
    assert not farm.herd.is_due(math.inf)


class SlicedRoll:
    """A milking with five fair views, whose roll takes a slice for each step."""

    def __init__(self, parlour):
        self.farm, self.ids = parlour.farm, [parlour.ids[cow] for cow in range(5)]
        passages = list(parlour.queue({cow: like(AXES[cow], 0.56, 100 + cow) for cow in range(5)}).values())
        for each in passages:
            self.farm.end(each)
        self.left_over, self.time = passages[:5], each.stay.end + HORIZON

    @property
    def names(self):
        return [self.farm.name_of(each) for each in self.left_over]

    def slices(self):
        """Yield after each slice, and until the roll is over."""
        while self.farm.herd.is_due(self.time):
            self.farm.hear(self.farm.herd.catch_up(self.time))
            assert not self.farm.herd.is_due(self.time)  # The other cameras' frames of that moment.
            self.farm.assert_subscriber_agrees()
            self.time += 0.2
            yield


@pytest.fixture
def roll(parlour, monkeypatch):
    monkeypatch.setattr(settling, "SLICE", 1)
    return SlicedRoll(parlour)


def test_a_roll_is_called_in_slices(roll):
    named = [5 - roll.names.count(None) for _ in roll.slices()]
    assert sorted(set(named)) == [0, 1, 2, 3, 4, 5]
    assert roll.names == roll.ids


@pytest.mark.parametrize("named", [0, 2])
def test_a_roll_that_a_restart_cuts_short_is_called_again(roll, named):
    next(True for _ in roll.slices() if roll.names.count(None) == 5 - named)
    roll.farm.see(AXES[40], at=roll.time, camera="yard")  # The milking is no longer among the latest.
    roll.farm.restart()
    list(roll.slices())
    assert roll.names == roll.ids
    roll.farm.restart()
    assert not roll.farm.herd.is_due(roll.time + 1)


@pytest.mark.parametrize("after", [COWS + 3, COWS + 6], ids=["weighing", "weighed"])
def test_a_roll_respects_what_the_herd_has_decided_between_its_slices(roll, after):
    farm, slices = roll.farm, roll.slices()
    list(itertools.islice(slices, after))
    register = farm.herd.register
    register.move(farm.store.visit_of(roll.left_over[0].stay.track), other := farm.store.cows()[9])
    register.merge(farm.store.cows()[20:22])  # Another cow takes that row of the gallery.
    farm.hear(register.report())
    beside = farm.visit(AXES[1], at=roll.left_over[1].stay.start + 1)
    assert farm.end(beside).cow == roll.ids[1]
    farm.see(AXES[40], at=roll.time, camera="yard")
    list(slices)
    assert (roll.names[0], roll.names[2:]) == (other, roll.ids[2:])
    assert roll.names[1] != roll.ids[1]


def test_a_faint_view_of_a_missing_cow_gets_neither_her_name_nor_a_second_id(parlour):
    assert parlour.milk({3: like(AXES[3], FAINT, 100)})[3] is None
    assert parlour.farm.store.count_cows() == COWS


def test_a_look_alike_of_a_cow_who_is_there_is_a_newcomer(parlour):
    names = parlour.milk({"heifer": like(AXES[3], 0.4, 100)})
    assert names["heifer"] not in (None, *parlour.ids.values())


def test_a_look_alike_of_a_cow_who_left_long_ago_does_not_get_her_name(parlour):
    for day in range(2, 7):
        parlour.milk({3: None}, day)
    assert parlour.milk({3: like(AXES[3], FAIR, 100)}, 7)[3] != parlour.ids[3]


@pytest.mark.parametrize(
    ("days_away", "others", "is_named"), [(0, {"race"}, True), (1, {"race"}, False), (1, set(), True)]
)
def test_on_a_route_an_id_with_one_look_that_has_missed_a_milking_needs_a_closer_likeness(
    parlour, monkeypatch, days_away, others, is_named
):
    monkeypatch.setattr("coatprint.herd.routes.Routes.on_the_way", lambda *_: others)
    seen_once = parlour.milk({"heifer": AXES[50]})["heifer"]
    for _ in range(days_away):
        parlour.milk()
    assert (parlour.milk({"heifer": like(AXES[50], 0.49, 100)})["heifer"] == seen_once) == is_named


def test_two_look_alikes_who_may_have_swapped_stay_unknown(parlour):
    def between(nearer, other, axis):
        vector = 0.56 * AXES[nearer] + 0.54 * AXES[other]
        return vector + (1 - vector @ vector) ** 0.5 * AXES[axis]

    names = parlour.milk({3: between(3, 4, 100), 4: between(4, 3, 101)})
    assert (names[3], names[4]) == (None, None)


def test_a_cow_who_is_still_in_view_is_not_missing(parlour):
    farm, passages = parlour.farm, parlour.queue({3: None, "heifer": like(AXES[3], FAIR, 100)})
    for each in passages.values():
        farm.end(each)
    assert farm.herd.name([farm.visit(AXES[3], at=each.stay.start + 1)])[0].cow == parlour.ids[3]
    farm.hear(farm.herd.catch_up(math.inf))
    assert farm.name_of(passages["heifer"]) != parlour.ids[3]


def test_where_cows_pass_again_and_again_poor_views_make_no_ids(parlour):
    start, farm = DAY * 5, parlour.farm
    views = [*AXES[:COWS], *AXES[:COWS], *(like(AXES[cow], 0.35, 100 + cow) for cow in range(COWS))]
    farm.play([farm.visit(vector, at=start + 60 * place) for place, vector in enumerate(views)])
    assert farm.store.count_cows() == COWS


def test_a_newcomer_who_waits_for_the_roll_is_enrolled_on_a_full_crop_budget(parlour):
    parlour.farm.budget = parlour.farm.store.crop_bytes * 0.7
    parlour.farm.restart()
    changes = {"heifer": like(AXES[3], 0.4, 100), "last": like(AXES[5], 0.4, 101)}
    assert None not in parlour.milk(changes).values()


def test_a_newcomer_is_enrolled_though_another_group_is_missing(parlour):
    group = dict.fromkeys(range(COWS)) | {cow: AXES[cow] for cow in range(40, 70)}
    parlour.milk(group)
    heifer = AXES[:COWS].sum(axis=0) * 0.14
    heifer += (1 - heifer @ heifer) ** 0.5 * AXES[100]
    names = [parlour.milk(group | {"heifer": heifer})["heifer"] for _ in range(2)]
    assert names[-1] not in (None, *parlour.ids.values())


def test_an_id_from_this_milking_is_merged_into_the_missing_cow(parlour):
    farm, passages = parlour.farm, parlour.queue({3: None})
    for each in passages.values():
        farm.end(each)
    farm.end(late := farm.visit(like(AXES[3], 0.53, 100), at=each.stay.end + 5))
    with farm.database:
        (record,) = farm.store.visit_of(late.stay.track)
        second = farm.herd.register.set_apart([record])
    farm.hear(farm.herd.catch_up(math.inf))
    assert Merged(second, parlour.ids[3]) in farm.history


def finished(work):
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


@given(st.integers(0, 999))
def test_no_pair_is_taken_for_much_surer_than_a_full_count_makes_it(seed):
    odds = np.exp(np.random.default_rng(seed).normal(0, 3, (3, 4)))
    weights = {
        cows: math.prod(odds[row, cow] for row, cow in enumerate(cows) if cow is not None)
        for cows in itertools.product([None, *range(4)], repeat=3)
        if len({*cows} - {None}) == len(cows) - cows.count(None)
    }
    for row, (cow, chance) in finished(pairing.likeliest_pairs(odds)).items():
        exact = sum(each for cows, each in weights.items() if cows[row] == cow) / sum(weights.values())
        assert chance < 0.95 or exact > 0.9
