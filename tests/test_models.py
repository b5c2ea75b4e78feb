"""`coatprint models`: changing models on a box that is stopped, running or killed."""

import functools
import itertools
import json
import os
import shutil
import signal
import socket
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from barnyard import BIN, coatprint, error_line, read_events
from coatprint import state
from coatprint.benchmark import film_busy_lane
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.models import shelf
from foreign import blind_detector, reseal, variant
from servers import StreamingCamera, wait_for

SAME_FOR_ALL = "Add(vectors, huge)"


@pytest.fixture
def farm(four_cows):
    return four_cows


@pytest.fixture(scope="module")
def mirrored(tmp_path_factory):
    return variant(tmp_path_factory.mktemp("bundles") / "mirrored")


def listed(*arguments):
    rows = map(json.loads, coatprint("models", "list", "--json", *arguments).stdout.splitlines())
    return [(row["status"], row["source"]) for row in rows]


def stored(folder):
    with state.reading(folder) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        rows = database.execute("SELECT gallery_of, vector FROM looks WHERE gallery_of NOT NULL ORDER BY id")
        return {cow: np.frombuffer(vector, "<f4") for cow, vector in rows}


def is_reversed(before, after):
    """Every cow must have kept her id, and all her vectors must be one embedder's."""
    assert list(before) == list(after)
    (answer,) = {(before[cow] @ after[cow][::-1] > 0.95, before[cow] @ after[cow] > 0.95) for cow in before}
    assert sum(answer) == 1
    return answer[0]


def test_install_keeps_every_id_and_rollback_returns(tmp_path, farm, second_day):
    before, bundle = stored(farm), variant(tmp_path / "new model")
    assert "is active" in coatprint("models", "install", bundle).stdout
    shutil.rmtree(bundle)  # The state has its own copy.
    assert is_reversed(before, stored(farm))
    assert listed() == [("active", "new model"), ("earlier", "starter")]

    messages = coatprint("run", "--camera", f"lane={second_day.path}", "--events", tmp_path / "events").stderr
    assert "recomputing" not in messages
    known = {
        each["cow"] for each in read_events(tmp_path / "events", "sighting") if each["status"] == "known"
    }
    assert known == set(before)

    before = stored(farm)
    coatprint("models", "rollback")
    assert is_reversed(before, stored(farm))
    assert listed() == [("rolled back", "new model"), ("active", "starter")]
    assert "nothing to roll back" in error_line("models", "rollback")


def test_embed_uses_the_installed_model_unless_told_otherwise(tmp_path, mirrored):
    (tmp_path / "crop.pgm").write_bytes(b"P5 16 16 255\n" + bytes(range(256)))
    coatprint("models", "install", mirrored)
    for name, more in (("installed", ()), ("named", ("--models", STARTER))):
        assert (
            "Device: CPU" in coatprint("embed", "--out", tmp_path / name, *more, tmp_path / "crop.pgm").stderr
        )
    assert np.load(tmp_path / "installed") == pytest.approx(np.load(tmp_path / "named")[:, ::-1], abs=1e-5)


@pytest.mark.parametrize("make", [lambda folder: variant(folder, SAME_FOR_ALL), blind_detector])
def test_a_worse_model_needs_force(tmp_path, farm, make):
    before, bundle = stored(farm), make(tmp_path / "worse")
    assert "--force" in coatprint("models", "install", bundle, status=1).stderr.splitlines()[-1]
    assert not is_reversed(before, stored(farm))
    assert not list(farm.glob("models/bundle-*"))
    coatprint("models", "install", bundle, "--force")
    assert list(stored(farm)) == list(before)
    assert listed()[0] == ("active", "worse")


def cut(path):
    path.write_bytes(path.read_bytes()[:1000])


