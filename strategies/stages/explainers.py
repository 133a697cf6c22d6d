"""Have each party fit its explainer to the all-features predictor."""

from collections.abc import Mapping

import torch

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk

from ..state import State
from .stage import Stage, expect_scores


class FitExplainers(Stage[m.Scores]):
    """One exchange, which brings back the scores that masks are drawn from."""

    title = "Fitting the explainers"
    reply = m.Scores

    def requests(self, state: State) -> Mapping[str, m.Request]:
        model = state.model
        outputs = state.in_order(state.learning.fits[m.ALL].best_outputs)
        sensitivities = bulk.sensitivities(model.head(model.heads[m.ALL]), outputs)
        return {
            party: m.FitExplainer(sensitivity=sensitivity.numpy())
            for party, sensitivity in zip(model.parties, sensitivities, strict=True)
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state, party, reply, len(state.learning.ids))

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        scores = state.in_order({party: reply.scores for party, reply in replies.items()})
        state.learning.scores = (
            state.model.pooled(torch.cat(scores, 1)) + state.model.lifts()
        ).numpy()
        return True
