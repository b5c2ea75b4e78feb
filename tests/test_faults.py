"""A live box under kills, hangs, a full disk and a wrong clock. `make soak` repeats them at full length."""

import itertools
import json
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from barnyard import coatprint
from coatprint import state
from coatprint.times import parse_time
from ledger import fill_disk, small_disk
from servers import StreamingCamera, wait_for


@pytest.fixture
def run(tmp_path, mediamtx, mosquitto, loops, running):
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    return ["run", "--box=barn", "--broker", mosquitto.url, f"--camera=lane={mediamtx.url('lane')}"]


def more(subscriber, pattern, count=1, test=bool):
    """Wait for so many further messages, and return them."""
    before = len(subscriber.on(pattern))

    def further():
        found = [each for each in subscriber.on(pattern)[before:] if test(each)]
        return found if len(found) >= count else None

    return wait_for(further, f"{count} more on {pattern}")


def stored(*options):
    return [json.loads(line) for line in coatprint("events", *options).stdout.splitlines()]


@pytest.mark.timeout(3600)
def test_kills_lose_no_stored_event(tmp_path, run, mosquitto, subscriber, background, soak):
    rng, folder = random.Random(0), tmp_path / "state"
    mosquitto.stop()  # It saves the subscriber's session.
    mosquitto.start()
    for kill in range(100 if soak else 3):
        box = background(*run, "--state", folder)
        if kill % 3 == 0:  # Right at the moment of writing.
            more(subscriber, "camera/lane/identity", test=lambda each: each["ended"])
            time.sleep(rng.uniform(0, 0.01))
        else:
            time.sleep(rng.uniform(0, 8 if soak else 3))
        if kill % 5 == 1:
            rng.choice([mosquitto.kill, mosquitto.stop])()
            time.sleep(rng.uniform(0, 2))
        assert box.poll() is None, box.log.read_text()
        box.kill()
        box.wait()
        if mosquitto.process.poll() is not None:
            mosquitto.start()
        with state.reading(folder) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert not database.execute("PRAGMA foreign_key_check").fetchall()
    box = background(*run, "--state", folder)
    more(subscriber, "camera/lane/identity")
    box.terminate()
    assert box.wait(20) == 0

    record = stored("--state", folder)
    assert [each["seq"] for each in record] == list(range(1, len(record) + 1))
    wait_for(
        lambda: {each["seq"] for each in subscriber.record()} == {e["seq"] for e in record}, "every event"
    )
    assert all(each == record[each["seq"] - 1] for each in subscriber.record())
    ended = {each["track"] for each in subscriber.on("camera/lane/identity") if each["ended"]}
    assert ended <= {each["track"] for each in record if each["type"] == "sighting"}
    print(f"{len(record)} events, heard {len(subscriber.record())} times.")


@pytest.mark.timeout(3600)
def test_sigterm_closes_open_tracks_also_when_the_camera_hangs(run, mediamtx, subscriber, background, soak):
    slowest = 0
    for attempt in range(50 if soak else 1):
        box = background(*run)
        (seen, *_) = more(subscriber, "camera/lane/identity", test=lambda each: not each["ended"])
        if attempt % 2 == 0:
            mediamtx.process.send_signal(signal.SIGSTOP)
        box.terminate()
        asked = time.monotonic()
        assert box.wait(20) == 0
        slowest = max(slowest, time.monotonic() - asked)
        mediamtx.process.send_signal(signal.SIGCONT)
        wait_for(lambda: not subscriber.on("status")[-1]["online"], "its goodbye")
        assert seen["track"] in {each["track"] for each in subscriber.on("camera/lane/sighting")}
    print(f"The slowest exit took {slowest:.1f} s.")
    assert slowest < 5 or not soak  # Only `make soak` has the machine to itself.


HANG = """
import ctypes, os
from coatprint import supervision
from coatprint.inference.detector import Detector
from coatprint.video import ffmpeg, live
supervision.HUNG_SECONDS, supervision._FEED_SECONDS, live.HUNG_SECONDS = 10, 0.1, 10
def hanging(*given, real={part}):
    while os.path.exists({trigger!r}):
        ctypes.{library}(None).sleep(100)
    return real(*given)
{part} = hanging
"""


@pytest.mark.parametrize(
    ("part", "library", "status", "told"),
    [
        ("ffmpeg.FfmpegDecoder._pictures", "CDLL", 1, "The decoder of camera lane hangs"),
        ("Detector.each", "PyDLL", -signal.SIGALRM, "in hanging"),  # That library holds the GIL.
    ],
    ids=["decoder", "runner"],
)
def test_a_hang_ends_the_process(tmp_path, run, subscriber, background, part, library, status, told):
    box = background(*run, first=HANG.format(part=part, library=library, trigger=str(tmp_path / "hang")))
    more(subscriber, "camera/lane/identity")
    (tmp_path / "hang").touch()
    assert box.wait(60) == status
    assert told in box.log.read_text()
    wait_for(lambda: not subscriber.on("status")[-1]["online"], "subscribers to hear of it")


