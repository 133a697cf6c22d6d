"""Which device to train on."""

import sys
from typing import Any


def ray_worker() -> Any:
    """Return Ray's context if this process is connected to Ray, without importing it."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context() if ray is not None and ray.is_initialized() else None


def assigned_device() -> str:
    """Return "cuda" if Ray gave this process a share of a GPU that torch can use, else "cpu"."""
    import torch

    worker = ray_worker()
    granted = worker is not None and worker.get_accelerator_ids().get("GPU")
    return "cuda" if granted and torch.cuda.is_available() else "cpu"
