"""Sends a write over a connection that it borrows from aiohttp's pool.

aiohttp's own requests do not suit writes. It repeats a DELETE or PUT after a lost connection, and the 404 or 409
then hides that the first had worked. It sends the body some time after it was asked to, when the lease may be
gone. And it takes as much CPU as all the rest of a deletion.
"""

import asyncio
import ssl
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import aiohttp
import httptools
from yarl import URL

_NO_DEADLINE = aiohttp.ClientTimeout()  # callers set their own


class Answer(NamedTuple):
    status: int
    headers: dict[bytes, bytes]  # by their names in lower case
    body: bytes

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    @property
    def content_type(self) -> str:
        return (self.header(b"content-type") or "application/octet-stream").partition(";")[0].strip().lower()


class Writer:
    def __init__(self, connector: aiohttp.BaseConnector, server: str, proxy: str | None, agent: str) -> None:
        self._connector = connector
        self._server = URL(server, encoded=True)
        self._proxy = URL(proxy) if proxy else None
        self._agent = agent
        # A proxy that cannot tunnel, because there is no TLS, needs the whole address.
        is_forwarded = proxy and self._server.scheme == "http"
        self._prefix = server if is_forwarded else self._server.raw_path.rstrip("/")
        self._route: aiohttp.ClientRequest | None = None

    async def send(
        self,
        tls: ssl.SSLContext,
        method: str,
        target: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        fences: Sequence[Callable[[], None]],
    ) -> Answer:
        """Send it at most once, and only if no fence raises at that very moment."""
        route = self._route_with(tls)
        connection = await self._connector.connect(route, [], _NO_DEADLINE)
        try:
            # Answers that arrived together are all handled first. Their next writes then wake the server once.
            await asyncio.sleep(0)
            head = _head(
                f"{method} {self._prefix}{target} HTTP/1.1",
                (*route.headers.items(), *headers, ("Content-Length", str(len(body)))),
            )
            for fence in fences:
                fence()
            return await _exchange(connection, head + body)
        finally:
            connection.release()

    def _route_with(self, tls: ssl.SSLContext) -> aiohttp.ClientRequest:
        """It is never sent. It tells the pool where to connect, and has the headers for the host and the proxy."""
        if self._route is None or self._route.ssl is not tls:
            self._route = aiohttp.ClientRequest(
                "GET",
                self._server,
                headers={"User-Agent": self._agent},
                skip_auto_headers=("Accept", "Accept-Encoding"),
                loop=asyncio.get_running_loop(),
                proxy=self._proxy,
                ssl=tls,
            )
        return self._route


def _head(request_line: str, headers: Iterable[tuple[str, str]]) -> bytes:
    lines = [request_line, *map(": ".join, headers), "", ""]
    head = "\r\n".join(lines)
    if not head.count("\r") == head.count("\n") == len(lines) - 1:
        raise ValueError("a request's path or header holds a line break")
    return head.encode()


async def _exchange(connection: aiohttp.connector.Connection, request: bytes) -> Answer:
    transport, owner = connection.transport, connection.protocol
    if transport is None or owner is None or transport.is_closing():
        raise aiohttp.ServerDisconnectedError
    reader = _Reader(owner)
    transport.set_protocol(reader)
    try:
        transport.write(request)
        return await reader.answer
    finally:
        if transport.is_closing():
            connection.close()
        elif reader.is_reusable:
            transport.set_protocol(owner)
        else:
            transport.abort()  # closing alone would still send the rest of an abandoned write
            connection.close()


class _Reader(asyncio.Protocol):
    """Reads one answer. The methods that begin with `on_` are httptools' callbacks."""

    def __init__(self, owner: asyncio.Protocol) -> None:
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.is_reusable = False
        self._owner = owner
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._is_sending = False
        self._status = 0
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []

    def pause_writing(self) -> None:
        self._is_sending = True

    def resume_writing(self) -> None:
        self._is_sending = False

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            self.is_reusable = False
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(aiohttp.ClientPayloadError(f"the answer is not HTTP: {error}"))
        if self.answer.done():
            self._parser = None  # the two refer to each other, and would wait for the garbage collector

    def connection_lost(self, error: Exception | None) -> None:
        ends_with_connection = not {b"content-length", b"transfer-encoding"} & self._headers.keys()
        if self._status >= 200 and ends_with_connection and error is None:
            self._finish()
        self._fail(error or aiohttp.ServerDisconnectedError())
        self._parser = None
        self._owner.connection_lost(error)

    def on_message_begin(self) -> None:
        self.is_reusable, self._status, self._headers = False, 0, {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        self._status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self._status >= 200 and not self.answer.done():
            self.is_reusable = self._parser.should_keep_alive() and not self._is_sending
            self._finish()

    def _finish(self) -> None:
        if not self.answer.done():
            self.answer.set_result(Answer(self._status, self._headers, b"".join(self._chunks)))

    def _fail(self, error: Exception) -> None:
        self.is_reusable = False
        if not self.answer.done():
            self.answer.set_exception(error)