def test_a_full_disk_stops_neither_naming_nor_publishing(tmp_path, run, subscriber, background):
    def named_sightings():
        return more(subscriber, "camera/lane/sighting", 2, lambda each: each["status"] == "known")

    with small_disk(tmp_path / "disk", 150) as (enter, disk):
        (tmp_path / "farm.toml").write_text(
            'state = "disk"\nevents = "disk/events.jsonl"\nfree_megabytes = 5'
        )
        run.insert(1, tmp_path / "farm.toml")
        box = background(*run, under=enter)
        more(subscriber, "herd/cow")
        fill_disk(disk)
        wait_for(lambda: subscriber.on("status")[-1]["storage"]["state"] == "low", "the warning")
        fill_disk(disk)
        named_sightings()
        box.terminate()
        assert box.wait(20) == 0

        filler, box = fill_disk(disk), background(*run, under=enter)
        named_sightings()
        filler.unlink()
        wait_for(lambda: subscriber.on("status")[-1]["storage"]["state"] == "ok", "the all-clear")
        more(subscriber, "camera/lane/sighting")
        box.terminate()
        assert box.wait(20) == 0
        wait_for(lambda: not subscriber.on("status")[-1]["online"], "its goodbye")
        storage = subscriber.on("status")[-1]["storage"]
        assert (storage["lost"]["sightings"], storage["lost"]["unsent"]) == (0, 0)
        everything = set(range(1, storage["last_seq"] + 1))
        written = map(json.loads, (disk / "events.jsonl").read_text().splitlines())
        assert {each["seq"] for each in subscriber.record()} == everything
        assert {each["seq"] for each in written if "seq" in each} == everything


FAIL_WRITES = """
import functools, os
from coatprint import state, storage
storage.RETRY_SECONDS = 0.5
class Failing(state.sqlite3.Connection):
    def execute(self, sql, *values):
        if os.path.exists({trigger!r}) and ("INTO events" in sql or "INTO facts" in sql):
            raise state.sqlite3.OperationalError("disk I/O error")
        return super().execute(sql, *values)
state.sqlite3.connect = functools.partial(state.sqlite3.connect, factory=Failing)
"""


def test_a_disk_that_takes_no_writes_costs_only_the_sightings_meanwhile(
    tmp_path, run, subscriber, background
):
    box = background(*run, first=FAIL_WRITES.format(trigger=str(tmp_path / "fail")))
    more(subscriber, "herd/cow")
    (tmp_path / "fail").touch()
    wait_for(lambda: subscriber.on("status")[-1]["storage"]["lost"]["sightings"] >= 2, "the loss")
    assert subscriber.on("status")[-1]["storage"]["state"] == "failing"
    more(subscriber, "camera/lane/identity", test=lambda each: each["cow"])
    (tmp_path / "fail").unlink()
    more(subscriber, "camera/lane/sighting")
    wait_for(lambda: subscriber.on("status")[-1]["storage"]["state"] == "ok", "the all-clear")
    box.terminate()
    assert box.wait(20) == 0
    record = stored()
    assert [each["seq"] for each in record] == list(range(1, len(record) + 1))
    heard_of = {each["cow"] for each in subscriber.on("camera/lane/identity")} - {None}
    assert heard_of <= {each["cow"] for each in record if each["type"] == "cow"}


WRONG_CLOCK = """
import pathlib, time
time.time = lambda real=time.time: real() + float(pathlib.Path({path!r}).read_text())
"""


def test_a_clock_that_starts_in_1970_and_steps_both_ways_breaks_nothing(
    tmp_path, run, subscriber, background
):
    def set_clock(error):
        (tmp_path / "next").write_text(str(error))
        (tmp_path / "next").replace(tmp_path / "error")

    def step_with_a_cow_in_view(error):
        (seen, *_) = more(subscriber, "camera/lane/identity", test=lambda each: each["torso"][0] < 0.5)
        set_clock(error)
        sighting = more(subscriber, "camera/lane/sighting", test=lambda each: each["track"] == seen["track"])[
            0
        ]
        assert abs(parse_time(sighting["end"]) - time.time() - error) < 60
        assert sighting["clock_ok"] == (error > -1e9)
        assert sighting["path"][-1][1] > 0.75  # Her track went on to the end.

    set_clock(3600)
    for errors in ((-86_400 * 30,), (0, 100 - time.time())):
        box = background(*run, first=WRONG_CLOCK.format(path=str(tmp_path / "error")))
        for error in errors:
            step_with_a_cow_in_view(error)
        box.terminate()
        assert box.wait(20) == 0
        set_clock(100 - time.time())

    for each in stored("--type", "sighting"):
        assert (
            0
            < parse_time(each["end"]) - parse_time(each["start"])
            == pytest.approx(each["path"][-1][0], abs=0.01)
        )
    assert len(stored("--type", "cow")) <= 2
    with closing(sqlite3.connect(tmp_path / "default-state/coatprint" / state.DATABASE)) as database:
        ends = [end for (end,) in database.execute("SELECT end FROM sightings ORDER BY rowid")]
    assert all(after > before - 10 for before, after in itertools.pairwise(ends))
