"""MI-VFL as published: an exchange or two for each mini-batch."""

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.networks.server.adversarial import SuppressAdversarially
from mivfl_flwr.methods.networks.server.method import NetworkMethod
from mivfl_flwr.methods.paper.server.game import PlayGame
from mivfl_flwr.methods.paper.server.judging import CollectScores, TrainJudge
from mivfl_flwr.methods.paper.server.pretraining import Pretrain, WeighParties
from mivfl_flwr.server.method import Stages
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns


class Paper(NetworkMethod):
    settings = {
        *("head", "masked_rounds", "steps", "adversary_weight"),
        *("sampler", "contributions", "hinge", "warm_start"),
    }
    takes = {"head_network"}

    def admit(self, settings: Settings) -> None:
        if settings.weights:
            raise MIVFLError("The paper method takes no weights. Use `fast` or `scorecard`.")

    def training(self, settings: Settings) -> Stages:
        return [
            SuppressSharedColumns(),
            *([SuppressAdversarially()] if settings.suppression == "adversarial" else []),
            Pretrain(),
            WeighParties(),
            PlayGame(),
            CollectScores(),
            TrainJudge(),
        ]
