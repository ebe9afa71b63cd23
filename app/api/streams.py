"""Answers that stay open: server-sent events and long waits. Both end when the service stops."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, TypeVar

from fastapi.sse import EventSourceResponse

from app.api.capacity import Capacity

T = TypeVar("T")


def documented(options: dict[str, Any], model: type, *others: dict[str, Any]) -> dict[str, Any]:
    """Add to a route's options that it streams events whose data is `model`, or one of `others`."""
    content = {"anyOf": [{"$ref": f"#/components/schemas/{model.__name__}"}, *others]}
    data = {"type": "string", "contentMediaType": "application/json", "contentSchema": content}
    one_event = {"type": "object", "properties": {"data": data}, "required": ["data"]}
    # OpenAPI 3.1 leaves this open: generators apply the schema to the whole text, and validators to each event.
    schema = {"anyOf": [{"type": "string"}, one_event]}
    answer = {"description": "Server-sent events", "content": {"text/event-stream": {"schema": schema}}}
    return options | {
        "response_class": EventSourceResponse,
        "responses": options["responses"] | {200: answer},
    }


class Streams:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._open: set[asyncio.Timeout] = set()
        self._ended = False

    def end_all(self) -> None:
        self._ended = True  # a request that is still being authorized begins its wait after this
        for deadline in self._open:
            if not deadline.expired():
                deadline.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_shutdown(self, seconds: float | None = None) -> AsyncIterator[None]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._ended else seconds) as deadline:
                self._open.add(deadline)
                try:
                    yield
                finally:
                    self._open.discard(deadline)

    @contextlib.asynccontextmanager
    async def open(self, events: AsyncGenerator[T, None]) -> AsyncIterator[AsyncIterator[T]]:
        """Take one of the places for streams, and pass the events on until they end or the service stops."""
        async with contextlib.aclosing(events):
            with self._capacity.waits.taken():
                yield self._relay(events)

    async def _relay(self, events: AsyncGenerator[T, None]) -> AsyncIterator[T]:
        while True:
            event = None
            async with self.until_shutdown():  # not around the yield, where it would cancel the consumer
                event = await anext(events, None)
            if event is None:
                return
            await self._capacity.turn()  # one change may wake every stream
            yield event
