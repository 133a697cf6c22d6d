"""How alike the parties' columns are, from the blinded bands that their sketches have in common."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use
from numpy.typing import NDArray

from mivfl_flwr.crypto import matching
from mivfl_flwr.models import sketches
from mivfl_flwr.protocol import messages as m

COPY = 0.99999  # at most 4 of 128 bands differ
CLOSE = 0.98  # distinct columns, such as two months' bills, reach 0.95
FILL_ALLOWANCE = 0.9  # the most that one column's extra gaps may lower that bar
GAP_SLACK = 0.012  # gaps can fall on the rows that matter most


def count_bands(reply: m.Prepared) -> int:
    return sum(sketches.BANDS[kind][0] for f in described(reply) for kind in f.sketches)


def described(reply: m.Prepared) -> list[m.Feature]:
    return reply.features + reply.sketched_exclusions


class Likeness:
    """Over all parties' features, and after those over the columns that were excluded."""

    def __init__(
        self, prepared: Mapping[str, m.Prepared], again: Mapping[str, m.Reblinded]
    ) -> None:
        """`again` has, for each party, the others' bands under its key too."""
        replies = prepared.values()
        self.features = [f for r in replies for f in r.features]
        self.features += [f for r in replies for f in r.sketched_exclusions]
        place = {id(feature): i for i, feature in enumerate(self.features)}
        size = len(self.features)
        self._common = {kind: np.zeros((size, size), np.int16) for kind in sketches.BANDS}
        listed = {
            party: [(place[id(f)], kind) for f in described(reply) for kind in f.sketches]
            for party, reply in prepared.items()
            if count_bands(reply)
        }
        for one, other in combinations_with_replacement(listed, 2):
            ours, theirs = (
                prepared[a].bands if a == b else again[b].bands[a]
                for a, b in ((one, other), (other, one))
            )
            assert ours is not None
            assert theirs is not None
            counts = _in_common(ours, listed[one], theirs, listed[other])
            for left, right, count in zip(counts.row, counts.col, counts.data, strict=True):
                (i, kind), (j, _) = listed[one][left], listed[other][right]
                self._common[kind][i, j] = self._common[kind][j, i] = count
        # The likeness of groupings falls about as the square of a correlation.
        self.estimates = np.maximum(self._estimate("order"), np.sqrt(self._estimate("grouping")))

    @property
    def filled(self) -> NDArray[np.float64]:
        """The shares of cells with a value, in the whole per cents that any policy lets leave."""
        return np.floor([100 * feature.filled + 1e-9 for feature in self.features]) / 100

    def close(self) -> NDArray[np.bool_]:
        """Mark the pairs that say the same: (D, D)."""
        filled = self.filled.clip(1e-9)
        emptier, fuller = np.minimum.outer(filled, filled), np.maximum.outer(filled, filled)
        bar = CLOSE * np.sqrt(emptier / fuller).clip(FILL_ALLOWANCE) - GAP_SLACK * (emptier < 1)
        return np.asarray(self.estimates >= bar)

    def of_amounts(self, one: int, other: int) -> float | None:
        """Return the signed correlation of two close columns' values, if it is high enough."""
        if (common := self._common["amounts"][one, other]) < 3:
            return None
        size = float(sketches.correlation("amounts", common))
        return size if self._common["direction"][one, other] else -size

    def _estimate(self, kind: sketches.Kind) -> NDArray[np.float64]:
        return sketches.correlation(kind, self._common[kind])


Listed = Sequence[tuple[int, sketches.Kind]]


def _in_common(
    ours: matching.Points, our_sketches: Listed, theirs: matching.Points, their_sketches: Listed
) -> Any:
    """Count the equal bands of each of our sketches and each of theirs."""
    codes = np.unique(matching.keys(np.vstack([ours, theirs])), return_inverse=True)[1]

    def incidence(own: NDArray[np.int64], listed: Listed) -> Any:
        starts = np.cumsum([0, *(sketches.BANDS[kind][0] for _, kind in listed)])
        return scipy.sparse.csr_array(
            (np.ones(len(own), int), own, starts), (len(listed), len(codes))
        )

    left, right = np.split(codes, [len(ours)])
    return scipy.sparse.coo_array(
        incidence(left, our_sketches) @ incidence(right, their_sketches).T
    )
