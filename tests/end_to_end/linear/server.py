import numpy as np

from mivfl_flwr.methods.networks.server import joining
from mivfl_flwr.methods.networks.server.method import NetworkMethod
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.stages.stage import Stage
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns


class Regress(Stage):
    title, reply = "Fitting lines", m.Outputs

    def requests(self, state):
        rows = np.flatnonzero(state.training.is_train)
        targets, parties = state.training.targets[rows], state.model.parties
        request = m.Train(task="regression", parties=1, rows=rows, targets=targets, predictors={})
        return dict.fromkeys(parties, request)

    def check(self, state, party, reply):
        """The reply is empty."""

    def absorb(self, state, replies):
        state.model.heads[m.ALL] = joining.new_head(state)
        return True


class Linear(NetworkMethod):
    def training(self, settings):
        return [SuppressSharedColumns(), Regress()]
