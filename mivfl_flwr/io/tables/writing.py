"""Write, and read back, CSV files in which no text can run as a spreadsheet formula."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.tables import arrays, frames
from mivfl_flwr.io.tables.formulas import FORMULA, disarm, rearm

CHUNK = 250_000  # lines
DIGITS = 9  # that a number keeps
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def write_csv(frame: pd.DataFrame, path: Path, *, append: bool = False) -> None:
    """Write comma-separated UTF-8, with a quote before whatever looks like a formula.

    Arrow's own writer is not used, as it puts every text in quotation marks.
    """
    comma, ending, nothing = (pa.scalar(mark, arrays.TEXT) for mark in (",", "\r\n", ""))
    with path.open("ab" if append else "wb") as file:
        if not append:
            file.write((",".join(_escaped(str(name)) for name in frame) + "\r\n").encode())
        for start in range(0, len(frame), CHUNK):
            columns = [_written(cells) for _, cells in frame.iloc[start : start + CHUNK].items()]
            lines = compute.binary_join_element_wise(*columns, comma)
            lines = arrays.rewritten(lines, compute.equal(lines, ""), lambda _: '""')
            for chunk in compute.binary_join_element_wise(lines, nothing, ending).chunks:
                file.write(chunk.buffers()[2][: compute.sum(compute.binary_length(chunk)).as_py()])


def read_csv(
    path: Path,
    numbers: Mapping[str, type],
    only: Collection[str] | None = None,
    lines: int | None = None,
    expected: int | None = None,
) -> pd.DataFrame:
    """Read what `write_csv` wrote, as text but for `numbers`. `only` keeps some IDs' lines.

    `lines` reads only the first ones. Otherwise there must be as many as `expected`.
    """
    try:
        parts, count = [], 0
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":
                raise ValueError("its last line is cut")
        with pd.read_csv(path, dtype=str, na_filter=False, nrows=lines, chunksize=CHUNK) as chunks:
            for chunk in chunks:
                frame, count = chunk.rename(columns=rearm), count + len(chunk)
                for name in frame.columns.difference(list(numbers)):
                    frame[name] = _rearmed(frame[name])
                if only is not None:
                    frame = frame[frame["id"].isin(only)]
                kinds = {name: numbers[name] for name in frame.columns if name in numbers}
                parts.append(frame.replace({name: {"": "nan"} for name in kinds}).astype(kinds))
        if lines is None and expected not in (None, count):
            raise ValueError("it has lost lines")
        return pd.concat(parts, ignore_index=True)
    except (OSError, ValueError, KeyError):
        raise MIVFLError(f"{path} is missing or damaged. Restore it, or run again.") from None


def as_written(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round numbers to the digits that a file keeps."""
    with np.errstate(all="ignore"):
        scales = 10 ** abs(places := DIGITS - 1 - np.floor(np.log10(abs(numbers))))
        small, large = np.round(numbers * scales) / scales, np.round(numbers / scales) * scales
    rounded = np.where(places < 0, large, small)
    return np.where(np.isfinite(rounded), rounded, numbers)


def _written(column: pd.Series) -> pa.ChunkedArray:
    if pd.api.types.is_float_dtype(column):
        cells = pa.array(as_written(column.to_numpy(np.float64, na_value=np.nan)), from_pandas=True)
        return pa.chunked_array([cells.cast(arrays.TEXT).fill_null("")])
    text = arrays.as_text(arrays.joined(frames.chunks_of(column)))
    if pd.api.types.is_numeric_dtype(column):
        return text
    pattern = f"^{FORMULA.pattern}|{_NEEDS_QUOTES.pattern}"
    if not compute.any(compute.match_substring_regex(text.unique(), pattern)).as_py():
        return text
    return arrays.rewritten(text, compute.match_substring_regex(text, pattern), _escaped)


def _escaped(text: str) -> str:
    text = disarm(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _rearmed(cells: pd.Series) -> pd.Series:
    """Change the few cells that begin with a quote, without a call for each of the rest."""
    marked = cells.str.startswith("'")
    return cells.mask(marked, cells[marked].map(rearm)) if marked.any() else cells
