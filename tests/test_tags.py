"""Ear tags: reading them in, finding the cow that was read, and binding."""

import json
import signal

import numpy as np
import pytest

from barnyard import DAY, DAY_1, coatprint, error_line, read_events
from coatprint import state
from coatprint.errors import CoatprintError
from coatprint.herd.reader import Reader
from coatprint.herd.verdicts import Described
from coatprint.tag_reads import MAX_WAITING, TagReads
from coatprint.times import format_time, parse_time
from coatprint.tracking.geometry import Torso
from pasture import AXES, PLAIN, like
from servers import StreamingCamera, wait_for


def read(farm, vector, *tags):
    """Show one pass with these reads, and return her name and tag as published."""
    farm.play([passage := farm.visit(vector)], [(passage, tag) for tag in tags])
    return farm.name_of(passage), farm.tags.get(farm.name_of(passage))


def test_a_tag_binds_at_the_second_pass_that_agrees_and_is_then_reported_without_a_read(farm):
    cow, tag = read(farm, AXES[0], "001", "001")
    assert tag is None
    assert read(farm, AXES[0], "002") == (cow, None)
    assert read(farm, AXES[0], "001") == (cow, "001")
    farm.restart()
    assert farm.herd.name([farm.visit(AXES[0], camera="other")])[0].tag == "001"


def test_a_neighbours_tag_is_not_taken_from_her(farm):
    for _ in range(2):
        first, second = read(farm, AXES[0], "001"), read(farm, AXES[1], "002")
    for _ in range(4):  # They always walk together, and the reader gets both.
        assert (read(farm, AXES[0], "001", "002"), read(farm, AXES[1], "002")) == (first, second)


def test_a_tag_moves_to_another_cow_and_its_loser_is_told_first(farm):
    old = [read(farm, AXES[0], "001") for _ in range(4)][-1][0]
    (*_, heifer), tags = zip(*(read(farm, AXES[1], "001") for _ in range(3)), strict=True)
    assert tags == (None, None, "001")
    assert [each for each in farm.history if isinstance(each, Described)][-2:] == [
        Described(old),
        Described(heifer, "001"),
    ]


def test_a_cow_gets_a_new_tag(farm):
    cow = [read(farm, AXES[0], "001") for _ in range(4)][-1][0]
    assert [read(farm, AXES[0], "002") for _ in range(3)] == [(cow, "001"), (cow, "001"), (cow, "002")]


def test_tags_tell_twins_apart(farm):
    twins = [like(AXES[0], 0.99, axis) for axis in (1, 2)]
    for _ in range(2):
        passages = [farm.visit(twins[0]), None]
        passages[1] = farm.visit(twins[1], at=passages[0].stay.start + 1)
        farm.play(passages, [(passages[0], "A"), (passages[1], "B")])
    for _ in range(2):
        read(farm, twins[0], "A"), read(farm, twins[1], "B")
    assert read(farm, twins[0]) == (None, None)
    (one, first), (other, second) = read(farm, twins[0], "A"), read(farm, twins[1], "B")
    assert (first, second) == ("A", "B")
    assert one != other


def test_an_id_on_which_two_tags_take_turns_is_split(farm):
    cow = [read(farm, AXES[0], "A") for _ in range(2)][-1][0]
    names = [
        read(farm, like(AXES[0], 0.99, 1), "B"),
        read(farm, AXES[0], "A"),
        read(farm, like(AXES[0], 0.99, 1), "B"),
    ]
    assert names[1] == (cow, "A")
    assert names[2][0] != cow
    assert names[2][1] == "B"
    assert sorted(list(farm.heard.values()).count(each) for each in farm.tags) == [2, 3]
    farm.assert_subscriber_agrees()


def test_plain_cows_get_ids_by_their_tags_and_are_not_named_without(farm):
    for day in range(3):
        names = [read(farm, like(PLAIN, 0.97, 10 * cow + day), str(cow)) for cow in range(2)]
    assert [tag for _, tag in names] == ["0", "1"]
    assert read(farm, like(PLAIN, 0.97, 0)) == (None, None)


def test_a_misread_does_not_name_a_cow_who_looks_nothing_like_its_wearer(farm):
    for _ in range(2):
        first, second = read(farm, AXES[0], "001"), read(farm, AXES[1], "002")
    assert read(farm, AXES[1], "001") == second
    assert read(farm, AXES[2], "001")[0] not in (first[0], second[0])


