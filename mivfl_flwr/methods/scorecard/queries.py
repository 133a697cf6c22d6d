"""The sums of residuals that a scorecard's party asks for: Aᵀr, where A = B·T.

B holds its rows' bins. T mixes each column's bins so that the noise falls on rough bends, which
matter least, and not on the slope. That is the matrix mechanism (Li et al., 2015). No row of a
term's part of A is longer than 1, which is all that the server's noise relies on. A term is a
column, a pair, or the screen: one sum for each two columns, by which pairs are chosen.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mivfl_flwr.models.additive import Basis
from mivfl_flwr.models.bins import MIX_SCALE, Bins
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.models.pairs import products

BIN_SCALE, RESIDUAL_SCALE = 2**5, 2**10  # of B and r, to whole numbers
UNIT = BIN_SCALE * MIX_SCALE  # of A
SCALE = UNIT * RESIDUAL_SCALE
MOST_MIXED = 64  # coefficients, beyond which a column's sums are simply those of its bins
EMPHASIS = 1.5  # the power of a curve's prior variance by which its error counts
REFINEMENTS = 15
MOST_PRODUCTS = 3_000_000  # in the screen, which leaves out the rows beyond


class Queries:
    """A party's A for some rows, as whole numbers."""

    def __init__(
        self, terms: Sequence[Bins], positions: NDArray[Any], screens: bool = False
    ) -> None:
        self.basis, self.positions, self.screens = Basis(terms), positions, screens
        self._mixes = [
            MIX_SCALE * sparse.eye_array(b.points) if b.mix is None else b.mix for b in terms
        ]
        self.matrix = self.basis.matrix(np.rint(positions * BIN_SCALE) / BIN_SCALE)  # B
        inverses = [
            m if sparse.issparse(m) else np.linalg.pinv(m.T) * MIX_SCALE**2 for m in self._mixes
        ]
        self._unmix = sparse.csr_array(sparse.block_diag(inverses)) / MIX_SCALE
        self.binned = self._unmix.shape[1]  # the sums before the screen's
        self.sizes = [bins.sums for bins in terms] + [math.comb(len(terms), 2)] * screens

    @cached_property
    def factors(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        left, mixes = (self.matrix * BIN_SCALE).astype(np.int64), self._mixes
        if self.screens:
            count = self.sizes[-1]
            found = products(self.basis.columns, self.positions[: MOST_PRODUCTS // count])
            screen = sparse.csr_array((found * BIN_SCALE).astype(np.int8))
            screen.resize(left.shape[0], count)
            left = sparse.hstack([left, screen], "csr")
            mixes = [*mixes, int(MIX_SCALE / count**0.5) * sparse.eye_array(count)]
        return left, sparse.csr_array(sparse.block_diag(mixes), dtype=np.int64)

    def screen_squares(self) -> Matrix:
        """Return the sum of squares of each of the screen's columns of A."""
        (left, right), count = self.factors, self.sizes[-1]
        return np.asarray(left[:, -count:].power(2).sum(0) * (right[-1, -1] / UNIT) ** 2)

    def by_bin(self, sums: Matrix) -> Matrix:
        """Turn Aᵀr (Q, C) into Bᵀr (P, C), but for a constant that centring removes."""
        return np.asarray(self._unmix @ sums[: self.binned])

    def noise(self, deviations: Matrix) -> Matrix:
        """Return the variance on each coefficient's score (Q, 1), from the noise on each sum."""
        spread = (self.basis.curves.T @ self._unmix).power(2)
        return np.asarray(spread @ deviations[: self.binned, None] ** 2)


def mix(bins: Bins) -> Matrix | None:
    """Return a column's T times MIX_SCALE, rounded toward zero so that no row grows.

    Of all T whose rows have length 1, it gives the coefficients the least weighted error. The
    iteration is that of Denisov et al. (2022).
    """
    basis = Basis([bins])
    if not 0 < (sums := min(bins.points - 1, len(basis.groups))) < MOST_MIXED:
        return None
    variances, weights = basis.variances[:, 0].clip(1e-9), basis.weights(np.eye(len(basis.groups)))
    powers = np.where(np.arange(len(variances)) < len(bins.variances), EMPHASIS, 0.5)
    errors, duals = weights * variances ** (powers - 1) @ weights.T, np.ones(bins.points)
    for _ in range(REFINEMENTS):
        roots = np.sqrt(duals)[:, None]
        values, vectors = np.linalg.eigh(roots * errors * roots.T)
        rows = vectors[:, -sums:] * values[-sums:].clip(1e-6 * values[-1]) ** 0.25 / roots
        duals = (duals * (rows**2).sum(1)).clip(1e-9)
    return np.asarray(np.trunc(MIX_SCALE * rows / np.linalg.norm(rows, axis=1).max()))
