"""The default method: parties train from noisy sums, and logits are seen only as their sum."""

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard.server.explaining import FindShortfalls, SumPoints
from mivfl_flwr.methods.scorecard.server.rounds import MaskedRounds, SumPads
from mivfl_flwr.registry import FAST_DISCLOSES
from mivfl_flwr.server.method import Method, Stages
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns


class Scorecard(Method):
    masks = True
    settings = {"rounds", "label_bounds", "label_budget", "min_points"}

    def admit(self, settings: Settings) -> None:
        if settings.suppression == "adversarial" or settings.head == "interaction":
            raise MIVFLError(
                "A scorecard's parties send no embeddings, so it has no interaction head and no "
                f"adversarial suppression. Set method to `fast`. {FAST_DISCLOSES}"
            )

    def training(self, settings: Settings) -> Stages:
        return [SuppressSharedColumns(one_of_close=True), SumPads(), MaskedRounds()]

    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        return [SumPoints(k), FindShortfalls()]
