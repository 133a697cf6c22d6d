"""The server's share of a model."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, field_validator

from mivfl_flwr.config.files import LABELS, FileOptions
from mivfl_flwr.config.settings import DEFAULT_K, Settings, check_party_names
from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.io import folders
from mivfl_flwr.io.sources import Source
from mivfl_flwr.io.storage import Stored
from mivfl_flwr.io.tables.cells import without_bidi
from mivfl_flwr.models.links import Matrix, log_odds
from mivfl_flwr.own_parts import HeadNetwork
from mivfl_flwr.protocol.messages import ALL, ModelId
from mivfl_flwr.records import Record, Weights
from mivfl_flwr.registry import server_class
from mivfl_flwr.server.cutoffs import Cutoffs
from mivfl_flwr.server.labels.dates import AsOf, Dates, given_dates
from mivfl_flwr.server.labels.labels import Outcomes, outcomes
from mivfl_flwr.server.labels.target import Target


class Column(Record):
    """One party's feature. Columns with the same lead take one slot in an explanation."""

    party: str
    name: str
    type: str
    read_as: str = ""
    filled: float = 1.0  # share of the training rows that have a value
    keeper: int  # the position of the column that speaks for this one; often its own
    group: str | None = None  # the worded reason that its party puts it under
    lead: int  # its keeper, or the first column of its keeper's group
    muted: bool = False
    lift: float = 0.0  # the typical gain of its difference from its keeper
    common: bool = False  # the adversarial model takes it for shared, with which it cannot say

    _shown = field_validator("name", "group")(lambda text: text and without_bidi(text))

    @property
    def reason(self) -> str:
        """What explanations call it."""
        return self.group or self.name


class Reference(Record):
    """How the test rows came out, to measure later months against."""

    edges: list[float]  # between the bands of scores; none with several classes
    bands: list[float]  # the share of rows in each, or predicted as each class
    reasons: list[float]  # each slot's share of the reasons
    test: dict[str, float | None]


