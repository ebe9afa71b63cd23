"""Answers that stay open: server-sent events and long waits. Both end when the service stops."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.common.tasks import Tasks

KEEP_ALIVE = 15.0
SEND_TIMEOUT = 10.0
PARTING_TIMEOUT = 10.0


def documented(options: dict[str, Any], model: type, *others: dict[str, Any]) -> dict[str, Any]:
    """Add to a route's options that it streams events whose data is `model`, or one of `others`."""
    content = {"anyOf": [{"$ref": f"#/components/schemas/{model.__name__}"}, *others]}
    data = {"type": "string", "contentMediaType": "application/json", "contentSchema": content}
    one_event = {"type": "object", "properties": {"data": data}, "required": ["data"]}
    # OpenAPI 3.1 leaves this open: generators apply the schema to the whole text, and validators to each event.
    schema = {"anyOf": [{"type": "string"}, one_event]}
    answer = {"description": "Server-sent events", "content": {"text/event-stream": {"schema": schema}}}
    return options | {"response_class": Response, "responses": options["responses"] | {200: answer}}


class Streams:
    def __init__(self) -> None:
        self._open: set[asyncio.Timeout] = set()
        self._ended = False

    def end_all(self) -> None:
        self._ended = True  # a request that is still being authorized begins its wait after this
        for deadline in self._open:
            if not deadline.expired():
                deadline.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_shutdown(self) -> AsyncIterator[None]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._ended else None) as deadline:
                self._open.add(deadline)
                try:
                    yield
                finally:
                    self._open.discard(deadline)


def event(data: str, name: str | None = None) -> bytes:
    return (f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode()


class EventStream(Response):
    media_type = "text/event-stream"

    def __init__(
        self, streams: Streams, events: AsyncGenerator[bytes, None], if_dropped: bytes = b""
    ) -> None:
        """`if_dropped` is the last event for a reader that stalled, should it read again in time."""
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._streams = streams
        self._events = events
        self._if_dropped = if_dropped

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parting = b""

        async def write(body: bytes) -> None:
            nonlocal parting
            try:
                async with asyncio.timeout(SEND_TIMEOUT):  # a reader that stops reading is dropped
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            except TimeoutError:
                parting = self._if_dropped
                raise

        async def forward() -> None:
            with contextlib.suppress(TimeoutError):
                async with contextlib.aclosing(self._events) as events:
                    async for body in events:
                        await write(body)

        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with self._streams.until_shutdown(), Tasks() as tasks:
            ends = [tasks.spawn("stream", forward()), tasks.spawn("stream reader", disconnected())]
            while not (await asyncio.wait(ends, timeout=KEEP_ALIVE, return_when=asyncio.FIRST_COMPLETED))[0]:
                await write(b": keep-alive\n\n")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PARTING_TIMEOUT):
                await send({"type": "http.response.body", "body": parting, "more_body": False})
