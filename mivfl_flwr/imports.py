"""A user's own code, named in a flag or a config."""

import importlib
import runpy
from typing import Any

from mivfl_flwr.errors import MIVFLError


def imported(address: str, option: str) -> Any:
    """Return what MODULE:NAME or FILE.py:NAME stands for. Errors name the `option`."""
    home, _, name = address.rpartition(":")
    if not (home and name):
        raise MIVFLError(f"Write `{option}` as MODULE:NAME or FILE.py:NAME.")
    try:
        if home.endswith(".py"):
            return runpy.run_path(home)[name]
        return getattr(importlib.import_module(home), name)
    except (ImportError, OSError, SyntaxError, AttributeError, KeyError) as error:
        raise MIVFLError(
            f"The {option} {address!r} cannot be loaded: {type(error).__name__}: {error}."
        ) from None
