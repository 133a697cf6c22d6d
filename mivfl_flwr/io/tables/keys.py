"""A table's IDs, and the rows that they name, without a Python string for each."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.io.tables import arrays, ids, limits
from mivfl_flwr.io.tables.contents import Rows

# IDs that `canonical` leaves as they are.
_SETTLED, _SETTLED_LOOSELY = r"^[\w:/@-]*\d[\w:/@-]*$", r"^[1-9]\d*$"
_EXPONENT = r"^[1-9]\d*(\.\d+)?[eE]\+?\d\d?$"


def spelt(columns: Sequence[pa.ChunkedArray], *, loose: bool) -> pa.ChunkedArray:
    """Return each row's ID, given the columns of the key."""
    if len(columns) == 1 and pa.types.is_integer(columns[0].type) and not loose:
        return arrays.as_text(columns[0])
    parts = []
    for text in map(arrays.as_text, columns):
        settled = compute.match_substring_regex(text, _SETTLED_LOOSELY if loose else _SETTLED)
        canonical = partial(ids.canonical, loose=loose)
        parts.append(arrays.rewritten(text, compute.invert(settled), canonical))
    if len(parts) == 1:
        return parts[0]
    rows = zip(*(part.to_pylist() for part in parts), strict=True)
    return pa.chunked_array([[*map(ids.joined, rows)]], arrays.TEXT)


def rounded(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Mark the IDs that a program took for numbers, and that may so have lost digits."""
    if pa.types.is_floating(column.type):  # beyond its precision, a float stands for several
        numbers = arrays.as_floats(column)
        return np.asarray(abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
    if pa.types.is_integer(column.type):
        return np.zeros(len(column), bool)
    text = arrays.as_text(column)
    found, digits = compute.match_substring_regex(text, ids.ROUNDED), compute.ascii_is_decimal(text)
    if compute.any(digits).as_py():  # 3e3 may be a code, but not among nothing but numbers
        others = compute.invert(digits)
        if compute.all(compute.match_substring_regex(text.filter(others), _EXPONENT)).as_py():
            found = others
    return np.asarray(found.to_numpy(), bool)


class RowIndex:
    """IDs in order, as bytes of one width, among which any is found by bisection."""

    def __init__(self, name: str, spelt_ids: pa.ChunkedArray) -> None:
        # With a byte to spare, a longer ID that is cut to this width matches none.
        width = 1 + (compute.max(compute.binary_length(spelt_ids)).as_py() or 0)
        limits.check(name, "bytes once decompressed", width * len(spelt_ids), "Shorten its IDs.")
        padded = compute.ascii_rpad(spelt_ids, width, "\0").combine_chunks()
        keys = np.frombuffer(padded.buffers()[2] or b"", f"S{width}", len(padded))
        self._rows = np.argsort(keys, kind="stable")
        self._keys = keys[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def ids(self, step: int = 1) -> list[str]:
        return list(map(bytes.decode, self._keys[::step]))

    def repeated(self) -> Rows:
        """Return the rows that share their ID with another."""
        twins = np.flatnonzero(self._keys[1:] == self._keys[:-1])
        return np.union1d(self._rows[twins], self._rows[twins + 1])

    def find(self, wanted: Sequence[str]) -> Rows:
        """Return each ID's row, or -1."""
        if not len(self):
            return np.full(len(wanted), -1)
        # NumPy would take a NUL at the end for padding, and no UTF-8 has the byte 255.
        joined = "".join(wanted)
        if "\0" in joined or not joined.isascii():
            spelt = (i.encode(errors="surrogatepass").replace(b"\0", b"\xff") for i in wanted)
            keys = np.fromiter(spelt, self._keys.dtype, len(wanted))
        else:
            keys = np.array(wanted, self._keys.dtype)
        places = np.minimum(self._keys.searchsorted(keys), len(self) - 1)
        return np.where(self._keys[places] == keys, self._rows[places], -1)

    def remove(self, unwanted: Sequence[str]) -> None:
        kept = ~np.isin(self._rows, self.find(unwanted))
        self._keys, self._rows = self._keys[kept], self._rows[kept]
