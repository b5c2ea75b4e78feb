"""The one training loop: AdamW, warm-up and cosine decay, averaged weights, checkpoints."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm import tqdm

from coatprint.files import write_atomically
from coatprint_training.runs import Run, Settings

Batch = Sequence[Tensor]
WARM_UP = 0.03  # of the schedule
CHECKPOINT_SECONDS = 60


@dataclass
class Progress:
    losses: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def share(self, settings: Settings) -> float:
        return (
            self.seconds / (60 * settings.minutes) if settings.minutes else len(self.losses) / settings.steps
        )


def fit(
    model: nn.Module,
    batches: Callable[[int], Iterable[Batch]],
    loss_of: Callable[[nn.Module, Batch], Tensor],
    run: Run,
) -> Progress:
    """Train, resuming from the run's checkpoint, and leave the averaged weights in `model`.

    `batches` is given the first step, so that a resumed run does not see the same examples again.
    """
    settings = run.settings()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), foreach=True)
    live = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    average = {name: tensor.clone() for name, tensor in live.items()}
    progress = _resume(run, live, average, optimizer) if run.checkpoint.exists() else Progress()

    started, saved = time.monotonic() - progress.seconds, progress.seconds
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(
        desc=settings.role, total=1, initial=progress.share(settings), mininterval=5, bar_format=layout
    ) as bar:
        for batch in batches(len(progress.losses)) if progress.share(settings) < 1 else ():
            share = progress.share(settings)
            rate = min(1, (share + 1e-3) / WARM_UP) * (0.51 + 0.49 * math.cos(math.pi * share))
            for group in optimizer.param_groups:
                group["lr"] = settings.learning_rate * rate
            with torch.autocast(device.type, torch.bfloat16, enabled=settings.bfloat16):
                loss = loss_of(model, [tensor.to(device) for tensor in batch])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0, error_if_nonfinite=True, foreach=True)
            optimizer.step()
            progress.losses.append(loss.item())
            progress.seconds = time.monotonic() - started
            step = len(progress.losses)
            get_ema_multi_avg_fn(min(0.998, step / (step + 10)))(
                list(average.values()), list(live.values()), None
            )

            if progress.share(settings) >= 1:
                break
            if progress.seconds - saved >= CHECKPOINT_SECONDS:
                _save(run, live, average, optimizer, progress)
                saved = progress.seconds
            bar.set_postfix(step=str(step), loss=sum(progress.losses[-100:]) / min(step, 100), refresh=False)
            bar.update(progress.share(settings) - bar.n)
        bar.update(1 - bar.n)
    _save(run, live, average, optimizer, progress)
    model.load_state_dict(model.state_dict() | average)
    model.cpu().eval()
    return progress


def _save(
    run: Run,
    live: dict[str, Tensor],
    average: dict[str, Tensor],
    optimizer: torch.optim.Optimizer,
    progress: Progress,
) -> None:
    tensors = {f"live/{name}": tensor for name, tensor in live.items()}
    tensors |= {f"average/{name}": tensor for name, tensor in average.items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
    tensors |= {"losses": torch.tensor(progress.losses), "seconds": torch.tensor(progress.seconds)}
    write_atomically(
        run.checkpoint, save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    )


def _resume(
    run: Run, live: dict[str, Tensor], average: dict[str, Tensor], optimizer: torch.optim.Optimizer
) -> Progress:
    tensors = load_file(run.checkpoint)
    for name in live:
        live[name].copy_(tensors[f"live/{name}"])
        average[name].copy_(tensors[f"average/{name}"])
    state = optimizer.state_dict()
    for key, tensor in tensors.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            state["state"].setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict(state)
    return Progress(tensors["losses"].tolist(), tensors["seconds"].item())
