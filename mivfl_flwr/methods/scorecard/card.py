"""A scorecard's whole points, and how much noise its training takes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.bins import UNKNOWN, Bins

POINT = math.log(2) / 20  # in log-odds, or in deviations of an amount: 20 points double the odds
LOGIT_NOISE = 0.3  # on the sum of the logits in training, even without any one party's share
FIXED_POINT = 2**24  # to which noisy logits are rounded for masking
ROWS_PER_POINT = 6  # training rows for each point of a party's bins
FEWEST_IN_CATEGORY = 20
MOST_KNOTS = 16  # more would add little but noise

Points = NDArray[np.int64]


def noise_share(parties: int) -> float:
    """Return the deviation of the noise that each party adds to its logits."""
    return LOGIT_NOISE / math.sqrt(max(1, parties - 1))


def to_points(logits: NDArray[Any]) -> Points:
    """Round to whole points, with halves going up however floats have blurred them."""
    return np.asarray(np.floor(logits / POINT + 0.5001), np.int64)


def cell_points(columns: Sequence[Bins], table: Points, positions: NDArray[Any]) -> Points:
    """Look up the points (n, d, C) of cells (n, d), in the table of all columns' bins (P, C).

    Between two knots, points are interpolated and then rounded. Unrounded, a sum of a few
    columns would be a key by which to look their values up.
    """
    starts = np.cumsum([0, *(bins.points for bins in columns)])[:-1]
    fractions, lower = np.modf(positions.clip(0).astype(float))
    places = starts + lower.astype(np.int64)
    below, above = table[places], table[places + (fractions > 0)]
    points = to_points(POINT * (below + fractions[..., None] * (above - below)))
    return np.asarray(points * (positions != UNKNOWN)[..., None])
