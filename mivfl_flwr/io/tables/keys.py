"""A table's IDs, and the rows that they name, without a Python string for each."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from mivfl_flwr.io.tables import arrays, ids, limits
from mivfl_flwr.io.tables.contents import Rows

BLOCK = 2**20  # IDs that are padded at a time
# IDs that `canonical` leaves as they are.
_SETTLED, _SETTLED_LOOSELY = r"^[\w:/@-]*\d[\w:/@-]*$", r"^[1-9]\d*$"
_EXPONENT = r"^[1-9]\d*(\.\d+)?[eE]\+?\d\d?$"

Keys = NDArray[np.bytes_]
"""IDs in UTF-8, padded to one width. They take a sixth of the memory of Python's strings."""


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


def as_keys(spelt_ids: Sequence[str], like: Keys | None = None) -> Keys:
    """Encode IDs, at the width of `like` if they are to be found among those."""
    if "\0" in (joined := "".join(spelt_ids)) or not joined.isascii():
        # NumPy would take a NUL at the end for padding, and no UTF-8 has the byte 255.
        encoded = [i.encode(errors="surrogatepass").replace(b"\0", b"\xff") for i in spelt_ids]
        return np.array(encoded, bytes if like is None else like.dtype)
    return np.array(spelt_ids, bytes if like is None else like.dtype)


def places_in(rising: Keys, wanted: Keys) -> Rows:
    """Find each wanted key by bisection, or give -1."""
    if not len(rising):
        return np.full(len(wanted), -1)
    places = np.minimum(rising.searchsorted(wanted), len(rising) - 1)
    return np.where(rising[places] == wanted, places, -1)


class KeyList(Sequence[str]):
    """Keys that pass for a list of IDs. Only those that are looked at become strings."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, at: Any) -> Any:
        found = self._keys[at]
        return found.decode() if isinstance(found, bytes) else [*map(bytes.decode, found.tolist())]

    def __iter__(self) -> Iterator[str]:
        return (key.decode(errors="surrogatepass") for key in self._keys)


class RowIndex:
    """A table's IDs as rising `keys`, and the row of each."""

    def __init__(self, name: str, spelt_ids: pa.ChunkedArray) -> None:
        # With a byte to spare, a longer ID that is cut to this width matches none.
        width = 1 + (compute.max(compute.binary_length(spelt_ids)).as_py() or 0)
        limits.check(name, "bytes once decompressed", width * len(spelt_ids), "Shorten its IDs.")
        keys = np.empty(len(spelt_ids), f"S{width}")
        for start in range(0, len(keys), BLOCK):
            padded = compute.ascii_rpad(spelt_ids[start : start + BLOCK], width, "\0")
            block = padded.combine_chunks().buffers()[2]
            keys[start : start + BLOCK] = np.frombuffer(block, keys.dtype, len(padded))
        self._rows = np.argsort(keys, kind="stable")
        self.keys = keys[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def repeated(self) -> Rows:
        """Return the rows that share their ID with another."""
        twins = np.flatnonzero(self.keys[1:] == self.keys[:-1])
        return np.union1d(self._rows[twins], self._rows[twins + 1])

    def find(self, wanted: Sequence[str]) -> Rows:
        """Return each ID's row, or -1."""
        places = places_in(self.keys, as_keys(wanted, self.keys))
        return np.where(places < 0, -1, self._rows[places]) if len(self) else places

    def remove(self, unwanted: Sequence[str]) -> None:
        kept = ~np.isin(self._rows, self.find(unwanted))
        self.keys, self._rows = self.keys[kept], self._rows[kept]
