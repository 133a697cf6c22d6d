"""The paper's pre-trained predictor, and each party's marginal contribution to it."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.methods.networks import game, objectives
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server import minibatches as mini
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server import absence
from mivfl_flwr.server.state import Descent, State

PATIENCE = 6  # validations without improvement


class Pretrain(mini.MiniBatches):
    """Train σ(Σ w_m b_m) on all features, with one exchange for each mini-batch."""

    title = "Pre-training on all columns"

    def enter(self, state: State) -> None:
        state.training.descent = Descent(networks={m.ALL: joining.new_head(state)})
        state.notify(m.Build(network=m.ALL))

    def rounds(self, state: State) -> int:
        return state.model.settings.steps

    def rows(self, state: State) -> NDArray[np.int64]:
        return mini.draw(state, "pretrain", state.round, validate=True)

    def networks(self, state: State) -> list[str]:
        return [m.ALL]

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        model, size = state.model, mini.batch_size(state.training)
        task, weights = model.target.task, state.training.descent.networks[m.ALL]
        rows, head = self.rows(state), joining.head(model, weights)
        outputs = mini.leaves(state.training.among(rows), replies, m.ALL)
        seen = absence.thinned(model, state.training, state.step).among(rows)
        logits = head(joining.thin(outputs, seen))
        targets = torch.tensor(state.training.targets[rows])
        if len(targets) > size:
            held_out = objectives.loss(task, logits[size:], targets[size:])
            if state.training.improved(m.ALL, held_out.item()):
                model.heads[m.ALL], state.training.logits = weights, logits[size:].numpy(force=True)
                model.base = logits.mean(0).tolist()
                state.notify(m.Keep(network=m.ALL))
        loss = objectives.loss(task, logits[:size], targets[:size])
        rate = mini.rate(state.round, self.rounds(state))
        mini.send_back(state.training, self.batches(state), {m.ALL: (loss, outputs)}, rate)
        mini.descend(state.training.descent, m.ALL, head, loss, rate)
        return state.training.stale(m.ALL) >= PATIENCE or state.round + 1 == self.rounds(state)


class WeighParties(mini.MiniBatches):
    """Find p(x_m) by Definition 1, from the labels of training rows alone."""

    title = "Weighing the parties"

    def enter(self, state: State) -> None:
        state.training.descent = Descent()
        state.notify(m.Build(network=m.ALL, source=m.ALL))

    def rows(self, state: State) -> NDArray[np.int64]:
        return np.flatnonzero(state.training.is_train)

    def networks(self, state: State) -> list[str]:
        return [m.ALL]

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        model, training = state.model, state.training
        with torch.no_grad():
            contributions = game.marginal_contributions(
                joining.head(model, model.heads[m.ALL]),
                mini.leaves(state.training.among(self.rows(state)), replies, m.ALL),
                model.target.task,
                torch.tensor(training.targets[training.is_train]),
            )
        mean = game.shares(contributions.mean(0))
        model.shares = dict(zip(model.parties, mean.tolist(), strict=True))
        training.shares = mean.repeat(len(training.ids), 1).numpy()
        if model.settings.contributions == "per-row":
            training.shares[training.is_train] = game.shares(contributions).numpy()
        return True
