"""Have each party fit its explainer to the all-features predictor, and score its rows."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from mivfl_flwr import messages as m
from mivfl_flwr.maths import bulk

from ..state import State
from . import absence, judging
from .stage import Stage, expect_scores


class FitExplainers(Stage[m.Scores]):
    """One exchange, which brings back the scores that masks are drawn from."""

    title = "Fitting the explainers"
    reply = m.Scores

    def sensitivities(self, state: State) -> list[Tensor]:
        model, learning = state.model, state.learning
        outputs = state.in_order(learning.fits[m.ALL].best_outputs)
        training = torch.tensor(learning.training)[:, None]
        pairs = zip(absence.thin(state, outputs), outputs, strict=True)
        seen = [torch.where(training, thinned, whole) for thinned, whole in pairs]
        return bulk.sensitivities(model.head(model.heads[m.ALL]), seen)

    def requests(self, state: State) -> Mapping[str, m.Request]:
        return {
            party: m.FitExplainer(sensitivity=state.learning.at(party, own.numpy()))
            for party, own in zip(state.model.parties, self.sensitivities(state), strict=True)
        }

    def check(self, state: State, party: str, reply: m.Scores) -> None:
        expect_scores(state, party, reply, state.learning.count(party))

    def absorb(self, state: State, replies: Mapping[str, m.Scores]) -> bool:
        model, learning = state.model, state.learning
        scores = [
            learning.spread(party, replies[party].scores) * np.float32(model.shares.get(party, 1))
            for party in model.parties
        ]
        learning.scores = (
            model.pooled(torch.from_numpy(np.hstack(scores))) + model.lifts()
        ).numpy()
        return True


class CollectScores(FitExplainers):
    """The game's explainers are trained already, and only the judge needs their scores."""

    title = "Scoring the columns"

    def needed(self, state: State) -> bool:
        return judging.sits(state)

    def sensitivities(self, state: State) -> list[Tensor]:
        return [torch.empty(len(state.learning.ids), 0)] * len(state.model.parties)
