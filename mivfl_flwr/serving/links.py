"""How the coordinator reaches a party: over HTTP, or inside its own process.

An exchange first sends to every party and then hears each, so that they work at once.
"""

import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from httptools import HttpParserError, HttpResponseParser

from mivfl_flwr.errors import MIVFLError, PartyError
from mivfl_flwr.network import is_loopback
from mivfl_flwr.party.data.live import GivenRows
from mivfl_flwr.party.live import LiveClient
from mivfl_flwr.protocol.messages import CONFIG, PROTOCOL, PROTOCOL_KEY
from mivfl_flwr.records import Packet, from_bytes, to_bytes
from mivfl_flwr.server.jobs.job import Exchange

FIRST_STEP, LATER_STEP = "/v1/open", "/v1/step"  # a party's paths
BINARY = "application/octet-stream"
MOST_STEP_BYTES = 2**26
GRACE = 0.05  # seconds in which to read an answer that came while another was awaited

# Python runs one thread at a time, and a switch in the middle of a computation costs the
# processor's caches. So requests take turns, and give way only while they wait for a party.
_TURN = threading.Lock()


class Unreachable(PartyError):
    """A party is down, cannot be trusted to be itself, or is too slow."""


class TooSlow(Unreachable):
    def __init__(self, party: str, seconds: float) -> None:
        super().__init__(party, f"It did not answer within {seconds:g} s.")


class LocalLink:
    """A party in this process. A step that might hang, as on a database, gets its own thread."""

    def __init__(self, client: LiveClient, timeout: float) -> None:
        self.client, self.timeout = client, timeout
        self.thread = ThreadPoolExecutor(1, client.name)

    def call(self, given: GivenRows = ()) -> "LocalCall":
        return LocalCall(self, given)


class LocalCall:
    """The steps of one request at one party."""

    def __init__(self, link: LocalLink, given: GivenRows) -> None:
        self._link, self._given = link, given
        self._answer: Future[Packet] = Future()

    def send(self, packet: Packet) -> None:
        self._answer = self._link.thread.submit(self._link.client.step, packet, CONFIG, self._given)

    def receive(self) -> Packet:
        try:
            return self._answer.result(self._link.timeout)
        except TimeoutError:
            raise TooSlow(self._link.client.name, self._link.timeout) from None

    def close(self) -> None:
        self._answer.cancel()


