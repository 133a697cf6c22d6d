"""A party's service: it takes a packed `Instruction`, and gives a packed `Answer`."""

import asyncio
import time
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Histogram
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mivfl_flwr.party.live import LiveClient
from mivfl_flwr.protocol.messages import PROTOCOL
from mivfl_flwr.protocol.transport import CONFIG, PROTOCOL_KEY
from mivfl_flwr.records import from_bytes, to_bytes
from mivfl_flwr.serving.hosting import LAST_WAIT, Address, Guard, Host, problem
from mivfl_flwr.serving.links import BINARY, FIRST_STEP, LATER_STEP, MOST_STEP_BYTES
from mivfl_flwr.serving.monitoring import SECONDS, exposition

QUIET = 1.0  # seconds without a step, after which no request is taken to be under way


class PartyService:
    def __init__(self, client: LiveClient) -> None:
        self._client, self._closing, self._last_step = client, False, 0.0
        self._registry = CollectorRegistry()
        self._seconds = Histogram(
            "mivfl_step_seconds", "Time to answer a step.", buckets=SECONDS, registry=self._registry
        )

    def host(self, address: Address) -> Host:
        routes = [
            *(Route(path, self._step, methods=["POST"]) for path in (FIRST_STEP, LATER_STEP)),
            Route("/health", lambda _: JSONResponse({"status": "ok", "party": self._client.name})),
            Route("/metrics", lambda _: exposition(self._registry)),
        ]
        return Host(Guard(Starlette(routes=routes), MOST_STEP_BYTES), address, self._drain)

    async def _step(self, request: Request) -> Response:
        if self._closing and request.scope["path"] == FIRST_STEP:
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, "It is shutting down.")
        config = CONFIG if request.headers.get(PROTOCOL_KEY) == str(PROTOCOL) else {}
        packet, self._last_step = from_bytes(await request.body()), time.monotonic()
        with self._seconds.time():
            answer = await run_in_threadpool(self._client.step, packet, config)
        self._last_step = time.monotonic()
        return Response(to_bytes(answer), media_type=BINARY)

    async def _drain(self) -> None:
        """A request takes several steps, so refuse new ones and wait for the rest."""
        self._closing, deadline = True, time.monotonic() + LAST_WAIT
        while (wait := min(self._last_step + QUIET, deadline) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
