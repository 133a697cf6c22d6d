"""A party's service: it takes a packed `Instruction`, and gives a packed `Answer`."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.party.live import LiveClient
from mivfl_flwr.protocol.messages import CONFIG, PROTOCOL, PROTOCOL_KEY
from mivfl_flwr.records import from_bytes, to_bytes
from mivfl_flwr.serving.hosting import LAST_WAIT, Address, Host
from mivfl_flwr.serving.links import BINARY, FIRST_STEP, LATER_STEP, MOST_STEP_BYTES
from mivfl_flwr.serving.monitoring import SECONDS, exposition
from mivfl_flwr.serving.routing import Handler, Router, problem

logger = logging.getLogger(__name__)

QUIET = 1.0  # seconds without a step, after which no request is taken to be under way
PROBE_WAIT = 5.0  # seconds after which /health takes the party to be stuck


class PartyService:
    def __init__(self, client: LiveClient) -> None:
        self._client, self._closing, self._last_step = client, False, 0.0
        self._thread = ThreadPoolExecutor(1)  # a party takes one step at a time
        self._registry = CollectorRegistry()
        self._seconds = Histogram(
            "mivfl_step_seconds", "Time to answer a step.", buckets=SECONDS, registry=self._registry
        )

    def host(self, address: Address) -> Host:
        routes: dict[str, tuple[str, Handler]] = {
            FIRST_STEP: ("POST", self._first_step),
            LATER_STEP: ("POST", self._step),
            "/health": ("GET", self._health),
            "/metrics": ("GET", partial(exposition, self._registry)),
        }
        return Host(Router(routes, MOST_STEP_BYTES), address, drain=self._drain)

    async def _first_step(self, headers: Headers, body: bytes) -> Response:
        if self._closing:
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, "It is shutting down.")
        return await self._step(headers, body)

    async def _step(self, headers: Headers, body: bytes) -> Response:
        config = CONFIG if headers.get(PROTOCOL_KEY) == str(PROTOCOL) else {}
        start = self._last_step = time.monotonic()
        step = partial(self._client.step, from_bytes(body), config)
        if self._client.is_ready():  # it cannot hang, so it is spared the way to another thread
            answer = step()
        else:
            answer = await asyncio.wrap_future(self._thread.submit(step))
        self._last_step = time.monotonic()
        self._seconds.observe(self._last_step - start)
        return Response(to_bytes(answer), media_type=BINARY)

    async def _health(self, *_: object) -> Response:
        """The cause stays in the party's log, as it may name a column that has an alias."""
        try:
            probe = self._thread.submit(self._client.probe)
            await asyncio.wait_for(asyncio.wrap_future(probe), PROBE_WAIT)
        except (MIVFLError, OSError) as error:
            logger.error("Requests would fail: %r", error)
            down = {"status": "down", "party": self._client.name}
            return JSONResponse(down, HTTPStatus.SERVICE_UNAVAILABLE)
        return JSONResponse({"status": "ok", "party": self._client.name})

    async def _drain(self) -> None:
        """A request takes several steps, so refuse new ones and wait for the rest."""
        self._closing, deadline = True, time.monotonic() + LAST_WAIT
        while (wait := min(self._last_step + QUIET, deadline) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
