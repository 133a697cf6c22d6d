"""How a column looked in training, so that a later file can be checked against it."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mivfl_flwr.records import Array, Record

BANDS = 10
SINGLE = 2**-23  # the relative precision of a float32
SHIFTED = 0.25  # the population stability index at which lenders usually act
NARROWED = 5  # times less spread, which no change in a population explains


class Profile(Record):
    """Of numbers, or of the numbers of categories, which rise with their rarity."""

    edges: Array  # between the bands
    shares: Array  # of the known values in each band
    unseen: float  # the share of cells in rare categories, or far outside the range

    @classmethod
    def of(cls, values: NDArray[np.float64], unseen: NDArray[np.bool_]) -> Self:
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        edges = np.unique(np.quantile(known, np.arange(1, BANDS) / BANDS, method="lower"))
        if len(lower := known[known < edges[-1]]) and edges[-1] == known.max():
            edges = np.union1d(edges, lower.max())  # or a flag that is mostly 1 has one band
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

    def chance_of_constant(self, known: NDArray[np.float64], trained: int) -> float:
        """Bound the chance that rows like the `trained` ones all have one value, if these do."""
        if not len(known) or known.min() < known.max():
            return 1.0
        share = self.shares[_bands(self.edges, known[:1])].item()
        return float(share ** min(len(known), trained or len(known))) if len(known) > BANDS else 1.0

    def dwarfs(self, known: NDArray[np.float64], codes: ArrayLike) -> bool:
        """Whether most of these amounts lie in a small part of the span that most had."""
        edges, known = (some[~np.isin(some, codes)] for some in (self.edges, known))
        if len(edges) < BANDS / 2 or len(known) < 2 * BANDS:
            return False
        low, high = np.quantile(known, [0.1, 0.9], method="nearest")
        return bool(high < low + (edges[-2] - edges[1]) / NARROWED)


def _bands(edges: NDArray[np.float64], known: NDArray[np.float64]) -> NDArray[np.intp]:
    """A fraction is on its edge also after a passage through single precision."""
    return np.searchsorted(edges + SINGLE * abs(edges) * (edges % 1 != 0), known)


def _shares(edges: NDArray[np.float64], known: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.bincount(_bands(edges, known), minlength=len(edges) + 1) / len(known)
