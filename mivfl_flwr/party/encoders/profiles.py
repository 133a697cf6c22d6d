"""How a column looked in training, so that a later file can be checked against it."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.records import Array, Record

BANDS = 10
SHIFTED = 0.25  # the population stability index at which lenders usually act


class Profile(Record):
    """Of numbers, or of the numbers of categories, which rise with their rarity."""

    edges: Array  # between the bands
    shares: Array  # of the known values in each band
    unseen: float  # the share of cells in rare categories, or far outside the range

    @classmethod
    def of(cls, values: NDArray[np.float64], unseen: NDArray[np.bool_]) -> Self:
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        edges = np.unique(np.quantile(known, np.arange(1, BANDS) / BANDS, method="lower"))
        return cls(edges=edges, shares=_shares(edges, known), unseen=unseen.mean())

    def stability(self, values: NDArray[np.float64]) -> float | None:
        """Return the population stability index, less what chance gives a batch of this size.

        >>> profile = Profile.of(np.arange(1000.0), np.zeros(1000, bool))
        >>> profile.stability(np.arange(0.0, 1000, 5)), profile.stability(np.arange(500.0)) > 1
        (0.0, True)
        """
        if len(known := values[~np.isnan(values)]) < 2 * BANDS:
            return None
        now, then = (s.clip(0.5 / len(known)) for s in (_shares(self.edges, known), self.shares))
        return max(0.0, float((now - then) @ np.log(now / then)) - len(self.edges) / len(known))


def _shares(edges: NDArray[np.float64], known: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.bincount(np.searchsorted(edges, known), minlength=len(edges) + 1) / len(known)
