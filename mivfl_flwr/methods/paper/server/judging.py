"""The paper method has no rounds of local steps for the judge to ride in, so it gets its own."""

import torch
from torch import Tensor

from mivfl_flwr.methods.fast.server.selection import FitExplainers
from mivfl_flwr.methods.networks.server.rounds import LocalRounds
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.state import State


class CollectScores(FitExplainers):
    """The game's explainers are trained already, and only the judge needs their scores."""

    title = "Scoring the columns"

    def needed(self, state: State) -> bool:
        return state.judge is not None

    def sensitivities(self, state: State) -> list[Tensor]:
        return [torch.empty(len(state.training.ids), 0)] * len(state.model.parties)


class TrainJudge(LocalRounds):
    title = "Training the judge"

    def enter(self, state: State) -> None:
        self.adapt(state, m.JUDGE)

    def needed(self, state: State) -> bool:
        return state.judge is not None

    def rounds(self, state: State) -> int:
        return state.model.settings.masked_rounds
