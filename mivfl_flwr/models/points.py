"""Whole points, in which a scorecard's terms and the reasons of notices are told."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

POINT = math.log(2) / 20  # in log-odds, or in deviations of an amount: 20 points double the odds
HALF = 0.5001  # added before rounding down: halves go up, however floats have blurred them

Points = NDArray[np.int64]


def to_points(logits: NDArray[Any]) -> Points:
    """Round to whole points."""
    return np.asarray(np.floor(logits / POINT + HALF), np.int64)
