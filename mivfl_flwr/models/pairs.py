"""A term for two of a party's columns together: a grid of flat cells, with points for each."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import UNKNOWN, Bins, normal_scores, smooth_curves
from mivfl_flwr.records import Array, Record

BANDS, FLAG_BANDS = 10, 2  # at most: along a side, and for the flags beside a column's knots
REACH = 1.8  # the normal score at which the outer bands begin
SIDE_CURVES, MOST_CURVES = 3, 9  # along a side, and over the grid


class Pair(Record):
    columns: tuple[int, int]
    bands: tuple[Array, Array]  # for each column: the band that begins at each of its points
    bins: Bins  # whose knots are the cells, row by row

    @classmethod
    def of(cls, columns: tuple[int, int], bins: Sequence[Bins], positions: NDArray[Any]) -> Self:
        """Lay a grid over the training rows' positions (n, d), with smooth surfaces to fit."""
        bands, curves = zip(*(_side(bins[c], positions[:, c]) for c in columns), strict=True)
        cells = _cells(bands, positions[:, columns])
        surfaces: NDArray[Any] = np.kron(*curves)
        shares = np.bincount(cells[cells >= 0], minlength=len(surfaces)) / len(cells) + 1e-9
        surfaces -= np.average(surfaces, 0, shares)
        variances, axes = np.linalg.eigh(surfaces.T * shares @ surfaces)
        kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:MOST_CURVES]
        grid = Bins(
            knots=np.arange(len(shares), dtype=float),
            codes=np.empty(0),
            flags_missing=False,
            shares=shares,
            curves=surfaces @ axes[:, kept] / variances[-1] ** 0.5,
            variances=variances[kept] / variances[-1],
        )
        return cls(columns=columns, bands=bands, bins=grid)

    def cells(self, positions: NDArray[Any]) -> NDArray[np.int64]:
        """Return the cell of each row of positions (n, d), or UNKNOWN if either column is."""
        return _cells(self.bands, positions[:, self.columns])


def with_pairs(positions: NDArray[Any], pairs: Sequence[Pair]) -> NDArray[Any]:
    """Add to the columns' positions (n, d) a position for each pair."""
    cells = [pair.cells(positions).astype(positions.dtype) for pair in pairs]
    return np.column_stack([positions, *cells]) if pairs else positions


def products(bins: Sequence[Bins], positions: NDArray[Any]) -> NDArray[np.float32]:
    """Multiply each two columns, as scores within ±1: (n, d(d - 1)/2), in the order of `triu`.

    Two columns that interact nearly always leave a trace in the sum of their product.
    """
    scores = np.zeros(positions.shape, np.float32)
    for column, own in enumerate(bins):
        by_point = normal_scores(own.shares + 1e-9).clip(-1, 1)
        by_point -= np.average(by_point, weights=own.shares)
        by_point = np.append(by_point / abs(by_point).max().clip(1e-9), 0)  # 0 is for UNKNOWN
        scores[:, column] = by_point[np.rint(positions[:, column]).astype(int)]
    first, second = np.triu_indices(len(bins), 1)
    return np.asarray(scores[:, first] * scores[:, second])


def _side(bins: Bins, positions: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Return a column's band by point, and some centred curves over its bands."""
    counts = np.bincount(positions[positions >= 0].astype(int), minlength=bins.points) + 1e-6
    knots, bands = len(bins.knots), np.arange(bins.points)
    if knots > BANDS:
        found = np.digitize(normal_scores(counts[:knots]), np.linspace(-REACH, REACH, BANDS - 1))
        bands[:knots] = np.unique(found, return_inverse=True)[1]
    ordered, room = (bands[knots - 1] + 1, FLAG_BANDS) if knots else (0, BANDS)
    bands[knots:] = ordered + np.argsort(np.argsort(-counts[knots:])).clip(max=room - 1)
    shares = np.bincount(bands, counts) / counts.sum()
    smooth = smooth_curves(shares[:ordered], np.zeros(max(0, ordered - 1)))[0][:, :SIDE_CURVES]
    flags = np.eye(len(shares))[:, ordered:]
    curves = np.hstack([np.pad(smooth, ((0, flags.shape[1]), (0, 0))), flags])
    return bands, curves - shares @ curves


def _cells(bands: Sequence[NDArray[Any]], positions: NDArray[Any]) -> NDArray[np.int64]:
    down, across = (own[at.astype(int)] for own, at in zip(bands, positions.T, strict=True))
    known = (positions != UNKNOWN).all(1)
    return np.where(known, down * (bands[1].max() + 1) + across, int(UNKNOWN))
