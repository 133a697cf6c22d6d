"""A party's attacks on the training labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from mivfl_flwr.crypto import label_sums
from mivfl_flwr.models import additive
from mivfl_flwr.party.learners.scorecard import sums_mask, unmuted
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.labels.target import Target
from simulations.audit.inference import Attacked, Matrix
from simulations.audit.recording import Recorder

RIDGES = (1.0, 0.1, 0.01)  # times the noise's variance; the smaller, the harder the guesses


def guesses(
    tap: Recorder, model: PartyModel, taught: NDArray[Any], target: Target, epsilon: float
) -> Iterator[Matrix]:
    """Yield guesses at the targets (training rows, C) of a party's encoded rows `taught`."""
    party = model.party
    places = tap.prepare(party)[0].training.cumsum() - 1
    if rounds := [request for request, _ in tap.of(party, m.ScorecardRound)]:
        yield from _from_sums(rounds, model, taught)
    told, prior = np.zeros((2, len(taught), model.logits))
    for request, _ in tap.of(party, m.Train):
        told[places[request.rows]] = request.targets
        if (part := request.predictors.get(m.ALL)) and part.feedback:
            prior[places[request.rows]] = part.feedback.logits
    if told.any():
        yield told
    if told.any() and np.isfinite(epsilon) and target.task != "regression":
        lean = 2 * (told > 0.5) - 1 if target.task == "binary" else told > 0.5
        yield additive.expectation(target.task, prior + epsilon * lean)
    gradients = np.zeros_like(told)
    for batch, _ in tap.of(party, m.Propagate):
        if batch.backward and m.ALL in batch.backward.gradients:
            rows, own = places[batch.backward.batch.rows], batch.backward.gradients[m.ALL]
            gradients[rows] = np.where(
                gradients[rows] == 0, own[:, : model.logits], gradients[rows]
            )
    if gradients.any():  # each is the prediction less the label
        yield 0.5 * (target.task != "regression") - gradients


def _from_sums(
    rounds: list[m.ScorecardRound], model: PartyModel, taught: NDArray[Any]
) -> Iterator[Matrix]:
    """Find the labels that meet the party's sums and lie nearest the joint prediction.

    Nearest by relative entropy, they are a regression on the bins that is left to overfit.
    """
    first, logits = rounds[0], rounds[-1].newton.logits.astype(float)
    assert first.sums is not None
    sums = label_sums.unmask(first.sums, len(taught), sums_mask(model, taught, first.receipt))
    matrix = additive.Basis(model.bins).matrix(unmuted(model, taught))
    weights = 1.0 if first.weights is None else first.weights[:, None]
    problem = additive.Problem(matrix, sums, first.task, 1, weights=weights)
    yield additive.expectation(first.task, logits)

    def loss(flat: Matrix, ridge: float) -> tuple[float, Matrix]:
        tilt = flat.reshape(sums.shape)
        z = logits + matrix @ tilt
        value = additive.log_partition(problem, z) - (sums * tilt).sum() + ridge * flat @ flat / 2
        slope = matrix.T @ (weights * additive.expectation(first.task, z)) - sums + ridge * tilt
        return float(value), slope.ravel()

    for ridge in RIDGES:
        start, penalty = np.zeros(sums.size), (ridge * first.noise**2,)
        tilt = minimize(loss, start, penalty, "L-BFGS-B", jac=True, options={"maxiter": 300}).x
        yield additive.expectation(first.task, logits + matrix @ tilt.reshape(sums.shape))


def recovered(target: Target, guess: Matrix, truth: Matrix) -> float:
    """Return the accuracy of a guess at targets (n, C), or for amounts its rank correlation."""
    if target.task == "regression":
        return Attacked.of(truth[:, 0], categorical=False).likeness(guess[:, 0])
    return float((_by_class(guess).argmax(1) == _by_class(truth).argmax(1)).mean())


def rarest(truth: Matrix) -> int:
    """Return the rarest class's number, with the positive one second if there are two."""
    counts = _by_class(truth).sum(0)
    return int(np.where(counts > 0, counts, np.inf).argmin())


def found(guess: Matrix, truth: Matrix, rare: int) -> float:
    """Return the share of a class among as many of the likeliest rows as it has."""
    members = _by_class(truth)[:, rare] > 0.5
    ties = np.random.default_rng(0).random(len(truth))  # the order of IDs may follow the label
    likeliest = np.lexsort([ties, -_by_class(guess)[:, rare]])[: members.sum()]
    return float(members[likeliest].mean()) if members.any() else 0.0


def _by_class(targets: Matrix) -> Matrix:
    return np.hstack([1 - targets, targets]) if targets.shape[1] == 1 else targets
