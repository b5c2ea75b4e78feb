"""The rules of identity, on vectors whose similarities are known."""

import itertools
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from coatprint import state
from coatprint.herd.gallery import MAX_LOOKS, STALE_SECONDS
from coatprint.herd.recognition import Recogniser
from coatprint.herd.verdicts import NAME_AT, Corrected, Merged, Passage
from coatprint.tracking.coat import mean_vector
from pasture import AXES, CALIBRATION, PLAIN, Farm, like


def test_a_cow_is_new_once_and_known_after_a_restart(farm):
    first, other = farm.see(AXES[0]), farm.see(AXES[1])
    farm.restart()
    again = farm.see(like(AXES[0], 0.9, 100))
    assert (first.status, other.status, again.status) == ("new", "new", "known")
    assert again.cow == first.cow != other.cow
    assert 0.99 < again.confidence < 1


def test_a_fair_likeness_is_neither_named_nor_enrolled_nor_learned(farm):
    cow = farm.see(AXES[0]).cow
    assert farm.see(like(AXES[0], 0.45, 100)).status == "unknown"
    assert len(farm.gallery(cow)) == 1


def test_in_a_large_herd_a_name_on_few_looks_needs_more_evidence(farm):
    gallery = farm.herd.register.gallery
    wary, looks = Recogniser(farm.store, gallery, CALIBRATION, farm.strangers).wary, itertools.count(1)
    for _ in range(MAX_LOOKS):
        gallery.add("familiar", next(looks), AXES[0])
    gallery.add("new", next(looks), AXES[1])
    assert wary("new", 0.97) == 0.97
    for cow in range(998):
        gallery.add(str(cow), next(looks), AXES[2])
    assert wary("new", 0.97) < NAME_AT < wary("familiar", 0.97) < wary("new", 0.999) < wary("new", 1) == 1


def test_a_name_needs_several_crops_and_enrolment_a_cow_that_walked(farm):
    assert farm.see(AXES[0], walked=False).status == "unknown"
    assert farm.see(AXES[0]).status == "new"
    assert farm.see(AXES[0], shots=2).status == "unknown"


def test_a_plain_cow_stays_unknown_day_after_day(farm):
    assert {farm.see(like(PLAIN, 0.9, axis)).status for axis in (1, 1, 2, 3)} == {"unknown"}


def test_a_common_coat_must_match_more_closely_than_a_rare_one(database):
    farm = Farm(database, strangers=[like(AXES[0], 0.75, axis) for axis in range(200, 208)])
    farm.see(AXES[0]), farm.see(AXES[1])
    assert farm.see(like(AXES[1], 0.68, 100)).status == "known"
    assert farm.see(like(AXES[0], 0.68, 101)).status == "unknown"


def test_cows_seen_together_are_different_cows_and_never_merge(farm):
    first = farm.see(AXES[0], at=-50)
    twin = farm.see(like(AXES[0], 0.95, 100), at=-48)
    assert twin.status == "new"
    between = mean_vector(np.array([AXES[0], like(AXES[0], 0.95, 100)]))
    assert {farm.see(between).status for _ in range(5)} == {"unknown"}
    assert first.cow != twin.cow
    assert not farm.store.aliases()


def test_one_cow_may_be_under_two_cameras_at_once(farm):
    assert farm.see(AXES[0], at=0).cow == farm.see(AXES[0], at=0, camera="other").cow


def test_footage_that_shows_the_same_time_again_does_not_make_her_her_own_companion(farm):
    assert farm.see(AXES[0], at=0).cow == farm.see(AXES[0], at=0, run="second").cow


def test_a_long_stay_remembers_whom_it_met_in_an_earlier_part(farm):
    look_alike = farm.visit(like(AXES[0], 0.85, 100), at=0, walked=False)
    farm.see(AXES[0], at=2)
    later = replace(look_alike, stay=replace(look_alike.stay, id="later", start=600, end=1200))
    assert farm.herd.name([later])[0].cow is None
    assert farm.end(later).cow is None


def test_two_tracks_that_pass_for_one_cow_get_no_name_and_raise_her_bar(farm):
    farm.see(AXES[0])
    pair = [farm.visit(like(AXES[0], 0.85, axis), at=50) for axis in (100, 101)]
    assert [verdict.cow for verdict in farm.herd.name(pair)] == [None, None]
    assert farm.end(pair[0], pair[1:]).status == farm.end(pair[1]).status == "unknown"
    farm.restart()
    assert farm.see(like(AXES[0], 0.85, 102)).status == "unknown"
    assert farm.see(like(AXES[0], 0.97, 103)).status == "known"


def test_a_new_look_names_an_earlier_sighting(farm):
    cow = farm.see(AXES[0]).cow
    unsure = farm.visit(like(AXES[0], 0.45, 100))
    assert farm.end(unsure).status == "unknown"
    farm.restart()
    farm.see(like(AXES[0], 0.8, 100))
    assert Corrected(unsure.stay, cow) in farm.changes


