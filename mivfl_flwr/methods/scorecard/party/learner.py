"""The scorecard at a party. Only its training imports scipy and SEAL, which scoring is spared."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.methods.scorecard.party import reasons
from mivfl_flwr.models.points import POINT, Points
from mivfl_flwr.party.curves import Curve, Logits
from mivfl_flwr.party.encoders.columns import Binning
from mivfl_flwr.party.learner import Learner
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m
from mivfl_flwr.registry import FAST_DISCLOSES

ROWS_PER_POINT = 6  # training rows for each point of a party's bins
FEWEST_IN_CATEGORY = 20
FEWEST_KNOTS, MOST_KNOTS = 4, 16  # more would add little but noise
ROWS_PER_KNOT = 30  # for each of several classes


class ScorecardLearner(Learner):
    keeps_directions = in_points = True

    def admit(self, policy: Policy, kind: str) -> None:
        if kind != "a table" or self.network:
            has = "a network of its own" if kind == "a table" else kind
            raise MIVFLError(
                f"A scorecard reads only plain tables, and it has {has}. Set method to `fast`. "
                + FAST_DISCLOSES
            )
        policy.require("effects", "the scorecard, whose reasons are effects")

    def binning(self, request: m.Prepare) -> Binning:
        rows = int(request.training.sum())
        knots = rows // request.logits // ROWS_PER_KNOT if request.logits > 1 else rows
        knots = min(max(knots, FEWEST_KNOTS), MOST_KNOTS)
        return Binning(rows // ROWS_PER_POINT, FEWEST_IN_CATEGORY, knots)

    def start(self, model: PartyModel) -> None:
        from mivfl_flwr.methods.scorecard.party import training

        training.start(model)

    def announce(self, model: PartyModel, rows: PreparedRows, reply: m.Prepared) -> None:
        from mivfl_flwr.methods.scorecard.party import planning

        reply.wish = planning.first_wish(model, rows.inputs[rows.training])

    def train(self, instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
        from mivfl_flwr.methods.scorecard.party import training

        return training.train(instruction, snapshot, rows)

    def explain(
        self, request: m.ExplainingRequest, model: PartyModel, inputs: NDArray[Any]
    ) -> m.Reply:
        if not isinstance(request, m.GetPoints):
            raise MIVFLError(f"Its method has no step {request.kind!r}.")
        return reasons.answer(request, model, model.finished_terms.points(inputs))

    def points(self, model: PartyModel, curves: Sequence[Curve], inputs: NDArray[Any]) -> Points:
        return model.finished_terms.points(inputs)

    def logits(self, model: PartyModel) -> Logits:
        return lambda inputs: POINT * model.finished_terms.points(inputs).sum(1)
