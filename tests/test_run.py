"""The main job, through the real command and the starter models, on simulated recordings."""

import csv
import io
import itertools
import json
import re
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from barnyard import coatprint, error_line, read_events, remux
from coatprint import pipeline, state
from coatprint.box import run_box
from coatprint.config import load_settings
from coatprint.supervision import Supervisor
from coatprint.times import parse_time
from foreign import variant
from servers import wait_for


def run(folder, clip, *more, events="events.jsonl"):
    path = getattr(clip, "path", clip)
    result = coatprint(
        "run", "--state", folder / "state", "--events", folder / events, "--camera", f"lane={path}", *more
    )
    return read_events(folder / events, "sighting"), result.stderr


@pytest.fixture(scope="module")
def two_days(tmp_path_factory, first_run, second_day):
    folder = shutil.copytree(first_run, tmp_path_factory.mktemp("farm"), dirs_exist_ok=True)
    (folder / "events").rename(folder / "day1.jsonl")
    run(folder, second_day, folder / "farm.toml", events="day2.jsonl")
    return folder


def by_cow(clip, sightings):
    assert len({clip.cow_of(sighting) for sighting in sightings}) == len(sightings)
    return {clip.cow_of(sighting): sighting for sighting in sightings}


def test_cows_enrol_themselves_and_are_named_the_next_night(two_days, first_day, second_day):
    first = by_cow(first_day, read_events(two_days / "day1.jsonl", "sighting"))
    second = by_cow(second_day, read_events(two_days / "day2.jsonl", "sighting"))
    assert {cow: sighting["status"] for cow, sighting in first.items()} == dict.fromkeys(range(4), "new")
    assert [second[cow]["status"] for cow in range(6)] == ["known"] * 4 + ["new", "unknown"]
    assert all(second[cow]["cow"] == first[cow]["cow"] for cow in range(4))


def test_events_keep_the_contract(two_days):
    events = read_events(two_days / "day1.jsonl") + read_events(two_days / "day2.jsonl")
    envelope = {"schema", "id", "type", "box", "time", "clock_ok"}
    named = {"camera", "track", "cow", "tag", "name", "confidence"}
    assert {event["type"]: set(event) - envelope for event in events} == {
        "identity": named | {"torso", "ended"},
        "sighting": named | {"stream", "seq", "start", "end", "final", "status", "path"},
        "cow": {"stream", "seq", "cow", "tag", "name", "retired"},
    }
    assert all(re.fullmatch(r"2026-08-1[45]T12:00:\d\d\.\d{3}Z", event["time"]) for event in events)
    assert len({event["id"] for event in events}) == len(events)
    assert len({(event["schema"], event["box"], event["clock_ok"]) for event in events}) == 1
    record = [event for event in events if "seq" in event]
    assert [event["seq"] for event in record] == list(range(1, len(record) + 1))
    assert [event["type"] for event in record[:2]] == ["cow", "sighting"]


def test_live_identities_are_timely_true_and_end(two_days, second_day):
    sightings = {each["track"]: each for each in read_events(two_days / "day2.jsonl", "sighting")}
    identities = sorted(read_events(two_days / "day2.jsonl", "identity"), key=lambda event: event["track"])
    for track, group in itertools.groupby(identities, lambda event: event["track"]):
        *live, last = group
        assert (last["ended"], last["cow"]) == (True, sightings[track]["cow"])
        assert {(event["ended"], event["cow"]) for event in live} <= {(False, None), (False, last["cow"])}
        times = [parse_time(event["time"]) - second_day.start for event in live]
        assert np.median(np.diff(times)) == pytest.approx(0.5, abs=0.11)
        assert {
            second_day.cow_at(time, event["torso"])
            for time, event in zip(times[1:-1], live[1:-1], strict=True)
        } == {second_day.cow_of(sightings[track])}
        if sightings[track]["status"] == "known":
            timed = list(zip(times, live, strict=True))
            whole = next(time for time, event in timed if 0.15 < event["torso"][0] < 0.85)
            assert next(time for time, event in timed if event["cow"]) - whole < 1.5


