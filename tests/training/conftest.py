import pytest
import torch
from farms import in_this_process, multicam

from coatprint_training import trainer
from coatprint_training.data import stream
from coatprint_training.embedder import evaluation


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(stream, "DataLoader", in_this_process)
    monkeypatch.setattr(evaluation, "CALIBRATION_COWS", (10, 10))
    monkeypatch.setattr(trainer, "VALIDATIONS", 2)
    # Other tests run beside these, and torch's idle threads spin.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compiling UMAP takes longer than mapping a few crops.


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    return multicam(tmp_path_factory.mktemp("crops"))
