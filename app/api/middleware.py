"""What happens around every request: its timing, the limit on its size, and the last resort for errors."""

import functools
import time
from urllib.parse import urlsplit

import structlog
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.problems import respond
from app.common.metrics import Metrics
from app.common.problems import Forbidden, ProblemError
from app.settings import is_loopback

log = structlog.get_logger()

MAX_BODY = 1 << 20
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}


class TooLarge(ProblemError):
    status, code, title = 413, "too-large", "The request's body is too large"

    def __init__(self) -> None:
        super().__init__("A body may have at most 1 MiB.")


class Envelope:
    def __init__(self, app: ASGIApp, metrics: Metrics, *, local_only: bool) -> None:
        self._app = app
        self._seconds = functools.cache(metrics.http_request_seconds.labels)
        self._local_only = local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, answered, received = time.monotonic(), False, 0

        async def timed_send(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                if received > MAX_BODY:
                    raise TooLarge  # whatever the framework made of the interrupted body
                answered = True
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route = getattr(scope.get("route"), "path", "other")
                self._seconds(method, route, message["status"]).observe(time.monotonic() - started)
            await send(message)

        async def limited_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY:
                raise TooLarge
            return message

        try:
            self._check_headers(dict(scope["headers"]))
            await self._app(scope, limited_receive, timed_send)
        except ClientDisconnect:
            pass  # nobody is left to answer
        except Exception as error:
            if received > MAX_BODY:
                problem = TooLarge().problem  # the framework wraps it on the way out
            elif isinstance(error, ProblemError):
                problem = error.problem
            else:
                log.exception("request failed", method=scope["method"], path=scope["path"])
                problem = ProblemError("The service's log has the details.").problem
            if not answered:
                received = 0
                await respond(problem)(scope, receive, timed_send)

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
