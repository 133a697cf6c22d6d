"""A table's columns as their encoders read them, in the rows that a step asks for."""

import os
import tempfile
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.folders import writing_in
from mivfl_flwr.io.tables.aggregates import column_reader
from mivfl_flwr.io.tables.cells import as_categories
from mivfl_flwr.io.tables.columns import WORD, ColumnReader, Parsed
from mivfl_flwr.io.tables.contents import Rows
from mivfl_flwr.io.tables.table import Table
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.party.encoders.columns import Encoder, Numeric

ROOM, BATCH_ROOM = 2**24, 2**22  # cells that are kept in whole columns, and for one batch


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


class ScratchFile:
    """A temporary file without a name, which goes when this object or its process does."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, column: Parsed) -> Callable[[Rows], Parsed]:
        """Store a column, and return its `take`. A map that stayed open would fill the memory."""
        mappings = []
        for array in (column.numbers, column.faults):
            start = self._file.seek(0, os.SEEK_END)
            mappings.append(partial(np.memmap, self._file, array.dtype, "r", start, array.shape))
            with writing_in(Path(tempfile.gettempdir())):
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
        numbers, faults = mappings
        return lambda rows: Parsed(np.asarray(numbers()[rows]), np.asarray(faults()[rows]))


class ColumnValues:
    """Keeps whole columns while it has room. Of the others it reads only a batch's rows.

    Each part of a long batch may have rows all over a file, which would then be unpacked again for
    each. So with a `scratch` file, the columns that memory has no room for are kept there.
    """

    def __init__(self, table: Table, room: float) -> None:
        self._table, self._room = table, room
        self._whole: dict[Hashable, Callable[[Rows], Parsed]] = {}
        self.scratch: ScratchFile | None = None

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
        self._whole[encoder.reading] = parsed.take

    def _rows_of(self, encoder: Encoder, batch: Batch) -> Parsed:
        if (key := encoder.reading) not in self._whole:
            is_full = (len(self._whole) + 1) * len(self._table.lines) > self._room
            if is_full and not self.scratch:
                column = self._column(encoder, batch.rising[0])
                # How numbers are written as text is settled by all rows, and so only once.
                if not isinstance(encoder, Numeric) or column.is_typed(encoder.kind):
                    return self._parsed(encoder, column).take(batch.rising[1])
            whole = self._parsed(encoder, self._column(encoder))
            self._whole[key] = self.scratch.keep(whole) if is_full and self.scratch else whole.take
        return self._whole[key](batch.rows)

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
