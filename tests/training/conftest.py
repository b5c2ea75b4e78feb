from typing import ClassVar

import pytest
import torch
from farms import in_this_process, multicam
from matplotlib.figure import Figure

from coatprint.simulation.portraits import Photographer
from coatprint_export import bundle
from coatprint_training import trainer
from coatprint_training.data import stream
from coatprint_training.embedder import evaluation
from coatprint_training.evaluation import figures
from coatprint_training.mfa import scoring
from coatprint_training.report import Report


class Remembering(Photographer):
    """Runs of one seed are calibrated on the same crops, and drawing those is most of a short run."""

    taken: ClassVar = {}

    def crops(self, cows, views):
        source = self.rng.bit_generator
        if (key := (self._pixels, len(cows), views, repr(source.state))) not in self.taken:
            self.taken[key] = super().crops(cows, views), source.state
        crops, source.state = self.taken[key]
        return crops


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(stream, "DataLoader", in_this_process)
    monkeypatch.setattr(evaluation, "CALIBRATION_COWS", (10, 10))
    monkeypatch.setattr(evaluation, "Photographer", Remembering)
    monkeypatch.setattr(trainer, "VALIDATIONS", 2)
    monkeypatch.setattr(bundle, "_TIMED_RUNS", 3)
    # Other tests run beside these, and torch's idle threads spin.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compiling UMAP takes longer than mapping a few crops.


@pytest.fixture(autouse=True)
def undrawn():
    """Figures are plotted but not rendered, which takes seconds a run. `undo` renders them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", lambda *_, **__: None)
        yield patch


@pytest.fixture
def unplotted(undrawn):
    """For a test of many runs: their figures are not even plotted."""
    for owner, names in (
        (Report, "curves"),
        (scoring, "_curves"),
        (figures, "confusion naming data_statistics"),
    ):
        for name in names.split():
            undrawn.setattr(owner, name, lambda *_: None)


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    return multicam(tmp_path_factory.mktemp("crops"))
