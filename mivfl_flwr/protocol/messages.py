"""Everything that crosses between the server and a party.

The server sends an `Instruction`: some notices, which need no answer, and one request.
The party sends an `Answer`, which holds one reply. The replies at the end of this file
are all that ever leaves a party.

Shapes use n for rows, d for the party's features, C for logits and E for the width of
the embedding. A party's output for a row is its C logits followed by its embedding.
Outside live scoring, a request names, and has rows for, only IDs that its party holds.
"""

from typing import Annotated, Literal

from pydantic import Field

from mivfl_flwr.config.settings import MethodName, Task
from mivfl_flwr.models.links import Family
from mivfl_flwr.notes import Note
from mivfl_flwr.records import Array, Record

PROTOCOL = 3
# Beside each packet go the protocol's version and, from a party, its name.
PROTOCOL_KEY, PARTY_KEY = "mivfl-protocol", "mivfl-party"
CONFIG: dict[str, bool | bytes | float | int | str] = {PROTOCOL_KEY: PROTOCOL}

# The predictors of every model: from all columns, from the k selected, from the rest.
ALL, SELECTED, UNSELECTED = "all_features", "selected", "unselected"
# The part of the first one's logits that stays if validation rejects the rest.
ADDITIVE = "additive"
# The predictor that sees only random masks, and so cannot read an answer from a mask.
JUDGE = "judge"
# A party's other networks: its sub-explainer, and its weight network with the
# representation module behind it.
EXPLAINER, SUPPRESSOR = "explainer", "suppressor"

# A row's k reasons are among its SHORTLIST * k largest effects.
SHORTLIST = 2

ModelId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
Action = Literal["train", "explain", "serve", "what-if"]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){16,64}$")]

MOST_ADVERSE = 4  # reasons in a notice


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
    share: float = 1.0  # of its logits beyond the additive ones


class Drop(Record):
    """A network is not needed any more."""

    kind: Literal["drop"] = "drop"
    network: str


Notice = Annotated[Mute | Build | Keep | Drop, Field(discriminator="kind")]


# ---- Requests: server to party ---------------------------------------------------------


class Hello(Record):
    """Ask who is there, and which rows the named parties hold."""

    kind: Literal["hello"] = "hello"
    parties: list[str]
    action: Action
    blinded: Array | None = None  # the server's IDs under its key; None asks for plain IDs
    ids: list[str] = []  # when serving: the IDs in the clear, of which the party names its own
    method: MethodName | None = None
    masks: bool = False  # whether sums will be masked, which in training takes a public key
    seed: int = 0  # from which only a simulated party draws its secret
    simulation: bool = False  # whether the server's noise will come from that seed too


class RollCall(Record):
    """Ask who is there, to find a party again in the middle of a job."""

    kind: Literal["roll-call"] = "roll-call"
    parties: list[str]


class PublicKey(Record):
    """A party's X25519 key for one model."""

    key: Hex
    signature: Hex | None = None  # under the sketch key, if the parties have one


class Prepare(Record):
    """Name the training and validation rows, for the party to encode."""

    kind: Literal["prepare"] = "prepare"
    ids: list[str]
    training: Array  # (n,) bool: the rows that encoders may see
    sketched: Array | None  # (n,) bool: those of them to sketch, the same at every party
    target: str  # the label column's name, which must not become a feature
    split_column: str | None = None  # nor must this one
    exclude: list[str] = []  # nor these, by the names that the server knows
    dry: bool = False  # describe the features, and store nothing
    adversarial: bool = False  # whether the adversarial model will look for shared columns
    partial: bool = False  # whether other parties may be named other rows
    keys: dict[str, PublicKey] = {}  # for masked sums
    method: MethodName
    seed: int
    logits: int
    embedding: int


class Reblind(Record):
    """Blind the bands of the other parties' sketches again, so that the server can match them."""

    kind: Literal["reblind"] = "reblind"
    bands: dict[str, Array]  # by party: (bands, 32)
    seed: int


class Feedback(Record):
    """Where the joint predictor stands on the rows of a `Train` request."""

    logits: Array  # (n, C)
    weight: Array  # (n, 1) or (1, 1): w_m, by which this party's logits are multiplied
    jacobian: Array  # (n, C, E): of the logits, by this party's embedding
    mask: Array | None  # (n, d) bool: the features that were shown
    steps: int
    rate: float


