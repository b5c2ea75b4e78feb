"""Budgets, the floor of free disk, and the outbox's rules."""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnyard import coatprint
from coatprint import state, storage
from coatprint.herd import store
from coatprint.messaging import delivery, events
from coatprint.messaging.delivery import Delivery, Progress
from coatprint.messaging.events_file import EventsFile
from coatprint.messaging.outbox import Outbox
from coatprint.tracking.coat import Shot
from ledger import Ledger
from pasture import AXES, CROP


def seqs(ledger):
    return [each.seq for each in ledger.outbox.after(0)]


def size(database):
    return database.execute("PRAGMA page_count").fetchone()[0] * 4096


def test_history_keeps_to_its_budget_and_keeps_what_the_herd_rests_on(tmp_path, database):
    ledger = Ledger(database, tmp_path / "state", history_megabytes=4)
    with database:
        ledger.store.add_cow("dry", 0)
        away, pictured = ledger.sight("dry", 1.7e9), ledger.sight(next(ledger.cows), 1.7e9 + 60)
        ledger.store.add_look(pictured, AXES[0], [Shot(0, CROP, AXES[0])], True)
    first = ledger.fill(1)[0]
    ledger.herd.tags.add_read(first.track, "1", first.end)
    sizes = []
    for _ in range(4):
        ledger.fill(2500, sent=True)
        ledger.storage.prepare()
        sizes.append(size(database))
    status = ledger.storage.status
    assert max(sizes) < 5.5e6
    assert seqs(ledger) == [1, 2, 3, 4, 5, *range(status.first_seq, status.last_seq + 1)]
    assert (status.lost.history, status.lost.unsent) == (status.first_seq - 6, 0)
    kept = {each for (each,) in database.execute("SELECT id FROM sightings")}
    assert ({away.id, pictured.id} <= kept, first.id in kept, ledger.count("reads")) == (True, False, 0)
    assert len(kept) == max(store.RELOADED, ledger.count("events") - 5) + 2


def test_a_full_outbox_drops_its_oldest_and_counts_them_across_restarts(tmp_path, database):
    ledger = Ledger(database, tmp_path / "state", outbox_megabytes=1)
    ledger.fill(100, sent=True)
    ledger.fill(2000)
    ledger.storage.prepare()
    status = Ledger(database, tmp_path / "state").storage.status
    assert seqs(ledger) == [*range(1, 106), *range(status.first_seq, 2106)]
    assert 1200 < status.lost.unsent == status.first_seq - 106 < 1500


def test_pictures_go_first_then_history_and_unsent_events_last(tmp_path, database, monkeypatch):
    monkeypatch.setattr(storage, "RESERVE_BYTES", 4_000_000)
    monkeypatch.setattr(storage, "LEAST_HISTORY", 1_000_000)
    disk = SimpleNamespace(size=10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=disk.size - size(database)))
    ledger = Ledger(database, tmp_path / "state", is_live=True, free_megabytes=50)
    with database:
        for stay in ledger.fill(100):
            ledger.store.add_look(stay, AXES[0], [Shot(0, CROP, AXES[0])], True)
        ledger.herd.register.learn(ledger.store.cows()[0], ledger.store.latest(1)[0].look)
        for clip in range(3):
            database.execute("INSERT INTO clips VALUES (?, 'lane', 'cows', 0, 0.2, 0.2, 1000000)", (clip,))
            database.execute("INSERT INTO frames VALUES (?, 0, zeroblob(1000000))", (clip,))
    ledger.fill(3000, sent=True)
    ledger.storage.prepare()
    assert (ledger.storage.status.state, ledger.storage.status.lost) == ("ok", events.Losses())

    disk.size, firsts = size(database) + 49_500_000, {}
    for step in range(16):
        ledger.storage.prepare()
        lost = ledger.storage.status.lost.model_dump()
        firsts = {kind: step for kind, count in lost.items() if count} | firsts
        disk.size = size(database) + (49_500_000 if step < 1 else 45_000_000 if step < 6 else 0)
        ledger.fill(1000)
    assert firsts["frames"] < firsts["crops"] <= firsts["history"] < 6 < firsts["unsent"]
    assert (ledger.storage.status.state, ledger.clips.has_room, ledger.count("looks")) == ("low", False, 1)

    disk.size = 10**9
    ledger.storage.prepare()
    assert (ledger.storage.status.state, ledger.clips.has_room) == ("ok", True)


