"""A scorecard's rounds. The server sees only the sum of the parties' logits, with noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.crypto import masks
from mivfl_flwr.crypto.keys import digest
from mivfl_flwr.models import scorecard
from mivfl_flwr.models.additive import stretch
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.replies import expect_masked
from mivfl_flwr.server.stages.rounds import validation_loss
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.state import State

ROUNDS, FEW_PARTIES = 10, 4  # more parties take smaller steps, and so more rounds


class MaskedRounds(Stage[m.MaskedLogits]):
    title = "Training the scorecard"
    reply = m.MaskedLogits

    def enter(self, state: State) -> None:
        state.scorecard.logits = np.zeros_like(state.training.targets)

    def rounds(self, state: State) -> int:
        return min(
            round(ROUNDS * max(1, len(state.model.parties) / FEW_PARTIES) ** 0.5),
            state.model.settings.rounds,
        )

    def requests(self, state: State) -> Mapping[str, m.Request]:
        training, factor, held_out = state.training, 1.0, ~state.training.is_train
        if state.round < self.rounds(state) / 2:  # the last rounds are left to settle
            logits = _logits(state)[held_out]
            factor = stretch(state.model.target.task, logits, training.targets[held_out])
        return _requests(state, factor, self.rounds(state) - state.round - 1, training.held)

    def check(self, state: State, party: str, reply: m.MaskedLogits) -> None:
        expect_masked(party, reply.masked, *state.training.targets.shape)

    def absorb(self, state: State, replies: Mapping[str, m.MaskedLogits]) -> bool:
        total = masks.total(reply.masked for reply in replies.values()) / scorecard.FIXED_POINT
        state.scorecard.logits, state.scorecard.sums = total.astype(np.float32), {}
        loss = validation_loss(state.model, state.training, torch.tensor(_logits(state)))
        state.training.improved(m.ALL, loss)
        return state.round + 1 == self.rounds(state)


class ValidateScorecard(Stage[m.MaskedLogits]):
    """Score the validation rows as new rows are scored, and hear what each party is worth."""

    title = "Validating the scorecard"
    reply = m.MaskedLogits

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return _requests(state, 1.0, -1, state.training.among(~state.training.is_train).held)

    def check(self, state: State, party: str, reply: m.MaskedLogits) -> None:
        training = state.training
        expect_masked(party, reply.masked, *training.targets[~training.is_train].shape)

    def absorb(self, state: State, replies: Mapping[str, m.MaskedLogits]) -> bool:
        model, training, fit = state.model, state.training, state.scorecard
        model.base = training.intercept(model.target.task, fit.logits, fit.mean).tolist()
        points = masks.total(reply.masked for reply in replies.values())
        training.logits = model.base + scorecard.POINT * points
        fit.worth = {
            party: (reply.worth[0] / model.rows, reply.worth[1] / model.rows)
            for party, reply in replies.items()
            if reply.worth
        }
        return True


def _logits(state: State, factor: float = 1.0) -> NDArray[Any]:
    """Add the intercept, which comes from the noisy mean of the labels."""
    logits = np.float32(factor) * state.scorecard.logits
    return np.asarray(
        logits + state.training.intercept(state.model.target.task, logits, state.scorecard.mean)
    )


def _requests(
    state: State, factor: float, left: int, held: Mapping[str, NDArray[Any]]
) -> dict[str, m.ScorecardRound]:
    model, training, fit = state.model, state.training, state.scorecard
    taught, logits = training.among(training.is_train), _logits(state, factor)[training.is_train]
    weights, dispersion = training.weights_at(training.is_train), 1.0
    if model.target.task == "regression":  # amounts have variance 1, so this needs no label
        noise = len(model.parties) * scorecard.noise_share(len(model.parties)) ** 2
        dispersion = float(np.clip(1 - logits.var() + 2 * noise, noise, 1))
    return {
        party: m.ScorecardRound(
            task=model.target.task,
            sums=fit.sums.get(party),
            receipt=fit.receipts[party],
            noise=fit.noise[party],
            weights=None if weights is None else taught.at(party, weights),
            newton=m.NewtonStep(stretch=factor, logits=taught.at(party, logits)),
            dispersion=dispersion,
            masking=m.Masking(held=held[party], binding=digest(logits)),
            left=left,
        )
        for party in model.parties
    }
