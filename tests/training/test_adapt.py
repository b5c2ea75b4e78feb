"""`coatprint-train adapt` and `label`, and the teacher."""

import itertools
import json
import shutil
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
from farms import metrics, seen_by_a_box, train

from barnyard import DAY, DAY_1, coatprint
from coatprint import clips, state
from coatprint.config import Settings
from coatprint.frame import Frame
from coatprint.inference.bundle import Bundle
from coatprint.models import shelf
from coatprint.models.loading import load_models
from coatprint.tracking.geometry import Detection, Torso, turn
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording
from coatprint_export.exporting import export
from coatprint_training import cli, trainer
from coatprint_training.adapt import adapting, batches, detector, embedder
from coatprint_training.adapt.sample import take_sample
from coatprint_training.data.annotations import read_frames
from coatprint_training.data.frames import Label
from coatprint_training.detector import loss
from coatprint_training.teacher.labelling import Labeller
from foreign import variant

COWS = 12
BRIEF = ("--minutes=0.01", "--only=embedder")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return seen_by_a_box(tmp_path_factory.mktemp("box"), COWS)


@pytest.fixture
def box(tmp_path, stored, monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)  # It would last for all later tests.
    monkeypatch.setattr(embedder, "BATCH", 16)
    return shutil.copytree(stored, tmp_path / "default-state" / "coatprint")


@pytest.fixture
def lenient(monkeypatch):
    """A few steps make no model better, so any is taken for better."""
    monkeypatch.setattr(embedder, "MIN_GAIN", -9)


def dump(folder):
    with state.reading(folder) as database:
        return list(database.iterdump())


def cows_of(folder):
    with state.reading(folder) as database:
        return {cow for (cow,) in database.execute("SELECT id FROM cows")}


def test_batches_pair_only_what_is_known_and_never_show_a_held_out_track(tmp_path, stored):
    with state.reading(stored) as database:
        sample = take_sample(database)
        days = dict(database.execute("SELECT visit, start > ? FROM sightings", (DAY_1 + DAY,)))
    day = np.array([days[visit] for visit in sorted(days)])
    assert sample.apart.any()
    assert not sample.apart[day[:, None] != day].any()  # On another day she may be the same cow.
    assert 0 < sample.held_out.sum() < len(sample) / 2
    assert not set(sample.visit[sample.held_out]) & set(sample.visit[~sample.held_out])

    sample.crops[:] = 255 * np.repeat(sample.held_out, np.diff(sample.first))[:, None, None]
    sample.save(tmp_path)
    fed = load_models(Settings(), shelf.Install()).embedder.spec
    crops, pairs = next(
        batches.Batches(tmp_path, np.flatnonzero(~sample.held_out), 64, fed)(
            np.random.default_rng(0), range(1)
        )
    )
    assert np.median(crops[:64], axis=(1, 2, 3)).max() < 50
    assert set(pairs[:64, :64].ravel()) == {batches.SAME, batches.UNKNOWN, batches.DIFFERENT}
    assert (pairs == pairs.T).all()


def test_an_adaptation_outlives_a_stop_and_a_failed_install_and_can_be_rolled_back(
    box, lenient, monkeypatch, capsys
):
    def interrupt(*_):
        raise KeyboardInterrupt

    before, ids = dump(box), cows_of(box)
    with monkeypatch.context() as patch:
        patch.setattr(embedder, "load_model", interrupt)
        assert cli.main(["adapt", *BRIEF]) != 0
    assert dump(box) == before
    monkeypatch.setattr(trainer._Step, "__call__", interrupt)  # Its steps have all been taken.
    with shelf.changing(box):
        assert cli.main(["adapt", *BRIEF]) == 1
    monkeypatch.setattr(embedder, "_train", None)  # Its run has finished.
    train("adapt", *BRIEF)
    assert "adapted is active" in capsys.readouterr().out
    spec = shelf.stored_bundle(box, shelf.active_in(box).embedder).manifest.embedder
    assert spec.is_adapted
    assert shelf.active_in(box).calibration == spec.calibration
    assert cows_of(box) >= ids
    assert sorted(path.name for path in (box / "adapt").iterdir() if path.name != "lock") == ["embedder.html"]
    coatprint("models", "rollback")
    assert shelf.active_in(box) == shelf.Install()


def test_a_backup_is_adapted_elsewhere_and_the_bundle_brought_home(tmp_path, box, lenient):
    coatprint("backup", "--out", tmp_path / "copy")
    train("adapt", *BRIEF, "--state", tmp_path / "copy", "--out", tmp_path / "bundle")
    assert shelf.active_in(tmp_path / "copy") == shelf.Install()
    assert "Checking the herd" in coatprint("models", "install", tmp_path / "bundle", "--force").stdout
    assert cli.main(["adapt", "--state", str(tmp_path / "copy"), "--out", str(tmp_path / "bundle")]) == 1


