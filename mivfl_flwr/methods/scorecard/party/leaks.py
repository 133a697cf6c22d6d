"""Notice, from the noisy sums alone, a column that gives the label away or defies its direction."""

import numpy as np

from mivfl_flwr.methods.scorecard.queries import Queries
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.notes import Note, label_leak, warning
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m

GIVEN_AWAY = 0.85  # of the label's variance. Bins blur a threshold, so this is lower than by rows.
FLATTENED = 0.01  # of the label's variance, that a direction leaves unexplained
CHANCE = 30  # rows' worth of that variance, which a column's bins may explain by chance
DOUBT = 10  # times its noise, by which a coefficient's evidence is discounted


def notes(model: PartyModel, asked: Queries, sums: Matrix, step: m.ScorecardRound) -> list[Note]:
    """Warn of columns that explain much of the first or last residuals, given their `sums`."""
    if step.number if step.first else not step.last:
        return []
    basis, rows, noise = asked.basis, asked.matrix.shape[0], asked.noise(step.noise)
    squares = (basis.project(asked.by_bin(sums)) ** 2 - noise) / (
        rows * basis.variances + DOUBT * noise + 1e-9
    )
    explained = np.bincount(basis.coefficient_owners, squares.sum(1), len(model.columns))
    shares = explained / (rows * step.curvature.sum() * step.dispersion)
    used = [(e, shares[i]) for i, e in enumerate(model.columns) if i not in model.muted]
    if step.first:
        return [label_leak(encoder.name) for encoder, share in used if share > GIVEN_AWAY]
    text = "column {!r} goes against its direction, which flattens it. Check that, and its codes."
    return [
        warning("direction", text.format(encoder.name), column=encoder.name)
        for encoder, share in used
        if encoder.bins and encoder.bins.direction and share > FLATTENED + CHANCE / rows
    ]
