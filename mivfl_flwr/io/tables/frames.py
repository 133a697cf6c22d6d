"""Turn typed columns into text cells, as a CSV file of the same table would hold them."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import combinations
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api import types
from pyarrow import compute

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.partitions import to_frame
from mivfl_flwr.io.tables import limits
from mivfl_flwr.io.tables.contents import Contents, arrow_text, text_frame

NAME = "the DataFrame"
UUID_BYTES = 16
_FRACTIONS = ("floating", "decimal", "mixed-integer-float")


def read(source: Any) -> Contents:
    """Take a Series as one column, and a named index as more."""
    if not isinstance(source, pd.DataFrame | pd.Series) and not hasattr(source, "to_pandas"):
        raise MIVFLError(f"A table must be a path or a DataFrame, not a {type(source).__name__}.")
    frame = pd.DataFrame(to_frame(source))
    limits.check_shape(NAME, *frame.shape)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    return as_text(NAME, "DataFrame", list(frame.columns), [frame])


def as_text(name: str, kind: str, names: list[Any], batches: Iterable[pd.DataFrame]) -> Contents:
    """Write out a table that comes as batches of rows."""
    columns: list[list[pa.Array]] = [[] for _ in names]
    typed, categorical = set(), set()
    for batch in batches:
        for position, (_, column) in enumerate(batch.items()):
            try:
                columns[position] += _written(column).chunks
            except UnicodeError:
                raise MIVFLError(f"Column {position + 1} of {name} is not valid Unicode.") from None
            if isinstance(column.dtype, pd.CategoricalDtype):
                categorical.add(position)
                column = column.cat.categories.to_series()
            if types.infer_dtype(column) in _FRACTIONS:
                typed.add(position)
    return Contents(text_frame(names, columns), [kind], typed=typed, categorical=categorical)


def require_same_order(tables: Mapping[str, object]) -> None:
    """Refuse to align by position tables whose indexes put the same row in different places."""
    indexes = {n: t.index for n, t in tables.items() if isinstance(t, pd.DataFrame | pd.Series)}
    for (one, first), (other, second) in combinations(indexes.items(), 2):
        if len(first) != len(second) or first.equals(second):
            continue
        # 0, 1, 2, ... may be an index that was reset, unless the other is its shuffle.
        counted = any(index.equals(pd.RangeIndex(len(index))) for index in (first, second))
        shared = first.to_flat_index().isin(second.to_flat_index())
        if shared.all() if counted else shared.any():
            raise MIVFLError(
                f"The indexes of {one!r} and {other!r} list the rows in different orders, so "
                "they cannot be aligned by position. Name the index and give it as id_column, or "
                "call reset_index(drop=True) on each table if the rows are in the same order."
            )


def _written(column: pd.Series) -> pa.ChunkedArray:
    if types.is_float_dtype(column):
        return pa.chunked_array([_floats(column.to_numpy(np.float64, na_value=np.nan))])
    in_arrow = isinstance(column.dtype, pd.StringDtype) or column.dtype == "string[pyarrow]"
    whole = types.is_integer_dtype(column) and not isinstance(column.dtype, pd.SparseDtype)
    if in_arrow or whole:
        return arrow_text(column).cast(pa.string()).fill_null("")
    values = column.astype(object).where(column.notna(), "").tolist()
    return arrow_text(pd.Series(map(_cell, values), dtype=pd.ArrowDtype(pa.string())))


def _floats(numbers: NDArray[np.float64]) -> pa.Array:
    """Write numbers as Python does, which Arrow does too but for whole and extreme ones."""
    text, size = pa.array(numbers, from_pandas=True).cast(pa.string()), abs(numbers)
    with_point = compute.binary_join_element_wise(text, ".0", "")
    text = compute.if_else(numbers == np.floor(numbers), with_point, text).fill_null("")
    extreme = (size >= 1e10) | ((size < 1e-4) & (size > 0))
    spelt = pa.array(map(repr, numbers[extreme].tolist()), pa.string())
    return compute.replace_with_mask(text, extreme, spelt)


def _cell(value: object) -> str:
    """Write a value so that an ID meets its text.

    >>> [_cell(value) for value in (b"A7", b"\\xff\\x01", Decimal("7.000"), Decimal("1.5E-7"))]
    ['A7', 'ff01', '7', '0.00000015']
    """
    if isinstance(value, Decimal) and value.is_finite():
        return f"{whole if (whole := value.to_integral_value()) == value else value:f}"
    if not isinstance(value, bytes | bytearray | memoryview):
        return str(value)
    raw = bytes(value)
    text = raw.rstrip(b"\0").decode(errors="surrogateescape")  # fixed widths are padded
    if text.isprintable() or "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=raw)) if len(raw) == UUID_BYTES else raw.hex()