class RemoteLink:
    """A `mivfl serve-party`, and the connections to it that are open and idle."""

    def __init__(self, party: str, url: str, tls: ssl.SSLContext | None, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
            if not self._host or parts.username or parts.query:
                raise ValueError
        except ValueError:
            raise PartyError(party, "Write its URL as https://HOST:PORT.") from None
        if parts.scheme == "http" and not is_loopback(self._host):
            raise PartyError(party, "Beyond loopback its URL must begin with https://.")
        if parts.scheme == "https" and tls is None:
            raise PartyError(party, "It needs your certificate. Give --party-cert and --party-key.")
        self._tls = tls if parts.scheme == "https" else None
        self.party, self.timeout = party, timeout
        self.prefix, self.authority = quote(parts.path.rstrip("/"), "/%"), parts.netloc
        self.idle: deque[socket.socket] = deque()

    def call(self, given: GivenRows = ()) -> "RemoteCall":
        if given:
            raise MIVFLError(f"`rows` are never passed on, and {self.party!r} runs elsewhere.")
        try:
            return RemoteCall(self, self.idle.pop())
        except IndexError:
            return RemoteCall(self, None)

    def connect(self) -> socket.socket:
        port = self._port or (443 if self._tls else 80)
        plain = socket.create_connection((self._host, port), self.timeout)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(plain, server_hostname=self._host) if self._tls else plain


class _Response:
    """What httptools has parsed so far. It takes a fraction of the time of `http.client`."""

    def __init__(self) -> None:
        self.body, self.complete = bytearray(), False

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.complete = True


class RemoteCall:
    """All steps go over one connection. Only the first is ever sent twice."""

    def __init__(self, link: RemoteLink, connection: socket.socket | None) -> None:
        self._link, self._connection, self._path = link, connection, FIRST_STEP
        self._may_be_stale = connection is not None  # the party may have closed it since
        self._body, self._deadline, self._awaited = b"", 0.0, False

    def send(self, packet: Packet) -> None:
        self._body, self._deadline = to_bytes(packet), time.monotonic() + self._link.timeout
        self._awaited = True
        with self._named_errors():
            try:
                self._post()
            except OSError as error:
                self._post_afresh(error)

    def receive(self) -> Packet:
        with self._named_errors():
            try:
                content = self._read()
            except OSError as error:
                self._post_afresh(error)
                content = self._read()
        self._path, self._may_be_stale, self._awaited = LATER_STEP, False, False
        return from_bytes(content)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._awaited:  # its answer must not be taken for another request's
            connection.close()
        elif connection:
            self._link.idle.append(connection)

    def _post(self) -> None:
        head = (
            f"POST {self._link.prefix}{self._path} HTTP/1.1\r\nhost: {self._link.authority}\r\n"
            f"content-type: {BINARY}\r\ncontent-length: {len(self._body)}\r\n"
            f"{PROTOCOL_KEY}: {PROTOCOL}\r\n\r\n"
        )
        self._socket().sendall(head.encode() + self._body)

    def _post_afresh(self, error: OSError) -> None:
        if not self._may_be_stale or isinstance(error, TimeoutError):
            raise error
        self._may_be_stale = False
        self.close()
        self._post()

    def _read(self) -> bytes:
        parser, size = HttpResponseParser(response := _Response()), 0
        while not response.complete and size < MOST_STEP_BYTES:
            if not (part := self._socket().recv(2**16)):
                raise ConnectionResetError
            parser.feed_data(part)
            size += len(part)
        if (status := parser.get_status_code()) == HTTPStatus.SERVICE_UNAVAILABLE:
            raise Unreachable(self._link.party, "It is shutting down, or unavailable.")
        if status != HTTPStatus.OK or not (response.complete and response.body):
            cause = f"Its URL gave HTTP {status}, and no `mivfl serve-party` answer."
            raise PartyError(self._link.party, cause)
        return bytes(response.body)

    def _socket(self) -> socket.socket:
        """Return the connection, set to wait for what is left of the step's time."""
        self._connection = self._connection or self._link.connect()
        self._connection.settimeout(max(self._deadline - time.monotonic(), GRACE))
        return self._connection

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        party = self._link.party
        try:
            yield
        except TimeoutError:
            raise TooSlow(party, self._link.timeout) from None
        except ssl.SSLCertVerificationError as error:
            cause = f"Its certificate is not trusted ({error.verify_message}). Check --party-ca."
            raise Unreachable(party, cause) from None
        except (ssl.SSLError, ConnectionResetError, BrokenPipeError, HttpParserError):
            cause = "It closed the connection."
            if self._path == FIRST_STEP:
                cause += " It has stopped, or does not accept the coordinator's certificate."
            raise Unreachable(party, cause) from None
        except OSError as error:
            raise Unreachable(party, f"It cannot be reached: {error.strerror}.") from None


Link = LocalLink | RemoteLink


def ready_here(links: Mapping[str, Link]) -> dict[str, LiveClient] | None:
    """Return the parties, if all run in this process and none would have to wait."""
    own = {party: link.client for party, link in links.items() if isinstance(link, LocalLink)}
    return own if len(own) == len(links) and all(c.is_ready() for c in own.values()) else None


@contextmanager
def calling(links: Mapping[str, Link], given: Mapping[str, GivenRows]) -> Iterator[Exchange]:
    """Yield the exchange of one request."""
    with _TURN, ExitStack() as stack:
        calls: dict[str, LocalCall | RemoteCall] = {}
        for party, link in links.items():
            calls[party] = link.call(given.get(party, ()))
            stack.callback(calls[party].close)

        def exchange(packets: dict[str, Packet]) -> dict[str, Packet]:
            if own := ready_here(links):
                return {p: own[p].step(packets[p], CONFIG, given.get(p, ())) for p in packets}
            _TURN.release()
            try:
                for party, packet in packets.items():
                    calls[party].send(packet)
                return {party: calls[party].receive() for party in packets}
            finally:
                _TURN.acquire()

        yield exchange
