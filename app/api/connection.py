"""One caller's connection. It bounds what the caller may make uvicorn hold, and for how long."""

import asyncio
import contextlib
import math
from http import HTTPStatus
from typing import Literal, cast

import httptools
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.capacity import Capacity
from app.api.internals import HttpProtocol
from app.api.problems import respond
from app.common.problems import Busy, ProblemError

MAX_TARGET = (64 << 10) - 1  # the most that httptools can split into a path and a query
MAX_HEADER_BYTES = 64 << 10
MAX_HEADERS = 100
MAX_PIPELINED = 16
_SMALL_REQUEST = 8 << 10  # costs no quota, so that large requests cannot crowd out ordinary ones
_LINGER = 5.0
# The parser skips the body of a request that offers another protocol, as Java's client does by default.
# So that offer is renamed before it is parsed. No JSON body can hold these bytes.
_HTTP2_OFFER, _IGNORED_OFFER = b"\r\nUpgrade: h2c\r\n", b"\r\nIgnored: h2c\r\n"

# What the connection waits for. Only "service" is not up to the caller, and has no deadline.
_Awaited = Literal["request", "headers", "body", "service", "earlier answer", "reader", "hang-up"]


class Malformed(ProblemError):
    status, code, title = 400, "bad-request", "The request is not valid HTTP"


class TooSlow(ProblemError):
    status, code, title = 408, "request-timeout", "The request did not arrive in time"


class TargetTooLong(ProblemError):
    status, code, title = 414, "uri-too-long", "The request's path and query are too long"


class HeadersTooLarge(ProblemError):
    status, code, title = 431, "headers-too-large", "The request's headers are too large"


class _Progress:
    """Follows the requests on a connection, as the callbacks of a parser that sees each byte before uvicorn."""

    def __init__(self) -> None:
        self.reading: _Awaited = "headers"
        self.begun = self.headed = 0  # requests that have begun, and those whose headers are complete
        self.body_bytes = 0
        self.has_body = False
        self.unfinished_bytes = 0  # of headers or trailers; the parser reports a line only when it ends
        self.target_bytes = self.header_bytes = self.headers = 0

    def on_message_begin(self) -> None:
        self.check()  # the request before it
        self.reading = "headers"
        self.begun += 1
        self.has_body = False
        self.target_bytes = self.header_bytes = self.headers = 0

    def on_url(self, part: bytes) -> None:
        self.target_bytes += len(part)
        self.unfinished_bytes -= len(part)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.header_bytes += len(name) + len(value)
        self.headers += 1
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self.has_body = value.strip() != b"0"

    def on_headers_complete(self) -> None:
        self.reading, self.unfinished_bytes = "body", 0
        self.headed += 1

    def on_body(self, part: bytes) -> None:
        self.body_bytes += len(part)
        self.unfinished_bytes = 0

    def on_message_complete(self) -> None:
        self.reading, self.unfinished_bytes = "request", 0

    def check(self, unfinished_bytes: int = 0) -> None:
        if self.target_bytes > MAX_TARGET:
            raise TargetTooLong("A path and its query may have at most 64 KiB.")
        if self.headers > MAX_HEADERS or max(self.header_bytes, unfinished_bytes) > MAX_HEADER_BYTES:
            raise HeadersTooLarge(f"A request may have at most {MAX_HEADERS} headers, of 64 KiB in all.")


