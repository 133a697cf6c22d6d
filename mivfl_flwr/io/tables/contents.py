"""What every reader returns: text cells, and what the source says about them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from warnings import catch_warnings

import pandas as pd
import pyarrow as pa

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.notes import Note


@dataclass
class Contents:
    """A table whose names are not yet checked, so its columns are known by position."""

    frame: pd.DataFrame  # indexed by line number
    format: list[str]  # in words, for the run's report
    separator: str | None = None  # None if cells are not separated by a character
    notes: list[Note] = field(default_factory=list)
    typed: set[int] = field(default_factory=set)  # columns that hold real numbers
    categorical: set[int] = field(default_factory=set)  # columns whose type says so
    uncalculated: Counter[int] = field(default_factory=Counter)  # formulas without a value


@dataclass(frozen=True)
class MeasuredFile:
    """A file whose size is known, and whose cells have taken no memory yet."""

    rows: int
    columns: int
    size: int  # in bytes, once decompressed
    load: Callable[[], Contents]


def text_frame(
    names: Sequence[object], columns: Sequence[list[pa.Array]], lines: pd.Index | None = None
) -> pd.DataFrame:
    """Keep text in Arrow's arrays, at a fifth of the memory of Python's strings."""
    chunked = [pa.chunked_array(column, pa.string()) for column in columns]
    if lines is None:
        lines = pd.RangeIndex(2, 2 + max(map(len, chunked), default=0))
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, chunked))), lines)
    return frame.set_axis(list(map(str, names)), axis=1)


def arrow_text(column: pd.Series) -> pa.ChunkedArray:
    """Return a column of `text_frame` without copying it."""
    text = pa.array(column)
    return text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])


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
