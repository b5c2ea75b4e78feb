"""A person's edits: they outrank the model, can be undone, and leave a subscriber with the box's herd."""

import csv
import io
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from barnyard import coatprint, error_line
from coatprint import state
from coatprint.errors import CoatprintError
from coatprint.herd.audit import Findings
from coatprint.herd.edits import (
    Confirming,
    EditRequest,
    Enrolling,
    Merging,
    Naming,
    Parting,
    Retagging,
    Retiring,
    Splitting,
    Undoing,
)
from coatprint.herd.review import find_doubts, questions
from coatprint.pictures import as_jpeg
from pasture import AXES, CROP, Farm, like
from servers import StreamingCamera, wait_for


def read(farm, vector, tag):
    farm.play([passage := farm.visit(vector)], [(passage, tag)])
    return passage


def test_a_retired_cow_is_not_matched_until_that_is_undone(farm):
    cow = farm.see(AXES[0]).cow
    farm.edit(Naming(cow=cow, name=" Daisy  Mae "))
    assert farm.see(AXES[0]).name == "Daisy Mae"
    farm.edit(Retiring(cow="daisy mae"))
    assert (farm.cows[cow].retired, farm.store.last_stays()) == (True, {})
    assert farm.herd.name([farm.visit(AXES[0])])[0].cow is None
    farm.edit(Undoing())
    assert (len(farm.gallery(cow)), farm.see(AXES[0]).cow) == (2, cow)


def test_no_read_moves_a_tag_that_a_person_gave(farm):
    cow, other = (farm.see(AXES[each]).cow for each in (0, 1))
    farm.edit(Retagging(cow=cow, tag="999 001"))
    for _ in range(4):
        read(farm, AXES[1], "999001")
        read(farm, AXES[0], "7")
    assert (farm.tags[cow], farm.tags[other]) == ("999001", None)


def test_the_model_does_not_merge_what_a_person_split(farm):
    passages = [farm.visit(like(AXES[0], 0.97, 50 + each)) for each in range(6)]
    farm.play(passages)
    cow = farm.name_of(passages[0])
    farm.edit(Splitting(cow=cow, tracks=[each.stay.track for each in passages[3:]]))
    made = farm.name_of(passages[3])
    farm.play([farm.visit(AXES[0]) for _ in range(5)])
    farm.hear(farm.herd.act_on(Findings([], [(cow, made)])))
    assert [farm.name_of(each) for each in passages] == [cow] * 3 + [made] * 3 != [cow] * 6
    farm.edit(Undoing())
    assert {farm.name_of(each) for each in passages} == {cow} == set(farm.store.cows())


def test_undoing_a_wrong_merge_holds_though_she_has_passed_since(farm):
    cow, other = (farm.see(AXES[each]).cow for each in (0, 1))
    farm.edit(Merging(cow=cow, other=other))
    for each in (1, 0, 0):
        read(farm, AXES[each], "7" if each == 0 else "8")
    farm.edit(Undoing())
    assert [farm.see(AXES[1]).cow for _ in range(5)] == [other] * 5
    assert farm.tags[cow] == "7"


def test_undoing_takes_back_only_that_edit_but_wherever_it_has_gone(farm):
    cow, other = (farm.see(AXES[each]).cow for each in (0, 1))
    for edit in (*[Parting(cow=cow, other=other)] * 2, Undoing()):
        farm.edit(edit)
    assert farm.store.were_told_apart(cow, other)
    farm.edit(Enrolling(crops=[as_jpeg(CROP)], name="Wrong", tag="9"))
    farm.hear(farm.herd.act_on(Findings([], [(cow, farm.store.cows()[-1])])))
    assert farm.cows[cow].name == "Wrong"
    farm.edit(Undoing())
    assert (farm.cows[cow].name, farm.cows[cow].tag, farm.cows[cow].retired) == (None, None, False)


def test_review_asks_about_the_likeliest_faults_and_never_twice(farm):
    def ask():
        return list(questions(farm.database, find_doubts(farm.database)))

    def answer(edit):
        farm.edit(EditRequest(edit=edit).edit)

    cow, double = (farm.see(each).cow for each in (AXES[0], like(AXES[0], 0.2, 1)))
    farm.play(together := [farm.visit(each, at=90_000) for each in (AXES[2], like(AXES[2], 0.3, 3))])
    pairs = [{each["cow"] for each in question["sides"]} for question in ask()]
    assert (pairs[0], len(pairs)) == ({cow, double}, 5)
    assert {*map(farm.name_of, together)} not in pairs
    answer(ask()[0]["same"])
    answer(ask()[0]["different"])
    assert (farm.id_now(double), len(ask())) == (cow, 1)

    odd = farm.visit(like(AXES[2], 0.9, 9))
    farm.play([odd])
    record = farm.store.on_track(odd.stay.track)[0]
    farm.herd.register.move([record], cow)
    farm.herd.register.learn(cow, record.look)
    farm.hear(farm.herd.register.report())
    (question,) = (each for each in ask() if each["kind"] == "sighting")
    assert question["different"] == {"action": "split", "cow": cow, "tracks": [odd.stay.track]}
    answer(question["same"])
    assert [each["kind"] for each in ask()] == ["ids"]


