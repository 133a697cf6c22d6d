"""MI-VFL in few exchanges, with many local steps in each."""

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.methods.fast.server.aggregation import VerticalAggregation
from mivfl_flwr.methods.fast.server.selection import FitExplainers, GlobalGumbelTopK
from mivfl_flwr.methods.networks.server.adversarial import SuppressAdversarially
from mivfl_flwr.server.method import Method, Stages
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns


class Fast(Method):
    head = "interaction"
    products = True
    settings = {"head", "rounds", "masked_rounds", "explainer_steps"}
    takes = {"head_network", "mask_sampler"}

    def training(self, settings: Settings) -> Stages:
        return [
            SuppressSharedColumns(),
            *([SuppressAdversarially()] if settings.suppression == "adversarial" else []),
            VerticalAggregation(),
            FitExplainers(),
            GlobalGumbelTopK(self.mask_sampler),
        ]