def test_the_same_recording_counts_once_even_as_a_copy(tmp_path, first_run, first_day):
    shutil.copytree(first_run, tmp_path, dirs_exist_ok=True)
    again, message = run(tmp_path, shutil.copy(first_day.path, tmp_path / "copy.mp4"), events="events")
    assert again == read_events(first_run / "events", "sighting")
    assert "analysed before" in message
    later, _ = run(tmp_path, first_day, "--start", "2026-09-01 06:00+02:00", events="events")
    assert [(each["status"], each["time"][:13]) for each in later[4:]] == [("known", "2026-09-01T04")] * 4


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_recording_resumes_with_each_cow_once(tmp_path, first_day, background, stop):
    file = tmp_path / "events.jsonl"
    box = background(
        "run", "--state", tmp_path / "state", "--events", file, "--camera", f"lane={first_day.path}"
    )
    wait_for(lambda: file.exists() and '"sighting"' in file.read_text(), "the first sighting")
    box.send_signal(stop)
    box.wait(30)
    sightings = list({each["id"]: each for each in run(tmp_path, first_day)[0]}.values())
    assert set(by_cow(first_day, sightings)) == {0, 1, 2, 3}
    assert all(each["path"][0][1] < 0.15 for each in sightings)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cut.mkv", {}),
        ("cut.mp4", {"movflags": "faststart"}),
        ("cut.mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_a_cut_off_recording_yields_the_cows_before_the_cut(tmp_path, first_day, name, options):
    whole = remux(first_day.path, str(tmp_path / name), options=options)
    (cut := tmp_path / name).write_bytes(cut.read_bytes()[: cut.stat().st_size * 6 // 10])
    sightings, messages = run(tmp_path, whole)
    assert [first_day.cow_of(each) for each in sightings if each["status"] == "new"][:2] == [0, 1]
    assert messages.count("cut off") == 1

    remux(first_day.path, whole, options=options)  # Copied again, and whole this time.
    assert set(by_cow(first_day, run(tmp_path, whole)[0])) == {0, 1, 2, 3}


def test_a_recording_without_a_time_is_marked_and_counts_once(tmp_path, short_day):
    undated = remux(short_day.path, tmp_path / "undated.ts")
    sightings, _ = run(tmp_path, undated)
    assert [each["clock_ok"] for each in sightings] == [False] * 2
    assert run(tmp_path, undated, "--start", "2026-08-14T12:00Z")[0] == sightings


def test_a_region_limits_what_is_reported(tmp_path, short_day):
    (tmp_path / "farm.toml").write_text("cameras.lane.region = [[0.3, 0], [0.8, 0], [0.8, 1], [0.3, 1]]")
    sightings, _ = run(tmp_path, short_day, tmp_path / "farm.toml")
    assert len(sightings) == 2
    assert all(0.28 < point[1] < 0.82 for each in sightings for point in each["path"])


def test_a_long_stay_is_cut_into_consecutive_parts(tmp_path, first_day, monkeypatch):
    monkeypatch.setattr(pipeline, "PART_SECONDS", 2)
    run_box(
        load_settings(sources={"lane": str(first_day.path)}, events=tmp_path / "events.jsonl"),
        Supervisor(),
    )
    sightings = read_events(tmp_path / "events.jsonl", "sighting")
    parts = [each for each in sightings if each["track"] == sightings[0]["track"]]
    assert [(each["final"], each["status"]) for each in parts] == [
        (False, "new"),
        (False, "known"),
        (True, "known"),
    ]
    assert [each["start"] for each in parts[1:]] == [each["end"] for each in parts[:-1]]


def test_another_embedder_recomputes_the_gallery_and_keeps_the_ids(tmp_path, first_run, second_day):
    bundle = variant(tmp_path / "bundle")
    shutil.copytree(first_run / "state", tmp_path / "state")
    sightings, messages = run(tmp_path, second_day, "--models", bundle)
    assert "recomputing" in messages
    assert {e["cow"] for e in sightings if e["status"] == "known"} == {
        e["cow"] for e in read_events(first_run / "events", "cow")
    }


def test_history_as_json_lines_and_csv(two_days):
    def history(*arguments):
        return coatprint("events", "--state", two_days / "state", *arguments).stdout

    record = [
        event for day in (1, 2) for event in read_events(two_days / f"day{day}.jsonl") if "seq" in event
    ]
    assert [json.loads(line) for line in history().splitlines()] == record
    assert [json.loads(line) for line in history("--after", 10).splitlines()] == record[10:]
    cow = record[0]["cow"]
    rows = list(csv.DictReader(io.StringIO(history("--format", "csv", "--cow", cow, "--type", "sighting"))))
    assert [(row["status"], row["cow_now"], row["tag"]) for row in rows] == [
        ("new", cow, ""),
        ("known", cow, ""),
    ]
    assert len(history("--camera", "lane", "--since", "2026-08-15T00:00Z").splitlines()) == 6
    assert len(history("--until", "2026-08-15T00:00Z").splitlines()) == 8
    assert "No cow" in error_line("events", "--state", two_days / "state", "--cow", "daisy")


def test_a_camera_name_is_no_formula_in_a_spreadsheet(short_day):
    coatprint("run", f"--camera=-1-1={short_day.path}")
    rows = csv.DictReader(io.StringIO(coatprint("events", "--format", "csv", "--type", "sighting").stdout))
    assert Counter(row["camera"] for row in rows) == {"'-1-1": 2}


def test_state_that_is_in_use_or_newer_is_refused_and_left_alone(tmp_path, first_day):
    arguments = (
        "run",
        "--state",
        tmp_path,
        "--camera",
        f"lane={first_day.path}",
        "--start",
        "2026-08-14T12:00Z",
    )
    with state.writing(tmp_path):
        assert "Another coatprint" in error_line(*arguments)
    with closing(sqlite3.connect(tmp_path / state.DATABASE)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer coatprint" in error_line(*arguments)
