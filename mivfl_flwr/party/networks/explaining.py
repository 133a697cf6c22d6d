"""A party's side of predicting and explaining. No label and no noise comes near it.

The sums run in double precision and are rounded for the reply. In single precision a
row's result would depend on the size of its batch, enough to swap two close reasons.
"""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.models import gains
from mivfl_flwr.models.rows import Rows
from mivfl_flwr.models.selection import top_k_mask
from mivfl_flwr.party.networks.builder import NetworkBuilder
from mivfl_flwr.protocol import messages as m

PRECISION = torch.float64


def outputs(builder: NetworkBuilder, rows: Rows) -> m.Outputs:
    """Run the all-features predictor."""
    return m.Outputs(outputs={m.ALL: _outputs(builder, m.ALL, rows)})


def best_scores(
    request: m.GetScores,
    builder: NetworkBuilder,
    rows: Rows,
    score: Callable[[NetworkBuilder, Rows, Tensor], Tensor],
) -> m.Scores:
    """Reveal only the scores that could reach the global top k."""
    grouped = torch.zeros(rows.mask.shape[1], dtype=torch.bool)
    grouped[request.grouped] = True
    if request.signed:
        scores = _effects(builder, rows, request.sensitivity, rows.mask > 0).float()
        scores = torch.where(grouped, scores, scores.clamp_min(0))
    else:
        scores = score(builder, rows, builder.tensor(request.sensitivity)).float()
    revealed = top_k_mask(scores * ~grouped, request.k) | grouped
    return m.Scores(scores=_rounded(scores * revealed), totals=_rounded(scores.double().sum(1)))


def chosen_effects(request: m.GetEffects, builder: NetworkBuilder, rows: Rows) -> m.Effects:
    """Measure the chosen features' effects on the predictor itself."""
    chosen, effects = torch.tensor(request.mask), None
    if request.effects:
        effects = _rounded(_effects(builder, rows, request.sensitivity, chosen))
    masks = {m.SELECTED: chosen, m.UNSELECTED: ~chosen}
    return m.Effects(
        effects=effects,
        outputs={
            name: _outputs(builder, name, rows.showing(masks[name])) for name in request.predictors
        },
        judged=judged(request.judge, builder, builder.kept(m.JUDGE), rows)
        if request.judge
        else None,
    )


def judged(
    asked: m.JudgeMasks, builder: NetworkBuilder, judge: nn.Module, rows: Rows
) -> NDArray[Any]:
    """Return the judge's outputs under each mask: (n, U + V, C + E)."""
    rows = rows[torch.tensor(asked.rows)]
    masks = [torch.tensor(mask) for mask in (*asked.lists, *asked.masks)]
    if asked.random is not None:
        place = len(asked.lists) + asked.random
        masks[place] = builder.random_choice(rows, masks[place])
    return _rounded(torch.stack([rows.showing(mask).outputs(judge) for mask in masks], 1))


def _effects(
    builder: NetworkBuilder, rows: Rows, sensitivity: NDArray[Any], wanted: Tensor
) -> Tensor:
    predictor, background = builder.kept(m.ALL), builder.background()
    slopes = builder.tensor(sensitivity)
    return gains.gains_and_effects(predictor, rows, slopes, background, wanted)[1]


def _outputs(builder: NetworkBuilder, predictor: str, rows: Rows) -> NDArray[Any]:
    return _rounded(rows.outputs(builder.kept(predictor)))


def _rounded(values: Tensor) -> NDArray[Any]:
    return values.float().numpy(force=True)
