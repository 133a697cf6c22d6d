"""The server's share of a model."""

from typing import Any

import torch
from pydantic import field_validator
from torch import Tensor

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.maths.networks import Head
from mivfl_flwr.maths.tensors import loaded
from mivfl_flwr.messages import ModelId
from mivfl_flwr.records import Record, Weights
from mivfl_flwr.settings import DEFAULT_K, Settings, check_party_names
from mivfl_flwr.storage import Stored

from .labels import Target


class Column(Record):
    """One party's feature. Columns with the same keeper take one slot in an explanation."""

    party: str
    name: str
    type: str
    read_as: str = ""
    filled: float = 1.0  # share of the training rows that have a value
    keeper: int  # the position of the column that speaks for this one; often its own
    muted: bool = False
    lift: float = 0.0  # the typical gain of its difference from its keeper
    common: bool = False  # the adversarial model takes it for shared, with which it cannot say


class ServerModel(Stored):
    """The heads, and the names of all parties' columns in party order."""

    FORMAT = "mivfl-server-model"
    VERSION = 1

    id: ModelId
    parties: list[str]
    id_column: str | None  # None aligns rows by position
    loose_ids: bool = False  # whether IDs lose their case, punctuation and leading zeros
    files: dict[str, dict[str, Any]] = {}  # the run config's options, for `mivfl explain`
    settings: Settings
    target: Target
    embedding: int
    columns: list[Column] = []
    unsuppressed: str | None = None  # the party that the adversarial model leaves alone
    k: int = 0
    heads: dict[str, Weights] = {}
    shares: dict[str, float] = {}  # p(x_m), where the explainers' scores do not include it

    _safe_names = field_validator("parties")(check_party_names)

    def head(self, weights: Weights | None = None) -> Head:
        head = Head(len(self.parties), self.target.logits, self.embedding)
        return head if weights is None else loaded(head, weights)

    def positions(self, party: str) -> list[int]:
        """Return where a party's features stand among all D columns."""
        return [i for i, column in enumerate(self.columns) if column.party == party]

    def keepers(self) -> list[int]:
        """Return the column that speaks for each of the S slots."""
        return sorted({column.keeper for column in self.columns})

    def pooled(self, values: Tensor) -> Tensor:
        """Add up the columns of each slot: (n, D) -> (n, S)."""
        totals = values.new_zeros(len(values), len(self.keepers()))
        return totals.index_add(1, self._slots(), values)

    def lifts(self) -> Tensor:
        """Return the part of each slot's score that no single party can measure: (1, S)."""
        return self.pooled(torch.tensor([[column.lift for column in self.columns]]))

    def dealt(self, mask: Tensor) -> dict[str, Tensor]:
        """Turn a mask of slots (n, S) into each party's mask of features (n, d)."""
        slots = self._slots()
        return {party: mask[:, slots[self.positions(party)]] for party in self.parties}

    def checked_k(self, k: int | None) -> int:
        """Return k, or its default, if there are that many slots to fill."""
        slots = len(self.keepers())
        if k is None:
            return min(DEFAULT_K, (slots + 1) // 2)
        if not 1 <= k <= slots:
            shared = " once shared ones count once" if slots < len(self.columns) else ""
            raise MIVFLError(
                f"k is {k}, but the parties have {slots} usable columns{shared}. "
                f"Choose k from 1 to {slots}."
            )
        return k

    def _slots(self) -> Tensor:
        keepers = torch.tensor([column.keeper for column in self.columns])
        return torch.searchsorted(torch.tensor(self.keepers()), keepers)