def test_a_large_herds_sample_has_two_visits_of_each_cow_in_it(stored, monkeypatch):
    monkeypatch.setattr("coatprint_training.adapt.sample.MAX_LOOKS", 16)
    with state.reading(stored) as database:
        sample = take_sample(database)
    assert len(sample) == 16
    assert len(set(sample.visit)) >= 1.5 * len(set(sample.cow))


def test_a_model_that_is_no_better_is_not_installed(box, monkeypatch, capsys):
    monkeypatch.setattr(embedder, "LEARNING_RATE", 10)  # It forgets all that it knew.
    train("adapt", *BRIEF)
    assert "The embedder stays as it was. The new one" in capsys.readouterr().out
    assert shelf.active_in(box) == shelf.Install()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("DELETE FROM looks WHERE id > 20", "Too little is stored: 20 tracks with crops"),
        ("UPDATE crops SET jpeg = x'00'", "Too little is stored: 0 tracks"),
        (
            "UPDATE sightings SET cow = (SELECT min(id) FROM cows WHERE rowid % 11 = "
            "(SELECT min(rowid) FROM sightings s WHERE s.visit = sightings.visit) % 11)",
            "contradict each other",
        ),
        ("UPDATE crops SET look = 1 + look * 17 % 48", "contradict each other"),
    ],
)
def test_too_little_or_poisoned_data_leaves_the_models_alone(box, capsys, damage, reason):
    with state.writing(box) as database, database:
        database.execute(damage)
    before = dump(box)
    train("adapt", "--minutes=0.01")
    said = capsys.readouterr().out
    assert reason in said
    assert "The detector stays as it was. Too little is stored: 0 clips" in said
    assert shelf.active_in(box) == shelf.Install()
    assert "contradict" not in reason or dump(box) == before


def test_an_imported_model_is_left_alone(tmp_path, box, capsys):
    bundle = variant(tmp_path / "imported")
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["embedder"]["provenance"] = {"imported": "mine.onnx"}
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    coatprint("models", "install", bundle)
    train("adapt", *BRIEF)
    assert "installed by hand" in capsys.readouterr().out
    assert shelf.active_in(box).source == "imported"


def test_the_detector_learns_the_stored_frames_unless_it_agrees_with_the_teacher(
    box, first_day, monkeypatch, capsys
):
    monkeypatch.setattr(clips, "FIRST_WAIT", 0)
    monkeypatch.setattr(detector, "MIN_CLIPS", 6)
    with state.writing(box) as database:
        keeper = clips.ClipKeeper(database, 1e9)
        for frame in Recording("lane", first_day.path, None, 5, 0.22).frames(Decoders("software")):
            if frame.time > DAY_1 + 2:
                keeper.offer(frame, frame.grey((64, 36)), True, (0.22, 0.22))
    with monkeypatch.context() as patch:
        patch.setattr(detector, "MIN_GAIN", 0.3)
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # The next run reuses the labels.
        patch.setattr(adapting.shutil, "rmtree", lambda *_, **__: None)
        train("adapt", "--minutes=0.01", "--only=detector")
    assert "already agrees with the teacher" in capsys.readouterr().out
    monkeypatch.setattr(detector, "MIN_GAIN", -1)
    monkeypatch.setattr(detector, "MAX_MORE_TURNED", 1)
    train("adapt", "--minutes=0.01", "--only=detector")
    active = shelf.active_in(box)
    assert active.embedder is None
    assert shelf.stored_bundle(box, active.detector).manifest.detector.is_adapted


def test_frames_in_which_the_teacher_finds_none_of_the_tracked_cows_stop_everything(box, monkeypatch, capsys):
    monkeypatch.setattr(clips, "FIRST_WAIT", 0)
    monkeypatch.setattr(detector, "MIN_CLIPS", 2)
    black = np.zeros((72, 128), np.uint8)
    with state.writing(box) as database:
        keeper = clips.ClipKeeper(database, 1e9)
        for number in range(12):
            frame = Frame("lane", DAY_1 + 0.4 * number, black, (black + 128,) * 2, True)
            keeper.offer(frame, frame.grey((64, 36)), True, (0.4, 0.4))
    train("adapt", "--minutes=0.01", "--only=detector")
    assert "The teacher finds cows in only 0 of" in capsys.readouterr().out
    assert shelf.active_in(box) == shelf.Install()


