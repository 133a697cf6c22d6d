"""What every method does at a party."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.models.points import Points, to_points
from mivfl_flwr.own_parts import Body
from mivfl_flwr.party.curves import Curve, Logits
from mivfl_flwr.party.encoders.columns import Binning
from mivfl_flwr.party.keys import SharedKey
from mivfl_flwr.party.model import PartyModel
from mivfl_flwr.party.policy import Policy
from mivfl_flwr.party.state import PreparedRows, Snapshot
from mivfl_flwr.protocol import messages as m


@dataclass(frozen=True)
class Learner(ABC):
    """It computes and keeps nothing. `Party` checks the policy, reads the rows and stores."""

    network: Body | None = None  # the user's own
    device: str | None = None
    key: SharedKey | None = None

    keeps_directions: ClassVar[bool] = False  # `increasing` and `decreasing`
    contrasts: ClassVar[bool] = False  # whether it learns from the difference of close columns
    in_points: ClassVar[bool] = False  # whether its effects are whole points

    def admit(self, policy: Policy, kind: str) -> None:  # noqa: B027
        """Refuse a policy that the method cannot keep to, or a kind of data that it cannot read."""

    def binning(self, request: m.Prepare) -> Binning | None:
        """Say how to bin a table's columns, unless the method reads plain inputs."""
        return None

    def start(self, model: PartyModel) -> None:  # noqa: B027
        """Check or complete a new model, once its encoders are fitted."""

    def announce(self, model: PartyModel, rows: PreparedRows, reply: m.Prepared) -> None:  # noqa: B027
        """Add to the party's description whatever else the method's server needs."""

    @abstractmethod
    def train(self, instruction: m.Instruction, snapshot: Snapshot, rows: PreparedRows) -> m.Reply:
        """Move a snapshot on by one step. The same step must give the same reply."""

    def finish(self, notices: list[m.Notice], snapshot: Snapshot) -> None:  # noqa: B027
        """Make `snapshot.best` the finished model."""

    @abstractmethod
    def explain(
        self, request: m.ExplainingRequest, model: PartyModel, inputs: NDArray[Any]
    ) -> m.Reply:
        """Answer for the encoded rows (n, P) of the request's IDs."""

    def points(self, model: PartyModel, curves: Sequence[Curve], inputs: NDArray[Any]) -> Points:
        """Return each cell's effect on a single logit, in whole points: (n, d, 1)."""
        points = np.zeros((len(inputs), model.groups().max() + 1, 1), np.int64)
        for feature, curve in enumerate(curves):
            points[:, feature, 0] = to_points(curve.at(curve.places(inputs)))
        return points

    @abstractmethod
    def logits(self, model: PartyModel) -> Logits:
        """Return the party's own share of a finished model."""
