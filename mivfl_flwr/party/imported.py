"""A user's own network, named in a flag or a config as MODULE:NAME or FILE.py:NAME."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mivfl_flwr.imports import imported


@dataclass(frozen=True)
class ImportedNetwork:
    """It is imported on first use, since only some steps need torch."""

    address: str

    def __call__(self, inputs: int, outputs: int) -> Any:
        return self._factory(inputs, outputs)

    @cached_property
    def _factory(self) -> Any:
        return imported(self.address, "network")
