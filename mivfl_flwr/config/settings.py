"""Every choice that shapes a model, with its default written once."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.records import problems
from mivfl_flwr.registry import checked_method

Task = Literal["binary", "multiclass", "regression"]
MethodName = Annotated[str, AfterValidator(checked_method)]
HeadKind = Literal["interaction", "additive"]
Link = Literal["identity", "log"]
Alignment = Literal["psi", "plain"]
Suppression = Literal["sketches", "adversarial", "none"]

DELTA = 1e-6  # at which a scorecard's ε is stated
DEFAULT_K = 8
DEFAULT_MIN_POINTS = 5
DEFAULT_ID = "id"
DEPLOYED_ALIGNMENT: Alignment = "psi"
DEFAULT_TIMEOUT = 3600.0  # seconds for a reply
DEFAULT_WAIT = 600.0  # seconds for a party's node to appear, or to come back


def as_list(value: Any) -> Any:
    """Read a comma-separated list, or a JSON one for items that hold commas."""
    if not isinstance(value, str | int | float):
        return value
    text = str(value)
    if not re.match(r'\["|\[[-\d., e+]+\]$', text):
        return [item.strip() for item in text.split(",")]
    try:
        return json.loads(text)
    except ValueError:
        raise MIVFLError(f"{text!r} begins as a JSON list, but is not one.") from None


Listed = BeforeValidator(as_list)


class Choices(BaseModel):
    """Frozen values that a user chose. Every bad one is reported at once."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise MIVFLError(f"Bad {type(self).__name__.lower()}. {problems(error)}.") from None


