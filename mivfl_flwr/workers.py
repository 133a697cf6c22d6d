"""Whether this process is one of Ray's workers."""

import sys
from typing import Any


def ray_worker() -> Any:
    """Return Ray's context if this process is connected to Ray, without importing it."""
    ray = sys.modules.get("ray")
    return ray.get_runtime_context() if ray is not None and ray.is_initialized() else None
