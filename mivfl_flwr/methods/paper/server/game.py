"""The paper's game between explainers, predictor and irrelevant predictor (Eq. 7 to 10).

A step takes two exchanges. The first applies the last step's gradients and brings back
local importances. The second sends the sampled mask and brings back both predictors'
outputs with their slopes by the mask, from which the server finds every gradient.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mivfl_flwr.methods.networks import game, objectives, selection
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server import minibatches as mini
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive
from mivfl_flwr.server.state import Descent, State

PREDICTORS = (m.SELECTED, m.UNSELECTED)
SAMPLERS = {"threshold": selection.relaxed_by_threshold, "maximum": selection.relaxed_by_maximum}
TEMPERATURE = 0.5
PATIENCE = 10  # validations without improvement


class PlayGame(mini.MiniBatches):
    """Keeps the explainers and predictors with the best validation loss from k features."""

    title = "Playing the selection game"

    def enter(self, state: State) -> None:
        source = m.ALL if state.model.settings.warm_start else None
        heads = {
            n: state.model.heads[source] if source else joining.new_head(state) for n in PREDICTORS
        }
        state.training.descent = Descent(networks=heads)
        state.notify(m.Build(network=m.EXPLAINER))
        for name in PREDICTORS:
            state.notify(m.Build(network=name, source=source))

    def rounds(self, state: State) -> int:
        return 2 * state.model.settings.steps

    def rows(self, state: State) -> NDArray[np.int64]:
        return mini.draw(state, "game", state.round // 2, validate=True)

    def networks(self, state: State) -> list[str]:
        return [*PREDICTORS] if state.round % 2 else [m.EXPLAINER]

    def batches(self, state: State) -> Mapping[str, m.Batch]:
        if state.round % 2 == 0:
            return super().batches(state)
        return self._with(
            state, self.masks(state, joining.in_order(state.model, state.training.descent.local))
        )

    def masks(self, state: State, local: Sequence[Tensor]) -> dict[str, Tensor]:
        """Sample the relaxed mask from local importances. Validation rows get the hard top k."""
        model, size = state.model, mini.batch_size(state.training)
        shares = torch.tensor(state.training.shares[self.rows(state)])
        scores = joining.by_slot(model, game.global_importance(local, shares))
        sample = SAMPLERS[model.settings.sampler]
        with repeatable(derive(model.settings.seed, "gumbel", state.round // 2)):
            relaxed = sample((scores[:size] + 1e-30).log(), model.k, TEMPERATURE)
        return joining.by_party(
            model, torch.cat([relaxed, selection.top_k_mask(scores[size:], model.k)])
        )

    def absorb(self, state: State, replies: Mapping[str, m.Activations]) -> bool:
        descent = state.training.descent
        if state.round % 2 == 0:
            batch = state.training.among(self.rows(state))
            descent.local = {
                party: batch.spread(party, reply.outputs[m.EXPLAINER], game.HIDDEN)
                for party, reply in replies.items()
            }
            descent.pending = {}
            return False
        self._learn(state, replies)
        return state.training.stale(m.SELECTED) >= PATIENCE or state.round + 1 == self.rounds(state)

    def _learn(self, state: State, replies: Mapping[str, m.Activations]) -> None:
        model, descent, size = state.model, state.training.descent, mini.batch_size(state.training)
        task, settings = model.target.task, model.settings
        local = [own.requires_grad_() for own in joining.in_order(model, descent.local)]
        rows, masks = self.rows(state), self.masks(state, local)
        batch, targets = state.training.among(rows), torch.tensor(state.training.targets[rows])
        heads = {name: joining.head(model, descent.networks[name]) for name in PREDICTORS}
        losses: dict[str, tuple[Tensor, Sequence[Tensor]]] = {}
        held_out = {}
        for name, head in heads.items():
            outputs = mini.leaves(batch, replies, name)
            slopes = joining.in_order(
                state.model, {p: batch.spread(p, r.slopes[name]) for p, r in replies.items()}
            )
            logits = head([*map(_tied, outputs, slopes, masks.values())])
            losses[name] = objectives.loss(task, logits[:size], targets[:size]), outputs
            if len(targets) > size:
                held_out[name] = objectives.loss(task, logits[size:], targets[size:])
        if held_out:
            self._validate(state, held_out)
        selected, unselected = (losses[name][0] for name in PREDICTORS)
        losses[m.EXPLAINER] = (
            game.explainer_loss(selected, unselected, settings.adversary_weight, settings.hinge),
            local,
        )
        rate = mini.rate(state.round // 2, settings.steps)
        mini.send_back(state.training, self._with(state, masks), losses, rate)
        for name, head in heads.items():
            mini.descend(descent, name, head, losses[name][0], rate)

    def _validate(self, state: State, held_out: Mapping[str, Tensor]) -> None:
        state.training.improved(m.UNSELECTED, held_out[m.UNSELECTED].item())
        if state.training.improved(m.SELECTED, held_out[m.SELECTED].item()):
            state.model.heads |= state.training.descent.networks
            for name in (m.EXPLAINER, *PREDICTORS):
                state.notify(m.Keep(network=name))

    def _with(self, state: State, masks: Mapping[str, Tensor]) -> dict[str, m.Batch]:
        rows = self.rows(state)
        return {party: m.Batch(rows=rows, mask=r.detach().numpy()) for party, r in masks.items()}


def _tied(outputs: Tensor, slopes: Tensor, mask: Tensor) -> Tensor:
    """Return a party's outputs unchanged, but with their true derivative by the mask."""
    return outputs + (slopes * (mask - mask.detach())[:, None]).sum(2)
