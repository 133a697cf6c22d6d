"""A party's side of predicting and explaining. No label and no noise comes near it.

The sums run in double precision and are rounded for the reply. In single precision a
row's result would depend on the size of its batch, enough to swap two close reasons.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr import messages as m
from mivfl_flwr.maths import gains
from mivfl_flwr.maths.rows import Rows, Words
from mivfl_flwr.maths.selection import top_k_mask
from mivfl_flwr.party.workbench import Workbench

PRECISION = torch.float64


def predict(bench: Workbench, rows: Rows, notes: list[str]) -> m.Outputs:
    """Run the all-features predictor."""
    return m.Outputs(outputs={m.ALL: _outputs(bench, m.ALL, rows)}, notes=notes)


def nominate(request: m.Nominate, bench: Workbench, rows: Rows) -> m.Scores:
    """Reveal only the scores that could reach the global top k."""
    grouped = torch.zeros(rows.mask.shape[1], dtype=torch.bool)
    grouped[request.grouped] = True
    if request.signed:
        scores = _effects(bench, rows, request.sensitivity, rows.mask > 0).float()
        scores = torch.where(grouped, scores, scores.clamp_min(0))
    else:
        scores = bench.scores(rows, bench.tensor(request.sensitivity)).float()
    revealed = top_k_mask(scores * ~grouped, request.k) | grouped
    return m.Scores(scores=_rounded(scores * revealed), totals=_rounded(scores.double().sum(1)))


def justify(request: m.Justify, bench: Workbench, rows: Rows) -> m.Reasons:
    """Measure the chosen features' effects on the predictor itself."""
    chosen, effects = torch.tensor(request.mask), None
    if request.effects:
        effects = _rounded(_effects(bench, rows, request.sensitivity, chosen))
    masks = {m.SELECTED: chosen, m.UNSELECTED: ~chosen}
    return m.Reasons(
        effects=effects,
        outputs={
            name: _outputs(bench, name, rows.showing(masks[name])) for name in request.predictors
        },
        probed=probed(request.probe, bench.kept(m.JUDGE), rows) if request.probe else None,
    )


def probed(probe: m.Probe, judge: nn.Module, rows: Rows) -> NDArray[Any]:
    """Return the judge's outputs under each mask: (n, U + V, C + E)."""
    rows = rows[torch.tensor(probe.rows)]
    masks = [torch.tensor(mask) for mask in (*probe.lists, *probe.masks)]
    if probe.random is not None and isinstance(rows, Words):
        ranks = (torch.rand_like(rows.mask) - rows.mask).argsort(1).argsort(1)
        place = len(probe.lists) + probe.random
        masks[place] = ranks < masks[place].sum(1, keepdim=True)
    return _rounded(torch.stack([rows.showing(mask).outputs(judge) for mask in masks], 1))


def _effects(bench: Workbench, rows: Rows, sensitivity: NDArray[Any], wanted: Tensor) -> Tensor:
    predictor, background = bench.kept(m.ALL), bench.background()
    slopes = bench.tensor(sensitivity)
    return gains.gains_and_effects(predictor, rows, slopes, background, wanted)[1]


def _outputs(bench: Workbench, predictor: str, rows: Rows) -> NDArray[Any]:
    return _rounded(rows.outputs(bench.kept(predictor)))


def _rounded(values: Tensor) -> NDArray[Any]:
    return values.float().numpy(force=True)