DAMAGE = {
    "checksum": lambda folder: cut(folder / "embedder.onnx"),
    "cannot be loaded": lambda folder: (cut(folder / "embedder.onnx"), reseal(folder)),
    "does not reproduce": lambda folder: (shutil.copy(STARTER / "embedder.onnx", folder), reseal(folder)),
    "inputs and outputs": lambda folder: (cut(folder / "embedder.reference.npz"), reseal(folder)),
    "strangers.npy is damaged": lambda folder: (np.save(folder / "strangers.npy", np.eye(9)), reseal(folder)),
    "does not fit": lambda folder: reseal(folder, embedder={"colour": "bgr"}),
    "newer format": lambda folder: (folder / "manifest.json").write_text('{"format": 2, "novel": 1}'),
    "no manifest.json": shutil.rmtree,
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_bundle_is_refused_even_with_force(tmp_path, farm, mirrored, cause):
    before = stored(farm)
    DAMAGE[cause](bundle := shutil.copytree(mirrored, tmp_path / "bad"))
    assert cause in error_line("models", "install", bundle, "--force")
    assert not is_reversed(before, stored(farm))


def test_an_installed_model_that_rots_can_be_mended_or_rolled_back(tmp_path, farm, mirrored, short_day):
    coatprint("models", "install", mirrored)
    for remedy in (("install", mirrored), ("rollback",)):
        if remedy == ("rollback",):  # The install before this one has the same embedder.
            coatprint("models", "install", blind_detector(tmp_path / "detector"), "--force")
        cut(next(farm.glob("models/*/embedder.onnx")))
        assert "models rollback" in error_line("run", "--camera", f"lane={short_day.path}")
        coatprint("models", *remedy)
        coatprint("run", "--camera", f"lane={short_day.path}")
    assert [status for status, _ in listed()] == ["rolled back", "rolled back", "active"]


def test_roles_change_apart_and_old_bundles_are_cleared(tmp_path, mirrored):
    farm = tmp_path / "default-state" / "coatprint"
    detector = blind_detector(tmp_path / "detector")
    coatprint("models", "install", mirrored)
    for score in range(7):
        coatprint("models", "install", reseal(detector, detector={"sure_score": 0.4 + score / 100}))
    active = shelf.active_in(farm)
    assert shelf.stored_bundle(farm, active.detector).manifest.detector.sure_score == pytest.approx(0.46)
    assert shelf.stored_bundle(farm, active.embedder).manifest.detector is None
    assert len(list(farm.glob("models/bundle-*"))) == shelf.KEPT_INSTALLS + 1


@pytest.mark.parametrize("version", range(1, len(state.MIGRATIONS)))
def test_a_state_of_an_earlier_schema_opens_whole(tmp_path, farm, mirrored, short_day, version):
    before = stored(farm)
    (farm / state.DATABASE).rename(tmp_path / "newest")
    with closing(sqlite3.connect(farm / state.DATABASE)) as database:
        database.executescript("".join(state.MIGRATIONS[:version]) + f"PRAGMA user_version = {version};")
        database.execute("ATTACH ? AS newest", (str(tmp_path / "newest"),))
        for (table,) in database.execute(
            "SELECT name FROM main.sqlite_master WHERE type = 'table'"
        ).fetchall():
            columns = ", ".join(row[1] for row in database.execute(f"PRAGMA main.table_info({table})"))
            if table != "sqlite_sequence":
                database.execute(f"INSERT INTO main.{table} SELECT {columns} FROM newest.{table}")
        database.commit()
    assert listed() == [("active", "starter")]
    coatprint("models", "install", mirrored)
    assert is_reversed(before, stored(farm))
    coatprint("run", "--camera", f"lane={short_day.path}", "--events", tmp_path / "events")
    known, new = read_events(tmp_path / "events", "sighting")[-2:]
    assert (known["cow"], new["status"]) == (list(before)[1], "new")


def test_a_backup_holds_the_herd_and_its_models(tmp_path, farm, mirrored):
    coatprint("models", "install", mirrored)
    with state.writing(farm):  # As while the box runs.
        coatprint("backup", "--out", tmp_path / "copy")
    assert not is_reversed(stored(farm), stored(tmp_path / "copy"))
    coatprint("models", "rollback", "--state", tmp_path / "copy")
    assert listed() == [("active", "mirrored"), ("earlier", "starter")]
    assert "is not empty" in error_line("backup", "--out", tmp_path / "copy")


FROZEN_AT_EACH_WRITE = """
import os, signal
from coatprint import state

def trace(statement):
    if not statement.startswith(("SELECT", "PRAGMA")):
        os.kill(os.getpid(), signal.SIGSTOP)

connect = state.connect
state.connect = lambda folder: (database := connect(folder), database.set_trace_callback(trace))[0]
"""


def test_a_kill_at_any_write_leaves_the_old_state_or_the_new(tmp_path, farm, mirrored, background):
    def writes_of_an_install():
        """Its process is frozen before each, so its files are what a kill would leave."""
        install = background("models", "install", mirrored, first=FROZEN_AT_EACH_WRITE)
        while os.WIFSTOPPED(os.waitpid(install.pid, os.WUNTRACED)[1]):
            yield install
            install.send_signal(signal.SIGCONT)

    def is_new(folder):
        is_active = shelf.active_in(folder).source == "mirrored"
        assert is_reversed(before, stored(folder)) == is_active
        return is_active

    before = stored(farm)
    killed = next(itertools.islice(writes_of_an_install(), 5, None))
    killed.kill()
    assert (killed.wait(), is_new(farm)) == (-signal.SIGKILL, False)
    left = [
        is_new(shutil.copytree(farm, tmp_path / str(write), ignore=shutil.ignore_patterns("*.onnx")))
        for write, _ in enumerate(writes_of_an_install())
    ]
    assert 8 < left.count(False) < 19
    assert is_new(farm)


def test_a_running_box_switches_without_dropping_its_camera(
    tmp_path, mirrored, mediamtx, mosquitto, subscriber, loops, running, background
):
    farm = ("--state", tmp_path / ("a long path " * 12))  # Longer than a socket's may be.
    running(StreamingCamera(mediamtx, "lane", loops["libx264"]))
    box = background("run", *farm, "--broker", mosquitto.url, "--camera", f"lane={mediamtx.url('lane')}")

    def both_are_named_again():
        start = len(subscriber.on("camera/lane/sighting"))

        def named():
            return {
                each["cow"]
                for each in subscriber.on("camera/lane/sighting")[start:]
                if each["status"] == "known"
            }

        return wait_for(lambda: len(named()) == 2 and named(), "two names")

    cows = both_are_named_again()
    assert (farm[1] / "control.sock").stat().st_mode & 0o777 == 0o600
    assert (
        "--force"
        in coatprint("models", "install", variant(tmp_path / "bad", SAME_FOR_ALL), *farm, status=1).stderr
    )
    assert "stored sightings" in coatprint("models", "install", mirrored, *farm).stderr
    assert both_are_named_again() == cows
    coatprint("models", "rollback", *farm)
    assert both_are_named_again() == cows

    box.send_signal(signal.SIGTERM)
    assert box.wait(20) == 0
    assert {each["cow"] for each in subscriber.on("herd/cow")} == cows
    assert "offline" not in [each["state"] for each in subscriber.on("camera/lane/status")]


def test_a_box_outlives_bad_requests_and_says_when_an_install_would_not_count(
    tmp_path, farm, mirrored, mediamtx, mosquitto, background, monkeypatch
):
    box = background("run", "--models", STARTER, "--broker", mosquitto.url, f"--camera=a={mediamtx.url('a')}")
    wait_for((farm / "control.sock").exists, "the socket")
    monkeypatch.chdir(farm)
    for request in (b"", b"\xff nonsense\n", b'{"bundle": "../.."}\n', b'{"bundle": "bundle-00"}\n'):
        with socket.socket(socket.AF_UNIX) as connection:
            wait_for(lambda: connection.connect_ex("control.sock") == 0, "the box to listen")
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            assert "error" in json.loads(connection.makefile().readline())
    assert "would have no effect" in error_line("models", "install", mirrored)
    assert box.poll() is None
    box.kill()
    box.wait()
    coatprint("models", "install", mirrored)  # The socket that it left is no obstacle.


def test_bench_times_every_stage(short_day, monkeypatch):
    monkeypatch.setattr("coatprint.cli.bench.film_busy_lane", functools.partial(film_busy_lane, cows=1))
    report = json.loads(coatprint("bench", "--json", "--height", 180).stdout)
    assert list(report["stages"]) == ["decode", "scale", "detect", "track", "crop", "embed", "name"]
    assert all(stage["ms_each"] > 0 < stage["each_second"] <= 6 for stage in report["stages"].values())
    assert report["cameras"] == pytest.approx(0.5 * report["times_real_time"], abs=1.1)
    assert "This box can carry" in coatprint("bench", "--video", short_day.path).stdout
    assert "is not a video" in error_line("bench", "--video", BIN / "coatprint")


def test_a_model_that_names_more_strangers_needs_force(tmp_path, farm):
    calibration = Bundle.open(STARTER).manifest.embedder.calibration.model_dump() | {"even_odds": -2}
    loose = reseal(shutil.copytree(STARTER, tmp_path / "loose"), embedder={"calibration": calibration})
    assert "no other cow's name" in coatprint("models", "install", loose, status=1).stderr.splitlines()[-1]


def test_rotten_crops_cost_only_their_own_look(farm, mirrored):
    with closing(sqlite3.connect(farm / state.DATABASE)) as database, database:
        database.execute("UPDATE crops SET jpeg = x'0000' WHERE look = 1 OR rowid % 4 = 0")
    before = dict(list(stored(farm).items())[1:])
    assert f"active in {farm}" in coatprint("models", "install", mirrored).stdout
    assert is_reversed(before, stored(farm))


def test_a_box_that_is_stopped_during_an_install_exits_cleanly_and_unchanged(
    farm, mirrored, mediamtx, mosquitto, background
):
    with closing(sqlite3.connect(farm / state.DATABASE)) as database, database:
        for _ in range(8):  # Enough crops to be at work for a while.
            database.execute("INSERT INTO crops SELECT * FROM crops")
    box = background("run", "--broker", mosquitto.url, f"--camera=a={mediamtx.url('a')}")
    wait_for((farm / "control.sock").exists, "the socket")
    install = background("models", "install", mirrored)
    wait_for(lambda: list(farm.glob("models/*/manifest.json")), "the copy")
    time.sleep(1.5)
    box.send_signal(signal.SIGTERM)
    assert (box.wait(60), install.wait(60)) == (0, 1)
    assert listed() == [("active", "starter")]
