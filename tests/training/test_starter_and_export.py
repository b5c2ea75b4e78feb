"""Training and export, small enough to run in seconds and with nothing to download."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from farms import metrics, refusal, train

from barnyard import coatprint, error_line, read_events
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import STARTER, Bundle
from coatprint.inference.detector import read_cells
from coatprint.inference.manifest import ROLES
from coatprint.tracking.geometry import Torso, cut_out, turn
from coatprint_export import cli as export_cli
from coatprint_export import from_onnx
from coatprint_export.bundle import write_bundle
from coatprint_export.candidate import Candidate
from coatprint_export.from_run import to_onnx
from coatprint_export.graphs import set_batch
from coatprint_training import starter
from coatprint_training.architectures import outputs_of
from coatprint_training.data.frames import Label
from coatprint_training.detector.loss import detection_losses, targets
from coatprint_training.detector.model import TorsoDetector
from coatprint_training.detector.simulated import disguised


def test_train_export_and_run(tmp_path, first_day, monkeypatch, capsys):
    monkeypatch.setattr(starter, "VALIDATION_SIZES", (10, 10))
    for role in ROLES:  # The starter's own networks are trained and exported by the tests of adapting.
        small = starter.RECIPES[role].model_copy(update={"backbone": "test_resnet", "batch": 12})
        monkeypatch.setitem(starter.RECIPES, role, small)
    arguments = ("starter", "--out", tmp_path, "--minutes=0.01", "--from-scratch")
    train(*arguments)
    for role in ROLES:
        assert {"weights.safetensors", "settings.json", "report.html"} < {
            path.name for path in (tmp_path / role).iterdir()
        }
        assert metrics(tmp_path / role)["steps"] >= 1
    assert "other settings" in refusal(capsys, *arguments, "--seed=1")

    assert export_cli.main([*(str(tmp_path / role) for role in ROLES), f"--out={tmp_path / 'bundle'}"]) == 0
    assert capsys.readouterr().out.count("Parity with PyTorch") == 2
    assert b"site-packages" not in (tmp_path / "bundle" / "detector.onnx").read_bytes()

    # With a role left out, the starter fills it.
    manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    (tmp_path / "bundle" / "manifest.json").write_text(json.dumps(manifest | {"detector": None}))
    coatprint(
        "run",
        "--models",
        tmp_path / "bundle",
        "--camera",
        f"lane={first_day.path}",
        "--events",
        tmp_path / "events",
    )
    assert len({each["track"] for each in read_events(tmp_path / "events", "sighting")}) >= 4


def test_export_names_a_folder_that_is_no_run(tmp_path):
    assert "has no settings.json" in error_line(
        tmp_path, "--out", tmp_path / "bundle", name="coatprint-export"
    )


@pytest.mark.parametrize("fault", ["gain", "nan", "batch"])
def test_export_refuses_a_model_that_computes_something_else(tmp_path, fault):
    class Rows(torch.nn.Module):
        def forward(self, crops):
            return torch.nn.functional.normalize(crops.float().mean((2, 3)))

    def write(graph):
        fields = Bundle.open(STARTER).manifest.embedder.model_dump()
        write_bundle(
            [Candidate("embedder", "PyTorch", graph, [(crops, outputs)], fields)], None, tmp_path / "out"
        )

    crops = np.random.default_rng(0).integers(0, 256, (7, 48, 96, 1), np.uint8)
    graph, outputs = to_onnx(Rows(), "embedder", crops, any_size=False), outputs_of(Rows(), crops)
    write(graph)
    shutil.rmtree(tmp_path / "out")
    if fault == "batch":
        set_batch(graph, 1)
    outputs *= {"gain": 1.01, "nan": np.nan}.get(fault, 1)
    with pytest.raises(CoatprintError, match="differs from PyTorch"):
        write(graph)
    assert not (tmp_path / "out").exists()


def test_a_timm_embedder_comes_in_by_the_docs(tmp_path, first_day, monkeypatch, capsys):
    monkeypatch.setattr(from_onnx, "CALIBRATION_COWS", 40)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    script, spec = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "toml"))
    # Untrained and small, so that nothing is downloaded and calibrating is quick.
    script = script.replace("pretrained=True", "pretrained=False").replace("224", "32")
    exec(script, {})
    (tmp_path / "spec.toml").write_text(spec)
    given = ("--embedder", "resnet18.onnx", "--spec", "spec.toml", "--out", "bundle")
    assert export_cli.main(given) == 0
    assert "cosine 1.0000" in capsys.readouterr().out
    assert Bundle.open(tmp_path / "bundle").manifest.embedder.batch is None
    coatprint("models", "install", tmp_path / "bundle")
    coatprint("run", "--camera", f"lane={first_day.path}", "--events", tmp_path / "events")
    sightings = read_events(tmp_path / "events", "sighting")
    assert len(sightings) >= 4
    assert "known" not in {each["status"] for each in sightings}  # Four cows pass once, so a name is wrong.


@pytest.mark.parametrize("heading", [0, 89, 135, 180, 271])
def test_a_detector_that_meets_its_targets_reports_the_labelled_torso(heading):
    true = Torso(0.43, 0.31, 0.3, 0.14, heading)
    wanted = torch.from_numpy(targets([Label(true, "headed")], (128, 192)))[None]
    perfect = torch.cat([wanted[:, :1].logit(1e-4), wanted[:, 1:7], 9 * wanted[:, 7:]], dim=1)
    model = TorsoDetector("mobilenetv3_small_050")
    model.maps = lambda images: perfect
    (found,) = read_cells(model(None)[0].numpy(), (192, 128), 0.3)
    assert found.torso[:4] == pytest.approx(true[:4], abs=1e-4)
    assert turn(found.torso.heading, heading) == pytest.approx(0, abs=0.1)
    reversed_ = torch.from_numpy(targets([Label(true.reversed(), "headed")], (128, 192)))[None]
    assert (
        sum(detection_losses(perfect, wanted).values())
        < 0.01
        < 1
        < detection_losses(perfect, reversed_)["heading loss"]
    )


def test_a_disguised_scene_keeps_its_labels():
    image = np.zeros((100, 100), np.uint8)
    image[28:32, 48:52] = 255  # Her head.
    rng = np.random.default_rng(0)
    for _ in range(30):
        changed, (torso,) = disguised(rng, image, [Torso(0.35, 0.15, 0.5, 0.1, 45)])
        assert cut_out(changed, torso, (50, 10))[5, 46] > 100
