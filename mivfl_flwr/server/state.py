"""All that the server knows between two exchanges. It can be saved after any of them."""

import hmac
import secrets
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from mivfl_flwr.io.storage import Stored
from mivfl_flwr.models.links import Family, intercept
from mivfl_flwr.notes import Note
from mivfl_flwr.protocol.messages import (
    Backward,
    Change,
    ColumnDrift,
    Flaw,
    JointLogits,
    Notice,
    Prepared,
    PublicKey,
    Terms,
    Wish,
)
from mivfl_flwr.records import Array, Record, Weights
from mivfl_flwr.server import migrations
from mivfl_flwr.server.model import ServerModel
from mivfl_flwr.server.rows import ByParty, HeldRows

EMPTY = Field(default_factory=partial(np.empty, 0))


class AlignedRows(HeldRows):
    """The wanted rows, sorted by ID, and which of them are in play."""

    used: Array = EMPTY  # (n,) bool
    split: Array = EMPTY  # (used rows,), when training
    sizes: dict[str, int] = {}  # rows in each party's table
    formats: dict[str, str] = {}  # how each party read its file
    private: bool = False  # whether by private set intersection
    terms: dict[str, Terms] = {}
    worded: list[str] = []  # the parties that word their own notices
    keys: dict[str, PublicKey] = {}  # for masked sums

    def withholding(self, what: str) -> list[str]:
        """Name the parties whose policy keeps "embeddings", "effects" or "sketches" at home."""
        return [party for party, terms in self.terms.items() if not getattr(terms, what)]


class Fit(Record):
    """One predictor in training."""

    head: Weights
    steps: float  # local steps in the next round
    rate: float  # their learning rate
    loss: float | None = None  # on training rows, in the last round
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
    update: Array  # (C,): the change in that which goes out with the next round


class Descent(Record):
    """Mini-batch training, between a forward pass and the backward pass that follows it."""

    networks: dict[str, Weights] = {}  # the server's own: heads, or the discriminator
    moments: dict[str, Array] = {}
    pending: dict[str, Backward] = {}  # by party
    local: ByParty = {}  # (n, d): the explainers' log importances for the current batch


class TrainingSet(HeldRows):
    """The training and validation rows. Only `worth` has test rows here."""

    is_train: Array = EMPTY  # (n,) bool: the others are held out
    validation: Array | None = None  # (n,) bool, for a method that also learns from those rows
    targets: Array = EMPTY  # (n, C)
    weights: Array | None = None  # (n,), with a mean of 1
    exposure: float = 1.0  # the mean of the exposures that are among those weights
    logits: Array = EMPTY  # (validation rows, C), by the best all-features predictor so far
    losses: dict[str, list[float]] = {}  # on validation rows, by predictor and round
    fits: dict[str, Fit] = {}
    binned: bool = False  # whether every party takes Newton steps
    additive: ByParty = {}  # (n, C): the latest additive logits
    contrasts: list[Contrast] = []
    descent: Descent = Field(default_factory=Descent)
    scores: Array = EMPTY  # (n, S): the explainers'
    shares: Array = EMPTY  # (n, M): p(x_m), by the paper method

    @property
    def is_validation(self) -> NDArray[np.bool_]:
        return ~self.is_train if self.validation is None else self.validation

    def weights_at(self, rows: Any) -> NDArray[np.float32] | None:
        return None if self.weights is None else self.weights[rows]

    def intercept(
        self, task: Family, logits: NDArray[Any], mean: Any = None
    ) -> NDArray[np.float32]:
        """Return what to add to the logits (n, C), to meet the training rows' mean target."""
        rows, weights = self.is_train, self.weights_at(self.is_train)
        mean = np.average(self.targets[rows], 0, weights) if mean is None else mean
        return intercept(task, logits[rows], mean, weights).astype(np.float32)

    def improved(self, name: str, loss: float) -> bool:
        """Record a validation loss, and say whether it is the best so far."""
        self.losses.setdefault(name, []).append(loss)
        return self.stale(name) == 0

    def stale(self, name: str) -> int:
        """Count the validation losses since the best one."""
        losses = self.losses.get(name, [0.0])
        return len(losses) - 1 - int(np.argmin(losses))


class AdverseReasons(Record):
    """What notices cite, reason by reason."""

    rows: Array = EMPTY
    slots: Array = EMPTY
    effects: Array = EMPTY
    codes: list[str] = []  # in their parties' own words, where those have any
    texts: list[str] = []

    def merged(self, *others: "AdverseReasons") -> "AdverseReasons":
        """Add the reasons of other rows."""
        parts = [self, *others]
        order = np.argsort(np.concatenate([p.rows for p in parts]), kind="stable")
        whole: dict[str, Any] = {}
        for name in ("rows", "slots", "effects"):
            whole[name] = np.concatenate([getattr(part, name) for part in parts])[order]
        for name in ("codes", "texts"):
            words = [word for p in parts for word in getattr(p, name) or [""] * len(p.rows)]
            whole[name] = [words[place] for place in order.tolist()]
        return AdverseReasons.model_validate(whole)


