"""What a party keeps on its own disk, and where."""

import shutil
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import PRIVATE_FILE, Stored
from mivfl_flwr.models.bins import AdditiveFit
from mivfl_flwr.party.batches import Shelf
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.records import Array, Weights
from mivfl_flwr.seeds import derive

RECORDS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS masks (nonce TEXT PRIMARY KEY, answer INT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS scored (digest INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT OR IGNORE INTO facts VALUES ('scored', 0);
"""
PROBE_BYTES = 2**15  # more than the records of a usual request take


class Snapshot(Stored):
    """A party's state after one step of training."""

    FORMAT = "mivfl-party-snapshot"
    VERSION = 3

    best: PartyModel
    latest: dict[str, Weights] = {}
    moments: dict[str, Array] = {}  # of the optimisers that last across steps
    additive: AdditiveFit | None = None
    with_all: AdditiveFit | None = None  # the finished one, while others are fitted from it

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
    """The rows that a model has scored, as they were stored before records.sqlite held them."""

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
        self._loaded_at: int | None = None
        self._home: int | None = None  # the state folder's inode at that time

    @property
    def finished(self) -> bool:
        return self._saved.exists()

    def saved_at(self) -> int | None:
        """Return when the finished model was written, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._saved.stat().st_mtime_ns
        return None

    def is_current(self) -> bool:
        """Whether what `model` last loaded may still be used.

        Removing a model withdraws it. `--overwrite` does not, though it replaces the whole state
        folder: a service needs the old model until it is told to load the new one.
        """
        if saved_at := self.saved_at():
            return saved_at == self._loaded_at
        with suppress(FileNotFoundError):
            return self._folder.parent.stat().st_ino != self._home
        return False

    def model(self) -> PartyModel:
        """Load the finished model, refusing another run's or another party's."""
        if not self.finished:
            raise MIVFLError(
                f"{self._folder.parent} has no model {self._model}. "
                "Use the state folder that this party trained with."
            )
        self._loaded_at, self._home = self.saved_at(), self._folder.parent.stat().st_ino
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

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def count(self, ids: list[str], cap: int) -> bool:
        """Add these IDs to those scored, unless that would pass the cap. Repeats are free."""
        earlier = self._folder / "scored.safetensors"
        if earlier.exists():
            with self._transaction() as records:
                _add_scored(records, ScoredRows.load(earlier).digests.tolist())
            earlier.unlink(missing_ok=True)
        with self._transaction() as records:
            if (total := _add_scored(records, map(derive, ids))) > cap:
                records.rollback()
        return total <= cap

    def cover(self, nonce: str, answer: int) -> bool:
        """Record a masked answer, and say whether it is the only one under that nonce."""
        with self._transaction() as records:
            records.execute("INSERT OR IGNORE INTO masks VALUES (?, ?)", (nonce, answer))
            first = records.execute("SELECT answer FROM masks WHERE nonce = ?", (nonce,))
            return bool(first.fetchone()[0] == answer)

    def check_records(self) -> None:
        """Fail as `count` and `cover` would, if the disk is full or read-only."""
        with self._transaction() as records:
            records.execute("REPLACE INTO facts VALUES ('probe', randomblob(?))", (PROBE_BYTES,))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._records as records:
                yield records
        except sqlite3.Error as error:
            raise MIVFLError(f"It cannot keep its records in {self._folder}: {error}.") from None

    @cached_property
    def _records(self) -> sqlite3.Connection:
        """A node and a service may both write here, and a record costs the same at any size."""
        (path := self._folder / "records.sqlite").touch(PRIVATE_FILE)
        records = sqlite3.connect(path, check_same_thread=False)  # callers take turns
        weakref.finalize(self, records.close)
        records.executescript(RECORDS)
        return records

    def _snapshot(self, step: int) -> Path:
        return self._training / f"step-{step}.safetensors"


def _add_scored(records: sqlite3.Connection, digests: Iterable[int]) -> int:
    """Return the new total. It is kept as a number, since counting a table reads all of it."""
    added = records.executemany("INSERT OR IGNORE INTO scored VALUES (?)", zip(sorted(digests)))
    records.execute("UPDATE facts SET value = value + ? WHERE name = 'scored'", (added.rowcount,))
    return int(records.execute("SELECT value FROM facts WHERE name = 'scored'").fetchone()[0])
