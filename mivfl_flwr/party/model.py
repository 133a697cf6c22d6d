"""A party's share of a model."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mivfl_flwr.config.settings import DEFAULT_ID, MethodName
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.models.bins import Bins
from mivfl_flwr.models.pairs import Pair
from mivfl_flwr.models.terms import Terms
from mivfl_flwr.party.encoders.columns import Encoder
from mivfl_flwr.party.encoders.patches import Patches
from mivfl_flwr.party.encoders.vocabulary import Vocabulary
from mivfl_flwr.party.keyring import Keyring
from mivfl_flwr.protocol.messages import ALL
from mivfl_flwr.records import Array, Record, Weights


class LabelSums(Record):
    """What a scorecard's party has learnt of a yes/no label, column by column."""

    sums: Array  # (Q,): Aᵀ(y - mean) plus noise
    noise: Array  # its deviation on each
    mean: float
    own_mean: float  # over the party's own rows


class PartyModel(Stored):
    """A party's share of a model. While training, it holds the best weights so far."""

    FORMAT = "mivfl-party-model"
    VERSION = 3

    model: str
    party: str
    method: MethodName
    seed: int
    logits: int
    embedding: int
    own_network: bool = False  # whether its predictors are built on the user's module
    exact: bool = False  # whether exact gains rank its features, or its explainer alone
    encoders: list[Encoder] | Patches | Vocabulary
    background: Array  # (B, P)
    background_weights: Array  # (B, d)
    rows: int = 0  # that it was trained on, if known
    muted: list[int] = []
    tested: int | None = None  # a digest of the test rows' IDs, whose scoring is part of training
    networks: dict[str, Weights] = {}
    keyring: Keyring | None = None  # for masked sums
    partial: bool = False  # whether it scores rows that some parties lack
    pairs: list[Pair] = []  # a scorecard's, whose points follow the columns'
    id_column: str = DEFAULT_ID  # of its table in training
    outcome: str = ""  # what more points make higher, in words
    label_sums: LabelSums | None = None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        if version != 2:
            return
        if fields.get("keyring"):
            del fields["keyring"]["common"]
        for column in fields["encoders"] if isinstance(fields["encoders"], list) else ():
            column["rows"] = fields.get("rows", 0)
            if column["type"] == "numeric":
                mean, middle = column["mean"], column.pop("middle", None)
                column["median"] = mean if middle is None else middle
                # Only 0 and 1 give this clipped range together with this variance.
                two_valued = abs(column["deviation"] ** 2 - mean * (1 - mean)) < 1e-9
                column["is_flag"] = two_valued and (column["low"], column["high"]) == (-2, 3)

    @property
    def keys(self) -> Keyring:
        if self.keyring is None:
            raise MIVFLError("Its model has no keys for masked sums.")
        return self.keyring

    @property
    def columns(self) -> list[Encoder]:
        """The encoders of a table's columns. Images and texts have none."""
        return self.encoders if isinstance(self.encoders, list) else []

    @property
    def bins(self) -> list[Bins]:
        """The bins of a table's columns, if the method reads them that way."""
        return [encoder.bins for encoder in self.columns if encoder.bins]

    @property
    def kind(self) -> str:
        """What it reads, in words."""
        if isinstance(self.encoders, list):
            return "a table"
        return "images" if isinstance(self.encoders, Patches) else "texts"

    def terms(self) -> Terms:
        """Return a scorecard's terms as they now stand."""
        return Terms(self.bins, self.pairs, self.networks[ALL]["points"], self.muted)

    @cached_property
    def finished_terms(self) -> Terms:
        return self.terms()

    def by_term(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Cut a scorecard's values (P, ...) into those of each column, and then of each pair."""
        terms = [*self.bins, *(pair.bins for pair in self.pairs)]
        return np.split(values, np.cumsum([bins.points for bins in terms])[:-1])

    def groups(self) -> NDArray[np.int64]:
        """Return the feature of each input: (P,)."""
        cut = self.encoders
        widths = [e.width for e in cut] if isinstance(cut, list) else cut.widths()
        return np.repeat(np.arange(len(widths)), widths)
