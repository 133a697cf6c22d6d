"""What a party holds, of any kind: rows that are found by ID, and cut into features."""

import logging
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.reading import COLUMN_LISTS, DIRECTIONS, NAMED_LISTS, Reading, option
from mivfl_flwr.config.settings import DEFAULT_ID
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.sources import settled
from mivfl_flwr.io.tables.cells import fold
from mivfl_flwr.io.tables.ids import canonical, is_rounded, meant_by
from mivfl_flwr.io.tables.keys import KeyList, Keys
from mivfl_flwr.io.tables.table import Table, read_ids
from mivfl_flwr.models.sketches import Sketcher, Sketches
from mivfl_flwr.notes import Note, info
from mivfl_flwr.party.encoders.columns import Binning
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol.messages import Feature

E = TypeVar("E")

TABLE_OPTIONS = (*COLUMN_LISTS, *DIRECTIONS, *NAMED_LISTS, "changeable", "aggregate", "time")

logger = logging.getLogger(__name__)


class PartyData(ABC, Generic[E]):
    """A table, images or texts. E is what it learns from training rows, to encode any row."""

    kind: ClassVar[str]

    def __init__(self, table: Table, id_column: str | None, policy: Policy | None) -> None:
        self._table, self._policy, self.reading = table, policy or Policy(), table.reading
        if self.kind != "a table" and (self._policy.columns is not None or self._policy.aliases):
            raise MIVFLError(f"Its policy's `columns` and `aliases` do not apply to {self.kind}.")
        if self.kind != "a table" and (
            given := [n for n in TABLE_OPTIONS if getattr(self.reading, n)]
        ):
            raise MIVFLError(f"{option(given[0])} does not apply to {self.kind}.")
        self._index, self.format = table.index(id_column), table.format
        if listed := opted_out(self._policy, id_column or DEFAULT_ID, self.reading):
            self._index.remove([*meant_by(listed, KeyList(self.keys))])
        self.opted_out = len(table.lines) - len(self._index)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def table_notes(self) -> list[Note]:
        """What was skipped or assumed in reading, but for columns that the server never sees."""
        dropped = set(map(fold, self.reading.drop))
        return [
            note.model_copy()
            for note in self._table.notes
            if note.column is None
            or (self._policy.allows(note.column) and fold(note.column) not in dropped)
        ]

    @property
    def keys(self) -> Keys:
        """The IDs, sorted because a file's order can give a column away."""
        return self._index.keys

    def ids(self, most: int | None = None) -> list[str]:
        """Return those as strings. With `most`, they are taken at even steps."""
        return list(KeyList(self.keys)[:: 1 + len(self) // most if most else 1])

    def held(self, ids: Sequence[str]) -> list[str]:
        """Return those of the IDs that it holds."""
        return list(compress(ids, self._index.find(ids) >= 0))

    def before(self, dates: Mapping[str, int] | None) -> "PartyData[E]":
        """Return these IDs' data, made only of each one's rows from before a day."""
        if dates is not None:
            raise MIVFLError(f"The model was trained with its {option('time')}. Set that again.")
        return self

    def expect_parts(self) -> None:
        """Get ready to be asked for all of a long batch, part after part."""

    def only_column(self) -> str | None:
        """Return the server's name for a table's one column, if it has no other and no ID."""
        if self.reading.aggregate:
            return None
        first, *others = self._table.columns
        alone = not others and self.kind == "a table" and self._policy.allows(first)
        return self._policy.alias(first) if alone else None

    def named(self, name: str) -> set[str]:
        """Return the columns that the server means by a name."""
        return set()

    @abstractmethod
    def fit_encoders(
        self,
        ids: Sequence[str],
        target: str,
        split_column: str | None = None,
        exclude: Sequence[str] = (),
    ) -> tuple[E, list[Note]]:
        """Learn from these rows how to encode, and say what was left out."""

    @abstractmethod
    def features(self, encoders: E, ids: Sequence[str]) -> list[Feature]:
        """Name the features for the server."""

    def sketches(self, encoders: E, ids: Sequence[str], sketcher: Sketcher) -> list[Sketches]:
        """Sketch each feature over these rows, by which its copies are found."""
        return [{} for _ in self.features(encoders, ids)]

    @abstractmethod
    def encode(self, encoders: E, ids: Sequence[str]) -> NDArray[np.float32]:
        """Return the inputs (n, P) of these rows."""

    @abstractmethod
    def background(self, encoders: E, ids: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the inputs (B, P) that effects are measured against, and their weights (B, d)."""

    def binned(self, encoders: E, ids: Sequence[str], binning: Binning) -> E:
        """Give the encoders bins that are fitted to these rows, if they read a table."""
        return encoders

    def exclusions(self, names: Sequence[str], ids: Sequence[str]) -> E | None:
        """Fit encoders to the columns that the server excludes, so that copies can be found."""
        return None

    def notes(self, encoders: E, ids: Sequence[str]) -> list[Note]:
        """Say what cannot be read in these rows."""
        return []

    def _on_cells(self, column: str, what: str, count: int, where: str = "") -> Note:
        """From a count with and without a person, the server would learn of that person's cell."""
        told = f"Column {column!r} has {count} {what}{where}."
        if self._policy.drift:
            return info("cells", told, column=column)
        logger.info("%s", told)
        return info("cells", f"Column {column!r} has {what}.", column=column)

    def _locate(self, ids: Sequence[str]) -> NDArray[np.int64]:
        if ((rows := self._index.find(ids)) >= 0).all():
            return rows
        raise MIVFLError(
            f"It was asked for rows that {self._table.name} lacks, or that have opted out. If "
            "that changed during the run, start it again."
        )


def opted_out(policy: Policy, id_column: str, reading: Reading) -> set[str]:
    """Read the IDs that a policy lists as opted out."""
    listed = policy.opted_out
    if not isinstance(listed, Path):
        if any(map(is_rounded, listed)):
            raise MIVFLError("Its `opted-out` list has IDs that a spreadsheet has rounded.")
        return {canonical(id_, loose=reading.id_match == "loose") for id_ in listed}
    try:
        with settled(listed):
            empty = listed.is_file() and not listed.read_bytes().removeprefix(BOM_UTF8).strip()
            return set() if empty else set(read_ids(listed, id_column, reading))
    except MIVFLError as error:
        raise MIVFLError(f"Its `opted-out` list cannot be used. {error}") from None
