"""What a party asks for in each of the two releases.

The first gives all columns the same share of the ε. From it the party sees which of them matter,
and which interact. The second spends the rest on those.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.crypto.keys import digest
from mivfl_flwr.methods.scorecard import queries
from mivfl_flwr.methods.scorecard.party.reasons import unmuted
from mivfl_flwr.methods.scorecard.queries import Queries
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.models.pairs import Pair, with_pairs
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m

FEWEST_ROWS, MOST_COLUMNS = 2500, 32  # with which a party looks for pairs
SCREEN = 0.3  # the screen's need, for each column
SURE = 6.0  # by how much a squared z-score must pass the largest that chance is likely to give
MOST_PAIRS = 8
PAIR_NEED = 1.5  # times that of a column that matters


def queries_of(model: PartyModel, inputs: NDArray[Any], *, first: bool) -> Queries:
    """Return a release's sums over some rows.

    The first ignores directions, so that a new direction changes no sum and spends nothing.
    """
    positions = unmuted(model, inputs)
    if first:
        columns = [bins.model_copy(update={"direction": 0}) for bins in model.bins]
        screens = model.logits == 1 and model.rows >= FEWEST_ROWS
        return Queries(columns, positions, screens and 1 < len(columns) <= MOST_COLUMNS)
    terms = [*model.bins, *(pair.bins for pair in model.pairs)]
    return Queries(terms, with_pairs(positions, model.pairs))


def first_wish(model: PartyModel, inputs: NDArray[Any]) -> m.Wish:
    asked, columns = queries_of(model, inputs, first=True), len(model.bins)
    return _wish(model, asked, [1.0] * columns + [SCREEN * columns] * asked.screens)


def second_wish(model: PartyModel, inputs: NDArray[Any], costs: Matrix) -> m.Wish:
    """Noise that `costs` c at a share of 1 costs c / s at s, so the best s grows as √c."""
    needs = np.sqrt(costs)
    usual = max(needs.max(), 1e-9) if model.pairs else 0
    needs = np.append(needs, [PAIR_NEED * usual] * len(model.pairs)).clip(1e-9)
    rounded = 2 ** (np.rint(2 * np.log2(needs)) / 2)  # the server needs no more than this
    return _wish(model, queries_of(model, inputs, first=False), rounded.tolist())


def choose_pairs(
    model: PartyModel, asked: Queries, sums: Matrix, step: m.ScorecardRound
) -> list[Pair]:
    """Pair the columns whose product surely explains residuals. A directed one stays alone."""
    if not asked.screens:
        return []
    chance = step.dispersion * step.curvature.sum() * asked.screen_squares()
    scores = sums[asked.binned :, 0] ** 2 / (chance + step.noise[asked.binned :] ** 2)
    couples = np.column_stack(np.triu_indices(len(model.bins), 1))
    free = np.array([not bins.direction and bins.points > 1 for bins in model.bins])
    free[model.muted] = False
    scores *= free[couples].all(1) & (scores > 2 * math.log(len(scores)) + SURE)
    best = np.argsort(-scores)[: min(MOST_PAIRS, np.count_nonzero(scores))]
    pairs = [Pair.of(tuple(couples[at].tolist()), model.bins, asked.positions) for at in best]
    for pair in pairs:
        pair.bins.mix = queries.mix(pair.bins)
    return pairs


def _wish(model: PartyModel, asked: Queries, needs: list[float]) -> m.Wish:
    """The server keeps its noise for as long as the digest stays, so it covers all of A."""
    arrays = (array for f in asked.factors for array in (f.data, f.indices, f.indptr))
    own = model.keys.own_key.derive("queries", digest(*arrays))
    return m.Wish(sizes=asked.sizes, needs=needs, digest=own.secret.hex())
