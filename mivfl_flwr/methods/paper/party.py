"""The paper method at a party: its explainer is trained by the selection game."""

import torch
from torch import Tensor

from mivfl_flwr.methods.networks import game
from mivfl_flwr.methods.networks.party.builder import NetworkBuilder
from mivfl_flwr.methods.networks.party.learner import NetworkLearner
from mivfl_flwr.methods.networks.rows import Rows
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.protocol import messages as m


class PaperLearner(NetworkLearner):
    def admit(self, policy: Policy, kind: str) -> None:
        policy.require("effects", "the paper method, whose slopes are effects")

    def scores(self, builder: NetworkBuilder, rows: Rows, sensitivity: Tensor) -> Tensor:
        with torch.no_grad():
            log_scores = game.local_importance(builder.kept(m.EXPLAINER), rows)
        return (log_scores + builder.log_suppression(rows)).exp() * rows.mask
