"""Rows in play, and who holds which. A party hears only of its own, and answers for those."""

from collections.abc import Sequence
from itertools import compress
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, SkipValidation

from mivfl_flwr.io.tables.keys import KeyList
from mivfl_flwr.records import Array, Record

ByParty = dict[str, Array]


class HeldRows(Record):
    ids: Annotated[Sequence[str], SkipValidation, PlainSerializer(list)] = []  # or a `KeyList`
    held: ByParty = {}  # (n,) bool

    def among(self, rows: NDArray[Any] | slice) -> "HeldRows":
        """Return who holds some of the rows, given by position. It has no IDs."""
        return HeldRows(held={party: held[rows] for party, held in self.held.items()})

    def where(self, wanted: NDArray[np.bool_]) -> dict[str, Any]:
        """Return the fields of these rows, for the wanted ones."""
        return {"ids": list(compress(self.ids, wanted)), "held": self.among(wanted).held}

    def part(self, rows: slice) -> "HeldRows":
        return HeldRows(ids=self.ids[rows], held=self.among(rows).held)

    def ids_of(self, rows: NDArray[np.int64]) -> list[str]:
        if isinstance(self.ids, KeyList):
            return list(self.ids[rows])
        return [self.ids[row] for row in rows.tolist()]

    def complete(self) -> NDArray[np.bool_]:
        """Mark the rows that every party holds."""
        return np.asarray(np.logical_and.reduce([*self.held.values()]))

    def count(self, party: str) -> int:
        return int(np.count_nonzero(self.held[party]))

    def ids_at(self, party: str) -> list[str]:
        return list(compress(self.ids, self.held[party].tolist()))

    def at(self, party: str, values: NDArray[Any]) -> NDArray[Any]:
        """Keep the rows of (n, ...) that a party holds."""
        return values if self.held[party].all() else values[self.held[party]]

    def places(self, party: str, rows: NDArray[Any]) -> NDArray[Any]:
        """Turn positions into the party's own, leaving out the rows that it lacks."""
        if (held := self.held[party]).all():
            return rows
        return np.asarray((held.cumsum() - 1)[rows[held[rows]]], rows.dtype)

    def spread(self, party: str, values: NDArray[Any], fill: float = 0.0) -> NDArray[Any]:
        """Undo `at`, with `fill` in the rows that the party lacks."""
        if len(held := self.held[party]) == len(values):
            return values
        whole = np.full((len(held), *values.shape[1:]), fill, values.dtype)
        whole[held] = values
        return whole
