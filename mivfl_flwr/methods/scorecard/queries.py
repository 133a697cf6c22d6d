"""The sums of residuals that a scorecard's party asks for: Aᵀr, where A = B·T.

B holds its rows' bins. T mixes each column's bins so that the noise falls on rough bends, which
matter least, and not on the slope. That is the matrix mechanism (Li et al., 2015). No row of a
column's part of A is longer than 1, which is all that the server's noise relies on.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mivfl_flwr.models.additive import Basis
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.models.links import Matrix

BIN_SCALE, MIX_SCALE, RESIDUAL_SCALE = 2**5, 2**8, 2**10  # of B, T and r, to whole numbers
SCALE = BIN_SCALE * MIX_SCALE * RESIDUAL_SCALE
MOST_MIXED = 64  # points, beyond which a column's sums are simply those of its bins
EMPHASIS = 1.5  # the power of a curve's prior variance by which its error counts
REFINEMENTS = 15


class Queries:
    """A party's A for some rows, as whole numbers."""

    def __init__(self, columns: Sequence[Bins], positions: NDArray[Any]) -> None:
        self.basis = Basis(columns)
        mixes = [
            MIX_SCALE * sparse.eye_array(b.points) if b.mix is None else b.mix for b in columns
        ]
        self.matrix = self.basis.matrix(np.rint(positions * BIN_SCALE) / BIN_SCALE)  # B
        self.factors = (
            (self.matrix * BIN_SCALE).astype(np.int64),
            sparse.csr_array(sparse.block_diag(mixes), dtype=np.int64),
        )
        inverses = [m if sparse.issparse(m) else np.linalg.pinv(m.T) * MIX_SCALE**2 for m in mixes]
        self._unmix = sparse.csr_array(sparse.block_diag(inverses)) / MIX_SCALE

    def by_bin(self, sums: Matrix) -> Matrix:
        """Turn Aᵀr (Q, C) into Bᵀr (P, C), but for a constant that centring removes."""
        return np.asarray(self._unmix @ sums)

    def noise(self, deviation: float) -> Matrix:
        """Return the variance on each coefficient's score, from noise on each sum: (Q, 1)."""
        return np.asarray(deviation**2 * (self.basis.curves.T @ self._unmix).power(2).sum(1))[
            :, None
        ]


def mix(bins: Bins) -> Matrix | None:
    """Return a column's T times MIX_SCALE, rounded toward zero so that no row grows.

    Of all T whose rows have length 1, it gives the coefficients the least weighted error. The
    iteration is that of Denisov et al. (2022).
    """
    if not 1 < bins.points <= MOST_MIXED:
        return None
    basis = Basis([bins])
    variances, weights = basis.variances[:, 0].clip(1e-9), basis.weights(np.eye(len(basis.groups)))
    powers = np.where(np.arange(len(variances)) < len(bins.variances), EMPHASIS, 0.5)
    errors, duals = weights * variances ** (powers - 1) @ weights.T, np.ones(bins.points)
    for _ in range(REFINEMENTS):
        roots = np.sqrt(duals)[:, None]
        values, vectors = np.linalg.eigh(roots * errors * roots.T)
        rows = vectors[:, 1:] * values[1:].clip(1e-6 * values[-1]) ** 0.25 / roots
        duals = (duals * (rows**2).sum(1)).clip(1e-9)
    return np.asarray(np.trunc(MIX_SCALE * rows / np.linalg.norm(rows, axis=1).max()))
