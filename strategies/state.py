"""All that the server knows between two exchanges. It can be saved after any of them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from mivfl_flwr.maths import objectives
from mivfl_flwr.maths.tensors import weights_of
from mivfl_flwr.messages import Backward, Notice, Terms
from mivfl_flwr.records import Array, Record, Weights
from mivfl_flwr.storage import Stored

from .cohort import ByParty, Cohort
from .model import ServerModel


def _empty() -> NDArray[Any]:
    return np.empty(0)


class Alignment(Cohort):
    """The wanted rows, sorted by ID, and which of them are in play."""

    used: Array = Field(default_factory=_empty)  # (n,) bool
    split: Array = Field(default_factory=_empty)  # (used rows,), when training
    sizes: dict[str, int] = {}  # rows in each party's table
    formats: dict[str, str] = {}  # how each party read its file
    private: bool = False  # whether by private set intersection
    terms: dict[str, Terms] = {}

    def withholding(self, what: str) -> list[str]:
        """Name the parties whose policy keeps "embeddings", "effects" or "sketches" at home."""
        return [party for party, terms in self.terms.items() if not getattr(terms, what)]


class Fit(Record):
    """One predictor in training."""

    head: Weights
    steps: float  # local steps in the next round
    rate: float  # their learning rate
    loss: float | None = None  # on training rows, in the last round
    interacts: bool = True  # whether the head is trained, or stays a plain sum
    fresh: bool = False  # untrained, so that its logits are known without asking
    outputs: ByParty = {}
    best_outputs: ByParty = {}


class Contrast(Record):
    """The difference x[member] - sign * x[keeper] of two close, standardised columns."""

    member: int
    keeper: int
    sign: float
    variance: float
    weight: Array  # (C,): its coefficient in the logits
    nudge: Array  # (C,): the change in that which goes out with the next round


class Descent(Record):
    """Mini-batch training, between a forward pass and the backward pass that follows it."""

    networks: dict[str, Weights] = {}  # the server's own: heads, or the discriminator
    moments: dict[str, Array] = {}
    pending: dict[str, Backward] = {}  # by party
    local: ByParty = {}  # (n, d): the explainers' log importances for the current batch


class Learning(Cohort):
    """The training and validation rows. Test rows and their labels are never here."""

    training: Array = Field(default_factory=_empty)  # (n,) bool
    targets: Array = Field(default_factory=_empty)  # (n, C)
    fits: dict[str, Fit] = {}
    contrasts: list[Contrast] = []
    descent: Descent = Field(default_factory=Descent)
    scores: Array = Field(default_factory=_empty)  # (n, S): the explainers'
    shares: Array = Field(default_factory=_empty)  # (n, M): p(x_m), by the paper method
    fixed: list[int] = []  # the k slots that do best if every row gets the same
    curve: dict[int, float] = {}  # the judge's loss on validation rows, by k


class Findings(Cohort):
    """Predictions and reasons for the rows being explained. No label is ever here."""

    logits: dict[str, Array] = {}  # (n, C) by predictor
    sensitivities: ByParty = {}  # (n, C + E)
    slots: Array = Field(default_factory=_empty)  # (n, k), best first
    given: Array = Field(default_factory=_empty)  # (n, k) bool: a row may have fewer reasons
    importances: Array = Field(default_factory=_empty)  # (n, k)
    effects: Array = Field(default_factory=_empty)  # (n, k)
    words: list[str] = []  # of the reasons that are given, where a party names them
    toward: str | None = None  # the outcome that the reasons were chosen for
    judged_rows: Array = Field(default_factory=_empty)  # positions
    judged: dict[str, Array] = {}  # (judged rows, C): the judge's logits, by what it was shown


class State(Stored):
    """Where a job stands."""

    FORMAT = "mivfl-checkpoint"
    VERSION = 1

    model: ServerModel
    dataset: str | None = None
    away: list[str] = []  # parties that take no part in explaining
    modified: dict[str, str | None] = {}  # the date of each party's file
    options: dict[str, int] = {}  # a digest of how each reads it
    stage: int = 0
    round: int = 0  # finished within the stage
    step: int = 0  # finished in all
    round_trips: int = 0
    bytes: int = 0
    seconds: float = 0.0
    notices: dict[str, list[Notice]] = {}  # to go out with each party's next request
    notes: list[str] = []
    losses: dict[str, list[float]] = {}  # on validation rows, by predictor and round
    alignment: Alignment = Field(default_factory=Alignment)
    learning: Learning = Field(default_factory=Learning)
    findings: Findings = Field(default_factory=Findings)

    @property
    def present(self) -> list[str]:
        return [party for party in self.model.parties if party not in self.away]

    def notify(self, notice: Notice, party: str | None = None) -> None:
        """Queue a notice for one party, or for all."""
        for name in self.model.parties if party is None else [party]:
            self.notices.setdefault(name, []).append(notice)

    def note(self, party: str, notes: list[str]) -> None:
        self.notes += [f"Party {party!r}: {note}" for note in notes]

    def new_head(self) -> Weights:
        """Return an untrained head that predicts the training rows' base rate."""
        head, targets = self.model.head(), self.learning.targets[self.learning.training]
        head.bias.copy_(objectives.base_logits(self.model.target.task, torch.tensor(targets)))
        return weights_of(head)

    def improved(self, name: str, loss: float) -> bool:
        """Record a validation loss, and say whether it is the best so far."""
        losses = self.losses.setdefault(name, [])
        losses.append(loss)
        return self.stale(name) == 0

    def stale(self, name: str) -> int:
        """Count the validation losses since the best one."""
        losses = self.losses.get(name, [0.0])
        return len(losses) - 1 - int(np.argmin(losses))

    def in_order(self, arrays: ByParty, rows: Any = slice(None)) -> list[Tensor]:
        """Return the parties' arrays as tensors, in the model's order of parties."""
        return [torch.tensor(arrays[party][rows]) for party in self.model.parties]