class Connection(asyncio.Protocol):
    def __init__(
        self,
        app: ASGIApp,
        capacity: Capacity,
        tasks: set[asyncio.Task[None]],
        spare: dict["Connection", None],
    ) -> None:
        """`spare` lists the connections that wait for their caller, the longest waiting first."""
        self._app, self._capacity, self._spare = app, capacity, spare
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._transport: asyncio.Transport | None = None
        self._http: HttpProtocol | None = HttpProtocol(self._serve, tasks)
        self._progress = _Progress()
        self._parser = httptools.HttpRequestParser(self._progress)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own parser
        self._answered = self._answered_when_idle = 0
        self._received = self._charged = 0  # bytes since it was last idle, and the part that is under quota
        self._writing_paused = False
        self._read: asyncio.Timeout | None = None
        self._state: tuple[_Awaited, int] | None = None
        self._deadline = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._set_deadline()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(16 << 10)
        if self._http is None:
            self._transport.abort()
        else:
            self._http.connection_made(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._http is None:
            return
        data = data.replace(_HTTP2_OFFER, _IGNORED_OFFER)
        try:
            self._admit(data)
        except ProblemError as error:
            self._refuse(error)
        else:
            self._http.data_received(data)
        self._set_deadline()

    def pause_writing(self) -> None:
        if self._http:
            self._http.pause_writing()
            self._writing_paused = True
            self._set_deadline()

    def resume_writing(self) -> None:
        if self._http:
            self._http.resume_writing()
            self._writing_paused = False
            self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon()
        if not self.closed.done():
            self.closed.set_result(None)
        self._set_deadline()

    def abort(self) -> None:
        if self._transport and not self.closed.done():
            self._transport.abort()
        self.connection_lost(None)

    def close_after_answer(self) -> None:
        if self._http and self._transport:
            self._http.shutdown()
        else:
            self.abort()

    def make_room(self) -> None:
        self._close(Busy(f"{self._capacity.connections} connections are open. Try again shortly."))

    def _admit(self, data: bytes) -> None:
        progress = self._progress
        discarding, body_before = progress.reading == "body" and not self._owes_answer, progress.body_bytes
        progress.unfinished_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:  # uvicorn answers it as a plain request, without its body
            if progress.has_body:
                raise Malformed("Only HTTP/1.1 is served. Send the body without an Upgrade header.") from None
        except httptools.HttpParserError as error:
            progress.check()
            raise Malformed(f"{error}.") from None
        progress.check(progress.unfinished_bytes)
        if progress.begun - self._answered_when_idle > MAX_PIPELINED:
            raise Busy(f"At most {MAX_PIPELINED} requests may be pipelined.")
        self._received += len(data) - (progress.body_bytes - body_before if discarding else 0)
        if (more := self._received - _SMALL_REQUEST - self._charged) > 0:
            self._capacity.request_bytes.take(more)
            self._charged += more

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._http is None:
            return
        interruption = asyncio.timeout(None)
        try:
            # A read ends when its caller hangs up. A write goes on, so that it is never left half done.
            with contextlib.suppress(TimeoutError):
                async with interruption:
                    self._read = interruption if scope["method"] == "GET" else None
                    await self._app(scope, receive, send)
        except asyncio.CancelledError:
            # Shutdown cuts off what outlasts its grace. uvicorn would log that as a crash.
            if not self.closed.done():
                raise
        finally:
            if self._read is interruption:  # a pipelined request may have begun already
                self._read = None
            self._answered += 1
            self._set_deadline()

    @property
    def _owes_answer(self) -> bool:
        return self._answered < self._progress.headed

    def _awaited(self) -> _Awaited:
        if self._http is None:
            return "hang-up"
        if self._writing_paused:
            return "reader"
        if self._progress.reading != "request" or not self._owes_answer:
            return self._progress.reading
        return "service" if self._progress.headed == self._answered + 1 else "earlier answer"

    def _set_deadline(self) -> None:
        """Each new thing to wait for gets its own time. More bytes of the same thing get none."""
        awaited = self._awaited()
        if (awaited, self._answered) == self._state and not self.closed.done():
            return
        self._state = awaited, self._answered
        self._spare.pop(self, None)
        self._deadline = math.inf
        if awaited == "request" and self._http:
            self._http.forget_requests()
            self._answered_when_idle = self._answered
            self._release_bytes()
        elif awaited == "body" and self._http and not self._owes_answer:
            self._http.drop_unread_body()
            self._release_bytes(but=self._progress.target_bytes + self._progress.header_bytes)
        if self.closed.done():
            self._set_timer()
        elif awaited != "service":
            self._spare[self] = None
            special = {"request": self._capacity.idle_timeout, "hang-up": _LINGER}
            self._deadline = self._loop.time() + special.get(awaited, self._capacity.caller_timeout)
            # Most deadlines are soon replaced by later ones, so a timer that is early is left to run.
            if self._deadline < self._timer_due:
                self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due = self._deadline
        self._timer = self._loop.call_at(due, self._expire) if due < math.inf else None

    def _expire(self) -> None:
        if self._deadline > self._timer_due:
            self._set_timer()
            return
        self._timer_due = math.inf
        seconds = self._capacity.caller_timeout
        self._close(TooSlow(f"The request's {self._awaited()} did not arrive within {seconds:g}s."))

    def _close(self, why: ProblemError) -> None:
        if self._awaited() in ("headers", "body"):
            self._refuse(why)
        self._abandon()
        self._spare.pop(self, None)
        self._loop.call_soon(self.abort)  # by then, the refusal has been handed to the kernel

    def _refuse(self, error: ProblemError) -> None:
        """Answer, then discard what follows for a while: closing on unread bytes would destroy the answer."""
        may_answer = self._http is not None and self._http.may_refuse()
        self._abandon()
        if self._transport is None or self._transport.is_closing():
            return
        if not may_answer:
            self._transport.close()
            return
        response = respond(error.problem, {"Connection": "close"})
        lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode()]
        lines += [b"%s: %s" % header for header in response.raw_headers]
        self._transport.write(b"\r\n".join([*lines, b"", response.body]))
        self._transport.resume_reading()
        if self._transport.can_write_eof():
            self._transport.write_eof()

    def _abandon(self) -> None:
        if self._http is not None:
            http, self._http = self._http, None
            if self._transport:
                http.abandon()
            del self._parser
            self._release_bytes()
            if self._read:
                self._read.reschedule(0)

    def _release_bytes(self, but: int = 0) -> None:
        staying = min(self._charged, max(but - _SMALL_REQUEST, 0))
        self._capacity.request_bytes.give_back(self._charged - staying)
        self._received, self._charged = but, staying
