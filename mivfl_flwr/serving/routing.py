"""From a request to its handler, past the token and the limit on bodies.

A web framework's routing and middleware would slow each request, and four paths need neither.
"""

import hmac
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

JSON = "application/json"

Handler = Callable[[Headers, bytes], Awaitable[Response]]


def problem(
    status: int, detail: str, party: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    content = json.dumps({"detail": detail} | ({"party": party} if party else {}))
    return Response(content, status, headers, JSON)


@dataclass
class Router:
    """An ASGI app. It refuses a request for its token or its size before that is parsed."""

    routes: Mapping[str, tuple[str, Handler]]  # by path: the method and the handler
    most_bytes: int
    token: bytes | None = None
    public: Collection[str] = ()  # paths that need no token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self.respond(Request(scope, receive))
        except ClientDisconnect:
            return
        await response(scope, receive, send)

    async def respond(self, request: Request) -> Response:
        path, headers = request.scope["path"], request.headers
        if self.token and path not in self.public and not self._has_token(headers):
            text, challenge = "Send `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
            return problem(HTTPStatus.UNAUTHORIZED, text, headers=challenge)
        if path not in self.routes:
            return problem(HTTPStatus.NOT_FOUND, f"The paths are {', '.join(self.routes)}.")
        method, handler = self.routes[path]
        if request.method.replace("HEAD", "GET") != method:
            return problem(HTTPStatus.METHOD_NOT_ALLOWED, f"Use {method}.", None, {"Allow": method})
        if (body := await self._body(request)) is None:
            text = f"A request may have at most {self.most_bytes:,} bytes."
            return problem(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)
        return await handler(headers, body)

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        same = hmac.compare_digest(token.strip().encode("latin-1"), self.token or b"")
        return same and scheme.lower() == "bearer"

    async def _body(self, request: Request) -> bytes | None:
        if int(request.headers.get("content-length", 0)) > self.most_bytes:
            return None
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > self.most_bytes:
                return None
        return bytes(body)
