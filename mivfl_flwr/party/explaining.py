"""A party's side of predicting and explaining. No label and no noise comes near it.

The sums run in double precision and are rounded for the reply. In single precision a
row's result would depend on the size of its batch, enough to swap two close reasons.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import gains
from mivfl_flwr.maths.rows import Rows
from mivfl_flwr.maths.selection import top_k_mask
from mivfl_flwr.party.workbench import Workbench

PRECISION = torch.float64


def predict(bench: Workbench, rows: Rows, notes: list[str]) -> m.Outputs:
    """Run the all-features predictor."""
    return m.Outputs(outputs={m.ALL: _outputs(bench, m.ALL, rows)}, notes=notes)


def nominate(request: m.Nominate, bench: Workbench, rows: Rows) -> m.Scores:
    """Reveal only the scores that could reach the global top k."""
    scores = bench.scores(rows, bench.tensor(request.sensitivity)).float()
    grouped = torch.zeros(scores.shape[1], dtype=torch.bool)
    grouped[request.grouped] = True
    revealed = top_k_mask(scores * ~grouped, request.k) | grouped
    return m.Scores(scores=_rounded(scores * revealed), totals=_rounded(scores.double().sum(1)))


def justify(request: m.Justify, bench: Workbench, rows: Rows) -> m.Reasons:
    """Measure the chosen features' effects on the predictor itself."""
    chosen = torch.tensor(request.mask)
    predictor = bench.kept(m.ALL)
    _, effects = gains.gains_and_effects(
        predictor, rows, bench.tensor(request.sensitivity), bench.background(), chosen
    )
    masks = {m.SELECTED: chosen, m.UNSELECTED: ~chosen}
    return m.Reasons(
        effects=_rounded(effects),
        outputs={
            name: _outputs(bench, name, rows.showing(masks[name])) for name in request.predictors
        },
    )


def _outputs(bench: Workbench, predictor: str, rows: Rows) -> NDArray[Any]:
    return _rounded(rows.outputs(bench.kept(predictor)))


def _rounded(values: Tensor) -> NDArray[Any]:
    return values.float().numpy()
