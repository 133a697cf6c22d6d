"""Common-feature suppression as published (section IV-B), with the same-row term."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from mivfl_flwr.methods.networks import game
from mivfl_flwr.methods.networks.layers import REPRESENTATION, discriminator
from mivfl_flwr.methods.networks.server import minibatches as mini
from mivfl_flwr.methods.networks.tensors import loaded, weights_of
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive, generator
from mivfl_flwr.server.state import Descent, State

DISCRIMINATOR = "discriminator"
MOST_STEPS = 300
SPEED = 4  # times the usual learning rate
MATCHED = 128  # rows of a batch that the same-row term tells apart
OPEN_COST = 0.05
CONFUSION = 0.1  # the weight of fooling the discriminator, beside the same-row term


class SuppressAdversarially(mini.MiniBatches):
    """Train weight networks against a discriminator, with one exchange for each step.

    Every party but one keeps its network, and scales its importances by its weights.
    """

    title = "Suppressing shared columns"

    def enter(self, state: State) -> None:
        model = state.model
        place = generator(model.settings.seed, "unsuppressed").integers(len(model.parties))
        model.unsuppressed = model.parties[place]
        critic = weights_of(discriminator(len(model.parties)))
        state.training.descent = Descent(networks={DISCRIMINATOR: critic})
        state.notify(m.Build(network=m.SUPPRESSOR))

    def rounds(self, state: State) -> int:
        return min(MOST_STEPS, state.model.settings.steps)

    def rows(self, state: State) -> NDArray[np.int64]:
        return mini.draw(state, "suppress", state.round)

    def networks(self, state: State) -> list[str]:
        return [m.SUPPRESSOR]

    def batches(self, state: State) -> Mapping[str, m.Batch]:
        settings, rows = state.model.settings, self.rows(state)
        return {
            party: m.Batch(
                rows=rows,
                noise=derive(settings.seed, party, "noise", state.round)
                if settings.same_row
                else None,
            )
            for party in state.model.parties
        }

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        model = state.model
        outputs = mini.leaves(state.training.among(self.rows(state)), replies, m.SUPPRESSOR)
        weights = state.training.descent.networks[DISCRIMINATOR]
        critic = loaded(discriminator(len(model.parties)), weights)
        representations = [output[:, :REPRESENTATION] for output in outputs]
        opened = torch.cat([output[:, REPRESENTATION:] for output in outputs], 1).mean(0)
        told_apart = game.discrimination_loss(critic, representations)
        loss = -told_apart
        if model.settings.same_row:
            anchor = model.parties.index(model.unsuppressed or "")
            groups = zip(*(r.split(MATCHED) for r in representations), strict=True)
            unmatched = torch.stack([game.same_row_loss(group, anchor) for group in groups]).mean()
            loss = CONFUSION * loss + unmatched + OPEN_COST * opened.sum()
        rate = SPEED * mini.rate(state.round, self.rounds(state))
        mini.send_back(state.training, self.batches(state), {m.SUPPRESSOR: (loss, outputs)}, rate)
        mini.descend(state.training.descent, DISCRIMINATOR, critic, told_apart, rate)
        if state.round + 1 < self.rounds(state):
            return False
        for column, openness in zip(model.columns, opened.tolist(), strict=True):
            column.common = openness > 0.5
        for party in model.parties:
            if party != model.unsuppressed:
                state.notify(m.Keep(network=m.SUPPRESSOR), party)
        return True
