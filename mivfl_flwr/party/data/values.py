"""A table's columns as their encoders read them, in the rows that a step asks for."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables.aggregates import column_reader
from mivfl_flwr.io.tables.cells import as_categories
from mivfl_flwr.io.tables.columns import WORD, ColumnReader, Parsed
from mivfl_flwr.io.tables.contents import Rows
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.party.encoders.columns import Encoder, Numeric

ROOM, BATCH_ROOM = 2**25, 2**22  # cells that are kept in whole columns, and for one batch


@dataclass
class Batch:
    """Some rows of a table, with what was read for them alone."""

    rows: Rows
    # By encoder. It is held so that no other gets its `id`, and its bins decide what is a code.
    kept: dict[int, tuple[Encoder, Bins | None, Parsed]] = field(default_factory=dict)

    @cached_property
    def rising(self) -> tuple[Rows, Rows]:
        """The distinct rows in the table's order, and the place of each of `rows` among them."""
        return np.unique(self.rows, return_inverse=True)


class ColumnValues:
    """Keeps whole columns while it has room. Of the others it reads only a batch's rows."""

    def __init__(self, table: Table, room: float) -> None:
        self._table, self._room = table, room
        self._whole: dict[Hashable, Parsed] = {}

    def read(self, encoder: Encoder, batch: Batch) -> Parsed:
        """Return a column's numbers, or the numbers of its categories."""
        if (kept := batch.kept.get(id(encoder))) and kept[1] is encoder.bins:
            return kept[2]
        parsed = self._rows_of(encoder, batch)
        if isinstance(encoder, Numeric):
            parsed = Parsed(encoder.as_trained(parsed.numbers), parsed.faults)
        if len(batch.kept) * len(batch.rows) < BATCH_ROOM:
            batch.kept[id(encoder)] = encoder, encoder.bins, parsed
        return parsed

    def keep(self, encoder: Numeric, parsed: Parsed) -> None:
        """Spare a second parsing of the text to which an encoder has just been fitted."""
        self._whole[encoder.reading] = parsed

    def _rows_of(self, encoder: Encoder, batch: Batch) -> Parsed:
        if (whole := self._whole.get(key := encoder.reading)) is not None:
            return whole.take(batch.rows)
        if (len(self._whole) + 1) * len(self._table.lines) > self._room:
            column = self._column(encoder, batch.rising[0])
            # How numbers are written as text is settled by all rows, and so only once.
            if not isinstance(encoder, Numeric) or column.is_typed(encoder.kind):
                return self._parsed(encoder, column).take(batch.rising[1])
        self._whole[key] = self._parsed(encoder, self._column(encoder))
        return self._whole[key].take(batch.rows)

    def _column(self, encoder: Encoder, rows: Rows | None = None) -> ColumnReader:
        return column_reader(self._table, encoder.name, "The model was trained with it.", rows)

    def _parsed(self, encoder: Encoder, column: ColumnReader) -> Parsed:
        if not isinstance(encoder, Numeric):
            cells, places = column.distinct
            numbers = encoder.values(cells)
            unknown = np.isnan(numbers) & (as_categories(cells) != "")
            return Parsed(numbers, (WORD * unknown).astype(np.int8)).take(places)
        parsed = column.parsed(encoder.kind, encoder.notation, flag=encoder.takes_answers)
        if _changes_unit(encoder, parsed.numbers, parsed.notation.unit):
            raise MIVFLError(
                f"Column {encoder.name!r} of {self._table.name} has another currency or unit "
                "than it had in training. Write it as it was then."
            )
        return parsed


def _changes_unit(encoder: Numeric, numbers: NDArray[np.float64], unit: str) -> bool:
    """A sign may come or go, but 12% must not meet 12."""
    if encoder.unit == unit or (encoder.unit and unit):
        return encoder.unit != unit
    if encoder.unit == "%":
        return bool((numbers > max(1, encoder.high)).any())
    return unit == "%" and abs(encoder.mean) > 1
