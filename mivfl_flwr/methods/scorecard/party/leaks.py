"""Notice a column that gives the label away, from the noisy sums alone."""

import numpy as np

from mivfl_flwr.methods.scorecard.queries import Queries
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.notes import Note, label_leak
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m

GIVEN_AWAY = 0.85  # of the label's variance. Bins blur a threshold, so this is lower than by rows.
DOUBT = 10  # times its noise, by which a coefficient's evidence is discounted


def notes(model: PartyModel, asked: Queries, sums: Matrix, first: m.ScorecardRound) -> list[Note]:
    """Warn of columns that explain nearly all of the first residuals, given their `sums` by bin."""
    basis, rows, noise = asked.basis, asked.matrix.shape[0], asked.noise(first.noise)
    squares = (basis.project(sums) ** 2 - noise) / (rows * basis.variances + DOUBT * noise + 1e-9)
    explained = np.bincount(basis.coefficient_owners, squares.sum(1), len(model.columns))
    telling = np.flatnonzero(explained > GIVEN_AWAY * rows * first.curvature.sum())
    return [label_leak(model.columns[i].name) for i in telling if i not in model.muted]
