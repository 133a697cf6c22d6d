"""A scorecard's whole points, and how much noise its training takes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import UNKNOWN, Bins
from mivfl_flwr.models.pairs import Pair
from mivfl_flwr.models.points import POINT, Points, to_points

LOGIT_NOISE = 0.3  # on the sum of the logits in training, even without any one party's share
FIXED_POINT = 2**24  # to which noisy logits are rounded for masking
ROWS_PER_POINT = 6  # training rows for each point of a party's bins
FEWEST_IN_CATEGORY = 20
BLOCK = 1024  # rows at a time, which stay in the cache
FEWEST_KNOTS, MOST_KNOTS = 4, 16  # more would add little but noise
ROWS_PER_KNOT = 30  # for each of several classes


def noise_share(parties: int) -> float:
    """Return the deviation of the noise that each party adds to its logits."""
    return LOGIT_NOISE / math.sqrt(max(1, parties - 1))


def cell_points(
    columns: Sequence[Bins], pairs: Sequence[Pair], table: Points, positions: NDArray[Any]
) -> Points:
    """Look up the points (n, d, C) of cells (n, d), in the table of all terms' bins (P, C).

    Between two knots, points are interpolated and then rounded. Unrounded, a sum of a few
    columns would be a key by which to look their values up. Each of a pair's columns gets half
    of its points, and the second any odd one.
    """
    points = np.empty((*positions.shape, table.shape[1]), np.int64)
    terms = [*columns, *(pair.bins for pair in pairs)]
    starts, of_pairs = np.split(
        np.cumsum([0, *(bins.points for bins in terms)])[:-1], [len(columns)]
    )
    for first in range(0, len(positions), BLOCK):
        block = positions[first : first + BLOCK]
        lower = (placed := block.clip(0)).astype(np.int64)
        fractions, places = placed - lower, starts + lower
        below, above = table.take(places, 0), table.take(places + (fractions > 0), 0)
        own = to_points(POINT * (below + fractions[..., None] * (above - below)))
        points[first : first + BLOCK] = own * (block != UNKNOWN)[..., None]
    for pair, start in zip(pairs, of_pairs, strict=True):
        cells = pair.cells(positions)
        both = table[start + cells.clip(0)] * (cells != UNKNOWN)[:, None]
        points[:, pair.columns[0]] += both // 2
        points[:, pair.columns[1]] += both - both // 2
    return points