class Settings(Choices):
    """How to train. In flags and run configs, hyphens take the place of underscores.

    >>> Settings(k=4).k
    4
    """

    k: int | None = Field(
        None,
        ge=1,
        description=f"Columns in each explanation. Default: {DEFAULT_K}, or half of all if fewer.",
    )
    seed: int = Field(0, description="Seed of the split and of all training.")
    method: MethodName = Field(
        "scorecard",
        description="`scorecard` keeps labels and columns private. `fast` (MI-VFL) and `paper` "
        "(MI-VFL as published) learn more kinds of data, and disclose both.",
    )
    task: Task | None = Field(None, description="Kind of target. Default: read from the labels.")
    positive: str | None = Field(
        None,
        description="The class that effects point toward. Default: the larger number, "
        "a word for yes, or else the rarer class.",
    )
    link: Link | None = Field(
        None,
        description="Whether a scorecard's effects on an amount add up, or with `log` multiply. "
        "Default: as suits the labels.",
    )
    exposure: str | None = Field(
        None,
        description="A column of the label file, such as years insured, over which each amount "
        "arose. Predictions are then for one unit of it.",
    )
    test_share: float = Field(0.2, gt=0, lt=1, description="Share of rows held out for testing.")
    validation_share: float = Field(
        0.15, gt=0, lt=1, description="Share of rows that decide when to stop, and a cut-off."
    )
    most_rows: int = Field(
        150_000, ge=100, description="Most training and validation rows. More are sampled down."
    )
    split_column: str | None = Field(
        None,
        description="A column of the label file that says train, validation or test, or that "
        "holds dates, of which the latest are held out. Default: split at random.",
    )
    split_at: Annotated[tuple[str, ...], Listed] = Field(
        (),
        max_length=2,
        description="The first date of the test rows, or of the validation and the test rows. "
        "Default: by the shares.",
    )
    as_of: str | None = Field(
        None,
        description="A date column of the label file. A party with `time` learns each date, and "
        "leaves out its rows from that day on.",
    )
    absent: Literal["drop", "score"] = Field(
        "drop",
        description="`score` trains on and scores rows that some parties lack, from the others.",
    )
    exclude: Annotated[tuple[str, ...], Listed] = Field(
        (), description="Columns to leave out: PARTY=COLUMN, or COLUMN at every party."
    )
    keep: Annotated[tuple[str, ...], Listed] = Field(
        (), description="Who keeps a shared column: PARTY, or PARTY=COLUMN."
    )
    judge: bool = Field(True, description="Train the judge, which the evidence rests on.")
    head: HeadKind | None = Field(
        None,
        description="How the server joins the parties' outputs. The additive head needs no "
        "embeddings, but cannot learn an interaction between parties. "
        "Default: interaction, or additive for the paper method.",
    )
    suppression: Suppression = Field(
        "sketches", description="How to find columns that are held more than once."
    )
    rounds: int = Field(20, ge=1, description="Most round trips for the all-features predictor.")
    masked_rounds: int = Field(
        4, ge=1, description="Round trips for the selected and unselected predictors."
    )
    explainer_steps: int = Field(250, ge=1, description="Local steps that fit a party's explainer.")

    alignment: Alignment | None = Field(
        None,
        description="`psi` finds common IDs by private set intersection, and `plain` sends them. "
        "Default: psi, or plain in a simulation.",
    )
    label_epsilon: Annotated[float, Field(ge=0.01, le=50)] | Literal["off"] | None = Field(
        None,
        description="The ε of one training. A scorecard's is 8 by default, or less on a long "
        "table. Other methods randomise labels at it, and a deployment must set it or say `off`.",
    )
    label_budget: float = Field(
        16, gt=0, le=500, description="The ε that a deployment's scorecards may spend on a person."
    )
    label_bounds: Annotated[tuple[float, ...], Listed] = Field(
        (), description="LOW,HIGH of a regression target, if they are known beforehand."
    )
    label_secret: Path | None = Field(
        None, description="The file that the noise comes from. Default: ~/.mivfl/label-secret."
    )

    weights: str | None = Field(None, description="A column of the label file with rows' weights.")
    protected: Annotated[tuple[str, ...], Listed] = Field(
        (), description="Columns of the label file by which to measure fairness. Never features."
    )
    cutoff: float | None = Field(
        None, gt=0, lt=1, description="The probability from which a row is flagged."
    )
    cutoff_share: float | None = Field(
        None, gt=0, lt=1, description="Or the share of validation rows to flag."
    )
    costs: Annotated[tuple[float, ...], Listed] = Field(
        (), description="Or MISS,FALSE_ALARM: the cut-off that costs least on validation rows."
    )
    score: Annotated[tuple[float, ...], Listed] = Field(
        (),
        description="POINTS,ODDS,DOUBLE adds a `score`, higher for the safer. With 600,50,20, odds "
        "of 50 to 1 against score 600, and each 20 more double them.",
    )
    min_points: int = Field(
        DEFAULT_MIN_POINTS, ge=0, description="The smallest effect that a scorecard names."
    )
    strict: bool | None = Field(
        None,
        description="When explaining: unset, a broken column stops the scoring and a shifted one "
        "warns. True stops at both, and false at neither.",
    )
    steps: int = Field(
        400, ge=1, description="Paper method: most mini-batches in pre-training and in the game."
    )
    adversary_weight: float = Field(
        1.0, ge=0, description="Paper method: λ, the weight of the irrelevant predictor's loss."
    )
    sampler: Literal["threshold", "maximum"] = Field(
        "threshold", description="Paper method: how masks are relaxed. Published: maximum."
    )
    contributions: Literal["mean", "per-row"] = Field(
        "mean", description="Paper method: each party's share in training. Published: per-row."
    )
    hinge: bool = Field(
        False, description="Paper method: clip the adversarial term at zero. Published: on."
    )
    warm_start: bool = Field(
        True,
        description="Paper method: start the game's predictors from the pre-trained one. "
        "Published: off.",
    )
    same_row: bool = Field(
        True,
        description="Adversarial suppression: make representations of one row agree. "
        "Published: off.",
    )

    @field_validator("label_epsilon", mode="before")
    @classmethod
    def _no_switch(cls, value: Any) -> Any:
        return str(value) if isinstance(value, bool) else value  # true must not pass for 1

    def model_post_init(self, context: Any) -> None:
        if self.test_share + self.validation_share >= 1:
            raise MIVFLError("The test and validation shares leave no rows to train on.")
        if self.split_at and self.split_column is None:
            raise MIVFLError("split-at needs split-column, the column with the dates.")
        if self.absent == "score" and self.suppression == "adversarial":
            raise MIVFLError(
                "Adversarial suppression needs every row at every party. Use sketches."
            )
        if (bounds := self.label_bounds) and (len(bounds) != 2 or bounds[0] >= bounds[1]):
            raise MIVFLError("Write label-bounds as LOW,HIGH, such as 0,5000.")
        if sum(map(bool, (self.cutoff, self.cutoff_share, self.costs))) > 1:
            raise MIVFLError("Set only one of cutoff, cutoff-share and costs.")
        if self.costs and (len(self.costs) != 2 or min(self.costs) <= 0):
            raise MIVFLError("Write costs as MISS,FALSE_ALARM, both above zero, such as 5,1.")
        if self.score and (len(self.score) != 3 or min(self.score[1:]) <= 0):
            raise MIVFLError("Write score as POINTS,ODDS,DOUBLE, such as 600,50,20.")
        if self.asked_link and self.task not in (None, "regression"):
            raise MIVFLError("link and exposure are for amounts, and task says classes.")

    @property
    def decides(self) -> bool:
        """Whether a cut-off is asked for."""
        return bool(self.cutoff or self.cutoff_share or self.costs)

    @property
    def asked_link(self) -> Link | None:
        """The link, unless it is left to the labels. An exposure implies the logarithm."""
        return self.link or ("log" if self.exposure else None)

    @property
    def secret_file(self) -> Path:
        return (self.label_secret or Path("~/.mivfl/label-secret")).expanduser().absolute()


def for_explaining(given: Mapping[str, Any]) -> Settings:
    """Return settings that were given to a trained model, if they can still have an effect."""
    known = ("strict", "cutoff", "cutoff_share", "costs", "score", "weights", "protected")
    if unknown := sorted(given.keys() - set(known)):
        raise MIVFLError(f"Explaining has no setting {unknown[0]!r}. It has {', '.join(known)}.")
    return Settings(**given)


def check_party_names(names: Iterable[str | int]) -> list[str]:
    """Return the names, once sure that each is distinct and safe as a folder name."""
    if isinstance(names, str):
        raise MIVFLError("Give the parties as a list of names, not as one string.")
    checked = list(map(str, names))
    if not checked:
        raise MIVFLError("Name at least one party.")
    for name in checked:
        if not re.fullmatch(r"\w([\w .&-]{0,62}\w)?", name):
            raise MIVFLError(
                f"{name!r} cannot name a party. Use up to 64 letters and digits, "
                "with spaces or . _ & - between them."
            )
        if [other.casefold() for other in checked].count(name.casefold()) > 1:
            raise MIVFLError(f"Party {name!r} is named twice. Give each party its own name.")
    return checked