def test_duplicates_merge_into_the_older_id(farm):
    older, younger = farm.see(AXES[0]).cow, farm.see(like(AXES[0], 0.2, 1)).cow
    changes = []
    for similarity in (0.9, 0.5, 0.8, 0.6, 0.75, 0.7):  # Views between the two.
        farm.see(like(AXES[0], similarity, 1))
        changes += farm.changes
    assert [change for change in changes if isinstance(change, Merged)] == [Merged(younger, older)]
    farm.restart()
    assert farm.see(like(AXES[0], 0.2, 1)).cow == older
    assert farm.store.aliases() == {younger: older}
    assert list(farm.store.last_stays()) == [older]


def test_sightings_left_unknown_between_two_ids_merge_them_and_are_then_named(farm):
    older, younger = farm.see(AXES[0]).cow, farm.see(like(AXES[0], 0.2, 1)).cow
    between = mean_vector(np.array([AXES[0], like(AXES[0], 0.2, 1)]))
    assert [farm.see(between).cow for _ in range(3)] == [None, None, older]
    assert farm.changes[0] == Merged(younger, older)
    assert [change.cow for change in farm.changes if isinstance(change, Corrected)] == [older] * 2


def test_a_gallery_is_bounded_and_keeps_its_first_and_its_rare_looks(farm):
    cow = farm.see(AXES[0]).cow
    farm.see(like(AXES[0], 0.8, 100))
    first_two = farm.gallery(cow)
    for _ in range(2 * MAX_LOOKS):
        farm.see(like(AXES[0], 0.99, 101))
    assert len(farm.gallery(cow)) == MAX_LOOKS
    assert farm.gallery(cow)[:2] == first_two


def test_a_long_stay_teaches_once(farm):
    first = farm.visit(AXES[0])
    cow = farm.end(first, final=False).cow
    rest = Passage(replace(first.stay, id="rest", start=5, end=605), first.coat, True)
    assert farm.end(rest).cow == cow
    assert len(farm.gallery(cow)) == 1


def test_crops_keep_to_their_budget_and_no_cow_is_forgotten(database, caplog):
    farm = Farm(database, budget=200_000)
    verdicts = [farm.see(AXES[cow]) for _ in range(4) for cow in range(10)]
    (stored,) = database.execute("SELECT total(length(jpeg)) FROM crops").fetchone()
    assert 100_000 < stored <= 200_000
    enrolled = [verdict.cow for verdict in verdicts[:10] if verdict.cow]
    assert 3 <= len(enrolled) < 10
    assert [verdict.cow for verdict in verdicts[-10:] if verdict.cow] == enrolled
    assert caplog.text.count("crop_megabytes") == 1


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_no_history_puts_one_cow_on_two_tracks_at_once(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    coats = [like(AXES[cow // 2], 0.95, 10 + cow) for cow in range(6)]  # Three pairs of near twins.
    with state.writing(tmp_path_factory.mktemp("herd")) as database:
        farm = Farm(database)
        for time in range(0, 1500, 100):
            cows = rng.choice(6, rng.integers(1, 4), replace=False)
            group = [
                farm.visit(like(coats[cow], rng.uniform(0.5, 1), rng.integers(20, 24)), at=time)
                for cow in cows
            ]
            live = [verdict.cow for verdict in farm.herd.name(group) if verdict.cow]
            assert len(live) == len(set(live))
            while group:
                farm.end(group.pop(), group)
        named = database.execute(
            "SELECT start, coalesce(merged_into, cow) FROM sightings JOIN cows ON cows.id = cow"
        ).fetchall()
        assert len(named) == len(set(named)) > 0


def test_a_gallery_follows_a_slowly_changing_coat_and_lets_old_looks_go(farm):
    def on(day):  # After 60 days she is nothing like her first look.
        return np.cos(day / 40) * AXES[0] + np.sin(day / 40) * AXES[1]

    cow = farm.see(on(0), at=0).cow
    assert {farm.see(on(day), at=day * 86_400).cow for day in range(1, 61)} == {cow}
    first, *others = sorted(time for *_, time in farm.store.gallery())
    assert first < 86_400
    assert others[0] >= 60 * 86_400 - STALE_SECONDS - 86_400


def test_a_gallery_does_not_drift_onto_another_cow(farm):
    cow, other = farm.see(AXES[0], at=-5000).cow, farm.see(AXES[1], at=-4999).cow
    for step in range(1, 20):  # Views that lead from the one to the other.
        farm.see(np.cos(step / 13) * AXES[0] + np.sin(step / 13) * AXES[1])
    assert (farm.see(AXES[0]).cow, farm.see(AXES[1]).cow) == (cow, other)


def test_a_cow_is_known_again_after_a_dry_period(farm):
    cow = farm.see(AXES[0], at=0).cow
    for day in range(1, 60, 3):
        farm.see(AXES[1 + day % 5], at=day * 86_400)
    farm.restart()
    assert farm.see(like(AXES[0], 0.8, 100), at=61 * 86_400).cow == cow
