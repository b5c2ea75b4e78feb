"""`coatprint detect` and `embed`, and the bundles that they load."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest

from barnyard import coatprint, error_line
from coatprint.inference.bundle import STARTER
from coatprint.inference.detector import without_repeats
from coatprint.simulation.lane import Lane, film
from coatprint.tracking.geometry import Detection, Torso, cut_out, turn


def busiest_frame(herd, lane):
    frames = list(film(np.random.default_rng(lane.seed), lane, herd))
    return frames[len(frames) // 2]


def detect(tmp_path, picture, *arguments):
    cv2.imwrite(str(tmp_path / "frame.png"), picture)
    found = json.loads(coatprint("detect", *arguments, tmp_path / "frame.png").stdout)
    assert found["image"] == str(tmp_path / "frame.png")
    return found["torsos"]


@pytest.mark.parametrize(
    ("lane", "hint"),
    [
        (Lane(fps=1), "0.22"),
        (Lane(fps=1, torso_length=0.147, heading=200), "0.22"),
        (Lane(fps=1, torso_length=0.293, infrared=True), "0.22"),
        (Lane(fps=1, size=(480, 480), torso_length=0.12, heading=90, files=2), "0.12"),
        (Lane(fps=1, torso_length=0.12, tilt=0.5), "0.06,0.18"),
    ],
)
def test_detect_finds_each_torso_though_the_hint_is_a_third_off(tmp_path, herd, lane, hint):
    picture, truth = busiest_frame(herd[:5], lane)
    found = detect(tmp_path, picture, "--torso-length", hint)
    whole = [torso.published(lane.size[1] / lane.size[0]) for torso in truth.values()]
    whole = [torso for torso in whole if 0.15 < torso[0] < 0.85 and 0.15 < torso[1] < 0.85]
    assert 0 < len(whole) <= len(found) <= len(truth) + 1
    for true in whole:
        nearest = min(found, key=lambda each: np.hypot(each[0] - true[0], each[1] - true[1]))
        assert nearest[:4] == pytest.approx(true[:4], abs=0.2 * true[2])
        assert abs(turn(2 * nearest[4], 2 * true[4])) < 40
        # In a steep view one picture can mistake head for tail. On video, her walking settles it.
        assert lane.tilt or abs(turn(nearest[4], true[4])) < 20


def test_an_empty_or_tiny_picture_has_no_torsos(tmp_path):
    assert detect(tmp_path, busiest_frame([], Lane(fps=1, herdsman=True))[0]) == []
    assert detect(tmp_path, np.zeros((1, 1), np.uint8)) == []


def test_embed_gives_a_unit_row_for_each_crop_of_any_size_or_kind(tmp_path, herd):
    picture, truth = busiest_frame(herd[:1], Lane(fps=1))
    crop = cut_out(picture, truth[0], (140, 60))
    kinds = {
        "plain.png": crop,
        "large.jpg": cv2.resize(crop, (900, 300)),
        "grey.png": cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY),
        "alpha ä.png": cv2.cvtColor(crop, cv2.COLOR_BGR2BGRA),
        "deep.png": crop.astype(np.uint16) * 257,
        "turned.png": crop[::-1, ::-1],
    }
    for name, image in kinds.items():
        cv2.imwrite(str(tmp_path / name), image)
    coatprint("embed", "--out", tmp_path / "vectors", *(tmp_path / name for name in kinds))
    vectors = np.load(tmp_path / "vectors")
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-4)
    assert (vectors @ vectors[0] > 0.95).tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(
    "content",
    [None, b"", b"not a picture", cv2.imencode(".png", np.eye(99, dtype=np.uint8))[1].tobytes()[:90]],
)
def test_a_bad_picture_is_one_line_and_keeps_the_old_output(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    (tmp_path / "old.npy").write_text("old")
    for arguments in (["detect"], ["embed", "--out", tmp_path / "old.npy"]):
        # Only a new process can silence OpenCV.
        assert "bad.png" in error_line(*arguments, tmp_path / "bad.png", name="coatprint")
    assert (tmp_path / "old.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("detector.onnx", lambda content: content[:-1000], "checksum"),
        ("embedder.onnx", lambda content: content[:9000] + b"\0" * 9 + content[9009:], "checksum"),
        ("strangers.npy", None, "missing"),
        ("manifest.json", None, "holds no manifest.json"),
        ("manifest.json", lambda content: content[:200], "not JSON"),
        ("manifest.json", lambda content: b"{}", "names no model"),
        ("manifest.json", lambda content: content.replace(b'"format": 1', b'"format": 2', 1), "newer format"),
        (
            "manifest.json",
            lambda content: content.replace(b'"detector.onnx', b'"../detector.onnx'),
            "detector.model.name",
        ),
        ("manifest.json", lambda content: content.replace(b'"width": 96', b'"width": 64'), "does not fit"),
        (
            "manifest.json",
            lambda content: content.replace(b'"size_multiple": 32', b'"size_multiple": 7'),
            "does not fit",
        ),
    ],
)
def test_a_damaged_model_is_one_line(tmp_path, first_day, file, damage, message):
    path = shutil.copytree(STARTER, tmp_path / "bundle") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert message in error_line("run", "--camera", f"lane={first_day.path}", "--models", tmp_path / "bundle")


def test_the_starter_models_fit_in_35_megabytes():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) <= 35e6


def test_a_second_find_is_dropped_and_a_torso_on_a_head_is_doubted():
    cow = Detection(Torso(0.5, 0.3, 0.2, 0.08, 0), 0.9, 1)
    others = {"repeat": (0.53, 0.3), "her head": (0.69, 0.3), "beside": (0.5, 0.39), "behind": (0.29, 0.3)}
    scores = {
        name: [
            each.score for each in without_repeats([Detection(Torso(*place, 0.2, 0.08, 180), 0.6, 1), cow])
        ]
        for name, place in others.items()
    }
    assert scores == {
        "repeat": [0.9],
        "her head": [0.9, pytest.approx(0.27)],
        "beside": [0.9, 0.6],
        "behind": [0.9, 0.6],
    }


def test_embed_writes_into_a_pipe_or_through_a_link_and_replaces_neither(tmp_path):
    cv2.imwrite(crop := str(tmp_path / "crop.png"), np.eye(48, 96, dtype=np.uint8))
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to("vectors.npy")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for out in (pipe, link):
            coatprint("embed", "--out", out, crop)
        assert reader.read() == (tmp_path / "vectors.npy").read_bytes()
    assert (pipe.is_fifo(), link.is_symlink(), np.load(link).shape) == (True, True, (1, 128))