class NewtonStep(Record):
    """Where the additive model stands, on the rows of a request."""

    stretch: float  # by which every party first multiplies its weights
    logits: Array  # (n, C), after that


class PredictorRound(Record):
    """One predictor's part in a round of local steps."""

    feedback: Feedback | None
    newton: NewtonStep | None = None
    newton_only: bool = False  # a party that can take that step takes no other
    mask: Array | None  # (prepared rows, d) bool: the features to show for the reply
    contrasted: list[int] = []  # features that are close to another, for which to send gradients
    contrast_updates: Array | None = None  # (contrasted, C): to add to their weights after training


class JudgeMasks(Record):
    """Run the judge on some rows, under several masks."""

    rows: Array  # (n,) positions among the rows in play
    lists: Array  # (U, d) bool: masks that are the same for every row
    masks: Array  # (V, n, d) bool
    random: int | None = None  # the mask that a text party draws again, among real words


class Train(Record):
    """One round of local steps. The targets reveal the training labels."""

    kind: Literal["train"] = "train"
    task: Task
    parties: int
    rows: Array  # (n,) positions among the prepared rows
    targets: Array  # (n, C)
    weights: Array | None = None  # (n,)
    predictors: dict[str, PredictorRound]
    judge: JudgeMasks | None = None


class FitExplainer(Record):
    """Score the prepared rows. The fast method first fits the explainer to its predictor."""

    kind: Literal["fit-explainer"] = "fit-explainer"
    sensitivity: Array  # (prepared rows, C + E): of the prediction, by this party's output
    steps: int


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


class SumPads(Record):
    """Sum the random pads of a scorecard's steps, under the server's encryption."""

    kind: Literal["sum-pads"] = "sum-pads"
    first: bool  # whether they are for the first of the two releases
    public_key: Array
    pads: Array  # (steps, blocks of training rows, bytes): BFV ciphertexts


class Masking(Record):
    """What every party needs alike, for its masks to cancel and never to be used twice."""

    nonce: Hex
    rows: int = Field(ge=0)  # in the sum
    # Where other parties may hold other rows: the places of this one's in the sum, at random.
    places: Array | None = None


class ScorecardRound(Record):
    """One Newton step on the scorecard. All that it says of the labels is in noisy sums."""

    kind: Literal["scorecard-round"] = "scorecard-round"
    family: Family
    outcome: str  # what more points make higher, in words
    first: bool  # whether this is the first of the two releases
    number: int  # of the step in its release, and so of its pad
    last: bool  # in its release
    # To measure worth: go back to the finished points without a step, or add nothing at all.
    role: Literal["step", "restart", "sit-out"] = "step"
    padded: Array  # (training rows, C) uint64: the residuals under a pad, and so uniform
    offsets: Array  # (sums, C) uint64: the pad's sums less the noise, under the party's mask
    receipt: Hex  # from its `PadSums`
    noise: Array  # (sums,): the deviation of that noise
    revision: Array | None = None  # (sums, C): the second release's noise less the first's
    mean: Array  # (C,): of the targets, with noise
    own_mean: float | None = None  # the same over the party's rows, if it lacks some
    curvature: Array  # (C,): of the loss at the joint model, averaged over the rows
    dispersion: float
    masking: Masking


class Discard(Record):
    """The model was trained only to be measured, so remove it."""

    kind: Literal["discard"] = "discard"


class GetOutputs(Record):
    """Ask for the saved all-features predictor's outputs."""

    kind: Literal["get-outputs"] = "get-outputs"
    ids: list[str]
    save: bool  # training has just ended: first save the kept weights and drop the rest
    is_part: bool = False  # of a long batch, whose drift was checked on a sample


class JointLogits(Record):
    """With several classes: what a party needs to see another class take over."""

    logits: Array  # (n, C)
    jacobian: Array  # (n, C, 1 + E): of each, by the party's own logit and by its embedding
    classes: Array  # (n,): the one whose log-odds is explained


