"""Several GPUs or machines under `torchrun`. Without it, this process is the only one and the leader."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def neighbours() -> int:
    """Return how many processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def is_leader() -> bool:
    """The leader alone writes, validates and reports, so the others need no shared disk."""
    return rank() == 0


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


@contextmanager
def joined() -> Iterator[None]:
    if not dist.is_torchelastic_launched():
        yield
        return
    if device().type == "cuda":
        torch.cuda.set_device(device())
    dist.init_process_group("nccl" if device().type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def leaders_number(value: float) -> float:
    if count() == 1:
        return value
    return leaders_tensor(torch.tensor(value, dtype=torch.float64, device=device())).item()


def leaders_tensor(tensor: torch.Tensor) -> torch.Tensor:
    if count() > 1:
        dist.broadcast(tensor, 0)
    return tensor


def leaders_bytes(content: bytes) -> bytes:
    if not (size := int(leaders_number(len(content)))) or count() == 1:
        return content[:size]
    tensor = torch.frombuffer(bytearray(content if is_leader() else size), dtype=torch.uint8).to(device())
    return leaders_tensor(tensor).cpu().numpy().tobytes()
