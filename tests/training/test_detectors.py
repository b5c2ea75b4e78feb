"""`coatprint-train detector`."""

import cv2
import numpy as np
import pytest
import torch
from farms import TINY, mark, metrics, refusal, scenes, train

from barnyard import coatprint, read_events
from coatprint.inference.detector import read_boxes, read_cells, without_repeats
from coatprint.tracking.geometry import Detection, Torso, cut_out, turn
from coatprint_export.exporting import export
from coatprint_training.backbones import pyramid
from coatprint_training.data.frames import Label
from coatprint_training.detector import anchors, loss, retinanet
from coatprint_training.detector.batches import window
from coatprint_training.detector.scoring import Scene, Tally, mean_precision, overlap
from coatprint_training.detector.training import RECIPES
from coatprint_training.runs import Settings
from coatprint_training.teacher.training import SHIPPED


@pytest.mark.parametrize(
    ("boxes", "heading"),
    [*(("headed", each) for each in (0, 95, 180, 290)), ("rotated", 140), ("upright", 0)],
)
def test_a_retinanet_that_meets_its_targets_reports_the_label(boxes, heading):
    true = Torso(0.43, 0.56, 0.4, 0.17, heading)
    wanted = torch.from_numpy(anchors.targets([Label(true, boxes)], 320, boxes))[None]
    perfect = torch.cat([20 * (wanted[..., :1] == 1) - 10, wanted[..., 1:]], dim=2)
    sides = [-(-320 // stride) for stride in anchors.STRIDES]
    levels = perfect.split([side * side * len(anchors.ANCHORS) for side in sides], dim=1)
    model = retinanet.RetinaNet("test_resnet", boxes=boxes)
    model._levels = lambda _: [
        level.view(1, side, side, -1, 7) for level, side in zip(levels, sides, strict=True)
    ]
    cells = model(perfect)[0].numpy()
    read = (
        read_cells(cells, (320, 320), 0.3) if boxes == "headed" else read_boxes(cells, (320, 320), 0.3, False)
    )
    (found,) = without_repeats(read)
    assert found.torso[:4] == pytest.approx(true[:4], abs=1e-3)
    assert turn(found.torso.heading, heading) == pytest.approx(0, abs=0.1)
    assert found.score > 0.6
    assert sum(model.losses(None, wanted).values()) < 0.01


@pytest.mark.parametrize("backbone", ["test_vit", "swin_tiny_patch4_window7_224", "inception_v3"])
def test_any_kind_of_backbone_gives_maps_at_the_wanted_strides(backbone):
    network = pyramid(backbone, False, (8, 16, 32)).eval()
    with torch.no_grad():
        maps = network(torch.zeros(1, 3, 96, 256))
    sizes = [(12, 32), (6, 16), (3, 8)]
    assert [each.shape[1:] for each in maps] == [
        (c, *s) for c, s in zip(network.feature_info.channels(), sizes, strict=True)
    ]


def test_tiles_are_put_back_where_they_came_from():
    network, images = pyramid("test_vit", False, (16,)).eval(), torch.rand(2, 3, 320, 480)
    with torch.no_grad():
        (whole,), (tile,) = network(images), network(images[1:, :, 160:, :160])
    assert torch.allclose(whole[1:, :, 10:, :10], tile, atol=1e-4)


def test_the_papers_detector_trains_with_what_keeps_it_stable(monkeypatch):
    monkeypatch.setattr(retinanet, "pyramid", lambda name, _, strides: pyramid(name, False, strides))
    for pretrained in (True, False):
        modules = retinanet.RetinaNet("test_resnet", pretrained).train().modules()
        assert {each.training for each in modules if isinstance(each, torch.nn.BatchNorm2d)} == {
            not pretrained
        }
    assert not Settings(role="detector", recipe="paper", data="", steps=1, **RECIPES["paper"]).is_plain


def test_the_teacher_is_no_start_for_a_detector(tmp_path, capsys):
    data = mark(tmp_path / "data", "yolo-obb", scenes(14))
    assert "is a teacher" in refusal(
        capsys, "detector", data, "--start", SHIPPED.folder, "--out", tmp_path / "run"
    )


def test_focal_loss_against_a_worked_value():
    model = retinanet.RetinaNet("test_resnet")
    model._levels = lambda _: [torch.zeros(1, 1, 1, 3, 7)]  # Three anchors, each at one half.
    wanted = torch.zeros(1, 3, 7)
    wanted[0, :, 0] = torch.tensor([1, 0, -1])
    assert model.losses(None, wanted)["focal loss"] == pytest.approx((0.25 + 0.75) * 0.5**2 * np.log(2))


@pytest.mark.parametrize(("kind", "taught"), [("headed", [1, 1]), ("rotated", [1, 0]), ("upright", [0, 0])])
def test_no_direction_is_taught_that_the_label_does_not_give(kind, taught):
    wanted = torch.from_numpy(loss.targets([Label(Torso(0.5, 0.5, 0.4, 0.2, 0), kind)], (64, 64)))[None]
    maps = torch.full_like(wanted, 0.3, requires_grad=True)
    sum(loss.detection_losses(maps, wanted).values()).backward()
    assert [bool(maps.grad[:, each].any()) for each in (loss.AXIS, loss.FORWARD)] == taught


@pytest.mark.parametrize("boxes", ["headed", "upright"])
def test_a_window_keeps_its_labels(boxes):
    torso, picture = (
        Torso(0.45, 0.3, 0.24, 0.1, 0 if boxes == "upright" else 30),
        np.zeros((300, 500), np.uint8),
    )
    box = torso.scaled(500)
    cv2.fillConvexPoly(picture, box.corners().round().astype(np.int32), 40)
    cv2.circle(picture, np.add(box[:2], np.multiply(box.direction(), 40)).astype(int).tolist(), 14, 150, -1)
    rng, checked = np.random.default_rng(0), 0
    for _ in range(60):
        image, ((seen, _),) = window(rng, picture, [Label(torso, boxes)], boxes, 0.24, 160)
        if np.abs(seen.grown(1.4).corners() - 0.5).max() < 0.5:
            crop, checked = (
                cut_out(np.ascontiguousarray(image), seen.grown(1.4), (28, 14)).astype(int),
                checked + 1,
            )
            assert crop[3:11, 5:23].min() > np.median([*crop[0], *crop[-1], *crop[:, 0], *crop[:, -1]])
            assert boxes == "upright" or crop[7, 21] > crop[7, 7]
    assert checked > 10


def test_scores_against_worked_values():
    def cow(x, heading=45):
        return Torso(x, 0.3, 0.2, 0.08, heading)

    labels = [Label(cow(x), "headed") for x in (0.2, 0.5, 0.8, 1.0)]  # The last is cut off.
    found = [Detection(cow(0.2), 0.9, 1), Detection(cow(0.5, 135), 0.8, 1), Detection(cow(0.8, 225), 0.7, 1)]
    assert overlap(cow(0.5), cow(0.5, 135)) == pytest.approx(0.25)  # As upright boxes they would be one.
    scores = mean_precision([Scene(labels, found, 0.6), Scene([], [], 0.6)])
    assert (scores["map"], scores["mar"]) == pytest.approx(((26 + 25 * 2 / 3) / 101, 0.5), abs=1e-4)
    rates = Tally([Scene(labels, found, 0.6)]).rates(0.5)
    assert (rates["recall"], rates["precision"]) == (0.6667, 0.6667)
    assert (rates["heading_error_deg"], rates["axis_error_deg"]) == (90, 0)


@pytest.mark.parametrize(
    ("form", "flags"),
    [("yolo-obb", ()), ("coco counter outlined", ("--recipe=paper", "--torso-length=0.4", *TINY))],
    ids=["fast", "paper"],
)
def test_a_detector_trains_exports_and_runs(tmp_path, first_day, monkeypatch, form, flags):
    monkeypatch.setattr(retinanet, "CHANNELS", 16)
    monkeypatch.setattr(retinanet, "TOWER_LAYERS", 1)
    data, run = mark(tmp_path / "data", form, scenes(14)), tmp_path / "run"
    train("detector", data, "--out", run, "--epochs=1", "--batch=4", *flags)
    scores = metrics(run)
    assert {"map", "mar", "recall", "precision"} < scores.keys()
    assert (run / "report.html").read_text().count("<img") >= 3
    train("evaluate", run)
    assert metrics(run) == scores
    list(export([run], {}, None, tmp_path / "bundle", None, False))
    scale = ("--torso-length=1",) if flags else ()  # The paper's is slow, and has learned nothing yet.
    coatprint(
        "run",
        "--models",
        tmp_path / "bundle",
        *scale,
        f"--camera=a={first_day.path}",
        "--events",
        tmp_path / "e",
    )
    if flags:
        assert scores["thresholds"]["sure_score"] == 0.3
    else:
        assert [each["status"] for each in read_events(tmp_path / "e", "sighting")] == ["new"] * 4