class GetScores(Record):
    """Ask for each row's best features, and for those that share a slot with others."""

    kind: Literal["get-scores"] = "get-scores"
    ids: list[str]
    sensitivity: Array  # (n, C + E)
    joint: JointLogits | None = None
    k: int
    grouped: list[int]
    signed: bool = False  # rank by effect, and give only features that raise the verdict
    words: bool = False  # of a text: name the scored words
    tags: bool = False  # and tag them, so that one that two parties hold can count once


class GetEffects(Record):
    """Ask for the effects of the chosen features, and for predictions with and without."""

    kind: Literal["get-effects"] = "get-effects"
    ids: list[str]
    sensitivity: Array  # (n, C + E)
    joint: JointLogits | None = None
    mask: Array  # (n, d) bool
    effects: bool
    sampled: Array | None = None  # (n,) bool: send every effect, to find the best fixed list
    predictors: list[str]
    judge: JudgeMasks | None = None


class GetPoints(Record):
    """Ask for a scorecard's masked points, and for the party's large reasons."""

    kind: Literal["get-points"] = "get-points"
    ids: list[str]
    save: bool  # training has just ended: first save the model
    is_part: bool = False  # of a long batch, whose drift was checked on a sample
    masking: Masking
    slots: list[int]  # for each feature, the reason that it is part of from 0 on, or -1 if muted
    k: int = Field(ge=1)
    min_points: int = Field(ge=0)
    sign: Literal[-1, 0, 1] = 0  # take only reasons that lower the one logit, or that raise it
    adverse: int = Field(0, ge=0, le=MOST_ADVERSE)  # reasons for a notice, in every row


class GetShortfalls(Record):
    """For flagged rows with no adverse reason: ask which one is furthest from its best points."""

    kind: Literal["get-shortfalls"] = "get-shortfalls"
    ids: list[str]
    slots: list[int]


class GetChanges(Record):
    """For flagged rows: ask what change would take some points off each."""

    kind: Literal["get-changes"] = "get-changes"
    ids: list[str]
    needed: Array  # (n,) points
    # None asks for offers. Else it asks for values, and marks the rows that two parties share.
    shared: Array | None = None  # (n,) bool


class GetWording(Record):
    """Ask how a party words the reasons of notices."""

    kind: Literal["get-wording"] = "get-wording"
    ids: list[str]
    cited: Array  # (reasons, 2): a row, and a feature


TrainingRequest = Train | FitExplainer | Propagate | SumPads | ScorecardRound
ExplainingRequest = (
    GetOutputs | GetScores | GetEffects | GetWording | GetPoints | GetShortfalls | GetChanges
)
Request = Hello | RollCall | Prepare | Reblind | Discard | TrainingRequest | ExplainingRequest


class Instruction(Record):
    """One step. It builds on the step before it alone, so it is safe to repeat."""

    model: ModelId
    step: int = Field(ge=0)
    party: str | None = None  # whom it is for; None for a call to any node
    dataset: str | None = None  # a name that the party declared, never a path
    ticket: Hex | None = None  # the same in all steps that score one batch
    notices: list[Notice] = []
    request: Request = Field(discriminator="kind")
    as_of: Array | None = None  # (the request's IDs,) days since 1970: only to a party with `time`

    def dates(self) -> dict[str, int] | None:
        """Return, by ID, the day from which a party leaves its rows out."""
        ids = getattr(self.request, "ids", ())
        return None if self.as_of is None else dict(zip(ids, self.as_of.tolist(), strict=True))


def ends_explaining(request: ExplainingRequest) -> bool:
    """Whether no further request about the same rows will follow, but perhaps for notices."""
    if isinstance(request, GetChanges):
        return request.shared is not None
    return request.signed if isinstance(request, GetScores) else request.kind != "get-outputs"


# ---- Replies: party to server ----------------------------------------------------------


class Terms(Record):
    """The parts of a party's policy that the server needs in order to ask for no more."""

    embeddings: bool = True
    effects: bool = True
    sketches: bool = True
    words: bool = False
    tags: bool = False
    max_scored: int | None = None
    max_k: int | None = None
    min_points: int = 0
    drift: bool = True
    changeable: bool = False  # whether it declares columns that an applicant can change
    what_if: bool = False  # and whether it may be asked about those
    sketch_key: str | None = Field(None, max_length=16)  # a fingerprint, new for each model


