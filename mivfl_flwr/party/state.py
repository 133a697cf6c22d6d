"""What a party keeps on its own disk, and where."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import PRIVATE_FILE, Stored
from mivfl_flwr.models.bins import AdditiveFit
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.records import Array, Weights
from mivfl_flwr.seeds import derive


class Snapshot(Stored):
    """A party's state after one step of training."""

    FORMAT = "mivfl-party-snapshot"
    VERSION = 2

    best: PartyModel
    latest: dict[str, Weights] = {}
    moments: dict[str, Array] = {}  # of the optimisers that last across steps
    additive: AdditiveFit | None = None
    label_sums: Array | None = None  # a scorecard's Bᵀy, with the server's noise


class EncodedRows(Stored):
    """Encoded rows, kept so that later steps need not read the file."""

    FORMAT = "mivfl-party-rows"
    VERSION = 1
    DURABLE = False

    inputs: Array  # (n, P)


class PreparedRows(EncodedRows):
    """The training and validation rows."""

    DURABLE = True

    training: Array  # (n,) bool
    policy: int  # a digest of the policy that they were encoded under


class ScoredRows(Stored):
    """The rows that a model has scored, kept only under a policy that caps them."""

    FORMAT = "mivfl-party-scored"
    VERSION = 1

    digests: Array  # (n,) of their IDs


class UsedMasks(Stored):
    """What a scorecard's masks have covered."""

    FORMAT = "mivfl-party-masks"
    VERSION = 1

    answers: dict[str, int] = {}  # a digest of each, by a digest of its mask's use


class PartyState:
    """One model's folder inside a party's state folder."""

    def __init__(self, state_dir: Path, model: str, party: str) -> None:
        self._model, self._party = model, party
        self._folder = state_dir / model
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

    def cover(self, use: int, answer: int, *, training: bool) -> bool:
        """Record a masked answer, and say whether it is the only one under that mask.

        A read-only folder keeps no record.
        """
        from filelock import FileLock

        path = (self._training if training else self._folder) / "masks.safetensors"
        with suppress(OSError), FileLock(path.with_suffix(".lock"), mode=PRIVATE_FILE):
            used = UsedMasks.load(path) if path.exists() else UsedMasks()
            if used.answers.setdefault(str(use), answer) != answer:
                return False
            used.save(path)
        return True

    def remember(self, key: int, rows: EncodedRows) -> None:
        """Keep the rows that are being explained, unless the folder is read-only."""
        with suppress(OSError):
            rows.save(self._explained(key))

    def recall(self, key: int) -> EncodedRows | None:
        with suppress(MIVFLError):
            return EncodedRows.load(self._explained(key))
        return None

    def forget(self, key: int) -> None:
        with suppress(OSError):
            self._explained(key).unlink()

    def _explained(self, key: int) -> Path:
        return self._folder / f"rows-{key}.safetensors"

    def _snapshot(self, step: int) -> Path:
        return self._training / f"step-{step}.safetensors"