class ServerModel(Stored):
    """The heads, and the names of all parties' columns in party order."""

    FORMAT = "mivfl-server-model"
    VERSION = 3

    id: ModelId
    parties: list[str]
    id_column: str | None  # None aligns rows by position
    loose_ids: bool = False  # whether IDs lose their case, punctuation and leading zeros
    files: dict[str, dict[str, Any]] = {}  # the run config's options, for `mivfl explain`
    settings: Settings
    target: Target
    embedding: int
    products: bool = False  # whether its heads multiply the embeddings, or run a network on them
    own_head: list[float] = []  # what `probe` gave, if the user's module takes the place of that
    columns: list[Column] = []
    excluded: dict[str, list[str]] = {}  # by party, at the coordinator's word
    dated: list[str] = []  # the parties that are told each applicant's date
    unsuppressed: str | None = None  # the party that the adversarial model leaves alone
    k: int = 0
    rows: int = 0  # that it was trained on, if known
    heads: dict[str, Weights] = {}
    shares: dict[str, float] = {}  # p(x_m), where the explainers' scores do not include it
    reference: Reference | None = None
    base: list[float] = []  # the average row's logits, unless they are the head's bias
    unknown: dict[str, list[float]] = {}  # by party: what it adds to them that it lacks a row
    epsilon: float | None = None  # of a scorecard's training
    epsilon_left: float | None = None  # of a deployment's budget, just after it
    audit: dict[str, Any] = {}  # what `mivfl audit` found, for the reports of later months
    cutoff: float | None = None  # the probability from which a row is flagged
    cutoffs: Cutoffs | None = None  # to choose another from

    _head_network: HeadNetwork | None = PrivateAttr(None)  # code is never saved
    _safe_names = field_validator("parties")(check_party_names)

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> None:
        if version == 2 and fields["settings"]["method"] == "scorecard":
            fields["settings"]["min_points"] = 0  # it named all, unless a policy now says otherwise
        if version == 2 and not fields["settings"].get("strict"):
            fields["settings"]["strict"] = None  # false was the default, and no choice

    @cached_property
    def built(self) -> dict[str, Any]:
        """What has been worked out from the model since it was finished."""
        return {}

    @property
    def width(self) -> int:
        """C + E, the numbers in a party's output for a row."""
        return self.target.logits + self.embedding

    @property
    def for_absence(self) -> bool:
        return self.settings.absent == "score"

    def head_network(self) -> HeadNetwork | None:
        """Return the user's own head, if the model has one, or refuse to go on without."""
        if self.own_head and self._head_network is None:
            raise MIVFLError(
                "This model was trained with a head of its own. Pass the same `head_network` to "
                "`mivfl.load` or `MIVFLStrategy.from_run`, or --head-network to `mivfl serve`."
            )
        return self._head_network

    def with_head(self, network: HeadNetwork | None) -> Self:
        """Take up the user's own head, if one is given, and if it is the model's."""
        if network is None:
            return self
        if not self.own_head:
            raise MIVFLError("This model was trained without a `head_network`. Leave it out.")
        if not np.allclose(server_class(self.settings.method).probe(self, network), self.own_head):
            raise MIVFLError("This `head_network` is not the one that the model was trained with.")
        self._head_network = network
        return self

    def verdicts(self, logits: Matrix, toward: str | None) -> tuple[Matrix, Matrix]:
        """Return the average row's verdict and each row's own, for the same class: (n,) each."""
        base = np.broadcast_to(np.array(self.base or self.heads[ALL]["bias"], float), logits.shape)
        if self.target.logits == 1:
            return base[:, 0], logits[:, 0]
        classes = self.target.explained_classes(logits, toward)
        return log_odds(base, classes), log_odds(logits, classes)

    def positions(self, party: str) -> list[int]:
        """Return where a party's features stand among all D columns."""
        return [i for i, column in enumerate(self.columns) if column.party == party]

    def leads(self) -> list[int]:
        """Return the column that speaks for each of the S slots."""
        return sorted({column.lead for column in self.columns})

    def named(self, slots: Iterable[int]) -> list[dict[str, str]]:
        leads = [self.columns[self.leads()[slot]] for slot in slots]
        return [{"party": column.party, "feature": column.reason} for column in leads]

    def owners(self) -> NDArray[np.int64]:
        """Return the number of the party that speaks for each slot: (S,)."""
        return np.array([self.parties.index(self.columns[i].party) for i in self.leads()])

    def grouped(self, party: str) -> list[int]:
        """Return the places of a party's features that share their slot with another."""
        sizes = Counter(column.lead for column in self.columns if not column.muted)
        own = (self.columns[i] for i in self.positions(party))
        return [place for place, column in enumerate(own) if sizes[column.lead] > 1]

    def file(self, name: str, given: Mapping[str, Any] | None = None) -> FileOptions:
        """Return the options that a file had in training, or those given in their place."""
        usual = {"id": self.id_column, "id_match": "loose" if self.loose_ids else "exact"}
        return FileOptions.of(usual, self.files.get(name, {}), given or {})

    def outcomes(
        self,
        labels: Source,
        settings: Settings | None = None,
        name: str | None = None,
        file: FileOptions | None = None,
    ) -> Outcomes:
        """Read later labels as those of training were read, but for what is given."""
        asked = (
            settings.model_dump(include={"weights", "protected"}, exclude_defaults=True)
            if settings
            else {}
        )
        merged, file = self.settings.model_copy(update=asked), file or self.file(LABELS)
        return outcomes(labels, name or self.target.name, self.target, file, merged)

    def dates(self, as_of: AsOf | None) -> Dates | None:
        """Read the dates at which a caller wants applicants scored."""
        if as_of is not None and self.settings.as_of is None:
            raise MIVFLError("This model was trained without `as-of`, so it takes no dates.")
        return None if as_of is None else given_dates(as_of, self.file(LABELS).reading)

    def checked_k(self, k: int | None) -> int:
        """Return k, or its default, if there are that many slots to fill."""
        slots = len(self.leads())
        if k is None:
            return min(DEFAULT_K, (slots + 1) // 2)
        if not 1 <= k <= slots:
            shared = " once shared and grouped ones count once" if slots < len(self.columns) else ""
            raise MIVFLError(
                f"k is {k}, but the parties have {slots} usable columns{shared}. "
                f"Choose k from 1 to {slots}."
            )
        return k


def load_model(run: str | Path) -> ServerModel:
    """Load the server's share of the model in a run's folder."""
    folders.recover(Path(run))
    path = folders.server_model(Path(run))
    if not path.exists():
        raise MIVFLError(f"{run} holds no trained model. Name the folder that training wrote.")
    return ServerModel.load(path)
