"""Vertical aggregation: train the predictor that joins all parties' columns, and decides."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.methods.fast.server import contrasts
from mivfl_flwr.methods.networks import objectives
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.rounds import (
    RATE,
    LocalRounds,
    first_steps,
    keep,
    sample,
    validation_loss,
)
from mivfl_flwr.methods.networks.tensors import weights_of
from mivfl_flwr.models.additive import stretch
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.replies import expect
from mivfl_flwr.server.state import Fit, State, TrainingSet

ADDITIVE_ROUNDS = 3  # before the networks of tables join in
FEWEST_ROUNDS = 11  # an interaction between parties can take this long to show
PATIENCE, PROGRESS = 4, 0.002  # rounds in which the validation loss must fall by this share
SHARES = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)  # of the networks, among which validation chooses
CLEAR = 2  # standard errors by which they must beat the additive model, with two classes


class VerticalAggregation(LocalRounds):
    """Each round moves an additive model by Newton steps, and networks on what it leaves.

    The additive model never sees the networks, so it is always there to fall back on: a table
    that is additive gets an additive model.
    """

    title = "Training on all columns"

    def enter(self, state: State) -> None:
        training = state.training
        head = joining.new_head(state)
        training.fits[m.ALL] = Fit(head=head, steps=first_steps(training), rate=RATE, fresh=True)
        state.notify(m.Build(network=m.ALL))

    def rounds(self, state: State) -> int:
        return state.model.settings.rounds

    def requests(self, state: State) -> Mapping[str, m.Train]:
        model, training, rows = state.model, state.training, sample(state.model, state.training)
        requests, logits = self.requests_on(state, rows), _additive_model(state)[0]
        factor, stretched, held_out = 1.0, logits, ~training.is_train
        if training.binned and not contrasts.in_use(training):
            factor = stretch(model.target.task, logits[held_out], training.targets[held_out])
            stretched = logits if factor == 1 else _additive_model(state, factor)[0]
        seen = absence.thinned(model, training, state.step).among(rows)
        for party, request in requests.items():
            part, own = request.predictors[m.ALL], seen.at(party, rows)
            part.newton = m.NewtonStep(stretch=factor, logits=stretched[own])
            part.newton_only = state.round < min(ADDITIVE_ROUNDS, self.rounds(state) // 3)
            if part.feedback:
                part.feedback.logits = part.feedback.logits + (stretched - logits)[own]
            part.contrasted, part.contrast_updates = contrasts.updates(model, training, party)
        return requests

    def check(self, state: State, party: str, reply: m.Outputs) -> None:
        super().check(state, party, reply)
        rows, logits = state.training.count(party), state.model.target.logits
        expect(party, "its additive logits", reply.outputs.get(m.ADDITIVE), rows, logits)
        if count := len(contrasts.updates(state.model, state.training, party)[0]):
            expect(party, "its gradients", reply.contrast_gradients.get(m.ALL), count, logits)

    def absorb(self, state: State, replies: Mapping[str, m.Outputs]) -> bool:
        model, training = state.model, state.training
        sent = {party: reply.contrast_gradients for party, reply in replies.items()}
        contrasts.advance(model, training, {p: g[m.ALL] for p, g in sent.items() if m.ALL in g})
        training.additive = {
            p: training.spread(p, r.outputs[m.ADDITIVE]) for p, r in replies.items()
        }
        finished = super().absorb(state, replies)
        if not training.stale(m.ALL):
            contrasts.keep(model, training)
        best = np.minimum.accumulate(training.losses[m.ALL])
        patience = max(PATIENCE, self.rounds(state) // 5)
        if len(best) < max(FEWEST_ROUNDS, patience + 1):
            return finished
        return finished or bool(best[-1 - patience] - best[-1] <= PROGRESS * abs(best[-1]))

    def validate(self, state: State, name: str, logits: Tensor) -> None:
        """Keep the share of the networks, and of the head's interaction, that validates best."""
        if name != m.ALL:  # the judge of a checkpoint in format 1
            return super().validate(state, name, logits)
        model, training, fit = state.model, state.training, state.training.fits[m.ALL]
        additive, bias = map(torch.tensor, _additive_model(state))
        losses = [validation_loss(model, training, additive.lerp(logits, s)) for s in SHARES]
        training.improved(m.ADDITIVE, losses[0])
        if not training.improved(m.ALL, min(losses)):
            return None
        share, head = SHARES[np.argmin(losses)], joining.head(model, fit.head)
        if model.target.task == "binary" and not _beats(training, logits, additive, share):
            share = 0.0  # a network that was only lucky would put noise columns into notices
        kept = additive.lerp(logits, share).numpy()
        model.base, training.logits = kept.mean(0).tolist(), kept[~training.is_train]
        head.shrink(share)
        head.bias.lerp_(bias, 1 - share)
        outputs = {party: own.copy() for party, own in fit.outputs.items()}
        for party, own in outputs.items():
            own = own[:, : model.target.logits]
            own += (1 - share) * (training.additive[party] - own)
        return keep(state, m.ALL, weights_of(head), outputs, share)


def _additive_model(state: State, factor: float = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the additive model's logits (n, C) in this step, and its intercept (C,)."""
    model, training = state.model, state.training
    logits = np.zeros_like(training.targets)
    if training.additive:
        seen = absence.thinned(model, training, state.step)
        weights = training.fits[m.ALL].head["weights"]
        for party, weight in zip(model.parties, weights, strict=True):
            logits += factor * weight * training.additive[party] * seen.held[party][:, None]
    bias = training.intercept(model.target.task, logits)
    return logits + bias, bias


def _beats(training: TrainingSet, logits: Tensor, additive: Tensor, share: float) -> bool:
    """Say whether that share of the networks' logits (n, 1) clearly helps on validation rows."""
    rows = ~training.is_train
    targets, weights = torch.tensor(training.targets[rows]), training.weights_at(rows)
    without, mixed = (
        objectives.loss("binary", additive.lerp(logits, s)[rows], targets, "none").ravel()
        for s in (0, share)
    )
    gains = (without - mixed).numpy() * (1 if weights is None else weights)
    return bool(gains.mean() > CLEAR * gains.std() / len(gains) ** 0.5)
