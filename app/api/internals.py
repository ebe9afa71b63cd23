"""The undocumented parts of uvicorn and FastAPI that the API needs. pyproject.toml bounds both versions."""

import asyncio
import functools
from typing import Any, cast

import uvicorn
from fastapi.routing import APIRoute
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState


def query_parameters(route: APIRoute) -> dict[str, Any]:
    """The type of each query parameter that a route or its dependencies read."""
    dependants = [route.dependant]
    found: dict[str, Any] = {}
    for dependant in dependants:
        dependants += dependant.dependencies
        found |= {field.alias: field.field_info.annotation for field in dependant.query_params}
    return found


def takes_body(route: APIRoute) -> bool:
    return route.body_field is not None


@functools.cache
def _config() -> uvicorn.Config:
    # Each connection brings its own app.
    return uvicorn.Config(
        lambda: None,
        factory=True,
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
    )


class _HeadWithBody:
    """uvicorn writes an answer's head and its body apart, which takes two system calls and two packets."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._call_soon = asyncio.get_running_loop().call_soon
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
            self._call_soon(self.flush)  # in case no body follows at once
        else:
            head, self._head = self._head, b""
            self._transport.write(head + data)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        if self._head and not self._transport.is_closing():
            self.write(b"")


class HttpProtocol(HttpToolsProtocol):
    """uvicorn's HTTP/1.1 for one connection. Its server is not used, since that cannot bound connections."""

    def __init__(self, app: ASGIApp, tasks: set[asyncio.Task[None]]) -> None:
        super().__init__(_config(), ServerState(), {})
        self.app, self.tasks, self.access_log = app, tasks, False
        self._cycles: list[RequestResponseCycle] = []
        self._arriving: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joined = _HeadWithBody(transport)
        self.transport = cast(asyncio.Transport, self._joined)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._cycles.append(self.cycle)
        self._arriving = self.cycle

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._arriving = None

    def on_response_complete(self) -> None:
        """uvicorn would also set a timer after each answer. The connection has its own deadline for being idle."""
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():
            self.flow.resume_reading()

    def may_refuse(self) -> bool:
        """Whether an answer that is written now would be taken for that of the request which is arriving."""
        return all(
            not cycle.response_started if cycle is self._arriving else cycle.response_complete
            for cycle in self._cycles
        )

    def drop_unread_body(self) -> None:
        self.cycle.body = bytearray()

    def forget_requests(self) -> None:
        """An idle connection would otherwise hold on to its last request."""
        self._cycles, self._arriving = [], None
        vars(self).update(cycle=None, scope=None, headers=None, url=b"")

    def abandon(self) -> None:
        """Tell every request that its caller is gone; uvicorn tells only the last. The transport stays open."""
        self._joined.flush()  # a refusal may follow, and must not overtake it
        for cycle in self._cycles:
            cycle.disconnected = True
            cycle.message_event.set()
        self.connection_lost(ConnectionAbortedError())
        self.forget_requests()
        self.pipeline.clear()
        del self.app  # it refers back to this, which would wait for the garbage collector
