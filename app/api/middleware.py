"""What happens around every request: its timing, its share of the capacity, and the last resort for errors."""

import functools
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import structlog
from anyio import BrokenResourceError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.capacity import Capacity
from app.api.problems import respond
from app.common.metrics import Metrics
from app.common.problems import Busy, Forbidden, ProblemError
from app.common.text import escaped
from app.settings import is_loopback

log = structlog.get_logger()

MAX_BODY = 1 << 20
_PIECE = 32 << 10
_PROBES = ("/healthz", "/readyz")
_JSON_TYPES = (b"application/json", b"text/event-stream")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}


class TooLarge(ProblemError):
    status, code, title = 413, "too-large", "The request's body is too large"

    def __init__(self) -> None:
        super().__init__("A body may have at most 1 MiB.")


class _Answer:
    """Stands between the routes and the connection, for one request."""

    def __init__(self, scope: Scope, send: Send, capacity: Capacity, observe: Callable[[int], None]) -> None:
        self.begun = False
        self._scope, self._send, self._capacity, self._observe = scope, send, capacity, observe
        self._start: Message = {}
        self._is_json = self._refused = False

    async def __call__(self, message: Message) -> None:
        if self._refused:
            return
        if message["type"] == "http.response.start":
            self._start, headers = message, dict(message["headers"])
            self._is_json = headers.get(b"content-type", b"").startswith(_JSON_TYPES)
            if b"content-length" not in headers:
                await self._begin()  # a stream's first event may be long in coming
            return
        body, more = message.get("body", b""), message.get("more_body", False)
        if self._is_json and not body.isascii():
            body = escaped(body.decode()).encode()
            if not self.begun and not more:
                MutableHeaders(scope=self._start)["content-length"] = str(len(body))
        if len(body) <= _PIECE or self.begun or not self._is_read():  # what a write did must be told
            await self._write(body, more)
            return
        try:
            with self._capacity.answer_bytes.taken(len(body)):
                await self._write(body, more)
        except Busy as error:
            await respond(error.problem)(self._scope, _no_input, self)
            self._refused = True

    def _is_read(self) -> bool:
        return bool(self._scope["method"] == "GET" or self._scope["path"].endswith("/plan"))

    async def _begin(self) -> None:
        self.begun = True
        self._observe(self._start["status"])
        await self._send(self._start)

    async def _write(self, body: bytes, more: bool) -> None:
        """In pieces, so that the request lasts until its caller has taken them, and its deadline applies."""
        if not self.begun:
            await self._begin()
        for end in range(_PIECE, max(len(body), 1) + _PIECE, _PIECE):
            piece = body[end - _PIECE : end]
            await self._send(
                {"type": "http.response.body", "body": piece, "more_body": more or end < len(body)}
            )


async def _no_input() -> Message:
    raise ClientDisconnect


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics, capacity: Capacity, *, local_only: bool) -> None:
        self._app = app
        self._seconds = functools.cache(metrics.http_request_seconds.labels)
        self._capacity = capacity
        self._local_only = local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, received = time.monotonic(), 0

        def observe(status: int) -> None:
            method = scope["method"] if scope["method"] in _METHODS else "other"
            route = getattr(scope.get("route"), "path", "other")
            self._seconds(method, route, status).observe(time.monotonic() - started)

        async def limited_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY:
                raise TooLarge
            return message

        answer = _Answer(scope, send, self._capacity, observe)
        try:
            self._check_headers(dict(scope["headers"]))
            if scope["path"] in _PROBES:
                await self._app(scope, limited_receive, answer)
            else:
                self._capacity.requests.take()
                try:
                    await self._capacity.turn()
                    await self._app(scope, limited_receive, answer)
                finally:
                    self._capacity.requests.give_back()
        except ClientDisconnect:
            pass  # nobody is left to answer
        except Exception as error:
            if isinstance(error, ExceptionGroup) and error.split(BrokenResourceError)[1] is None:
                return  # how FastAPI ends a stream whose caller left while an event was waiting
            if isinstance(error, ProblemError):
                problem = error.problem
            else:
                log.exception("request failed", method=scope["method"], path=scope["path"][:300])
                problem = ProblemError("The service's log has the details.").problem
            if not answer.begun:
                await respond(problem)(scope, receive, answer)

    def _check_headers(self, headers: dict[bytes, bytes]) -> None:
        if int(headers.get(b"content-length", 0)) > MAX_BODY:
            raise TooLarge
        if self._local_only:
            # With no tokens, a web page must not reach us: by DNS rebinding, or by a plain cross-site POST.
            host = headers.get(b"host", b"").decode("latin-1")
            if not _is_local(f"//{host}"):
                raise Forbidden("With CARETAKER_AUTH=none, the Host header must name a loopback address.")
            if b"origin" in headers and not _is_local(headers[b"origin"].decode("latin-1")):
                raise Forbidden("With CARETAKER_AUTH=none, pages from other hosts may not call the service.")


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
