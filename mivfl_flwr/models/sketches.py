"""Sketches: sign bits of random projections, from which two columns' likeness is estimated.

Two sketches ignore two kinds of disguise. The order sketch is of a column's ranks, so
units and direction don't matter. The grouping sketch is of which rows have equal
values, so the names or codes of categories don't.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

PROJECTIONS = 4096
BUCKETS = 4096
TIE_SHARE = 0.1
RARE = 10  # rows, below which a category counts for less
LAYOUT = (np.dtype(np.uint8), (PROJECTIONS // 8,))  # the dtype and shape of a sketch

Bits = NDArray[np.uint8]


class Sketcher:
    """Projections over n rows, the same for all who hold the same generator."""

    def __init__(self, rows: int, random: np.random.Generator) -> None:
        # Folding rows into buckets keeps angles, and bounds the dense projection's size.
        buckets = min(rows, BUCKETS)
        signs = random.choice(np.array([-1, 1], np.float32), rows)
        places = (np.arange(rows), random.permutation(rows) % buckets)
        self._fold = sparse.csr_array((signs, places), shape=(rows, buckets))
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
        return np.packbits(centred @ self._fold @ self._project > 0)

    def rebuild(self, bits: Bits) -> NDArray[np.float32]:
        """Estimate the values (n,) from their sketch, as anyone who knows the projections can."""
        return np.asarray(self._fold @ (self._project @ (np.unpackbits(bits) - np.float32(0.5))))

    def grouping(self, codes: NDArray[np.int64]) -> Bits:
        """Sketch category codes (n,), where -1 is missing.

        Each bit is the sign of g' Z W Z' h, for the centred one-hot matrix Z and two
        projections g and h. W evens out the categories' sizes. Renaming categories
        permutes Z's columns and changes nothing.
        """
        (rows,) = np.nonzero(codes >= 0)
        ones = np.ones(len(rows), np.float32)
        one_hot = sparse.csr_array((ones, (codes[rows], rows)), (codes.max() + 1, len(codes)))
        sums = (one_hot @ self._fold) @ self._project
        sizes = one_hot.sum(1)
        sums -= np.outer(sizes / len(rows), sums.sum(0))
        return np.packbits(1 / (sizes + RARE) @ (sums * np.roll(sums, 1, axis=1)) > 0)


def correlations(sketches: list[Bits]) -> NDArray[np.float64]:
    """Estimate correlations from the share a of agreeing bits, as sin(π(a - ½)): (D, D)."""
    signs = np.unpackbits(np.stack(sketches), axis=1).astype(np.float32) * 2 - 1
    estimates: NDArray[np.float64] = np.sin(
        np.pi / 2 * (signs @ signs.T / PROJECTIONS), dtype=float
    )
    return estimates
