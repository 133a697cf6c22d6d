"""The coordinator's service, which callers ask for predictions and reasons."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from http import HTTPStatus

from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mivfl_flwr.errors import REFUSAL, MIVFLError, PartyError
from mivfl_flwr.io.logs import Log
from mivfl_flwr.party.data.live import GIVEN
from mivfl_flwr.records import problems
from mivfl_flwr.serving.links import TooSlow, Unreachable
from mivfl_flwr.serving.monitoring import ServiceMetrics, decisions, exposition
from mivfl_flwr.serving.routing import JSON, Handler, Router, problem
from mivfl_flwr.serving.schema import (
    EXPLAIN,
    MOST_AT_ONCE,
    MOST_BYTES,
    WHAT_IF,
    ExplainRequest,
    ExplainResponse,
    Health,
    WhatIfResponse,
    openapi,
)
from mivfl_flwr.serving.scorer import Scorer

logger = logging.getLogger(__name__)

PROBE_EVERY = 1.0  # seconds for which /health repeats itself, since anyone may ask
FAILURE_LASTS = 10.0  # seconds for which /health tells of a failure that no probe explains

Ask = Callable[[ExplainRequest], ExplainResponse | WhatIfResponse]


class Service(Router):
    def __init__(
        self, load: Callable[[], Scorer], token: bytes | None = None, log: Log | None = None
    ) -> None:
        """`load` opens the model as it is on the disk, now and for each `reload`."""
        self._load, self._log, self._metrics = load, log, ServiceMetrics()
        self._scorer, self._loader = load(), ThreadPoolExecutor(1)
        self._under_way, self._probing = 0, asyncio.Lock()
        self._threads = ThreadPoolExecutor(MOST_AT_ONCE)  # so none queues behind a slow party
        self._probed: tuple[float, Health] | None = None
        self._failing_until = 0.0
        routes: dict[str, tuple[str, Handler]] = {
            EXPLAIN: ("POST", self._take),
            WHAT_IF: ("POST", partial(self._take, what_if=True)),
            "/health": ("GET", self._health),
            "/metrics": ("GET", partial(exposition, self._metrics.registry)),
            "/openapi.json": ("GET", self._description),
        }
        super().__init__(routes, MOST_BYTES, token, public=("/health", "/openapi.json"))

    async def respond(self, request: Request) -> Response:
        start, response = time.monotonic(), await super().respond(request)
        if request.scope["path"] == EXPLAIN:
            self._metrics.requests.labels(int(response.status_code)).inc()
            self._metrics.seconds.observe(time.monotonic() - start)
            expected = self._probed is not None and self._probed[1].status != "ok"
            if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR and not expected:
                self._failing_until = time.monotonic() + FAILURE_LASTS
            elif response.status_code == HTTPStatus.OK:
                self._failing_until = 0.0
        return response

    def reload(self) -> Future[None]:
        """Load the model again in the background. The old one answers until the new one can."""
        return self._loader.submit(self._reload)

    def _reload(self) -> None:
        try:
            self._scorer, self._probed = self._load(), None
        except Exception as error:
            trace = not isinstance(error, MIVFLError)
            logger.error("Model %s stays in use. %s", self._scorer.model.id, error, exc_info=trace)

    async def _take(self, headers: Headers, body: bytes, what_if: bool = False) -> Response:
        if "json" not in headers.get("content-type", ""):
            text = "Send JSON, with `Content-Type: application/json`."
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, text)
        try:
            request = ExplainRequest.model_validate(json.loads(body))
        except ValidationError as error:
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, f"{problems(error):.1000}")
        except (ValueError, RecursionError):
            return problem(HTTPStatus.BAD_REQUEST, "The body is not JSON.")
        if self._under_way >= MOST_AT_ONCE:
            text = f"{MOST_AT_ONCE} requests are under way, and no more are taken."
            return problem(HTTPStatus.TOO_MANY_REQUESTS, text, headers={"Retry-After": "1"})
        ask: Ask = self._scorer.what_if if what_if else self._scorer.explain
        self._under_way += 1
        try:
            if self._scorer.is_quick(request):  # another thread would add a fifth to its time
                return self._answer(ask, request)
            return await asyncio.wrap_future(self._threads.submit(self._answer, ask, request))
        except Exception:
            logger.exception("A request failed")
            return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "The service's log says what failed.")
        finally:
            self._under_way -= 1

    def _answer(self, ask: Ask, request: ExplainRequest) -> Response:
        try:
            response = ask(request)
        except PartyError as error:
            logger.warning("%s", error)
            self._metrics.failures.labels(error.party).inc()
            return problem(_status(error, request), str(error), error.party)
        except MIVFLError as error:
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        if isinstance(response, WhatIfResponse):  # which decides nothing
            return Response(response.model_dump_json(), media_type=JSON)
        try:
            if self._log:
                self._log.append(decisions(response))
        except OSError as error:
            text = f"The decision cannot be logged, so it is not given: {error.strerror}."
            logger.error("%s", text)
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, text)
        self._metrics.count(response)
        return Response(response.model_dump_json(exclude_unset=True), media_type=JSON)

    async def _description(self, *_: object) -> Response:
        return JSONResponse(openapi(with_token=bool(self.token)))

    async def _health(self, *_: object) -> Response:
        async with self._probing:
            if (probed := self._probed) is None or probed[0] < time.monotonic() - PROBE_EVERY:
                found = await asyncio.to_thread(self._probe)
                probed = self._probed = time.monotonic(), found
        health = probed[1]
        if health.status != "ok":
            self._failing_until = 0.0  # the probes know the cause, and will see it end
        elif time.monotonic() < self._failing_until:
            health = health.model_copy(update={"status": "degraded"})
        status = HTTPStatus.SERVICE_UNAVAILABLE if health.status == "down" else HTTPStatus.OK
        return Response(health.model_dump_json(), status, media_type=JSON)

    def _probe(self) -> Health:
        troubles = (scorer := self._scorer).probe()
        can_score, well = scorer.can_score(troubles), not any(troubles.values())
        try:
            if self._log:
                self._log.check()
        except OSError as error:
            logger.error("Decisions cannot be logged: %s.", error.strerror)
            can_score = well = False
        return Health(
            status="ok" if well else "degraded" if can_score else "down",
            model=scorer.model.id,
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
