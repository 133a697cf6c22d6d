"""Notice a column that gives the label away, from the noisy sums alone."""

import numpy as np

from mivfl_flwr.models.additive import Basis, Problem
from mivfl_flwr.notes import Note, label_leak
from mivfl_flwr.party.model import PartyModel

GIVEN_AWAY = 0.85  # of the label's variance. Bins blur a threshold, so this is lower than by rows.


def notes(model: PartyModel, basis: Basis, problem: Problem) -> list[Note]:
    """Warn of columns within whose bins the mean label is nearly all of the label."""
    counts = problem.matrix.T @ (problem.weights * np.ones((problem.matrix.shape[0], 1)))
    found = []
    for feature, encoder in enumerate(model.columns):
        own = (basis.owners == feature) & (counts[:, 0] >= 1)
        if feature in model.muted or (rows := counts[own].sum()) < 10:
            continue
        mean = problem.sums[own].sum(0) / rows
        squares = (problem.sums[own] - counts[own] * mean) ** 2 - problem.noise**2
        variance = 1.0 if problem.task == "regression" else (mean * (1 - mean)).sum()
        if (squares / counts[own]).sum() / rows > GIVEN_AWAY * variance > 10 * problem.noise / rows:
            found.append(label_leak(encoder.name))
    return found
