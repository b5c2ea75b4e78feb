"""The one training loop."""

import itertools
import json

import pytest
import torch
from farms import metrics

from barnyard import command, error_line
from coatprint.errors import CoatprintError
from coatprint.messaging.embedded import HOST, free_port
from coatprint_training import trainer
from coatprint_training.runs import Run, Settings

SETTINGS = Settings(
    role="embedder", backbone="none", data="line", steps=60, batch=8, learning_rate=0.2, weight_decay=0
)


class Line(torch.nn.Linear):
    def losses(self, inputs, outputs):
        return {"error": (self(inputs) - outputs).square().mean()}


def fit(folder, settings=SETTINGS, stop_at=None, validate=None, slope=2):
    def batches(first):
        for step in itertools.count(first):
            if step == stop_at:
                raise KeyboardInterrupt
            inputs = torch.randn(8, 1, generator=torch.Generator().manual_seed(step))
            yield inputs, slope * inputs + 1

    torch.manual_seed(0)
    progress = trainer.fit(model := Line(1, 1), batches, settings, Run(folder), validate)
    return model.weight.item(), model.bias.item(), progress.best_step


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, recipe):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    settings = SETTINGS.model_copy(update={"recipe": recipe})
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "stopped", settings, stop_at=20)
    straight = fit(tmp_path / "straight", settings)
    assert fit(tmp_path / "stopped", settings) == pytest.approx(straight, abs=1e-6)
    assert straight == pytest.approx((2, 1, 60), abs=0.15)


def test_the_best_on_validation_is_kept_also_across_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "VALIDATIONS", 60)

    def validate(model):
        return {"distance": abs(model.weight.item() - 1)}  # It passes this on its way to 2.

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, stop_at=40, validate=validate)
    weight, _, step = fit(tmp_path, validate=validate)
    assert (weight, step < 40) == (pytest.approx(1, abs=0.1), True)


def test_divergence_and_a_damaged_checkpoint_are_named(tmp_path):
    with pytest.raises(CoatprintError, match="diverged"):
        fit(tmp_path, slope=float("nan"))
    Run(tmp_path).checkpoint.write_text("cut off")
    with pytest.raises(CoatprintError, match="Delete it"):
        fit(tmp_path)


def test_a_run_does_not_begin_among_other_files(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(CoatprintError, match="holds other files"):
        Run(tmp_path).begin(SETTINGS)


SHARING = """
import sys, torch
from pathlib import Path
from coatprint_training import distributed, trainer
from coatprint_training.runs import Run
from test_trainer import SETTINGS, Line

def batches(first):
    for step in range(first, 30 if sys.argv[1] == "half" else 1000):
        inputs = torch.randn(8, 1, generator=torch.Generator().manual_seed(step))
        yield inputs, (1, 3)[distributed.rank()] * inputs + 1

torch.manual_seed(0)
trainer.CHECKPOINT_SECONDS = 0
with distributed.joined():
    for sys.argv[1] in ("half", "rest"):  # Each has its own folder, as on two machines.
        progress = trainer.fit(model := Line(1, 1), batches, SETTINGS, Run(Path(f"rank{distributed.rank()}")))
    Path(f"result{distributed.rank()}").write_text(f"[{model.weight.item()}, {progress.step}]")
"""


def torchrun(*arguments, **options):
    launch = ("--nproc-per-node=2", f"--master-addr={HOST}", f"--master-port={free_port()}")
    return command("torchrun", *launch, *arguments, **options)


def test_two_processes_learn_from_each_others_data_and_resume_together(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", f"{request.path.parent}:{request.path.parents[1]}", prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "sharing.py").write_text(SHARING)
    torchrun("sharing.py", "half", cwd=tmp_path)
    leader, other = (json.loads((tmp_path / f"result{rank}").read_text()) for rank in (0, 1))
    assert leader == [pytest.approx(2, abs=0.15), 60]
    assert other[1] == 60
    assert not (tmp_path / "rank1").exists()


BRIEFLY = """
import runpy

if __name__ == "__main__":  # The loader's workers import this file too.
    from coatprint_training.embedder import evaluation
    from coatprint_training.report import Report

    evaluation.CALIBRATION_COWS, Report.figure = (10, 10), lambda *_: None
    runpy.run_module("coatprint_training", run_name="__main__")
"""


def test_the_command_runs_under_torchrun(tmp_path, crops, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    arguments = (
        "embedder",
        crops,
        "--out",
        tmp_path / "run",
        "--recipe=paper",
        "--minutes=0.01",
        "--batch=8",
        "--backbone=test_efficientnet",  # Its last stage goes unused.
        "--from-scratch",
    )
    (tmp_path / "briefly.py").write_text(BRIEFLY)
    assert torchrun(tmp_path / "briefly.py", *arguments).stdout.count("Next:") == 1
    assert metrics(tmp_path / "run")["test_crops"] == 24


def test_a_loaders_workers_import_no_network():
    modules = ("adapt.batches", "detector.batches", "embedder.batches", "mfa.batches")
    code = f"import sys, {', '.join(f'coatprint_training.{each}' for each in modules)}; print(*sys.modules)"
    loaded = command("python", "-c", code).stdout.split()
    assert not {"timm", "pytorch_metric_learning", "transformers", "matplotlib"} & set(loaded)


def test_a_mistyped_flag_is_one_line():
    assert "--epochs" in error_line("embedder", "crops", "--epochs=0", name="coatprint-train", status=2)
