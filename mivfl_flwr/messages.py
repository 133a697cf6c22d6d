"""Everything that crosses between the server and a party.

The server sends an `Instruction`: some notices, which need no answer, and one request.
The party sends an `Answer`, which holds one reply. The replies at the end of this file
are all that ever leaves a party.

Shapes use n for rows, d for the party's features, C for logits and E for the width of
the embedding. A party's output for a row is its C logits followed by its embedding.
"""

from typing import Annotated, Literal

from pydantic import Field

from mivfl_flwr.records import Array, Record
from mivfl_flwr.settings import Method, Task

PROTOCOL = 1

# The predictors of every model: from all columns, from the k selected, from the rest.
ALL, SELECTED, UNSELECTED = "all_features", "selected", "unselected"
# A party's other networks: its sub-explainer, and its weight network with the
# representation module behind it.
EXPLAINER, SUPPRESSOR = "explainer", "suppressor"

ModelId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
RowIds = list[str | None]
"""The rows in play, in order. None stands for a row that this party lacks."""


# ---- Notices: server to party ----------------------------------------------------------


class Mute(Record):
    """Stop using these features: another column says the same."""

    kind: Literal["mute"] = "mute"
    features: list[int]


class Build(Record):
    """Start a network, afresh or from the kept weights of another."""

    kind: Literal["build"] = "build"
    network: str
    source: str | None = None


class Keep(Record):
    """A network's latest weights are its best so far."""

    kind: Literal["keep"] = "keep"
    network: str


class Drop(Record):
    """A network is not needed any more."""

    kind: Literal["drop"] = "drop"
    network: str


Notice = Annotated[Mute | Build | Keep | Drop, Field(discriminator="kind")]


# ---- Requests: server to party ---------------------------------------------------------


class Hello(Record):
    """Ask who is there. Only the named parties tell their IDs."""

    kind: Literal["hello"] = "hello"
    parties: list[str]
    needs_model: bool


class RollCall(Record):
    """Ask who is there, to find a party again in the middle of a job."""

    kind: Literal["roll-call"] = "roll-call"
    parties: list[str]


class Prepare(Record):
    """Name the training and validation rows, for the party to encode."""

    kind: Literal["prepare"] = "prepare"
    ids: RowIds
    training: Array  # (n,) bool: the rows that encoders and sketches may see
    target: str  # the label column's name, which must not become a feature
    method: Method
    seed: int
    logits: int
    embedding: int
    sketch: bool


class Feedback(Record):
    """Where the joint predictor stands on the rows of a `Train` request."""

    logits: Array  # (n, C)
    weight: float  # w_m, by which this party's logits are multiplied
    jacobian: Array  # (n, C, E): of the logits, by this party's embedding
    mask: Array | None  # (n, d) bool: the features that were shown
    steps: int
    rate: float


class Drill(Record):
    """One predictor's part in a bulk round."""

    feedback: Feedback | None
    mask: Array | None  # (prepared rows, d) bool: the features to show for the reply
    contrasted: list[int] = []  # features that are close to another, for which to send pulls
    nudges: Array | None = None  # (contrasted, C): to add to their weights after training


class Train(Record):
    """One bulk round. The targets reveal the training labels."""

    kind: Literal["train"] = "train"
    task: Task
    parties: int
    rows: Array  # (n,) positions among the prepared rows
    targets: Array  # (n, C)
    drills: dict[str, Drill]


class FitExplainer(Record):
    """Fit the explainer to the all-features predictor, and score the prepared rows."""

    kind: Literal["fit-explainer"] = "fit-explainer"
    sensitivity: Array  # (prepared rows, C + E): of the prediction, by this party's output


class Batch(Record):
    """The rows of one mini-batch, and what they are shown with."""

    rows: Array  # (n,) positions among the prepared rows
    mask: Array | None = None  # (n, d): the relaxed selection r
    noise: int | None = None  # seeds the noise behind the weight network


class Backward(Record):
    """The loss's gradient by each network's outputs. Its sign reveals the labels."""

    batch: Batch
    gradients: dict[str, Array]
    rate: float


class Propagate(Record):
    """Split back-propagation: finish the last mini-batch, then run networks on the next."""

    kind: Literal["propagate"] = "propagate"
    backward: Backward | None
    batch: Batch
    networks: list[str]


