"""A party's side of predicting and explaining. No label and no noise comes near it.

The sums run in double precision and are rounded for the reply. In single precision a
row's result would depend on the size of its batch, enough to swap two close reasons.
"""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.methods.networks import gains
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.selection import top_k_mask
from mivfl_flwr.protocol import messages as m

PRECISION = torch.float64


def outputs(builder: NetworkBuilder, predictor: str, rows: Rows) -> NDArray[Any]:
    return _rounded(rows.outputs(builder.kept(predictor)))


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
        wanted = torch.tensor(request.sensitivity).any(1, keepdim=True) & (rows.mask > 0)
        scores = _measure(request, builder, builder.kept(m.ALL), rows, wanted)[1].float()
        scores = torch.where(grouped, scores, scores.clamp_min(0))
    elif builder.model.exact:
        return _exact_scores(request, builder, rows, score, grouped)
    else:
        scores = score(builder, rows, builder.tensor(request.sensitivity)).float()
    revealed = top_k_mask(scores * ~grouped, request.k) | grouped
    return m.Scores(scores=_rounded(scores * revealed), totals=_rounded(scores.double().sum(1)))


def _exact_scores(
    request: m.GetScores,
    builder: NetworkBuilder,
    rows: Rows,
    score: Callable[[NetworkBuilder, Rows, Tensor], Tensor],
    grouped: Tensor,
) -> m.Scores:
    """The explainer shortlists features, and their gains are measured on the predictor itself."""
    estimates, listed = rows.mask, m.SHORTLIST * request.k
    if (~grouped).sum() > listed:
        estimates = score(builder, rows, builder.tensor(request.sensitivity))
    wanted = top_k_mask(estimates * ~grouped, listed) | grouped
    scores, effects = _measure(request, builder, builder.without_contrasts(), rows, wanted)
    kept = builder.log_suppression(rows).exp()
    scores, effects = scores * kept, effects * kept
    totals = torch.where(wanted, scores, estimates).sum(1)
    return m.Scores(scores=_rounded(scores), totals=_rounded(totals), sizes=_rounded(effects.abs()))


def chosen_effects(request: m.GetEffects, builder: NetworkBuilder, rows: Rows) -> m.Effects:
    """Measure the chosen features' effects on the predictor itself."""
    chosen = torch.tensor(request.mask)
    masks = {m.SELECTED: chosen, m.UNSELECTED: ~chosen}
    reply = m.Effects(
        effects=None,
        outputs={n: outputs(builder, n, rows.showing(masks[n])) for n in request.predictors},
    )
    if request.effects:
        wanted = chosen
        if request.sampled is not None:
            wanted = chosen | torch.tensor(request.sampled)[:, None]
        reply.effects = _rounded(_measure(request, builder, builder.kept(m.ALL), rows, wanted)[1])
    if request.judge:
        reply.judged = judged(request.judge, builder, builder.kept(m.JUDGE), rows)
    return reply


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


def _measure(
    request: m.GetScores | m.GetEffects,
    builder: NetworkBuilder,
    predictor: nn.Module,
    rows: Rows,
    wanted: Tensor,
) -> tuple[Tensor, Tensor]:
    verdicts = gains.Verdicts(builder.tensor(request.sensitivity))
    if joint := request.joint:
        logits, jacobian = builder.tensor(joint.logits), builder.tensor(joint.jacobian)
        verdicts = gains.Verdicts(
            verdicts.sensitivity, logits, jacobian, torch.tensor(joint.classes)
        )
    return gains.gains_and_effects(predictor, rows, verdicts, builder.background(), wanted)


def _rounded(values: Tensor) -> NDArray[Any]:
    return values.float().numpy(force=True)
