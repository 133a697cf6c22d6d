"""The private scorecard: labels are used once, encrypted, and logits are seen only as sums."""

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.crypto import label_sums
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.server.methods.method import Method, Stages
from mivfl_flwr.server.stages.notices import WordNotices
from mivfl_flwr.server.stages.scorecard.explaining import NameWinners, RankSizes, SumPoints
from mivfl_flwr.server.stages.scorecard.keys import AgreeOnKeys
from mivfl_flwr.server.stages.scorecard.labels import SumLabelsOnce
from mivfl_flwr.server.stages.scorecard.rounds import MaskedRounds, ValidateScorecard
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns


class Scorecard(Method):
    masks = True
    settings = {"rounds"}

    def admit(self, settings: Settings) -> None:
        if settings.suppression == "adversarial" or settings.head == "interaction":
            raise MIVFLError(
                "A scorecard's parties send no embeddings, so it has no interaction head and no "
                "adversarial suppression."
            )
        label_sums.library()

    def training(self, settings: Settings) -> Stages:
        return [
            AgreeOnKeys(),
            SuppressSharedColumns(one_of_close=True),
            SumLabelsOnce(),
            MaskedRounds(),
            ValidateScorecard(),
        ]

    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        return [
            SumPoints(),
            RankSizes(k),
            NameWinners(k),
            RankSizes(adverse=True),
            NameWinners(adverse=True),
            WordNotices(),
        ]
