"""The default method: parties train from noisy sums, and logits are seen only as their sum."""

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from mivfl_flwr.config.settings import Settings
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard.server.explaining import SumPoints
from mivfl_flwr.methods.scorecard.server.live import LookUpAndSum
from mivfl_flwr.models.links import Matrix
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.registry import FAST_DISCLOSES
from mivfl_flwr.server import absence
from mivfl_flwr.server.likeness import Likeness
from mivfl_flwr.server.method import Method, Stages
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.replies import expect_wish
from mivfl_flwr.server.stages.notices import FindShortfalls
from mivfl_flwr.server.stages.suppression import SuppressSharedColumns
from mivfl_flwr.server.state import ExplainedRows, State


class SuppressAndCount(SuppressSharedColumns):
    def record(self, state: State, replies: Mapping[str, m.Prepared], likeness: Likeness) -> None:
        for party, reply in replies.items():
            expect_wish(party, reply.wish, len(reply.features))
        state.scorecard.wishes = {party: r.wish for party, r in replies.items() if r.wish}


class Scorecard(Method):
    masks = True
    settings = {"rounds", "label_bounds", "label_budget", "min_points", "link"}

    def admit(self, settings: Settings) -> None:
        if settings.suppression == "adversarial" or settings.head == "interaction":
            raise MIVFLError(
                "A scorecard's parties send no embeddings, so it has no interaction head and no "
                f"adversarial suppression. Set method to `fast`. {FAST_DISCLOSES}"
            )

    def training(self, settings: Settings) -> Stages:
        from mivfl_flwr.methods.scorecard.server import rounds  # scoring needs no scipy or SEAL

        return [
            SuppressAndCount(one_of_close=True),
            rounds.SumPads(first=True),
            rounds.MaskedRounds(first=True),
            rounds.SumPads(first=False),
            rounds.MaskedRounds(first=False),
        ]

    def refitting(self, parties: list[str]) -> Stages:
        from mivfl_flwr.methods.scorecard.server.refits import Refit
        from mivfl_flwr.methods.scorecard.server.rounds import SumPads

        _, *releases, _ = self.training(Settings())
        # Each party keeps its copy of a shared column, or the keeper would get the credit for it.
        stages: Stages = [SuppressAndCount(keeps_copies=True), *releases, Refit()]
        for party in parties:
            stages += [SumPads(first=False, again=True), Refit(without=party)]
        return stages

    def explaining(self, k: int | None = None, toward: bool = False) -> Stages:
        return [SumPoints(k), FindShortfalls()]

    def live(self, stages: Stages, wanted: list[str], then: Callable[[State], None]) -> Stages:
        return [LookUpAndSum(cast(SumPoints, stages[0]).k, then), *stages[1:]]

    def without(self, model: ServerModel, explained: ExplainedRows, party: str) -> Matrix:
        """The server has only the points that the party named, so only those come off."""
        unknown = absence.logits(model, explained) - absence.logits(model, explained, but=party)
        return np.asarray(explained.logits[m.ALL] - explained.outputs[party] - unknown)
