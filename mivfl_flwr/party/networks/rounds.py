"""A party's side of a round of local steps."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mivfl_flwr.models import local_steps, objectives
from mivfl_flwr.models.rows import Rows
from mivfl_flwr.models.tensors import weights_of
from mivfl_flwr.party.networks import explaining, leaks
from mivfl_flwr.party.networks.builder import NetworkBuilder
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m


def train(
    request: m.Train, snapshot: Snapshot, builder: NetworkBuilder, prepared: PreparedRows
) -> m.Outputs:
    """Train each named predictor on its feedback, and report its new outputs."""
    rows, reply = builder.rows(prepared.inputs), m.Outputs(outputs={})
    if m.ALL in request.predictors and m.ALL not in snapshot.best.networks:  # the first round
        reply.notes = leaks.notes(builder.model, prepared.inputs, request.rows, request.targets)
    for name, part in request.predictors.items():
        predictor = builder.network(name, snapshot.latest[name])
        if (feedback := part.feedback) and len(request.rows):
            targets, logits = builder.tensor(request.targets), builder.tensor(feedback.logits)
            builder.before_steps(predictor, batch := rows[torch.tensor(request.rows)], targets)
            local_steps.fit_party(
                predictor,
                batch := _masked(batch, feedback.mask),
                task=request.task,
                targets=targets,
                logits=logits,
                weight=builder.tensor(feedback.weight),
                jacobian=builder.tensor(feedback.jacobian),
                parties=request.parties,
                steps=feedback.steps,
                rate=feedback.rate,
            )
            if part.contrasted:
                residuals = targets - objectives.expectation(request.task, logits)
                reply.contrast_gradients[name] = _contrast(predictor, part, batch, residuals)
            snapshot.latest[name] = weights_of(predictor)
        reply.outputs[name] = _masked(rows, part.mask).outputs(predictor).numpy(force=True)
    if request.judge:
        judge = builder.network(m.JUDGE, snapshot.latest[m.JUDGE])
        reply.judged = explaining.judged(request.judge, builder, judge, rows)
    return reply


def _contrast(
    predictor: nn.Module, part: m.PredictorRound, rows: Rows, residuals: Tensor
) -> NDArray[Any]:
    """Update the weights of close columns, and return their mean products with the residuals."""
    # A numeric feature's first input is its standardised value.
    inputs = torch.searchsorted(rows.groups, torch.tensor(part.contrasted))
    if part.contrast_updates is not None:
        weights = predictor.get_buffer("contrast")
        weights[inputs, : residuals.shape[1]] += weights.new_tensor(part.contrast_updates)
    return (rows.visible()[:, inputs].T @ residuals / len(rows)).numpy(force=True)


def _masked(rows: Rows, mask: NDArray[Any] | None) -> Rows:
    return rows if mask is None else rows.showing(torch.tensor(mask))