def test_agreement_counts_what_the_cameras_alone_said(farm):
    for _ in range(2):
        cow, _ = read(farm, AXES[0], "001"), read(farm, AXES[1], "002")
    assert farm.herd.tags.agreement() == (0, 0, 0)
    read(farm, AXES[0], "001"), read(farm, AXES[0], "001"), read(farm, AXES[1], "001")
    assert read(farm, like(AXES[0], 0.45, 100), "001") == cow  # Only the tag names her.
    assert farm.herd.tags.agreement() == (2, 1, 1)


def test_a_read_that_comes_after_her_track_has_ended_still_counts(farm):
    for _ in range(2):
        cow = farm.end(passage := farm.visit(AXES[0])).cow
        farm.hear(farm.herd.read_tag(passage.stay.track, "001", passage.stay.end))
    assert farm.tags == {cow: "001"}


@pytest.mark.parametrize("places", [(0.5,), (0.15,), (0.8, 0.3)], ids=["central", "aside", "knocked"])
def test_the_readers_place_is_found_among_the_neighbours(database, places):
    rng = np.random.default_rng(0)
    for place in places:
        found = []
        for _ in range(60):
            xs = place + rng.normal(0, 0.04) + np.array([0, *rng.uniform(0.33, 0.6, 2) * (-1, 1)])
            torsos = {
                name: Torso(x, 0.28, 0.22, 0.1, 0) for name, x in zip("abc", xs, strict=True) if 0 < x < 1
            }
            found.append(Reader(database, "lane").attribute(torsos, 0.5625))
        assert found[-25:].count("a") >= 23
        assert set(found[-25:]) <= {"a", None}


def test_a_read_between_two_cows_abreast_is_nobodys(database):
    abreast = {"a": Torso(0.5, 0.25, 0.22, 0.1, 0), "b": Torso(0.5, 0.32, 0.22, 0.1, 0)}
    assert Reader(database, "lane").attribute(abreast, 0.5625) is None


def loaded(tmp_path, text):
    (tmp_path / "tags.csv").write_bytes(text.encode())
    (reads := TagReads(["lane"])).load(tmp_path / "tags.csv")
    return reads.due("lane", DAY_1 + 400 * DAY)


@pytest.mark.parametrize(
    "text",
    [
        "time,camera,tag\n2026-08-14T12:00:01.5Z,lane,0999000123",
        "\ufeffTime; Camera ;TAG\r\n\r\n2026-08-14 14:00:01,5+02:00; Lane ;0999 000 123\r\n;;\r\n",
        "Reader 4\n\ntag\tkg\tcamera\ttime\n'0999000123\t612\tlane\t14.08.2026 12:00:01.500 UTC\n",
        'time,camera,tag\r"8/14/2026 7:00:01.5 AM -0500","lane","0999000123"\r2026/08/14 12:00:09Z,lane,\r'
        "2026-08-14T12:00:15Z,lane,NOREAD\r2026-08-14T12:00:25Z,lane,0000",
        "time,camera,tag\n2026-08-14T12:00:02Z,lane,0999000123\n2026-08-14T12:00:01.5Z,lane,0999000123",
    ],
    ids=["clean", "european", "titled", "american", "repeated"],
)
def test_files_as_people_save_them(tmp_path, text):
    assert loaded(tmp_path, text) == [(DAY_1 + 1.5, "0999000123")]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2026-08-14T12:00:01Z,lane,9.99E+14", "line 2: tag: a spreadsheet"),
        ("03/04/2026 12:00:01,lane,1", "line 2: time: its day and month"),
        ("2026-08-14 12:00,lane,1", "to the second"),
        ("2026-08-14T12:00:01Z,lane", "line 2: tag"),
        ("2026-08-14T12:00:01Z,lane,=1+1", "letters, digits"),
    ],
)
def test_an_ambiguous_row_is_named(tmp_path, row, cause):
    with pytest.raises(CoatprintError, match=cause):
        loaded(tmp_path, f"time,camera,tag\n{row}\n")


def test_live_reads_are_checked_and_bounded():
    def send(seconds, **fields):
        reads.receive(
            json.dumps({"time": format_time(DAY_1 + seconds), "camera": "lane", "tag": "1"} | fields).encode()
        )

    reads = TagReads(["lane"])
    for fields, cause in (
        ({"tag": 1}, "tag: Input should be a valid string"),
        ({"camera": "x"}, "no such camera"),
    ):
        with pytest.raises(ValueError, match=cause):
            send(0, **fields)
    for index in range(MAX_WAITING):
        send(DAY + index)
    with pytest.raises(ValueError, match="clock"):
        send(0)
    assert reads.due("lane", DAY_1 + 1) == [(DAY_1, "1")]


