"""What a party keeps on its own disk, and where."""

import shutil
import sqlite3
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import PRIVATE_FILE, Stored
from mivfl_flwr.models.bins import AdditiveFit
from mivfl_flwr.party.batches import Shelf
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.records import Array, Weights
from mivfl_flwr.seeds import derive


class Snapshot(Stored):
    """A party's state after one step of training."""

    FORMAT = "mivfl-party-snapshot"
    VERSION = 3

    best: PartyModel
    latest: dict[str, Weights] = {}
    moments: dict[str, Array] = {}  # of the optimisers that last across steps
    additive: AdditiveFit | None = None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        fields.pop("label_sums", None)
        PartyModel.migrate(fields["best"], version)


class PreparedRows(Stored):
    """The training and validation rows, kept so that later steps need not read the file."""

    FORMAT = "mivfl-party-rows"
    VERSION = 2

    inputs: Array  # (n, P)
    training: Array  # (n,) bool
    policy: int | None  # a digest of the policy that they were encoded under

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        fields["policy"] = None  # it was of a policy with other defaults


class ScoredRows(Stored):
    """The rows that a model has scored, kept only under a policy that caps them."""

    FORMAT = "mivfl-party-scored"
    VERSION = 1

    digests: Array  # (n,) of their IDs


class PartyState:
    """One model's folder inside a party's state folder."""

    def __init__(self, state_dir: Path, model: str, party: str) -> None:
        self._model, self._party = model, party
        self._folder = state_dir / model
        self.shelf = Shelf(self._folder)
        self._training = self._folder / "training"
        self._saved = self._folder / "party.safetensors"
        self._rows_file = self._training / "rows.safetensors"
        # A process that outlives a message need not read back what it has just written.
        self._rows: PreparedRows | None = None
        self._written: dict[int, Snapshot] = {}

    @property
    def finished(self) -> bool:
        return self._saved.exists()

    def saved_at(self) -> int | None:
        """Return when the finished model was written, if it is there."""
        return self._saved.stat().st_mtime_ns if self.finished else None

    def model(self) -> PartyModel:
        """Load the finished model, refusing another run's or another party's."""
        if not self.finished:
            raise MIVFLError(
                f"{self._folder.parent} has no model {self._model}. "
                "Use the state folder that this party trained with."
            )
        found = PartyModel.load(self._saved)
        if (found.model, found.party) != (self._model, self._party):
            raise MIVFLError(
                f"{self._saved} belongs to party {found.party!r} of model {found.model}, "
                f"not to party {self._party!r} of model {self._model}."
            )
        return found

    def start(self, rows: PreparedRows) -> None:
        """Store the rows that training will use."""
        rows.save(self._rows_file)
        self._rows = rows

    def rows(self) -> PreparedRows:
        self._rows = self._rows or PreparedRows.load(self._rows_file)
        return self._rows

    def before(self, step: int) -> Snapshot:
        """Load the snapshot that `step` builds on."""
        if not self._snapshot(step - 1).exists():
            raise MIVFLError(
                f"{self._folder} does not hold step {step - 1} of this model. Use the state "
                "folder that this party began with, or start afresh with resume=false."
            )
        return self._written.pop(step - 1, None) or Snapshot.load(self._snapshot(step - 1))

    def after(self, step: int, snapshot: Snapshot) -> None:
        """Store the outcome of `step`. The snapshot before it stays, for a repeat."""
        snapshot.save(self._snapshot(step))
        self._written = {step: snapshot}
        self._snapshot(step - 2).unlink(missing_ok=True)

    def carry(self, step: int) -> None:
        """Pass the snapshot, if there is one, over a step that changes nothing."""
        if self._snapshot(step - 1).exists():
            self.after(step, self.before(step))

    def finish(self, model: PartyModel) -> None:
        model.save(self._saved)

    def tidy(self) -> None:
        """Remove what only training needed."""
        shutil.rmtree(self._training, ignore_errors=True)
        self._rows = None

    def count(self, ids: list[str], cap: int) -> bool:
        """Add these IDs to those scored, unless that would pass the cap. Repeats are free."""
        from filelock import FileLock

        path, digests = self._folder / "scored.safetensors", np.array([*map(derive, ids)], np.int64)
        with FileLock(path.with_suffix(".lock"), mode=PRIVATE_FILE):  # a node may score as well
            scored = ScoredRows.load(path).digests if path.exists() else digests[:0]
            total = np.append(scored, np.setdiff1d(digests, scored[np.isin(scored, digests)]))
            if len(scored) < len(total) <= cap:
                ScoredRows(digests=total).save(path)
        return len(total) <= cap

    def cover(self, nonce: str, answer: int) -> bool:
        """Record a masked answer, and say whether it is the only one under that nonce."""
        try:
            with self._records as records:
                records.execute("INSERT OR IGNORE INTO masks VALUES (?, ?)", (nonce, answer))
                first = records.execute("SELECT answer FROM masks WHERE nonce = ?", (nonce,))
                return bool(first.fetchone()[0] == answer)
        except sqlite3.Error as error:
            raise MIVFLError(f"It cannot record its masks in {self._folder}: {error}.") from None

    @cached_property
    def _records(self) -> sqlite3.Connection:
        """A node and a service may both write here, and a record costs the same at any size."""
        (path := self._folder / "records.sqlite").touch(PRIVATE_FILE)
        records = sqlite3.connect(path, check_same_thread=False)  # callers take turns
        weakref.finalize(self, records.close)
        records.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS masks (nonce TEXT PRIMARY KEY, answer INT) WITHOUT ROWID"
        )
        return records

    def _snapshot(self, step: int) -> Path:
        return self._training / f"step-{step}.safetensors"