class Welcome(Record):
    """The party's side of a private set intersection, or else its IDs in the clear."""

    kind: Literal["welcome"] = "welcome"
    rows: int
    ids: list[str] | None = None  # when serving: those that it holds among the ones asked for
    plain: Array | None = None  # (rows, bytes): all its IDs in order, as UTF-8 padded with zeros
    reblinded: Array | None = None  # the server's IDs under both keys
    blinded: Array | None = None  # its own under its key
    notes: list[Note] = []  # on how its file was read
    id_shape: str = Field("", max_length=40)  # the commonest pattern, such as "AA-999"
    format: str = ""  # how its file was read, such as "tab-separated utf-16"
    by_position: bool = False  # it has no IDs, and numbers its rows from 0
    dated: bool = False  # its rows have dates, so it needs those of the applicants
    only_column: str | None = Field(None, max_length=1000)  # of such a table; it may be the label
    terms: Terms = Field(default_factory=Terms)
    worded: bool = False  # whether it words the reasons of notices, as a table's party does
    public_key: PublicKey | None = None


class Present(Record):
    """This node is one of the run's parties."""

    kind: Literal["present"] = "present"


class Declined(Record):
    """This node is not one of the run's parties."""

    kind: Literal["declined"] = "declined"


class Feature(Record):
    """A column's name and kind."""

    name: str
    type: Literal["numeric", "categorical", "patch", "word"]
    read_as: str  # in words, such as "dates, day first"
    group: str | None = None  # the worded reason that it is part of
    directed: bool = False  # whether the prediction may only rise with it, or only fall
    filled: float = Field(ge=0, le=1)  # share of the training rows that have a value
    sketches: list[Literal["order", "grouping", "amounts", "direction"]] = []  # whose bands follow


class Wish(Record):
    """The sums that a scorecard's party asks for in a release, term by term."""

    sizes: list[Annotated[int, Field(ge=1, le=10**6)]]  # how many sums
    needs: list[Annotated[float, Field(gt=0, le=1e12)]]  # its claim on the ε, beside the others'
    digest: Hex  # of its binned rows, under its secret


class Prepared(Record):
    """The party's features, and remarks on its columns that quote no cell."""

    kind: Literal["prepared"] = "prepared"
    features: list[Feature]
    excluded: list[str] = []  # the request's exclusions that name one of its columns
    points: int = Field(0, ge=0, le=10**8)  # in all its columns' bins, if it takes Newton steps
    wish: Wish | None = None
    sketched_exclusions: list[Feature] = []  # those columns, so that their copies can be found
    bands: Array | None = None  # (bands, 32): of each sketch in turn, blinded and shuffled
    notes: list[Note]


class Reblinded(Record):
    """The other parties' bands under this party's key too, in the same order."""

    kind: Literal["reblinded"] = "reblinded"
    bands: dict[str, Array]


class ColumnDrift(Record):
    """How a column, in a batch of many rows, differs from training. It needs the policy's leave."""

    name: str
    missing: float = Field(ge=0, le=1)
    unseen: float = Field(ge=0, le=1)  # the share in new categories, or far outside the range
    stability: float | None = Field(ge=0)  # the population stability index of its values


class Flaw(Record):
    """In live scoring: a cell that could not be used as it was."""

    id: str
    feature: str
    kind: str = Field(pattern="^(unreadable|unknown|out-of-range)$")


class Outputs(Record):
    """Each predictor's outputs."""

    kind: Literal["outputs"] = "outputs"
    outputs: dict[str, Array]  # (n, C + E)
    contrast_gradients: dict[str, Array] = {}  # (contrasted, C): the mean of residual times value
    judged: Array | None = None  # (n, U + V, C + E)
    drift: list[ColumnDrift] = []
    flaws: list[Flaw] = []
    notes: list[Note] = []


class Activations(Record):
    """Each network's outputs for a mini-batch.

    A predictor gives (n, C + E), the explainer log p(x_m,i | x_m) as (n, d), and the
    suppressor a representation followed by its d open weights.
    """

    kind: Literal["activations"] = "activations"
    outputs: dict[str, Array]
    slopes: dict[str, Array]  # (n, C + E, d): of a masked predictor's outputs, by the mask
    notes: list[Note] = []


