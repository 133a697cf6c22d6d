"""Read pandas' DataFrames, and whatever can become one."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import pandas as pd
import pyarrow as pa

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.partitions import to_frame
from mivfl_flwr.io.tables import arrays, limits
from mivfl_flwr.io.tables.contents import Contents, held, requiring_unicode, under_header

NAME = "the DataFrame"


def read(source: Any) -> Contents:
    """Take a Series as one column, and a named index as more."""
    if not isinstance(source, pd.DataFrame | pd.Series) and not hasattr(source, "to_pandas"):
        raise MIVFLError(f"A table must be a path or a DataFrame, not a {type(source).__name__}.")
    frame = pd.DataFrame(to_frame(source))
    limits.check_shape(NAME, *frame.shape)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(named) if named else frame
    contents = Contents([*map(str, frame.columns)], [], under_header(len(frame)), ["DataFrame"])
    for position, (_, column) in enumerate(frame.items()):
        with requiring_unicode(NAME, position):
            contents.columns.append(held(chunks_of(column)))
        if isinstance(column.dtype, pd.CategoricalDtype):
            contents.categorical.add(position)
    return contents


def chunks_of(column: pd.Series) -> list[pa.Array]:
    """Hand a column to Arrow with its type, as a rule without a copy."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        categories = arrays.joined(chunks_of(column.cat.categories.to_series()))
        return list(categories.take(pa.array(codes, mask=codes < 0)).chunks)
    native = column.dtype.kind in "biufmM" and not isinstance(column.dtype, pd.SparseDtype)
    if not native and not isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        return [arrays.of_values(column.astype(object).where(column.notna(), None).tolist())]
    cells = pa.array(column)
    return [*map(arrays.decoded, cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells])]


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
