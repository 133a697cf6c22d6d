"""Rows that were looked up and encoded once, for all the steps that score them."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.records import Array

STALE = 24 * 3600  # seconds after which no step will come for a batch


class Batch(Stored):
    FORMAT = "mivfl-party-batch"
    VERSION = 1
    DURABLE = False

    ids: list[str]
    inputs: Array  # (n, P)
    rules: int = 0  # a digest of the options and the policy that they were read under

    def of(self, ids: list[str]) -> NDArray[Any]:
        """Return the inputs of some of the rows."""
        if ids == self.ids:
            return self.inputs
        places = {id_: place for place, id_ in enumerate(self.ids)}
        if not places.keys() >= set(ids):
            raise MIVFLError("It gives reasons only for the rows that it has just scored.")
        return self.inputs[[places[id_] for id_ in ids]]


class Shelf:
    """Keeps a batch for a later step, which may run in another process."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last = folder, dict[str, Batch]()

    def put(self, ticket: str, batch: Batch, *, on_disk: bool) -> None:
        self._last = {ticket: batch}
        with suppress(OSError):  # the folder may be read-only
            for path in self._folder.glob("rows-*"):
                if path.stat().st_mtime < time.time() - STALE:
                    path.unlink()
            if on_disk:
                batch.save(self._path(ticket))

    def get(self, ticket: str) -> Batch | None:
        with suppress(MIVFLError):
            return self._last.get(ticket) or Batch.load(self._path(ticket))
        return None

    def remove(self, ticket: str) -> None:
        with suppress(OSError):
            self._path(ticket).unlink()

    def _path(self, ticket: str) -> Path:
        return self._folder / f"rows-{ticket}.safetensors"
