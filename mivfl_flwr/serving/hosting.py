"""Run a service under uvicorn, with limits on its connections."""

import asyncio
import gc
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mivfl_flwr.errors import MIVFLError
from mivfl_flwr.network import is_loopback, listen
from mivfl_flwr.serving.routing import JSON, problem

logger = logging.getLogger(__name__)

KEEP_ALIVE, LAST_WAIT, REQUEST_WAIT, LINGER = 75, 30, 10, 1.0  # seconds
MOST_HEADER_BYTES = 2**15


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, which by itself would take headers of any size, and wait for ever."""

    def __init__(self, pinned: Collection[bytes], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pinned, self._header_bytes = pinned, 0
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()
        tls = transport.get_extra_info("ssl_object")
        if self._pinned and tls.getpeercert(binary_form=True) not in self._pinned:
            logger.warning("Refused a certificate that --coordinator-cert signed, but is not it.")
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Give the parser no more at a time than the headers may still take."""
        self._start_clock()
        while data and not self.transport.is_closing():
            room = MOST_HEADER_BYTES - self._header_bytes
            part, data = data[:room], data[room:]
            self._header_bytes += len(part)
            super().data_received(part)
            if self._header_bytes >= MOST_HEADER_BYTES:
                text = f"The headers may have at most {MOST_HEADER_BYTES:,} bytes."
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, text)

    def on_message_begin(self) -> None:
        self._start_clock()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0  # and counting goes on, since more headers may follow a body
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        self._stop_clock()
        super().on_message_complete()
        if self.cycle.response_complete:  # it was refused early, and uvicorn's timer is now off
            self._start_clock()

    def _start_clock(self) -> None:
        if self._deadline is None:
            late = HTTPStatus.REQUEST_TIMEOUT, f"The request took over {REQUEST_WAIT} s to arrive."
            self._deadline = self.loop.call_later(REQUEST_WAIT, self._refuse, *late)

    def _stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        if not self.transport.is_closing():
            body = problem(status, text).body
            head = f"HTTP/1.1 {status} {status.phrase}\r\nconnection: close\r\n"
            head += f"content-type: {JSON}\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write(head.encode() + body)
            self.transport.close()


@dataclass(frozen=True)
class Address:
    """Where a service listens. Beyond loopback it must know who connects, and encrypt."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None
    pinned: Collection[bytes] = ()  # if any, the only client certificates that get in, as DER

    def require_safe(self, *, authenticated: bool, flags: str) -> None:
        if not (is_loopback(self.host) or (self.tls and authenticated)):
            raise MIVFLError(
                f"Beyond loopback, the service needs TLS and authentication. Give {flags}, or "
                "use --host 127.0.0.1."
            )


class Host(uvicorn.Server):
    """Runs an app until a signal comes, and then until the requests under way are finished."""

    def __init__(
        self,
        app: ASGIApp,
        address: Address,
        *,
        reload: Callable[[], object] = lambda: None,
        drain: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`reload` is called on SIGHUP, and `drain` is awaited before the service stops."""
        tls = address.tls
        config = uvicorn.Config(
            app,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            http=cast(type[asyncio.Protocol], partial(LimitedProtocol, address.pinned)),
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
        self.reload, self._drain, self._socket = reload, drain, listen(address.host, address.port)
        host = f"[{address.host}]" if ":" in address.host else address.host
        self.url = f"{'https' if tls else 'http'}://{host}:{self._socket.getsockname()[1]}"

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run([self._socket])

    def run_alone(self) -> None:
        """Run as all that this process does."""
        gc.freeze()  # or a request now and then waits while every library's objects are traced
        self.run()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self.reload)
        await super().startup(sockets)
        logger.info("Listening on %s", self.url)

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