class Predict(Record):
    """Ask for the saved all-features predictor's outputs."""

    kind: Literal["predict"] = "predict"
    ids: RowIds
    save: bool  # training has just ended: first save the kept weights and drop the rest


class Nominate(Record):
    """Ask for each row's k best features, and for those that share a slot with others."""

    kind: Literal["nominate"] = "nominate"
    ids: RowIds
    sensitivity: Array  # (n, C + E)
    k: int
    grouped: list[int]


class Justify(Record):
    """Ask for the effects of the chosen features, and for predictions with and without."""

    kind: Literal["justify"] = "justify"
    ids: RowIds
    sensitivity: Array  # (n, C + E)
    mask: Array  # (n, d) bool
    predictors: list[str]


Request = (
    Hello | RollCall | Prepare | Train | FitExplainer | Propagate | Predict | Nominate | Justify
)


class Instruction(Record):
    """One step. It builds on the step before it alone, so it is safe to repeat."""

    model: ModelId
    step: int = Field(ge=0)
    party: str | None = None  # whom it is for; None for a call to any node
    dataset: str | None = None  # a name that the party declared, never a path
    notices: list[Notice] = []
    request: Request = Field(discriminator="kind")


# ---- Replies: party to server ----------------------------------------------------------


class Welcome(Record):
    """The party's IDs, in the clear and sorted."""

    kind: Literal["welcome"] = "welcome"
    ids: list[str]
    format: str = ""  # how its file was read, such as "tab-separated utf-16"
    by_position: bool = False  # it has no IDs, and numbers its rows from 0


class Present(Record):
    """This node is one of the run's parties."""

    kind: Literal["present"] = "present"


class Declined(Record):
    """This node is not one of the run's parties."""

    kind: Literal["declined"] = "declined"


class Feature(Record):
    """A column's name and kind, and sign bits of random projections of it."""

    name: str
    type: Literal["numeric", "categorical"]
    read_as: str  # in words, such as "dates, day first"
    filled: float = Field(gt=0, le=1)  # share of the training rows that have a value
    order: Array | None = None  # packed bits: how the column orders the rows
    amounts: Array | None = None  # packed bits: a numeric column's standardised values
    grouping: Array | None = None  # packed bits: which rows have equal values


class Prepared(Record):
    """The party's features, and remarks on its columns that quote no cell."""

    kind: Literal["prepared"] = "prepared"
    features: list[Feature]
    notes: list[str]


class Outputs(Record):
    """Each predictor's outputs."""

    kind: Literal["outputs"] = "outputs"
    outputs: dict[str, Array]  # (n, C + E)
    pulls: dict[str, Array] = {}  # (contrasted, C): the mean of residual times value
    notes: list[str] = []


class Activations(Record):
    """Each network's outputs for a mini-batch.

    A predictor gives (n, C + E), the explainer log p(x_m,i | x_m) as (n, d), and the
    suppressor a representation followed by its d open weights.
    """

    kind: Literal["activations"] = "activations"
    outputs: dict[str, Array]
    slopes: dict[str, Array]  # (n, C + E, d): of a masked predictor's outputs, by the mask
    notes: list[str] = []


class Scores(Record):
    """The explainer's scores: how far a feature moves the prediction."""

    kind: Literal["scores"] = "scores"
    scores: Array  # (n, d), zero for a feature that is not nominated
    totals: Array  # (n,): the sum over all of the party's features


class Reasons(Record):
    """Signed effects of the chosen features, and the masked predictors' outputs."""

    kind: Literal["reasons"] = "reasons"
    effects: Array  # (n, d), zero for a feature that was not chosen
    outputs: dict[str, Array]  # (n, C + E)


class Failure(Record):
    """Why the step failed. It quotes no cell and no ID."""

    kind: Literal["failure"] = "failure"
    cause: str


Reply = Welcome | Present | Declined | Prepared | Outputs | Activations | Scores | Reasons | Failure


class Answer(Record):
    """A party's reply to one step."""

    party: str
    step: int
    modified: str | None = Field(None, max_length=40)  # when its file was last changed
    options: int = 0  # a digest of how it reads that file
    reply: Reply = Field(discriminator="kind")
