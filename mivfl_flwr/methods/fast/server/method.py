"""MI-VFL in few exchanges, with many local steps in each."""

from collections.abc import Mapping

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.methods.fast.server import contrasts
from mivfl_flwr.methods.fast.server.aggregation import VerticalAggregation
from mivfl_flwr.methods.fast.server.selection import FitExplainers, GlobalGumbelTopK
from mivfl_flwr.methods.networks.server.adversarial import SuppressAdversarially
from mivfl_flwr.methods.networks.server.method import NetworkMethod
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.server.likeness import Likeness
from mivfl_flwr.server.method import Stages
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns
from mivfl_flwr.server.state import State


class SuppressAndPair(SuppressSharedColumns):
    def record(self, state: State, replies: Mapping[str, m.Prepared], likeness: Likeness) -> None:
        state.training.binned = all(reply.points for reply in replies.values())
        state.training.contrasts = contrasts.among(likeness, state.model)


class Fast(NetworkMethod):
    head = "interaction"
    products = True
    settings = {"head", "rounds", "masked_rounds", "explainer_steps"}
    takes = {"head_network", "mask_sampler"}

    def training(self, settings: Settings) -> Stages:
        return [
            SuppressAndPair(),
            *([SuppressAdversarially()] if settings.suppression == "adversarial" else []),
            VerticalAggregation(),
            FitExplainers(),
            GlobalGumbelTopK(self.mask_sampler),
        ]
