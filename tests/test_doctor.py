"""`coatprint doctor` against real servers, and drawing on a recording."""

import re

import av
import cv2
import numpy as np
import pytest

from barnyard import coatprint, error_line, ramp
from coatprint import placements, state
from coatprint.config import Settings
from coatprint.drawing import NAMED, Mark
from coatprint.frame import Still
from coatprint.models.loading import load_detector
from coatprint.models.shelf import Install
from coatprint.simulation.lane import Lane, film
from coatprint.sizing import find_at_any_size
from servers import Mosquitto, StreamingCamera


def said(result, subject):
    return " ".join(line for line in result.stdout.splitlines() if line[6:].startswith(f"{subject}:"))


def test_each_camera_is_judged_alone_and_nothing_is_changed(tmp_path, mediamtx, mosquitto, loops, running):
    running(StreamingCamera(mediamtx, "lane", loops["libx265"]))
    cameras = {
        "lane": mediamtx.url("lane"),
        "locked": mediamtx.url("lane", "marker"),
        "typo": mediamtx.url("x"),
    }
    result = coatprint(
        "doctor", "--broker", mosquitto.url, "--torso-length=0.5", "--seconds=4", "--out", tmp_path / "out",
        "--state", tmp_path / "state", *(f"--camera={name}={url}" for name, url in cameras.items()), status=1,
    )  # fmt: skip
    lane = said(result, "camera lane")
    assert "hevc, 640x360, 10.0 frames a second, a key frame every 1.0 s" in lane
    assert float(re.search(r"--torso-length, to ([\d.]+)\.$", lane)[1]) == pytest.approx(0.22, abs=0.02)
    assert (
        np.abs(cv2.imread(str(tmp_path / "out/lane.jpg")).astype(int) - NAMED).max(axis=2) < 30
    ).sum() > 300
    assert "Check the user and password" in said(result, "camera locked")
    assert "no stream at that path" in said(result, "camera typo")
    assert all(said(result, each).startswith("ok") for each in ("settings", "broker", "models", "device"))
    assert "2 of the checks failed" in result.stderr
    assert "marker" not in result.stdout + result.stderr
    assert not (tmp_path / "state").exists()


def test_faults_of_the_box_come_with_a_remedy(tmp_path, running):
    (acl := tmp_path / "acl").write_text("user farm\ntopic read coatprint/#\n")
    broker = running(Mosquitto(tmp_path / "strict", f"acl_file {acl}")).start()
    (file := tmp_path / "settings.toml").write_text("free_megabytes = 1e12\nmodels = 'none'")
    slow = ramp(tmp_path / "slow.mp4", fps=2)
    result = coatprint("doctor", file, "--broker", broker.url, f"--camera=lane={slow}", status=1)
    assert "Let this user read and write coatprint/" in said(result, "broker")
    assert "Make room" in said(result, "disk")
    assert said(result, "models").startswith("FAIL")
    assert "Raise its frame rate" in said(result, "camera lane")
    file.write_text("camras = 1")
    assert "Did you mean 'cameras'" in said(coatprint("doctor", file, status=1), "settings")


def test_the_video_has_every_frame_and_a_box_on_each_cow(tmp_path, first_day):
    run = ("run", f"--camera=lane={first_day.path}", "--video-out", out := tmp_path / "drawn.mp4")
    coatprint(*run)
    with av.open(out) as video:
        frames = [each.to_ndarray(format="bgr24") for each in video.decode(video=0)]
    assert len(frames) == len(first_day.truth)
    for frame, truth in list(zip(frames, first_day.truth, strict=True))[::7]:
        drawn = np.abs(frame.astype(int) - NAMED).max(axis=2) < 50
        for torso in (each.scaled(640) for each in truth.values() if 0.25 < each.x < 0.75):
            tail = round(torso.x - torso.length / 2)
            assert drawn[round(torso.y), tail - 14 : tail + 14].any()
    assert "exists" in error_line(*run)
    coatprint(
        "run", f"--camera=lane={ramp(tmp_path / 'empty.mp4', seconds=5)}", "--video-out", tmp_path / "b.mkv"
    )
    with av.open(tmp_path / "b.mkv") as video:  # It has the same camera and time, and no cow.
        assert max(np.ptp(each.to_ndarray(format="bgr24")) for each in video.decode(video=0)) < 20
    assert "is for recordings" in error_line("run", "--camera=a=rtsp://127.0.0.1:1/a", "--video-out=a.mp4")


def test_a_torso_length_drawn_for_another_picture_does_not_stop_the_box(tmp_path):
    with state.writing(tmp_path) as database, database:
        placements.store(database, "lane", placements.Placement(torso_length=0.03))
    upright = ramp(tmp_path / "upright.mp4", size=(90, 160))
    assert "goes by its settings" in coatprint("run", "--state", tmp_path, f"--camera=lane={upright}").stderr


@pytest.mark.parametrize(("name", "label"), [("Rösli", "Rosli"), ("花子", "42"), (None, "42")])
def test_a_label_is_never_question_marks(name, label):
    assert Mark(None, "c1", "42", name).label == label


@pytest.mark.parametrize("length", [0.1, 0.2, 0.45])
def test_a_torso_is_measured_at_any_size_and_an_empty_lane_has_none(herd, length):
    lane = Lane(size=(960, 540), fps=2, torso_length=length, seed=3)
    stills = [Still(picture) for picture, _ in film(np.random.default_rng(0), lane, herd[:1])]
    detector, middle = load_detector(Settings(), Install()), len(stills) // 2
    assert find_at_any_size(detector, [stills[0], stills[middle]])[0] == pytest.approx(length, rel=0.15)
    assert find_at_any_size(detector, stills[:1])[0] is None
