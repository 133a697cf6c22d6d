"""Sketches: sign bits of random projections, from which two columns' likeness is estimated.

Two sketches ignore two kinds of disguise. The order sketch is of a column's ranks, so
units and direction don't matter. The grouping sketch is of which rows have equal
values, so the names or codes of categories don't.

A sketch never leaves its party. It is cut into bands, the bands are matched privately, and the
number that two columns have in common gives their correlation.
"""

from typing import Any, Literal

import numpy as np
import scipy  # which loads its parts on first use
from numpy.typing import NDArray

PROJECTIONS = 3072
BUCKETS = 4096
TIE_SHARE = 0.1
RARE = 10  # rows, below which a category counts for less
Bits = NDArray[np.bool_]
Kind = Literal["order", "grouping", "amounts", "direction"]
# The number and width of each kind's bands. The last two kinds serve only the fast method's
# contrasts: they tell how far the values of two close columns differ, and with which sign.
BANDS: dict[Kind, tuple[int, int]] = {
    "order": (128, 24),
    "grouping": (128, 24),
    "amounts": (64, 48),
    "direction": (8, 8),
}
Sketches = dict[Kind, Bits]


class Sketcher:
    """Projections over n rows, the same for all who hold the same seed."""

    def __init__(self, rows: int, seed: int, contrasts: bool = False) -> None:
        random = np.random.default_rng(seed)
        self.contrasts = contrasts  # whether to sketch amounts and directions too
        # Folding rows into buckets keeps angles, and bounds the dense projection's size.
        buckets = min(rows, BUCKETS)
        signs = random.choice(np.array([-1, 1], np.float32), rows)
        places = (np.arange(rows), random.permutation(rows) % buckets)
        self._fold = scipy.sparse.csr_array((signs, places), shape=(rows, buckets))
        self._project = random.standard_normal((buckets, PROJECTIONS), np.float32)

    def order(self, values: NDArray[np.float64]) -> Bits:
        """Sketch the centred ranks of values (n,), where NaN is missing.

        A run of ties takes up limited room. Otherwise the ranks of a mostly zero column
        would say only where it is zero, and match any column that is zero there too.
        """
        known, ranks = ~np.isnan(values), np.full(len(values), np.nan)
        _, codes, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        room = np.minimum(counts, max(1, TIE_SHARE * (counts.sum() - counts.max())))
        ranks[known] = (room.cumsum() - room / 2)[codes]
        return self.amounts(ranks)

    def amounts(self, values: NDArray[np.float64]) -> Bits:
        """Sketch the centred values (n,) themselves."""
        centred = np.nan_to_num(values - np.nanmean(values)).astype(np.float32)
        return np.asarray(centred @ self._fold @ self._project > 0)

    def grouping(self, codes: NDArray[np.int64]) -> Bits:
        """Sketch category codes (n,), where -1 is missing.

        Each bit is the sign of g' Z W Z' h, for the centred one-hot matrix Z and two
        projections g and h. W evens out the categories' sizes. Renaming categories
        permutes Z's columns and changes nothing.
        """
        (rows,) = np.nonzero(codes >= 0)
        ones = np.ones(len(rows), np.float32)
        one_hot = scipy.sparse.csr_array((ones, (codes[rows], rows)), (codes.max() + 1, len(codes)))
        sums = (one_hot @ self._fold) @ self._project
        sizes = one_hot.sum(1)
        sums -= np.outer(sizes / len(rows), sums.sum(0))
        return np.asarray(1 / (sizes + RARE) @ (sums * np.roll(sums, 1, axis=1)) > 0)


def bands(kind: Kind, sketch: Bits) -> list[bytes]:
    """Cut a sketch into numbered bands.

    A column and its negative have opposite bits, so each band is turned to begin with a zero,
    unless it is there to tell the direction.
    """
    count, width = BANDS[kind]
    cut = sketch[: count * width].reshape(count, width)
    packed = np.packbits(cut if kind == "direction" else cut ^ cut[:, :1], axis=1)
    return [f"{kind} {number} ".encode() + band.tobytes() for number, band in enumerate(packed)]


def correlation(kind: Kind, common: NDArray[Any]) -> NDArray[np.float64]:
    """Estimate the size of a correlation from the number of bands in common.

    A bit agrees with probability a = 1 - angle / π, and a turned band with a^(width - 1).

    >>> correlation("order", np.array([0, 11, 28, 128])).round(2).tolist()
    [0.0, 0.95, 0.98, 1.0]
    """
    count, width = BANDS[kind]
    agreeing = (common / count) ** (1 / (width - 1))
    return np.asarray(np.cos(np.pi * (1 - agreeing)).clip(0))
