"""A column as Arrow holds it, and its cells as a CSV file of the same table would spell them.

Python's values may mix numbers and text. Such a column is `MIXED`: it has the text of every
cell, and beside it the number of each that was one, which so needs no parsing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, types

from mivfl_flwr.io.tables.cells import Cells

TEXT = pa.large_string()
MIXED = pa.struct({"text": TEXT, "number": pa.float64()})
UUID_BYTES = 16
_NATIVE = {str, int, float, bool, date, datetime, timedelta}
_MICROSECONDS_A_DAY = 86_400e6


def of_values(values: Sequence[Any]) -> pa.Array:
    """Make a column of Python's values, among which None is missing."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _NATIVE:
        with suppress(OverflowError):  # a whole number of over 64 bits
            return pa.array(values)
    numbers = [float(value) if _is_number(value) else None for value in values]
    fields = [pa.array(map(_spelt, values), TEXT), pa.array(numbers, pa.float64())]
    return pa.StructArray.from_arrays(fields, fields=list(MIXED))


def decoded(column: pa.Array) -> pa.Array:
    """Replace the types that only pack values, or that Arrow cannot compute with."""
    if types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    if isinstance(column.type, pa.BaseExtensionType) or types.is_nested(column.type):
        return of_values(column.to_pandas().tolist())
    if types.is_float16(column.type):
        return column.cast(pa.float32())
    return column.cast(TEXT) if types.is_string_view(column.type) else column


def joined(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Join the pieces of a column, whose types may differ from piece to piece."""
    kinds = {chunk.type for chunk in chunks if chunk.null_count < len(chunk)}
    if len(kinds) > 1:
        return pa.chunked_array(map(_mixed, chunks), MIXED)
    kind = kinds.pop() if kinds else pa.null()
    return pa.chunked_array([c if c.type == kind else pa.nulls(len(c), kind) for c in chunks], kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), TEXT)


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_date(kind: pa.DataType) -> bool:
    return bool(types.is_date(kind) or types.is_timestamp(kind))


def as_floats(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return typed numbers, or dates and durations as days. Single precision stays single."""
    if types.is_floating(column.type):
        return np.asarray(column.to_numpy())
    if types.is_decimal(column.type):  # Arrow's own cast can miss the nearest float
        column = column.cast(TEXT)
    if not types.is_temporal(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    unit = pa.timestamp("us") if is_date(column.type) else pa.duration("us")
    microseconds = as_floats(column.cast(unit, safe=False).cast(pa.int64()))
    return np.asarray(microseconds / _MICROSECONDS_A_DAY)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell each cell, with "" for a missing one."""
    kind = column.type
    if kind == MIXED:
        column = compute.struct_field(column, "text")
    elif not (is_text(kind) or types.is_integer(kind) or types.is_null(kind)):
        cells, places = distinct(column)
        return pa.chunked_array([pa.array(cells, TEXT).take(places)])
    return column.cast(TEXT).fill_null("")


def distinct(column: pa.ChunkedArray) -> tuple[Cells, NDArray[np.int32]]:
    """Spell each distinct cell once, and give each row's place among them."""
    if column.type in (MIXED, pa.string(), pa.null()):
        column = as_text(column)
    coded = column.combine_chunks().dictionary_encode("encode")
    values = coded.dictionary
    if types.is_float32(values.type):  # 0.35, and not 0.3499999940395355
        values = values.cast(TEXT).cast(pa.float64())
    return np.array([*map(_spelt, values.to_pylist())], object), coded.indices.to_numpy()


def rewritten(text: pa.ChunkedArray, where: pa.ChunkedArray, how: Callable[[str], str]) -> Any:
    """Change some cells of a text column, with no call for each of the rest."""
    if not compute.any(where).as_py():
        return text
    cells, places = distinct(text.filter(where))
    changed = pa.array(map(how, cells), TEXT).take(places)
    return compute.replace_with_mask(text, where.combine_chunks(), changed)


def _mixed(chunk: pa.Array) -> pa.Array:
    if chunk.type == MIXED:
        return chunk
    column, numbers = pa.chunked_array([chunk]), pa.nulls(len(chunk), pa.float64())
    if is_number(chunk.type):
        numbers = pa.array(as_floats(column), from_pandas=True).cast(pa.float64())
    fields = [as_text(column).combine_chunks(), numbers]
    return pa.StructArray.from_arrays(fields, fields=list(MIXED))


def _is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool | np.timedelta64)


def _spelt(value: object) -> str:
    """Write a value so that an ID meets its text. MySQL's BIT(1) comes as one byte.

    >>> [_spelt(v) for v in (b"A7", b"\\xff\\x01", b"\\0", Decimal("7.000"), Decimal("1.5E-7"))]
    ['A7', 'ff01', '0', '7', '0.00000015']
    """
    if isinstance(value, Decimal) and value.is_finite():
        return f"{whole if (whole := value.to_integral_value()) == value else value:f}"
    if not isinstance(value, bytes | bytearray | memoryview):
        return "" if value is None or value != value else str(value)
    if (raw := bytes(value)) in (b"\0", b"\1"):
        return str(raw[0])
    text = raw.rstrip(b"\0").decode(errors="surrogateescape")  # fixed widths are padded
    if text.isprintable() or "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=raw)) if len(raw) == UUID_BYTES else raw.hex()
