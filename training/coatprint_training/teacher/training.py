"""Trains the teacher's head on simulated scenes, and loads the one that is shipped."""

import functools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from coatprint.arrays import Floats, Rng
from coatprint_training import distributed
from coatprint_training.data.frames import Label
from coatprint_training.data.stream import stream
from coatprint_training.detector import simulated
from coatprint_training.detector.loss import targets
from coatprint_training.runs import Run, Settings
from coatprint_training.teacher.model import SCALE, Teacher
from coatprint_training.trainer import mixed_precision

SHIPPED = Run(Path(__file__).parent / "shipped")
USES = 12  # The backbone costs far more than the head, so each scene's features are kept and used again.
KEPT = 4000


def _scenes(rng: Rng, _steps: Iterator[int], size: int) -> Iterator[tuple[Floats, Floats]]:
    scenes, shape = simulated.scenes(rng, SCALE, colour=True), (simulated.SIDE, simulated.SIDE)
    while True:
        images, torsos = zip(*(next(scenes) for _ in range(size)), strict=True)
        yield (
            np.stack(images),
            np.stack([targets([Label(t, "headed") for t in each], shape) for each in torsos]),
        )


def batches(teacher: Teacher, settings: Settings, first_step: int) -> Iterator[list[Tensor]]:
    rng, device = np.random.default_rng([settings.seed, first_step]), distributed.device()
    kept: deque[tuple[Tensor, Tensor]] = deque(maxlen=KEPT)
    fresh = functools.partial(_scenes, size=-(-settings.batch // USES))
    teacher.backbone.to(device)
    for images, wanted in stream(fresh, settings.seed, first_step):
        with torch.no_grad(), mixed_precision(settings.bfloat16):
            kept.extend(zip(teacher.features(images.to(device)).half().cpu(), wanted, strict=True))
        if len(kept) >= settings.batch:
            chosen = (kept[index] for index in rng.choice(len(kept), settings.batch, replace=False))
            yield [torch.stack(each) for each in zip(*chosen, strict=True)]
