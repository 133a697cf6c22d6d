"""Repeatable torch computations, and the way between arrays and modules."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.workers import ray_worker

M = TypeVar("M", bound=nn.Module)


@contextmanager
def repeatable(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed torch, use one thread and make new tensors on `device`, then put all that back.

    The order of a threaded sum depends on the thread count, and training amplifies the
    difference, so engines would disagree. These small networks gain little from threads.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with (
            torch.random.fork_rng(devices=[]),
            nullcontext() if device == "cpu" else _on(device, seed),
        ):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def aside(wanted: bool = True) -> AbstractContextManager[Any]:
    """Draw random numbers that leave later draws as they would have been."""
    device = torch.get_default_device()
    return torch.random.fork_rng([device] if device.type == "cuda" else [], enabled=wanted)


@contextmanager
def _on(name: str, seed: int) -> Iterator[None]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if (name := "cuda:0" if name == "cuda" else name) not in gpus:
        raise MIVFLError(f"There is no device {name!r}. Choose from {['cpu', *gpus]}.")
    device = torch.device(name)
    with torch.random.fork_rng([device]), torch.cuda.device(device), device, _deterministic():
        torch.cuda.manual_seed(seed)
        yield


@contextmanager
def _deterministic() -> Iterator[None]:
    """Have CUDA use kernels that repeat their results, and warn of any operation without one."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.set_deterministic_debug_mode(mode or "warn")
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


def own_copy(module: nn.Module) -> nn.Module:
    """Copy a user's module to the device in use.

    It may have been built beforehand. Then it lies elsewhere, and all predictors would share it.
    """
    derived = {  # such as the weight under `spectral_norm`, which torch refuses to copy
        id(value): value.detach()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, derived).to(torch.get_default_device())


def weights_of(module: nn.Module) -> dict[str, NDArray[Any]]:
    """Copy a module's weights out."""
    return {name: value.numpy(force=True).copy() for name, value in module.state_dict().items()}


def loaded(module: M, weights: Mapping[str, NDArray[Any]]) -> M:
    """Copy weights into a module, and return it in evaluation mode."""
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return module.eval()


def batches(rows: int, size: int, steps: int) -> Iterator[Tensor]:
    """Yield `steps` batches of row positions, reshuffling after each pass."""
    waiting = torch.empty(0, dtype=torch.long)
    for _ in range(steps):
        if len(waiting) < size:
            waiting = torch.randperm(rows)
        yield waiting[:size]
        waiting = waiting[size:]


def spread(values: Tensor) -> Tensor:
    """Return each column's standard deviation, or 1 for a constant: (n, m) -> (m,)."""
    deviation = values.var(0, correction=0).sqrt() if values.numel() else values.sum(0)
    return torch.where(deviation > 1e-6, deviation, 1.0)


def assigned_device() -> str:
    """Return "cuda" if Ray gave this process a share of a GPU that torch can use, else "cpu"."""
    worker = ray_worker()
    granted = worker is not None and worker.get_accelerator_ids().get("GPU")
    return "cuda" if granted and torch.cuda.is_available() else "cpu"