def test_recordings_with_a_file_of_reads(tmp_path, first_day):
    rows = ["time,camera,tag"]
    for cow in range(4):
        frame = min(
            range(len(first_day.truth)), key=lambda n: abs(first_day.truth[n].get(cow, [9])[0] - 0.55)
        )
        rows += [
            f"{format_time(DAY_1 + day * DAY + frame / first_day.fps)},lane,00{cow + 1}" for day in (0, 1)
        ]
    (tmp_path / "tags.csv").write_text("\n".join(rows))
    for day in range(3):
        arguments = ("--start", format_time(DAY_1 + day * DAY), "--events", tmp_path / str(day))
        log = coatprint(
            "run", f"--camera=lane={first_day.path}", "--tags", tmp_path / "tags.csv", *arguments
        ).stderr
        expected = [f"00{cow + 1}" if day else None for cow in range(4)]
        assert [each["tag"] for each in read_events(tmp_path / str(day), "sighting")] == expected
        assert ("No read in" in log) == (day == 2)
    assert {each["tag"] for each in read_events(tmp_path / "2", "identity") if each["cow"]} == set(expected)
    assert "input/tag" in error_line("run", "--camera=a=rtsp://127.0.0.1:1/", "--tags", tmp_path / "tags.csv")


def test_live_reads_and_temperatures_arrive_over_mqtt(
    tmp_path, mediamtx, mosquitto, subscriber, loops, running, background
):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    run = ("run", "--state", tmp_path / "state", "--box=barn", "--broker", mosquitto.url)
    # A tag needs two visits, and eight laps of the loop would be joined into one.
    each_lap_a_visit = "from coatprint.herd import settling; settling.MAX_STEPS = 1"
    box = background(*run, f"--camera=lane={mediamtx.url('lane')}", first=each_lap_a_visit)
    answered = set()

    def act_as_the_reader():
        subscriber.client.publish("coatprint/barn/input/temperature", "-4.5")
        for sighting in subscriber.on("camera/lane/sighting"):
            if sighting["cow"] and sighting["id"] not in answered:
                answered.add(sighting["id"])
                seconds = min(sighting["path"], key=lambda point: abs(point[1] - 0.5))[0]
                time = format_time(parse_time(sighting["start"]) + seconds)
                for payload in (
                    "[]",
                    json.dumps({"time": time, "camera": "lane", "tag": sighting["cow"] + "1"}),
                ):
                    subscriber.client.publish("coatprint/barn/input/tag", payload, 1)
        return any(each["tag"] for each in subscriber.on("herd/cow"))

    wait_for(act_as_the_reader, "a tag to be bound", 120)
    box.send_signal(signal.SIGTERM)
    assert box.wait(20) == 0
    tagged = [each for each in subscriber.on("herd/cow") if each["tag"]]
    assert subscriber.on("status")[0]["tag_checks"].keys() == {"same", "other", "unknown"}
    assert all(each["tag"] == each["cow"].upper() + "1" for each in tagged)
    assert "Ignored a message on coatprint/barn/input/tag" in box.log.read_text()
    with state.reading(tmp_path / "state") as database:
        stored = database.execute("SELECT celsius, night, heading FROM crops ORDER BY rowid DESC").fetchone()
    assert (*stored[:2], abs((stored[2] + 180) % 360 - 180) < 30) == (-4.5, False, True)


def test_a_tag_that_was_read_on_two_cows_at_once_does_not_make_them_one(farm):
    together = [farm.visit(like(PLAIN, 0.97, axis), at=-5000 + axis) for axis in (1, 2)]
    farm.play(together, [(each, "T") for each in together])
    farm.ids = iter(["-1", "-2"])  # These sort first.
    read(farm, like(PLAIN, 0.97, 3), "T")
    assert read(farm, like(PLAIN, 0.97, 4), "T")[1] == "T"
    assert [farm.name_of(each) for each in together] == [None, None]


def test_a_track_with_two_coats_is_not_named_by_a_late_read_or_a_restart(farm):
    farm.see(AXES[0])
    mixed = farm.visit(AXES[0])
    mixed.coat.strays = farm.visit(AXES[1]).coat.shots[:2]
    farm.end(mixed)
    farm.hear(farm.herd.read_tag(mixed.stay.track, "T", mixed.stay.end))
    farm.restart()
    farm.hear(farm.herd.catch_up(np.inf))
    assert farm.name_of(mixed) is None
