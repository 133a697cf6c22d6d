"""A column whose numbers are written plainly, and those numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.io.tables.cells import MISSING, Cells, as_numbers, bounded, is_stray

FEW = 1000  # cells
_MISSING = pa.array(sorted({*MISSING, *map(str.upper, MISSING), "NaN", "NaT", "Null"}))


@dataclass(frozen=True)
class Plain:
    """A column as plain numbers. Cells that hold no number are left as they were."""

    text: pa.ChunkedArray
    convention: str | None  # None if every convention gives the same
    unit: str = ""  # a currency, "%" or "days"

    @classmethod
    def of(cls, cells: Cells, convention: str | None, unit: str) -> Self:
        return cls(pa.chunked_array([cells], pa.string()), convention, unit)

    def __iter__(self) -> Iterator[str]:
        """Yield the cells, making few more strings than are asked for."""
        for start in range(0, len(self.text), FEW):
            yield from self.text.slice(start, FEW).to_pylist()

    @cached_property
    def cells(self) -> Cells:
        return np.asarray(self.text.to_numpy(), object)

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """The same as `as_numbers(cells)`, and many times quicker for a clean column."""
        return as_numbers(self.cells) if self._clean is None else self._clean

    @cached_property
    def stray(self) -> NDArray[np.bool_]:
        """Marks the cells that are neither numbers nor missing."""
        if self._clean is None:
            return is_stray(self.cells, self.numbers)
        return np.zeros(len(self.text), bool)

    @cached_property
    def _clean(self) -> NDArray[np.float64] | None:
        try:
            _cast(self.text.slice(0, FEW))  # Arrow is slow to give up on a column of words
            values = _cast(self.text)
        except pa.ArrowInvalid:
            return None
        numbers = values.to_numpy()
        return bounded(numbers) if np.isnan(numbers).sum() == values.null_count else None


def _cast(text: pa.ChunkedArray) -> pa.ChunkedArray:
    missing = compute.is_in(text, _MISSING)
    known = compute.if_else(missing, None, text) if compute.any(missing).as_py() else text
    return known.cast(pa.float64())