class Scores(Record):
    """The explainer's scores: how far a feature moves the prediction. Or, if asked, effects."""

    kind: Literal["scores"] = "scores"
    scores: Array  # (n, d), zero for a feature outside the party's best
    totals: Array  # (n,): the sum over all of the party's features
    sizes: Array | None = None  # for exact scores: the same features' effects, without signs
    words: list[str] | None = None  # raw data, if the policy allows: one for each score but zero
    tags: Array | None = None  # for the same scores: a keyed digest of the row's ID and the word


class Effects(Record):
    """Signed effects of the chosen features, and the masked predictors' outputs."""

    kind: Literal["reasons"] = "reasons"
    effects: Array | None  # (n, d), zero for a feature that was neither chosen nor sampled
    outputs: dict[str, Array]  # (n, C + E)
    judged: Array | None = None  # (n, U + V, C + E)


class PadSums(Record):
    """The pads' sums under the party's mask, as BFV ciphertexts."""

    kind: Literal["pad-sums"] = "pad-sums"
    products: Array
    receipt: Hex  # a digest of the request, to which the mask is bound


class MaskedLogits(Record):
    """Uniform numbers. Only their sum over all parties means anything."""

    kind: Literal["masked-logits"] = "masked-logits"
    masked: Array  # (all parties' rows, C) uint64: noisy logits, or after the last step points
    wish: Wish | None = None  # at the end of the first release
    notes: list[Note] = []


class Reasons(Record):
    """Some of a party's reasons in each row, largest first."""

    slots: Array  # (n, most); -1 where a row has fewer
    points: Array  # (n, most, C)
    wordings: Array | None = None  # (n, most), for a notice: places among the codes and texts
    codes: list[str] = []
    texts: list[str] = []


class Points(Record):
    """A scorecard's whole answer about some rows."""

    kind: Literal["points"] = "points"
    masked: Array  # (all parties' rows, C) uint64: only the sum over all parties means anything
    reasons: Reasons
    adverse: Reasons | None = None
    held: Array | None = None  # (IDs,) bool, in live scoring: those that the reasons are about
    terms: Terms = Field(default_factory=Terms)
    drift: list[ColumnDrift] = []
    flaws: list[Flaw] = []
    notes: list[Note] = []


class Shortfalls(Record):
    """In each row, the one reason that is furthest from its best points."""

    kind: Literal["shortfalls"] = "shortfalls"
    reasons: Reasons
    shortfalls: Array  # (n,)


class Offers(Record):
    """What a party could do for each row, with no value."""

    kind: Literal["offers"] = "offers"
    columns: Array  # (n,): with how many it would pass the row by itself, or 0
    efforts: Array  # (n,): how far those would move, in their deviations and roughly
    reaches: Array  # (n,): the share of the points that one column could take off, rounded up
    notes: list[Note] = []


class Change(Record):
    """A new value for one cell."""

    row: int = Field(ge=0)  # among those of the request
    feature: int = Field(ge=0)
    gain: int  # points. In a shared row, there is a change for each gain that the column allows.
    value: str
    text: str


class Changes(Record):
    kind: Literal["changes"] = "changes"
    changes: list[Change]


class Wording(Record):
    """A code and a text for each cited reason. They say if a value is high, low or missing."""

    kind: Literal["wording"] = "wording"
    codes: list[str]
    texts: list[str]


class Failure(Record):
    """Why the step failed. It quotes no cell and no ID."""

    kind: Literal["failure"] = "failure"
    cause: str


Reply = (
    (Welcome | Present | Declined | Prepared | Reblinded | Failure)  # of every method
    | (Outputs | Activations | Scores | Effects | Wording)  # of the fast and the paper method
    | (PadSums | MaskedLogits | Points | Shortfalls | Offers | Changes)  # of the scorecard
)


class Answer(Record):
    """A party's reply to one step."""

    party: str
    step: int
    modified: str | None = Field(None, max_length=40)  # when its file was last changed
    options: int = 0  # a digest of how it reads that file
    reply: Reply = Field(discriminator="kind")
