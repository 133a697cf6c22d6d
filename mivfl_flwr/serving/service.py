"""The coordinator's service, which callers ask for predictions and reasons."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.party.data.live import GIVEN
from mivfl_flwr.party.policy import REFUSAL
from mivfl_flwr.serving.hosting import Guard, problem
from mivfl_flwr.serving.links import TooSlow, Unreachable
from mivfl_flwr.serving.monitoring import DecisionLog, ServiceMetrics, exposition
from mivfl_flwr.serving.schema import (
    MOST_AT_ONCE,
    MOST_BYTES,
    ExplainRequest,
    ExplainResponse,
    Health,
    Problem,
)
from mivfl_flwr.serving.scorer import Scorer
from mivfl_flwr.version import __version__

logger = logging.getLogger(__name__)

EXPLAIN = "/v1/explain"
PROBE_EVERY = 1.0  # seconds for which /health repeats itself, since anyone may ask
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


class Service:
    """An ASGI app."""

    def __init__(
        self, scorer: Scorer, token: bytes | None = None, log: DecisionLog | None = None
    ) -> None:
        self._scorer, self._log, self._metrics = scorer, log, ServiceMetrics()
        self._under_way, self._probing = 0, asyncio.Lock()
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE)  # so none queues behind a slow party
        self._health: tuple[float, Health] | None = None
        api = FastAPI(title="MI-VFL", version=__version__, docs_url=None, redoc_url=None)
        described = [Depends(HTTPBearer(auto_error=False))] if token else []  # `Guard` checks it
        errors: dict[int | str, dict[str, Any]]
        errors = {code: {"model": Problem, "description": text} for code, text in ERRORS.items()}
        api.post(EXPLAIN, response_model=ExplainResponse, responses=errors, dependencies=described)(
            self.explain
        )
        api.get("/health", response_model=Health, responses={503: {"model": Health}})(self.health)
        api.get("/metrics", response_class=Response, dependencies=described)(self.metrics)
        api.exception_handler(RequestValidationError)(_invalid)
        self._app = Guard(api, MOST_BYTES, token, public=("/health", "/openapi.json"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["path"] == EXPLAIN:
                self._metrics.requests.labels(int(message["status"])).inc()
                self._metrics.seconds.observe(time.monotonic() - start)
            await send(message)

        await self._app(scope, receive, counted)

    async def explain(self, request: ExplainRequest) -> Response:
        """Predict and explain some IDs."""
        if self._under_way >= MOST_AT_ONCE:
            text = f"{MOST_AT_ONCE} requests are under way, and no more are taken."
            return problem(HTTPStatus.TOO_MANY_REQUESTS, text, headers={"Retry-After": "1"})
        self._under_way += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(self._answer, request))
        finally:
            self._under_way -= 1

    async def health(self) -> Response:
        """Say which parties answer. `degraded` means that scores do without some."""
        async with self._probing:
            if self._health is None or self._health[0] < time.monotonic() - PROBE_EVERY:
                found = await asyncio.to_thread(self._probe)
                self._health = time.monotonic(), found
        health = self._health[1]
        status = HTTPStatus.SERVICE_UNAVAILABLE if health.status == "down" else HTTPStatus.OK
        return Response(health.model_dump_json(), status, media_type="application/json")

    async def metrics(self) -> Response:
        """Give counts and times in Prometheus's format."""
        return exposition(self._metrics.registry)

    def _answer(self, request: ExplainRequest) -> Response:
        try:
            response = self._scorer.explain(request)
        except PartyError as error:
            logger.warning("%s", error)
            self._metrics.failures.labels(error.party).inc()
            return problem(_status(error, request), str(error), error.party)
        except MIVFLError as error:
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        try:
            if self._log:
                self._log.record(response)
        except OSError as error:
            text = f"The decision cannot be logged, so it is not given: {error.strerror}."
            logger.error("%s", text)
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, text)
        self._metrics.count(response)
        return Response(response.model_dump_json(exclude_unset=True), media_type="application/json")

    def _probe(self) -> Health:
        troubles = self._scorer.probe()
        can_score, well = self._scorer.can_score(troubles), not any(troubles.values())
        return Health(
            status="ok" if well else "degraded" if can_score else "down",
            model=self._scorer.model.id,
            parties={party: "down" if trouble else "ok" for party, trouble in troubles.items()},
        )


def _status(error: PartyError, request: ExplainRequest) -> HTTPStatus:
    if isinstance(error, TooSlow):
        return HTTPStatus.GATEWAY_TIMEOUT
    if isinstance(error, Unreachable):
        return HTTPStatus.SERVICE_UNAVAILABLE
    if error.cause.startswith(REFUSAL):
        return HTTPStatus.FORBIDDEN
    if request.rows.get(error.party) and GIVEN in error.cause:
        return HTTPStatus.UNPROCESSABLE_ENTITY
    return HTTPStatus.BAD_GATEWAY


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    """Name the fields that are wrong. FastAPI would quote their values too."""
    causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
    text = "; ".join(causes)
    if "json" not in request.headers.get("content-type", ""):
        text = "Send JSON, with `Content-Type: application/json`."
    return problem(HTTPStatus.UNPROCESSABLE_ENTITY, f"{text:.1000}")
