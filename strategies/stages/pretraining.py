"""The paper's pre-trained predictor, and each party's marginal contribution to it."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr import messages as m
from mivfl_flwr.maths import game, objectives

from ..state import Descent, State
from . import absence
from . import minibatches as mini

PATIENCE = 6  # looks at the validation rows without improvement


class Pretrain(mini.MiniBatches):
    """Train σ(Σ w_m b_m) on all features, with one exchange for each mini-batch."""

    title = "Pre-training on all columns"

    def enter(self, state: State) -> None:
        state.learning.descent = Descent(networks={m.ALL: state.new_head()})
        state.notify(m.Build(network=m.ALL))

    def rounds(self, state: State) -> int:
        return state.model.settings.steps

    def rows(self, state: State) -> NDArray[np.int64]:
        return mini.draw(state, "pretrain", state.round, validate=mini.is_look(state, state.round))

    def networks(self, state: State) -> list[str]:
        return [m.ALL]

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        model, size = state.model, mini.batch_size(state)
        task, weights = model.target.task, state.learning.descent.networks[m.ALL]
        rows, head = self.rows(state), model.head(weights)
        outputs = mini.leaves(state, rows, replies, m.ALL)
        logits = head(absence.thin(state, outputs, rows))
        targets = torch.tensor(state.learning.targets[rows])
        if len(targets) > size:
            held_out = objectives.loss(task, logits[size:], targets[size:])
            if state.improved(m.ALL, held_out.item()):
                model.heads[m.ALL] = weights
                state.notify(m.Keep(network=m.ALL))
        loss = objectives.loss(task, logits[:size], targets[:size])
        rate = mini.rate(state.round, self.rounds(state))
        mini.send_back(state, self.batches(state), {m.ALL: (loss, outputs)}, rate)
        mini.descend(state, m.ALL, head, loss, rate)
        return state.stale(m.ALL) >= PATIENCE or state.round + 1 == self.rounds(state)


class WeighParties(mini.MiniBatches):
    """Find p(x_m) by Definition 1, from the labels of training rows alone."""

    title = "Weighing the parties"

    def enter(self, state: State) -> None:
        state.learning.descent = Descent()
        state.notify(m.Build(network=m.ALL, source=m.ALL))

    def rows(self, state: State) -> NDArray[np.int64]:
        return np.flatnonzero(state.learning.training)

    def networks(self, state: State) -> list[str]:
        return [m.ALL]

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        model, learning = state.model, state.learning
        with torch.no_grad():
            contributions = game.marginal_contributions(
                model.head(model.heads[m.ALL]),
                mini.leaves(state, self.rows(state), replies, m.ALL),
                model.target.task,
                torch.tensor(learning.targets[learning.training]),
            )
        mean = game.shares(contributions.mean(0))
        model.shares = dict(zip(model.parties, mean.tolist(), strict=True))
        learning.shares = mean.repeat(len(learning.ids), 1).numpy()
        if model.settings.contributions == "per-row":
            learning.shares[learning.training] = game.shares(contributions).numpy()
        return True
