"""Trains the teacher's head on simulated scenes, and loads the one that is shipped."""

import functools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from coatprint_training import distributed
from coatprint_training.data.stream import stream
from coatprint_training.detector import simulated
from coatprint_training.runs import Run, Settings
from coatprint_training.teacher.model import SCALE, Teacher
from coatprint_training.trainer import mixed_precision

SHIPPED = Run(Path(__file__).parent / "shipped")
USES = 12  # The backbone costs far more than the head, so each scene's features are kept and used again.
KEPT = 4000


def batches(teacher: Teacher, settings: Settings, first_step: int) -> Iterator[list[Tensor]]:
    rng, device = np.random.default_rng([settings.seed, first_step]), distributed.device()
    kept: deque[tuple[Tensor, Tensor]] = deque(maxlen=KEPT)
    fresh = functools.partial(simulated.colour_batches, size=-(-settings.batch // USES), scale=SCALE)
    teacher.backbone.to(device)
    for images, wanted in stream(fresh, settings.seed, first_step):
        with torch.no_grad(), mixed_precision(settings.bfloat16):
            kept.extend(zip(teacher.features(images.to(device)).half().cpu(), wanted, strict=True))
        if len(kept) >= settings.batch:
            chosen = (kept[index] for index in rng.choice(len(kept), settings.batch, replace=False))
            yield [torch.stack(each) for each in zip(*chosen, strict=True)]
