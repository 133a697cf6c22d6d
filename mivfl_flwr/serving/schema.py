"""What callers send and get. The OpenAPI description is made from these classes."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import models_json_schema

from mivfl_flwr.party.live import MOST_IDS
from mivfl_flwr.version import __version__

EXPLAIN, WHAT_IF = "/v1/explain", "/v1/what-if"
MOST_BYTES = 2**20  # in a request's body
MOST_AT_ONCE = 128  # requests, beyond which more are refused
ERRORS = {
    400: "The body cannot be parsed.",
    401: "The token is missing or wrong.",
    403: "A party's policy refuses the request.",
    413: "The body is too large.",
    422: "The request is not valid.",
    429: "Too many requests are under way.",
    502: "A party failed.",
    503: "A party cannot be reached, or the log of decisions cannot be written.",
    504: "A party is too slow.",
}

Name = Annotated[str, Field(max_length=256)]
Whole = Annotated[int, Field(gt=-(10**38), lt=10**38)]
Cell = Annotated[str, Field(max_length=10_000)] | Whole | float | bool | None
Row = Annotated[dict[Name, Cell], Field(min_length=1, max_length=5000)]


class ExplainRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    ids: list[Name | Whole] = Field(min_length=1, max_length=MOST_IDS, examples=[["17"]])
    k: int | None = Field(None, ge=1, description="Reasons for each ID. Default: as trained.")
    toward: Name | Whole | None = Field(
        None, description="Give only reasons for this class, or for `higher` or `lower`."
    )
    as_of: date | None = Field(
        None,
        strict=False,
        description="A party with dated rows uses those before this day. Default: today.",
    )
    rows: dict[Name, Annotated[list[Row], Field(max_length=MOST_IDS)]] = Field(
        {},
        description="By party: rows to use before those of its table, each with its ID. The "
        "party must run inside this service. The cells are never passed on.",
    )


class Reason(BaseModel):
    party: str
    feature: str
    importance: float
    effect: float | None = Field(description="Null if the party's policy withholds effects.")


class AdverseNotice(BaseModel):
    rank: int
    party: str
    feature: str
    code: str
    text: str
    effect: float


class CellWarning(BaseModel):
    party: str
    feature: str
    kind: str = Field(description="`unreadable`, `unknown` or `out-of-range`.")


class ScoredId(BaseModel):
    id: str
    status: str = Field(description="`ok`, or `missing: ` and the parties that lack the row.")
    prediction: str | float | None = Field(None, description="Null if it could not be scored.")
    probabilities: dict[str, float] | None = Field(None, description="Null for an amount.")
    base: float | None = Field(None, description="With the effects and `other`, the log-odds.")
    other: float | None = None
    score: float | None = Field(None, description="Only if the model has a scaled score.")
    reasons: list[Reason] = []
    flagged: bool | None = Field(None, description="Only with a cut-off.")
    notices: list[AdverseNotice] = Field([], description="Only with a cut-off.")
    warnings: list[CellWarning] = Field([], description="Cells that could not be used as given.")


class ExplainResponse(BaseModel):
    model: str
    results: list[ScoredId] = Field(description="One for each ID, in the order asked for.")
    unreachable: list[str] = Field([], description="Parties that the scores had to do without.")


class Change(BaseModel):
    party: str | None
    feature: str | None
    value: str | None = Field(description="Null if nothing would pass.")
    text: str


class ChangedId(BaseModel):
    id: str
    status: str
    flagged: bool | None
    changes: list[Change] = Field(description="All of them together pass. None unless flagged.")
    warnings: list[CellWarning]


class WhatIfResponse(BaseModel):
    model: str
    results: list[ChangedId]


class Health(BaseModel):
    status: Literal["ok", "degraded", "down"]
    model: str
    parties: dict[str, Literal["ok", "down"]]


class Problem(BaseModel):
    detail: str
    party: str | None = Field(None, description="The party at which the request failed.")


def openapi(*, with_token: bool) -> dict[str, Any]:
    """Describe the coordinator's service."""
    models = (ExplainRequest, ExplainResponse, WhatIfResponse, Health, Problem)
    references, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )

    def body(model: type[BaseModel], text: str) -> dict[str, Any]:
        schema = references[model, "validation"]
        return {"description": text, "content": {"application/json": {"schema": schema}}}

    security: dict[str, Any] = {"security": [{"HTTPBearer": []}]} if with_token else {}

    def post(response: type[BaseModel], text: str) -> dict[str, Any]:
        return {
            "post": security
            | {
                "requestBody": body(ExplainRequest, "The IDs to score.") | {"required": True},
                "responses": {200: body(response, text)}
                | {status: body(Problem, text) for status, text in ERRORS.items()},
            }
        }

    health = {200: body(Health, "Requests are answered."), 503: body(Health, "They are not.")}
    metrics = security | {"responses": {200: {"description": "In Prometheus's format."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "MI-VFL", "version": __version__},
        "paths": {
            EXPLAIN: post(ExplainResponse, "Predictions and reasons."),
            WHAT_IF: post(WhatIfResponse, "What each flagged ID would have to change."),
            "/health": {"get": {"responses": health}},
            "/metrics": {"get": metrics},
        },
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"HTTPBearer": {"type": "http", "scheme": "bearer"}},
        },
    }
