"""The six synthetic sets of the MI-VFL paper's Table I. D3-5 is D3 with five parties."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mivfl_flwr.seeds import generator
from simulations.datasets.vertical import VerticalData, deal

NAMES = ("D1-2", "D2-2", "D3-2", "D1-5", "D2-5", "D3-5")
ROWS = 60_000  # a sixth are test rows, and validation rows come out of the other 50,000
SPLIT = {"test_share": 1 / 6, "validation_share": 1 / 15}

Matrix = NDArray[np.float64]


def _squares(x: Matrix) -> Matrix:
    return np.asarray((x**2).sum(1) - 4)


def _mixed_two(x: Matrix) -> Matrix:
    return np.asarray(-10 * np.sin(2 * x[:, 0]) + 2 * abs(x[:, 1]) + x[:, 2] + np.exp(-x[:, 3]))


def _mixed_five(x: Matrix) -> Matrix:
    waves, linear = np.sin(2 * x[:, :4]).sum(1), x[:, 5:7].sum(1)
    return np.asarray(-5 * waves + 2 * abs(x[:, 4]) + linear / 2 + np.exp(-x[:, 7:]).sum(1) / 3)


# By the number of parties: the columns, k, and D2's exponent on the second k columns.
_SHAPES: dict[int, tuple[int, int, Callable[[Matrix], Matrix]]] = {
    2: (10, 4, _mixed_two),
    5: (25, 10, _mixed_five),
}


def synthetic(name: str, seed: int, rows: int = ROWS) -> VerticalData:
    """Draw Gaussian columns x1, x2, ... and labels from Bernoulli(sigmoid(the exponent))."""
    kind, parties = int(name[1]), int(name[3])
    width, k, mixed = _SHAPES[parties]
    random = generator(seed, name)
    x = random.standard_normal((rows, width))
    first = x[:, -1] >= 0 if kind == 3 else np.full(rows, kind == 1)
    exponent = np.where(first, _squares(x[:, :k]), mixed(x[:, k : 2 * k]))
    columns = [f"x{i}" for i in range(1, width + 1)]
    relevant = np.arange(width) // k == np.where(first, 0, 1)[:, None]
    return VerticalData(
        features=pd.DataFrame(x, columns=columns),
        labels=(random.logistic(size=rows) < exponent).astype(int),
        party_columns=deal(columns, parties, seed),
        k=k,
        relevant=pd.DataFrame(relevant, columns=columns),
        switch=columns[-1] if kind == 3 else None,
        settings=SPLIT,
    )