def test_a_record_that_grows_down_to_the_floor_says_so(tmp_path, database, monkeypatch):
    monkeypatch.setattr(storage, "RESERVE_BYTES", 4_000_000)
    monkeypatch.setattr(storage, "LEAST_HISTORY", 1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=60_000_000 - size(database)))
    ledger = Ledger(database, tmp_path / "state", is_live=True, free_megabytes=50)
    while not ledger.storage.status.lost.history:
        ledger.fill(500, sent=True)
        ledger.storage.prepare()
    assert (ledger.storage.status.state, ledger.storage.status.free_megabytes >= 50) == ("low", True)


@pytest.mark.parametrize("version", [1, 4])
def test_an_earlier_state_keeps_its_record(tmp_path, version):
    event = events.Cow(box="barn", time=1.8e9, clock_ok=True, cow="c1", stream="s", seq=1)
    with closing(sqlite3.connect(tmp_path / state.DATABASE)) as database:
        database.execute("PRAGMA auto_vacuum = FULL")
        database.executescript(f"{''.join(state.MIGRATIONS[:version])} PRAGMA user_version = {version}")
        with database:
            database.execute("INSERT INTO cows (id, enrolled) VALUES ('c1', 0)")
            database.execute("INSERT INTO facts VALUES ('stream', 's')")
            database.execute("INSERT INTO events VALUES (1, 'herd/cow', ?)", (event.payload(),))
    listed = coatprint("events", "--state", tmp_path, "--cow", "c1", "--since", "2027-01-01").stdout
    assert listed == f"{event.payload()}\n"
    with state.writing(tmp_path) as database, database:
        (outbox := Outbox(database)).append(event)
        assert outbox.bytes_between(0, 1) == pytest.approx(outbox.bytes_between(1, 2), rel=0.2) != 0
        assert database.execute("PRAGMA auto_vacuum").fetchone() == (2,)


def test_the_events_file_mends_a_line_that_was_cut(tmp_path):
    (path := tmp_path / "events.jsonl").write_text('{"seq": 1}\n{"se')
    with closing(EventsFile(path)) as file:
        file.write('{"seq": 2}')
    assert path.read_text().splitlines() == ['{"seq": 1}', '{"se', '{"seq": 2}']


ACTIONS = ["emit", "emit", "answer", "answer", "refuse", "wait", "replay", "cut", "kill box", "kill broker"]


@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(1, 150)), max_size=40))
def test_every_event_arrives_whatever_fails_when(actions):
    """The broker saves each minute, and a killed one forgets the rest. It is killed once at most."""
    now, ids, flying, taken, saved = 0, itertools.count(), [], [], []
    with closing(sqlite3.connect(":memory:")) as database, pytest.MonkeyPatch.context() as patch:
        patch.setattr(delivery, "time", SimpleNamespace(monotonic=lambda: now))
        database.executescript("".join(state.MIGRATIONS))
        outbox, progress = Outbox(database), Progress(0)

        def connect():
            flying.clear()
            progress.reconnect()
            return Delivery(
                outbox,
                lambda _, text, __: (flying.append((next(ids), text)), flying[-1][0])[1],
                progress.safe,
            )

        sending, may_kill = connect(), True
        for action, amount in [*actions, *[("wait", 20), ("answer", 100)] * 70]:
            if action == "emit":
                for _ in range(amount):
                    outbox.append(events.Cow(box="barn", time=0, clock_ok=False, cow="c1"))
            elif action in ("answer", "refuse"):
                for message, payload in flying[:amount]:
                    taken += [json.loads(payload)] * (action == "answer")
                    sending.answered(message, None if action == "answer" else "Not authorized")
                del flying[:amount]
            elif action == "wait":
                saved = taken.copy() if (now + amount) // 60 > now // 60 else saved
                now += amount
            elif action == "replay":
                sending.ask_replay(amount)
            else:
                # Only what was sent twice within a minute can be lost, which takes two failures in a row.
                if action == "kill broker" and may_kill:
                    taken = saved.copy()
                may_kill = False
                progress = Progress(progress.safe) if action == "kill box" else progress
                sending = connect()
            progress.advance(sending.acknowledged)
            sending.send_more({})
            assert len(flying) <= delivery.WINDOW
        assert {each["seq"] for each in taken} == set(range(1, outbox.last_seq() + 1))
        assert len({(each["seq"], each["id"]) for each in taken}) == outbox.last_seq() == progress.safe
