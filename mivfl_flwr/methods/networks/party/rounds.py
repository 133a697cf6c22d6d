"""A party's side of a round: a Newton step on its additive logit, and local steps on the rest."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mivfl_flwr.methods.networks import local_steps
from mivfl_flwr.methods.networks.binned import BinnedPredictor
from mivfl_flwr.methods.networks.local_steps import LocalProblem
from mivfl_flwr.methods.networks.party import explaining, leaks
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.models import additive, links
from mivfl_flwr.models.bins import UNKNOWN
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.records import Weights


def train(
    request: m.Train, snapshot: Snapshot, builder: NetworkBuilder, prepared: PreparedRows
) -> m.Outputs:
    """Train each named predictor on its feedback, and report its new outputs."""
    rows, reply = builder.rows(prepared.inputs), m.Outputs(outputs={})
    if m.ALL in request.predictors and m.ALL not in snapshot.best.networks:  # the first round
        reply.notes = leaks.notes(builder.model, prepared.inputs, request.rows, request.targets)
    taught = rows[torch.tensor(request.rows)]
    for name, part in request.predictors.items():
        predictor = before = builder.network(name, snapshot.latest[name])
        binned = isinstance(predictor, BinnedPredictor)
        if (feedback := part.feedback) and len(taught):
            problem = _problem(request, feedback, builder, taught)
            if binned and part.newton:
                steps = _newton(request, part.newton, snapshot, prepared)
                before, predictor = (builder.network(name, weights) for weights in steps)
            if not (binned and part.newton_only):
                builder.before_steps(predictor, taught, problem.targets)
                local_steps.fit_party(predictor, problem, before, feedback.steps, feedback.rate)
            if part.contrasted:
                reply.contrast_gradients[name] = _contrast(predictor, part, problem)
            snapshot.latest[name] = weights_of(predictor)
        outputs = reply.outputs[name] = (
            _masked(rows, part.mask).outputs(predictor).numpy(force=True)
        )
        if part.newton:
            reply.outputs[m.ADDITIVE] = (
                rows.outputs(predictor.additive_logits).numpy(force=True)
                if isinstance(predictor, BinnedPredictor)
                else outputs[:, : builder.model.logits]
            )
    if request.judge:
        judge = builder.network(m.JUDGE, snapshot.latest[m.JUDGE])
        reply.judged = explaining.judged(request.judge, builder, judge, rows)
    return reply


def _problem(
    request: m.Train, feedback: m.Feedback, builder: NetworkBuilder, rows: Rows
) -> LocalProblem:
    return LocalProblem(
        task=request.task,
        parties=request.parties,
        rows=_masked(rows, feedback.mask),
        targets=builder.tensor(request.targets),
        row_weights=builder.tensor(
            np.ones(len(rows)) if request.weights is None else request.weights
        ),
        logits=builder.tensor(feedback.logits),
        weight=builder.tensor(feedback.weight).expand(len(rows), 1),
        jacobian=builder.tensor(feedback.jacobian),
    )


def _newton(
    request: m.Train, step: m.NewtonStep, snapshot: Snapshot, prepared: PreparedRows
) -> list[Weights]:
    """Return the predictor's weights once stretched, and after a step on its additive part."""
    model, targets, logits = snapshot.best, request.targets.astype(float), step.logits.astype(float)
    basis, positions = additive.Basis(model.bins), prepared.inputs[request.rows]
    positions[:, model.muted] = UNKNOWN
    matrix, dispersion = basis.matrix(positions), links.dispersion(request.task, logits, targets)
    weights = 1.0 if request.weights is None else request.weights[:, None]
    sums = matrix.T @ (weights * targets)
    problem = additive.Problem(
        matrix, sums, request.task, request.parties, dispersion, weights=weights
    )
    before = (snapshot.additive or basis.start(model.logits)).times(step.stretch)
    after = snapshot.additive = additive.step(basis, before, problem, logits)
    return [
        snapshot.latest[m.ALL] | {"additive": basis.weights(fit.coefficients)}
        for fit in (before, after)
    ]


def _contrast(predictor: nn.Module, part: m.PredictorRound, problem: LocalProblem) -> NDArray[Any]:
    """Update the weights of close columns, and return their mean products with the residuals."""
    rows, residuals = problem.rows, problem.row_weights[:, None] * problem.residuals()
    # A numeric feature's first input is its standardised value, or gives it.
    inputs = torch.searchsorted(rows.groups, torch.tensor(part.contrasted))
    values = rows.visible()
    if isinstance(predictor, BinnedPredictor):
        values = rows.outputs(lambda positions, _: predictor.standardised(positions))
    if part.contrast_updates is not None:
        weights = predictor.get_buffer("contrast")
        weights[inputs, : residuals.shape[1]] += weights.new_tensor(part.contrast_updates)
    return (values[:, inputs].T @ residuals / len(rows)).numpy(force=True)


def _masked(rows: Rows, mask: NDArray[Any] | None) -> Rows:
    return rows if mask is None else rows.showing(torch.tensor(mask))
