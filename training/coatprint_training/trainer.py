"""The one training loop: schedules, mixed precision, several processes, validation and checkpoints.

A run warms up, decays its rate, clips gradients and averages weights. The papers' embedders do not.
"""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint_training import distributed
from coatprint_training.runs import Progress, Run, Settings, packed

Batch = Sequence[Tensor]
Losses = dict[str, Tensor]  # Their sum is what is minimised.
Validate = Callable[[nn.Module], dict[str, float]]  # The first value decides, and lower is better.

VALIDATIONS = 20
CHECKPOINT_SECONDS = 60
CURVE_POINTS = 400


class _Objective(nn.Module):
    """Several processes share gradients only for work that is done inside `forward`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> Losses:
        losses: Losses = self.model.losses(*batch)
        return losses


class _State:
    """All that a checkpoint holds."""

    def __init__(self, model: nn.Module, settings: Settings) -> None:
        self.progress, self.model, self.average = Progress(), model, copy.deepcopy(model).eval()
        self.best = copy.deepcopy(model.state_dict())
        by_pace, paces, plain = defaultdict(list), getattr(model, "paces", {}), settings.is_plain
        for name, each in model.named_parameters():
            if each.requires_grad:
                by_pace[next((paces[part] for part in name.split(".") if part in paces), 1)].append(each)
        groups = [
            {"params": [p for p in trained if (p.ndim > 1) == is_matrix], "pace": pace, "weight_decay": decay}
            for pace, trained in by_pace.items()
            for is_matrix, decay in ((True, settings.weight_decay), (False, settings.weight_decay * plain))
        ]
        self.optimizer = torch.optim.Adam(
            groups,
            betas=(0.9, 0.999 if plain else 0.99),
            foreach=True,
            decoupled_weight_decay=not (plain and settings.mfa),
        )

    def _weights(self) -> dict[str, Tensor]:
        sets = {"live": self.model.state_dict(), "average": self.average.state_dict(), "best": self.best}
        return {f"{kind}/{name}": tensor for kind, each in sets.items() for name, tensor in each.items()}

    def save(self, run: Run) -> None:
        progress, tensors = self.progress, self._weights()
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        tensors |= {f"curve/{name}": torch.tensor(curve) for name, curve in progress.curves.items()}
        numbers = (progress.step, progress.seconds, progress.best, progress.best_step)
        write_atomically(
            run.checkpoint, packed(tensors | {"progress": torch.tensor(numbers, dtype=torch.float64)})
        )

    def resume(self, run: Run) -> None:
        exists = distributed.is_leader() and run.checkpoint.exists()
        if not (content := distributed.leaders_bytes(run.checkpoint.read_bytes() if exists else b"")):
            return
        try:
            tensors = load(content)
            for name, tensor in self._weights().items():
                tensor.copy_(tensors[name])
            step, seconds, best, best_step = tensors["progress"].tolist()
        except (SafetensorError, KeyError):
            raise CoatprintError(
                f"{run.checkpoint} cannot be read. Delete it to train from the start."
            ) from None
        self.progress = Progress(int(step), seconds, {}, best, int(best_step))
        optimizer = self.optimizer.state_dict()
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            if kind == "curve":
                self.progress.curves[name] = tensor.tolist()
            elif kind == "optimizer":
                index, name = name.split("/")
                optimizer["state"].setdefault(int(index), {})[name] = tensor
        self.optimizer.load_state_dict(optimizer)

    def keep_if_best(self, validate: Validate | None) -> None:
        with torch.no_grad():
            values = validate(self.average) if validate else {}
        self.progress.note(values)
        if (score := next(iter(values.values()), -math.inf)) <= self.progress.best:
            self.progress.best, self.progress.best_step = score, self.progress.step
            self.best = copy.deepcopy(self.average.state_dict())


def fit(
    model: nn.Module,
    batches: Callable[[int], Iterable[Batch]],
    settings: Settings,
    run: Run,
    validate: Validate | None = None,
) -> Progress:
    """Train, resuming from the run's checkpoint. The leader's `model` ends with the best weights.

    `model.losses` takes a batch's tensors. `batches` is given the first step,
    so that a resumed run does not see the same examples again. `model.paces`, if there are any,
    multiply the learning rates of its parts, by name.
    """
    device, leads = distributed.device(), distributed.is_leader()
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    state = _State(model, settings)
    state.resume(run)
    progress, step = state.progress, _Step(state, _Objective(model), settings)
    started, saved = time.monotonic() - progress.seconds, progress.seconds
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    share, recent = progress.share(settings), []
    with tqdm(
        desc=settings.role, total=1, initial=share, mininterval=5, bar_format=layout, disable=not leads
    ) as bar:
        for batch in batches(progress.step) if share < 1 else ():
            recent.append(step([tensor.to(device) for tensor in batch], share))
            progress.step += 1
            # By the leader's clock, because all must stop together.
            progress.seconds = distributed.leaders_number(time.monotonic() - started)
            before, share = share, min(1, progress.share(settings))
            if int(share * CURVE_POINTS) > int(before * CURVE_POINTS):
                means = {name: sum(each[name] for each in recent) / len(recent) for name in recent[0]}
                progress.note(means)
                bar.set_postfix(step=str(progress.step), loss=sum(means.values()), refresh=False)
                recent = []
            if leads and int(share * VALIDATIONS) > int(before * VALIDATIONS):
                state.keep_if_best(validate)
            if leads and (share == 1 or progress.seconds - saved >= CHECKPOINT_SECONDS):
                state.save(run)
                saved = progress.seconds
            bar.update(share - before)
            if share == 1:
                break
    model.load_state_dict(state.best)
    model.eval()
    return progress


class _Step:
    def __init__(self, state: _State, objective: nn.Module, settings: Settings) -> None:
        self._state, self._settings, self._device = state, settings, distributed.device().type
        self._objective = (
            DistributedDataParallel(objective, find_unused_parameters=True)
            if distributed.count() > 1
            else objective
        )
        on_gpu = self._device == "cuda"
        needs_scaling = on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._mixed = on_gpu or settings.bfloat16
        self._half = torch.float16 if needs_scaling else torch.bfloat16
        self._scaler = torch.GradScaler(self._device, enabled=needs_scaling)
        self._average, self._live = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (state.average, state.model)
        )

    def __call__(self, batch: Batch, share: float) -> dict[str, float]:
        optimizer, scaler, plain = self._state.optimizer, self._scaler, self._settings.is_plain
        for group in optimizer.param_groups:
            group["lr"] = self._settings.rate(share) * group["pace"]
        with torch.autocast(self._device, self._half, enabled=self._mixed):
            losses: Losses = self._objective(batch)
        values = {name: loss.item() for name, loss in losses.items()}
        if not math.isfinite(sum(values.values())):
            raise CoatprintError("Training has diverged. Start a new run with a lower --learning-rate.")
        optimizer.zero_grad()
        scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        if not plain:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self._state.model.parameters(), 5.0, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        step = self._state.progress.step + 1
        get_ema_multi_avg_fn(0 if plain else min(0.998, step / (step + 10)))(self._average, self._live, None)
        return values


def mixed_precision(bfloat16: bool) -> torch.autocast:
    """For running a frozen model. `bfloat16` says whether a CPU should."""
    device = distributed.device().type
    return torch.autocast(device, enabled=bfloat16 or device == "cuda")


def cpu_has_bfloat16() -> bool:
    """bfloat16 speeds up dense convolutions, but only on hardware that has it."""
    return bool(distributed.leaders_number(torch.cpu._is_avx512_bf16_supported()))
