"""Progress in a notebook, as one line that is written over."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from mivfl_flwr.progress import OnProgress


@contextmanager
def progress() -> Iterator[OnProgress | None]:
    """Yield a function that shows how far a job has come, or None outside a notebook."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield None
        return
    display = import_module("IPython.display").display
    line = display({"text/plain": "Starting"}, raw=True, display_id=True)
    try:
        yield lambda step: line.update({"text/plain": str(step)}, raw=True)
    finally:
        line.update({"text/plain": ""}, raw=True)