def edit_at_random(farm, rng):
    cow, other = rng.choices(farm.store.cows(), k=2)
    tracks = [stay.track for stay in farm.store.stays(cow)] or ["none"]
    options = [
        Naming(cow=cow, name=rng.choice(["Daisy", "=1+1", None])),
        Retagging(cow=cow, tag=rng.choice(["1", "2", "3", None])),
        *[Merging(cow=cow, other=other), Splitting(cow=cow, tracks=rng.choices(tracks, k=2))] * 3,
        Retiring(cow=cow),
        Parting(cow=cow, other=other),
        Confirming(cow=cow, tracks=tracks[:1]),
        Enrolling(
            crops=[as_jpeg(CROP)] * 2, name=rng.choice(["Daisy", "Bella"]), tag=rng.choice(["1", None])
        ),
    ]
    with suppress(CoatprintError):
        farm.edit(rng.choice(options))
        return True
    return False


def view(rng, cow):
    return like(AXES[cow], rng.choice([0.97, 0.9, 0.6, 0.45]), rng.randrange(100, 110))


@settings(max_examples=40)
@given(st.integers(0, 9999))
def test_a_subscriber_holds_the_boxs_herd_after_any_run_of_edits_sightings_and_undos(tmp_path_factory, seed):
    rng = random.Random(seed)
    with state.writing(tmp_path_factory.mktemp("herd")) as database:
        (farm := Farm(database)).see(AXES[0])
        for _ in range(50):
            cow, action = rng.randrange(4), rng.random()
            if action < 0.45:
                read(farm, view(rng, cow), str(rng.choice([cow + 1] * 5 + [1])))
            elif action < 0.8:
                edit_at_random(farm, rng)
            else:
                with suppress(CoatprintError):
                    farm.edit(Undoing())
            farm.assert_subscriber_agrees()
            gallery = farm.herd.register.gallery
            stored = {look: owner for owner, look, *_ in farm.store.gallery()}
            assert stored == {look: cow for cow in gallery.cows for look in gallery.looks(cow)}
            assert stored == {look: farm.store.with_look(look).cow for look in stored}


@settings(max_examples=40)
@given(st.integers(0, 9999))
def test_undoing_every_edit_gives_the_herd_back(tmp_path_factory, seed):
    def snapshot():
        cows = {cow: each for cow, each in farm.cows.items() if not each.retired}
        looks = {cow: farm.gallery(cow) for cow in cows}
        return cows, {each: farm.id_now(cow) for each, cow in farm.heard.items()}, looks

    rng = random.Random(seed)
    with state.writing(tmp_path_factory.mktemp("herd")) as database:
        farm = Farm(database)
        for cow in list(range(4)) * 4:
            read(farm, like(AXES[cow], 0.95, rng.randrange(100, 200)), str(cow + 1))
        before = snapshot()
        for _ in range(sum(edit_at_random(farm, rng) for _ in range(12))):
            farm.edit(Undoing())
        assert snapshot() == before
        with pytest.raises(CoatprintError, match="no edit"):
            farm.edit(Undoing())


def test_edits_reach_subscribers_from_a_running_box_and_from_a_stopped_one(
    mediamtx, mosquitto, subscriber, loops, running, background
):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    run = ("run", "--box=barn", "--broker", mosquitto.url, f"--camera=lane={mediamtx.url('lane')}")
    box = background(*run)
    cow, other = (
        each["cow"]
        for each in wait_for(lambda: subscriber.on("herd/cow")[1:] and subscriber.on("herd/cow"), "cows")[:2]
    )
    coatprint("herd", "name", cow.upper(), "=1+1")
    wait_for(lambda: "=1+1" in {each["name"] for each in subscriber.on("camera/lane/identity")}, "her name")
    assert "Both are" in error_line("herd", "merge", cow, "=1+1")
    assert "spreadsheet" in error_line("herd", "tag", cow, "9.99E+14")
    coatprint("herd", "merge", other, "=1+1")
    wait_for(lambda: subscriber.on(f"cow/{other}/last_seen")[-1] is None, "her alias to be cleared")
    box.terminate()
    assert box.wait(20) == 0

    assert "Undone" in coatprint("herd", "undo").stdout
    coatprint("herd", "retire", "=1+1")
    assert [line.split()[2:4] for line in coatprint("herd", "list").stdout.splitlines()][1] == [
        "=1+1",
        "retired",
    ]
    hers = next(each for each in subscriber.on("camera/lane/sighting") if each["cow"] == cow)
    assert hers["track"] in coatprint("herd", "show", cow).stdout
    assert "'=1+1" in {
        row["name"] for row in csv.DictReader(io.StringIO(coatprint("events", "--format=csv").stdout))
    }
    background(*run)
    wait_for(lambda: subscriber.on(f"cow/{cow}/last_seen")[-1] is None, "the retired cow to be cleared")
    wait_for(lambda: subscriber.on("herd/cow")[-1]["retired"], "her state")
    assert {each["box"] for each in subscriber.record()} == {"barn"}
    assert [(each["into"], each["by"]) for each in subscriber.on("herd/merge")] == [
        (cow, "person"),
        (None, "person"),
    ]
