"""What both services share: limits on requests, the form of errors, and running under uvicorn."""

import asyncio
import gc
import hmac
import json
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.network import is_loopback, listen

logger = logging.getLogger(__name__)

KEEP_ALIVE, LAST_WAIT, BODY_WAIT, LINGER = 75, 30, 10, 1.0  # seconds


def problem(
    status: int, detail: str, party: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    content = json.dumps({"detail": detail} | ({"party": party} if party else {}))
    return Response(content, status, headers, "application/json")


@dataclass
class Guard:
    """Middleware that refuses a request for its token or its size, before it is parsed."""

    app: ASGIApp
    most_bytes: int
    token: bytes | None = None
    public: Collection[str] = ()  # paths that need no token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if self.token and scope["path"] not in self.public and not self._has_token(headers):
            text, challenge = "Send `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            return await problem(HTTPStatus.UNAUTHORIZED, text, None, challenge)(
                scope, receive, send
            )
        try:
            declared = int(headers.get("content-length", 0))
            body = await self._body(receive) if declared <= self.most_bytes else None
        except (TimeoutError, ConnectionError):
            text = f"The request did not arrive within {BODY_WAIT} s."
            return await problem(HTTPStatus.REQUEST_TIMEOUT, text)(scope, receive, send)
        if body is None:
            text = f"A request may have at most {self.most_bytes:,} bytes."
            return await problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay, send)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        same = hmac.compare_digest(token.strip().encode("latin-1"), self.token or b"")
        return same and scheme.lower() == "bearer"

    async def _body(self, receive: Receive) -> bytes | None:
        body = bytearray()
        async with asyncio.timeout(BODY_WAIT):
            while len(body) <= self.most_bytes:
                if (message := await receive())["type"] != "http.request":
                    raise ConnectionError
                body += message.get("body", b"")
                if not message.get("more_body"):
                    break
        return bytes(body) if len(body) <= self.most_bytes else None


@dataclass(frozen=True)
class Address:
    """Where a service listens. Beyond loopback it must know who connects, and encrypt."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None

    def require_safe(self, *, authenticated: bool, flags: str) -> None:
        if not (is_loopback(self.host) or (self.tls and authenticated)):
            raise MIVFLError(
                f"Beyond loopback, the service needs TLS and authentication. Give {flags}, or "
                "use --host 127.0.0.1."
            )


class Host(uvicorn.Server):
    """Runs an app until a signal comes, and then until the requests under way are finished."""

    def __init__(
        self, app: ASGIApp, address: Address, drain: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        tls = address.tls
        config = uvicorn.Config(
            app,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=LAST_WAIT,
        )
        super().__init__(config)
        self._drain, self._socket = drain, listen(address.host, address.port)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self.url = f"{'https' if tls else 'http'}://{host}:{self._socket.getsockname()[1]}"

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run([self._socket])

    def run_alone(self) -> None:
        """Run as all that this process does."""
        gc.freeze()  # or a request now and then waits while all of torch's objects are traced
        logger.info("Listening on %s", self.url)
        self.run()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._drain:
            await self._drain()
        stopping = asyncio.create_task(super().shutdown(sockets))
        await asyncio.sleep(0)
        while not stopping.done():  # TLS would wait half a minute for an idle client's goodbye
            transports = [connection.transport for connection in self.server_state.connections]
            closed = [transport for transport in transports if transport.is_closing()]
            await asyncio.wait([stopping], timeout=LINGER)
            for transport in closed:
                transport.abort()
        await stopping
