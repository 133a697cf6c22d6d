"""A scorecard's terms, and the one function that gives each cell its points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import Bins
from mivfl_flwr.models.pairs import Pair
from mivfl_flwr.models.points import HALF, Points

BLOCK = 1024  # rows at a time, which stay in the cache


class Terms:
    """All terms' points in one table, in which a line of zeros stands for UNKNOWN."""

    def __init__(
        self,
        columns: Sequence[Bins],
        pairs: Sequence[Pair],
        points: Points,
        muted: Sequence[int] = (),
    ) -> None:
        """`points` (P, C) are those of the columns' bins, and then of the pairs' cells."""
        sizes = [bins.points for bins in (*columns, *(pair.bins for pair in pairs))]
        terms, nothing = np.split(points, np.cumsum(sizes)[:-1]), np.zeros_like(points[:1])
        own = [np.vstack([nothing, terms[c] * (c not in muted)]) for c in range(len(columns))]
        self._starts = np.cumsum([1, *map(len, own)])[:-1]
        self._table = np.vstack(own)
        self._rises = np.diff(self._table, axis=0, append=nothing)
        self._pairs = [
            (pair.columns, _halves(pair, grid))
            for pair, grid in zip(pairs, terms[len(columns) :], strict=True)
            if not set(pair.columns) & set(muted)
        ]

    def points(self, positions: NDArray[Any]) -> Points:
        """Look up the points (n, d, C) of cells that have these positions (n, d) in their bins.

        Between two knots, points are interpolated and then rounded. Unrounded, a sum of a few
        columns would be a key by which to look their values up.
        """
        points = np.empty((*positions.shape, self._table.shape[1]), np.int64)
        for first in range(0, len(positions), BLOCK):
            block, own = positions[first : first + BLOCK], points[first : first + BLOCK]
            lower = block.astype(np.int64)
            places, fractions = self._starts + lower, (block - lower)[..., None]
            exact = self._table.take(places, 0) + fractions * self._rises.take(places, 0)
            own[:] = np.floor(exact + HALF)
            for (down, across), halves in self._pairs:
                own[:, down] += halves[0][cells := (lower[:, down], lower[:, across])]
                own[:, across] += halves[1][cells]
        return points


def _halves(pair: Pair, grid: Points) -> tuple[Points, Points]:
    """Share a pair's points between its columns, by their bins. The second gets any odd one."""
    down, across = pair.bands
    both = grid.reshape(down.max() + 1, across.max() + 1, -1)[down][:, across]
    both = np.pad(both, ((0, 1), (0, 1), (0, 0)))  # UNKNOWN is -1, and so finds these zeros
    return both // 2, both - both // 2