class ScorecardFit(Record):
    """A scorecard in training. Its keys are in hexadecimal."""

    family: Family = "binary"
    wishes: dict[str, Wish] = {}  # for the present release
    weights: Array = EMPTY  # (training rows,): capped, with a mean of 1
    amounts: Array = EMPTY  # (n, 1): the labels themselves, if they are amounts
    targets: Array = EMPTY  # (training rows, C): clipped and weighted, as they are summed
    mean: Array = EMPTY  # (C,): of the targets, with noise
    own_means: dict[str, float] = {}  # the same over the rows of each party that lacks some
    dispersion: float = 1.0  # the most that the residuals' variance is, over what `family` implies
    span: float = 1.0  # how far one label can move one term's sums
    reach: float = 1.0  # by which an amount's clips are widened, where noise matters little
    left: float = 0.0  # of the μ² that this training may spend
    noise: ByParty = {}  # (sums, C): the same in every step of a release
    precisions: ByParty = {}  # (sums,): one over its variance
    revisions: ByParty = {}  # (sums, C): how it changed with the second release
    step_key: str = ""
    pad_key: str = ""
    pad_sums: ByParty = {}  # (steps, sums, C), under the party's mask
    receipts: dict[str, str] = {}  # by which the party finds that mask again
    logits: Array = EMPTY  # (n, C): the noisy sum of the parties'
    recent: list[Array] = []  # for an amount, the last few of those


class Proposals(Record):
    """The flagged rows, and the changes that would let them pass."""

    rows: Array = EMPTY  # (n,) among the explained
    needed: Array = EMPTY  # (n,) points
    asked: ByParty = {}  # (n,) bool: those that the next exchange is about
    shared: Array = EMPTY  # (n,) bool: those that no party can pass by itself
    changes: list[list[Change]] = []  # whose features are now places among the model's columns


class ExplainedRows(HeldRows):
    """Predictions and reasons for the rows being explained. No label is ever here."""

    logits: dict[str, Array] = {}  # (n, C) by predictor
    sensitivities: ByParty = {}  # (n, C + E)
    joint: dict[str, JointLogits] = {}  # with several classes
    slots: Array = EMPTY  # (n, k), best first
    given: Array = EMPTY  # (n, k) bool: a row may have fewer reasons
    importances: Array = EMPTY  # (n, k)
    effects: Array = EMPTY  # (n, k)
    sampled: Array = EMPTY  # (some rows, S): every slot's effect, at the end of training
    drift: dict[str, list[ColumnDrift]] = {}
    flaws: dict[str, list[Flaw]] = {}
    outputs: ByParty = {}  # (n, C + E), or a scorecard's named points, at the end of training
    adverse: AdverseReasons = Field(default_factory=AdverseReasons)
    proposals: Proposals = Field(default_factory=Proposals)
    words: list[str] = []  # of the reasons that are given, where a party names them
    away: list[str] = []  # parties that were not asked
    toward: str | None = None  # the outcome that the reasons were chosen for
    is_part: bool = False  # of a long batch

    @classmethod
    def joined(cls, parts: list["ExplainedRows"]) -> "ExplainedRows":
        """Put the finished parts of a batch end to end."""
        whole, starts = parts[0].model_copy(), np.cumsum([0, *(len(part.ids) for part in parts)])
        for name in ("ids", "words"):
            setattr(whole, name, [text for part in parts for text in getattr(part, name)])
        for name in ("slots", "given", "importances", "effects"):
            setattr(whole, name, np.concatenate([getattr(part, name) for part in parts]))
        for name in ("held", "logits"):
            own = [getattr(part, name) for part in parts]
            setattr(whole, name, {key: np.concatenate([o[key] for o in own]) for key in own[0]})
        for start, part in zip(starts, parts, strict=False):
            part.adverse.rows = start + part.adverse.rows
        whole.adverse = AdverseReasons.merged(*(part.adverse for part in parts))
        return whole


class JudgeResults(Record):
    """What the judge has found so far."""

    fixed: list[int] = []  # the k slots that do best if every row gets the same
    curve: dict[int, float] = {}  # its loss on validation rows, by k
    rows: Array = EMPTY  # the positions of the test rows that it saw
    logits: dict[str, Array] = {}  # (those rows, C), by what it was shown


class State(Stored):
    """Where a job stands."""

    FORMAT = "mivfl-checkpoint"
    VERSION = 3

    model: ServerModel
    dataset: str | None = None
    deployed: bool = False
    away: list[str] = []  # parties that take no part in explaining
    modified: dict[str, str | None] = {}  # the date of each party's file
    options: dict[str, int] = {}  # a digest of how each reads it
    secret: str = Field(default_factory=lambda: secrets.token_hex(32))  # behind scoring's nonce
    stage: int = 0
    round: int = 0  # finished within the stage
    step: int = 0  # finished in all
    round_trips: int = 0
    bytes: int = 0
    seconds: float = 0.0
    notices: dict[str, list[Notice]] = {}  # to go out with each party's next request
    notes: list[Note] = []
    alignment: AlignedRows = Field(default_factory=AlignedRows)
    training: TrainingSet = Field(default_factory=TrainingSet)
    explained: ExplainedRows = Field(default_factory=ExplainedRows)
    prepared: dict[str, Prepared] = {}  # until their columns are matched
    scorecard: ScorecardFit = Field(default_factory=ScorecardFit)
    refits: ByParty = {}  # (n, C): logits or amounts without each party, and under "" with all
    judge: JudgeResults | None = None  # None in a job without a judge

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        migrations.CHECKPOINT[version](fields)

    @property
    def present(self) -> list[str]:
        return [party for party in self.model.parties if party not in self.away]

    def token(self, purpose: str) -> str:
        """Return a name for the rows being scored, from which the secret cannot be told."""
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()[:32]

    def notify(self, notice: Notice, party: str | None = None) -> None:
        """Queue a notice for one party, or for all."""
        for name in self.model.parties if party is None else [party]:
            self.notices.setdefault(name, []).append(notice)
