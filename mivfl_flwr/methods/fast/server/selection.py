"""Global Gumbel top-k: explainers score each party's columns, and k of them all are drawn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.head import sensitivities
from mivfl_flwr.methods.networks.selection import gumbel_top_k, top_k_mask
from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.rounds import LocalRounds
from mivfl_flwr.methods.networks.server.stage import NetworkStage
from mivfl_flwr.methods.networks.tensors import repeatable
from mivfl_flwr.own_parts import MaskSampler
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.seeds import derive
from mivfl_flwr.server import absence
from mivfl_flwr.server.replies import expect_scores
from mivfl_flwr.server.state import State

TEMPERATURE = 0.5


class FitExplainers(NetworkStage[m.Scores]):
    """One exchange, which brings back the scores that masks are drawn from."""

    title = "Fitting the explainers"
    reply = m.Scores

    def sensitivities(self, state: State) -> list[Tensor]:
        model, training = state.model, state.training
        outputs = joining.in_order(model, training.fits[m.ALL].best_outputs)
        is_train = torch.tensor(training.is_train)[:, None]
        thinned = joining.thin(outputs, absence.thinned(model, training, state.step))
        seen = [torch.where(is_train, *pair) for pair in zip(thinned, outputs, strict=True)]
        return sensitivities(joining.head(model, model.heads[m.ALL]), seen)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        steps = state.model.settings.explainer_steps
        return {
            party: m.FitExplainer(sensitivity=state.training.at(party, own.numpy()), steps=steps)
            for party, own in zip(state.model.parties, self.sensitivities(state), strict=True)
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state.model, party, reply, state.training.count(party))

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        model, training = state.model, state.training
        scores = [
            training.spread(party, replies[party].scores) * np.float32(model.shares.get(party, 1))
            for party in model.parties
        ]
        training.scores = (
            joining.by_slot(model, torch.from_numpy(np.hstack(scores))) + joining.lifts(model)
        ).numpy()
        return True


@dataclass
class GlobalGumbelTopK(LocalRounds):
    """Train the predictors from the k selected features and from the rest (Eq. 8 and 9)."""

    sampler: MaskSampler | None = None  # the user's own, in place of Gumbel's

    title = "Training on selected columns"

    def __post_init__(self) -> None:
        if self.sampler:  # so that a mistake shows before training
            with repeatable(0):
                self._draw(torch.rand(3, 5), 2)

    def enter(self, state: State) -> None:
        del state.training.fits[m.ALL]
        for name in (m.SELECTED, m.UNSELECTED, *([m.JUDGE] if state.judge else [])):
            self.adapt(state, name)

    def rounds(self, state: State) -> int:
        return state.model.settings.masked_rounds

    def slots(self, state: State, step: int) -> dict[str, Tensor]:
        """Draw k slots of all parties' on training rows. Validation rows get the hard top k."""
        model, scores = state.model, torch.tensor(state.training.scores)
        with repeatable(derive(model.settings.seed, "masks", step)):
            drawn = self._draw(scores, model.k)
        is_train = torch.tensor(state.training.is_train)[:, None]
        chosen = torch.where(is_train, drawn, top_k_mask(scores, model.k))
        return {m.SELECTED: chosen, m.UNSELECTED: ~chosen, **super().slots(state, step)}

    def _draw(self, scores: Tensor, k: int) -> Tensor:
        if self.sampler is None:
            return gumbel_top_k(scores, k, TEMPERATURE)
        mask = self.sampler(scores.clone(), k)
        fits = isinstance(mask, Tensor) and (mask.dtype, mask.shape) == (torch.bool, scores.shape)
        if not (fits and (mask.sum(1) == k).all()):
            raise MIVFLError(
                "mask_sampler(scores, k) must return a tensor of bool in the shape of the scores, "
                "with k places marked in each row."
            )
        return mask
