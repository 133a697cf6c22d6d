"""What every reader returns: the means to get each column, and what the source says of them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from warnings import catch_warnings

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import arrays
from mivfl_flwr.notes import Note

Rows = NDArray[np.int64]
Column = Callable[[Rows | None], pa.ChunkedArray]
"""Gives a column's cells in some rows, which must rise, or else in all."""


@dataclass
class Contents:
    """A table whose names are not yet checked, so its columns are known by position."""

    names: list[str]
    columns: list[Column]
    lines: NDArray[np.integer]  # the number by which a message names each row
    format: list[str]  # in words, for the run's report
    separator: str | None = None  # None if cells are not separated by a character
    notes: list[Note] = field(default_factory=list)
    pointed: set[int] = field(default_factory=set)  # text whose decimal mark is surely a point
    categorical: set[int] = field(default_factory=set)  # columns whose type says so
    uncalculated: Counter[int] = field(default_factory=Counter)  # formulas without a value


@dataclass(frozen=True)
class MeasuredFile:
    """A file whose size is known, and whose cells have taken no memory yet."""

    rows: int
    columns: int
    size: int  # in bytes, once decompressed
    load: Callable[[], Contents]


def under_header(rows: int) -> NDArray[np.int32]:
    """Number rows as the lines of a file with one header line."""
    return np.arange(2, rows + 2, dtype=np.int32)


def held(chunks: Sequence[pa.Array]) -> Column:
    """Serve a column from memory."""
    cells = arrays.joined(chunks)
    return lambda rows: cells if rows is None else cells.take(rows)


def stacked(pieces: Sequence[Column], sizes: Sequence[int]) -> Column:
    """Serve a column from pieces that follow each other. Only those with a wanted row are read."""
    starts = np.cumsum([0, *sizes])

    def read(rows: Rows | None) -> pa.ChunkedArray:
        found = (piece(None) for piece in pieces)
        if rows is not None:
            split = np.split(rows, np.searchsorted(rows, starts[1:]))
            wanted = zip(pieces, split, starts, strict=False)
            found = (piece(own - start) for piece, own, start in wanted if len(own))
        return arrays.joined([chunk for cells in found for chunk in cells.chunks])

    return read


def of_records(
    name: str, kind: str, names: Sequence[str], batches: Iterable[Sequence[Sequence[object]]]
) -> Contents:
    """Gather batches of rows of Python's values, as a database or JSON gives them."""
    chunks: list[list[pa.Array]] = [[] for _ in names]
    count = 0
    for batch in batches:
        count += len(batch)
        for position, values in enumerate(zip(*batch, strict=True)):
            with requiring_unicode(name, position):
                chunks[position].append(arrays.of_values(values))
    return Contents([*names], [*map(held, chunks)], under_header(count), [kind])


@contextmanager
def requiring_unicode(name: str, position: int) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise MIVFLError(f"Column {position + 1} of {name} is not valid Unicode.") from None


@contextmanager
def refusing_damage(name: str, kind: str) -> Iterator[None]:
    """The libraries for binary files raise errors of many types, whose text may quote a cell."""
    try:
        with catch_warnings(action="ignore"):
            yield
    except (MIVFLError, MemoryError):
        raise
    except Exception as error:
        raise MIVFLError(f"{name} is not a sound {kind} ({type(error).__name__}).") from None
