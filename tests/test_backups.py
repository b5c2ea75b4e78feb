"""Backing up, restoring on a new box, and a damaged database."""

import json
import shutil
from types import SimpleNamespace

import pytest

from barnyard import coatprint, error_line, read_events
from coatprint import backups, state
from coatprint.config import Settings
from coatprint.messaging.outbox import Outbox
from ledger import Ledger


@pytest.fixture
def folder(four_cows):
    return four_cows


def record(folder):
    return [json.loads(line) for line in coatprint("events", "--state", folder).stdout.splitlines()]


def ruin(folder, table):
    with state.reading(folder) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (table,)).fetchone()
    with (folder / state.DATABASE).open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"ruined" * 600)
    return (folder / state.DATABASE).read_bytes()


def test_a_restored_herd_is_known_on_a_new_box_under_a_new_stream(tmp_path, folder, second_day):
    before, new = record(folder), tmp_path / "new"
    with state.writing(folder):  # As while the box runs.
        coatprint("backup", "--state", folder, "--out", tmp_path / "copy")
        assert "Another coatprint" in error_line("restore", tmp_path / "copy", "--state", folder)
    assert "the 4 cows" in coatprint("restore", tmp_path / "copy", "--state", new).stdout
    coatprint("run", "--state", new, "--camera", f"lane={second_day.path}", "--events", tmp_path / "heard")
    after = record(new)
    assert [each | {"stream": ""} for each in after[: len(before)]] == [
        each | {"stream": ""} for each in before
    ]
    assert [each["seq"] for each in after] == list(range(1, len(after) + 1))
    assert (
        len({each["stream"] for each in after} - {before[0]["stream"]})
        == len({e["stream"] for e in after})
        == 1
    )
    known = {each["cow"] for each in read_events(tmp_path / "heard", "sighting") if each["status"] == "known"}
    assert known == {each["cow"] for each in before}

    coatprint("restore", tmp_path / "copy", "--state", new)
    assert record(next(new.glob("replaced-*"))) == after
    assert record(new)[0]["stream"] != after[0]["stream"]


def test_old_backups_go_only_when_a_whole_one_has_come(tmp_path, folder):
    (folder / "backups" / ".copying-killed").mkdir(parents=True)
    for _ in range(3):
        coatprint("backup", "--state", folder)
    kept = sorted((folder / "backups").iterdir())
    assert [each.name[:12] for each in kept] == ["backup-00002", "backup-00003"]
    (tmp_path / "farm.toml").write_text("free_megabytes = 1e12")
    assert "too little room" in error_line("backup", "--state", folder, "--config", tmp_path / "farm.toml")
    ruin(folder, "crops")
    assert "damaged" in error_line("backup", "--state", folder)
    assert sorted((folder / "backups").iterdir()) == kept
    assert "damaged" in error_line("restore", folder, "--state", tmp_path / "new")
    assert not (tmp_path / "new" / state.DATABASE).exists()


@pytest.mark.parametrize(("table", "copies"), [("looks", 0), ("crops", 2), (None, 1)])
def test_a_damaged_database_is_set_aside_and_the_box_goes_on(
    folder, short_day, mosquitto, subscriber, table, copies
):
    before = record(folder)
    for _ in range(copies):
        coatprint("backup", "--state", folder)
    if copies == 2:
        ruin(max((folder / "backups").iterdir()), "crops")
    ruined = ruin(folder, table) if table else b"ruined" * 999
    (folder / state.DATABASE).write_bytes(ruined)
    run = ("run", "--state", folder, "--camera", f"lane={short_day.path}")
    assert "was moved to" in coatprint(*run, status=1).stderr.splitlines()[-1]
    (aside,) = folder.glob("damaged-*")
    assert b"ruined" * 600 in (aside / state.DATABASE).read_bytes()

    coatprint(*run, "--broker", mosquitto.url)
    after, status = record(folder), subscriber.on("status")[0]
    assert ({each["cow"] for each in before} <= {each["cow"] for each in after}) == bool(copies)
    assert (status["damaged"], status["box"]) == ([aside.name], before[0]["box"])
    assert status["stream"] == after[0]["stream"] != before[0]["stream"]


def test_a_backup_of_a_busy_box_is_whole(tmp_path, database, background):
    ledger = Ledger(database, tmp_path / "state")
    backup = background("backup", "--state", tmp_path / "state", "--out", tmp_path / "copy")
    while backup.poll() is None:
        ledger.fill(3)
    with state.writing(tmp_path / "copy") as copy:
        (sightings,) = copy.execute("SELECT count(*) FROM sightings").fetchone()
        assert 5 < Outbox(copy).last_seq() == sightings + 5


def flip(folder, text, which):
    """Change one letter of the first or the last place where a text is stored."""
    content = (folder / state.DATABASE).read_bytes()
    at = (content.index if which == "first" else content.rindex)(text.encode())
    (folder / state.DATABASE).write_bytes(content[:at] + b"!" + content[at + 1 :])


def test_damage_inside_an_event_or_an_index_is_found(folder, short_day, mosquitto):
    flip(folder, '"type":"sighting"', "first")
    assert "damaged" in error_line("backup", "--state", folder)
    run = ("run", "--state", folder, "--camera", f"lane={short_day.path}", "--broker", mosquitto.url)
    assert "was moved to" in coatprint(*run, status=1).stderr
    coatprint(*run)
    flip(folder, record(folder)[-1]["id"], "last")
    assert "damaged" in error_line("backup", "--state", folder)


def test_recovery_passes_over_an_empty_backup_and_needs_no_room(folder, monkeypatch):
    before, settings = record(folder), Settings(state=folder)
    older, newer = (backups.back_up(settings, None) for _ in range(2))
    (newer / state.DATABASE).write_bytes(b"")
    backups.set_aside(folder, "damaged")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    backups.recover(settings)
    assert (record(folder), older.exists()) == (before, False)


def test_a_new_herd_does_not_push_out_the_backups_of_the_old_one(tmp_path, folder):
    old = backups.back_up(Settings(state=folder, backups=tmp_path / "usb"), None)
    with state.writing(tmp_path / "new"):
        made = [
            backups.back_up(Settings(state=tmp_path / "new", backups=tmp_path / "usb"), None)
            for _ in range(3)
        ]
    assert sorted((tmp_path / "usb").iterdir()) == [old, *made[1:]]