def test_a_track_cleans_the_teachers_finds(monkeypatch):
    def cow(x, heading, score=0.9):
        return Detection(Torso(x, 0.3, 0.2, 0.08, heading), score, 0.55)

    flicker, doubtful = cow(0.9, 90, 0.3), cow(0.7, 90, 0.3)
    finds = iter(
        [[cow(0.1, 180), doubtful], [cow(0.16, 180), flicker], [doubtful], [cow(0.28, 180)], [cow(0.34, 0)]]
    )
    labeller = Labeller.__new__(Labeller)
    labeller._sure, labeller._find = 0.5, lambda *_: next(finds)
    labels = labeller.clip([(0.3 * n, np.zeros((60, 100, 3), np.uint8)) for n in range(5)], (0.2, 0.2))
    kinds = [[kind for _, kind in each] for each in labels]
    assert kinds == [["headed", "ignored"], ["headed"], ["ignored", "ignored"], ["headed"], ["headed"]]
    assert [each[0].torso.heading for each in labels] == pytest.approx([0] * 5)  # She walks to the right.


def test_nothing_is_taught_where_a_find_is_left_open():
    wanted = torch.from_numpy(loss.targets([Label(Torso(0.5, 0.5, 0.4, 0.2, 0), "ignored")], (128, 128)))[
        None
    ]
    maps = torch.full_like(wanted, 0.3, requires_grad=True)
    sum(loss.detection_losses(maps, wanted).values()).backward()
    assert not maps.grad[0, :, 7:9, 6:10].any()
    assert maps.grad[0, 0, 0, 0] > 0


def test_the_teacher_labels_videos_and_stills_for_a_detector(tmp_path, first_day):
    train("label", first_day.path, "--every=3", "--out", tmp_path / "labels")
    data, checked = read_frames(tmp_path / "labels"), 0
    assert data.model_labelled
    for frame in data.frames:
        truth = first_day.truth[round(int(frame.path.stem[-8:]) / 1000 * first_day.fps)].values()
        for torso, kind in frame.cows:
            true = min(truth, key=torso.distance)
            assert true.distance(torso) < 0.3 * true.length
            assert kind == "rotated" or abs(turn(true.heading, torso.heading)) < 20
            checked += kind == "headed"
    assert checked >= 10
    train("detector", tmp_path / "labels", "--epochs=1", "--batch=4", "--out", tmp_path / "run")
    assert "recall" not in metrics(tmp_path / "run")
    assert metrics(tmp_path / "run")["agreement_with_model_labels"]["recall"] > 0.7

    busiest = max(data.frames, key=lambda frame: len(frame.cows))
    train("label", shutil.copy(busiest.path, tmp_path / "a\\b.jpg"), "--out", tmp_path / "still")
    assert [each.name for each in (tmp_path / "still" / "images").iterdir()] == ["000000-a_b.jpg"]
    boxes = json.loads((tmp_path / "still" / "labels.json").read_text())["annotations"]
    assert len(boxes) >= len(busiest.cows) - 1


def test_the_teacher_exports_as_a_detector(tmp_path, first_day, monkeypatch):
    monkeypatch.setattr("coatprint_export.candidate.SCENE_SHAPE", (84, 112))
    list(export([], {}, None, tmp_path / "bundle", None, False, teacher=""))
    assert not Bundle.open(tmp_path / "bundle").manifest.detector.is_starter
    with av.open(first_day.path) as video:
        (frame,) = itertools.islice(video.decode(video=0), 50, 51)
    cv2.imwrite(str(tmp_path / "frame.png"), frame.to_ndarray(format="bgr24"))
    torsos = json.loads(coatprint("detect", "--models", tmp_path / "bundle", tmp_path / "frame.png").stdout)[
        "torsos"
    ]
    assert (
        {first_day.cow_at(5, torso) for torso in torsos} - {None}
        >= {cow for cow, true in first_day.truth[50].items() if 0.15 < true.x < 0.85}
        != set()
    )


@pytest.mark.parametrize(
    ("tracks", "named_right", "surprise", "luck", "is_installed"),
    [
        (30, 0.5, 0.4, 0.5, True),
        (30, 0.7, 0.55, 0.5, True),
        (10, 0.7, 0.55, 0.5, False),
        (10, 0.5, 0.55, 0.01, True),
        (10, 0.4, 0.55, 0.01, False),
        (400, 0.55, 0.49, 0.5, False),
    ],
)
def test_a_model_must_clearly_beat_the_old_one(tracks, named_right, surprise, luck, is_installed):
    before, after = {"named_right": 0.5, "surprise": 0.5}, {"named_right": named_right, "surprise": surprise}
    assert embedder.is_better(before, after, tracks, luck) == is_installed
