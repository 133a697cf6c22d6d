"""A user's own network, named in a flag or a config as MODULE:NAME or FILE.py:NAME."""

import importlib
import runpy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mivfl_flwr.errors import MIVFLError


@dataclass(frozen=True)
class ImportedNetwork:
    """It is imported on first use, since only some steps need torch."""

    address: str

    def __call__(self, inputs: int, outputs: int) -> Any:
        return self._factory(inputs, outputs)

    @cached_property
    def _factory(self) -> Any:
        home, _, name = self.address.rpartition(":")
        if not (home and name):
            raise MIVFLError("Write `network` as MODULE:NAME or FILE.py:NAME.")
        try:
            if home.endswith(".py"):
                return runpy.run_path(home)[name]
            return getattr(importlib.import_module(home), name)
        except (ImportError, OSError, SyntaxError, AttributeError, KeyError) as error:
            raise MIVFLError(
                f"Its network {self.address!r} cannot be loaded: {type(error).__name__}: {error}."
            ) from None
