"""Serving HTTP inside an event loop that somebody else owns."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import structlog
from starlette.types import ASGIApp

from app.api.capacity import Capacity
from app.api.connection import Connection
from app.api.streams import Streams
from app.common.problems import StartupError
from app.settings import Settings

log = structlog.get_logger()

_SHUTDOWN_GRACE = 2.0
# The most that Linux grants by default. It ignores a caller who finds the queue full, who tries again after a second.
_BACKLOG = 4096
_HANDSHAKE_RECORD, _RECORD_HEADER, _LONGEST_RECORD = b"\x16", 5, 16 << 10


def listen(settings: Settings) -> socket.socket:
    host, port = settings.address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot listen on {settings.listen} (CARETAKER_LISTEN): {error}") from error
    # Connections inherit this. asyncio's own loop would not set it, and each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket, settings: Settings) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class _Certificate:
    """Loads its files again when they change, so that a renewed certificate needs no restart."""

    def __init__(self, certificate: Path, key: Path) -> None:
        self._files = certificate, key
        try:
            self._version, self._context = self._current_version(), self._load()
        except OSError as error:
            raise StartupError(f"cannot load the TLS certificate and key: {error}") from error

    def context(self) -> ssl.SSLContext:
        if (version := self._current_version()) != self._version:
            self._version = version
            try:
                self._context = self._load()
                log.info("loaded a new TLS certificate")
            except OSError as error:  # one file may have been replaced, and the other not yet
                log.warning("cannot load the changed TLS files, so the old ones stay in use", why=str(error))
        return self._context

    def _current_version(self) -> object:
        try:
            return [(stat.st_ino, stat.st_ctime_ns, stat.st_size) for stat in map(Path.stat, self._files)]
        except OSError:
            return None

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files, password="")  # or OpenSSL would ask for one on the terminal
        return context


async def _greeting(accepted: socket.socket) -> None:
    """Waits for the caller's first TLS record, so that one who never finishes it costs no TLS state."""
    try:
        await _arrival(accepted, _RECORD_HEADER)
        header = accepted.recv(_RECORD_HEADER, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        if header.startswith(_HANDSHAKE_RECORD):  # OpenSSL refuses anything else
            await _arrival(accepted, _RECORD_HEADER + min(int.from_bytes(header[3:]), _LONGEST_RECORD))
    except BaseException:
        accepted.close()
        raise


async def _arrival(accepted: socket.socket, size: int) -> None:
    """Returns once that many bytes can be read, or the caller has hung up. It takes none of them."""
    with contextlib.suppress(BlockingIOError):
        if len(accepted.recv(size, socket.MSG_PEEK | socket.MSG_DONTWAIT)) == size:
            return
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
    loop.add_reader(accepted.fileno(), arrived.set)
    try:
        await arrived.wait()
    finally:
        loop.remove_reader(accepted.fileno())
    accepted.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


class _Server:
    """Accepts connections itself, so that each one counts from before its TLS handshake."""

    def __init__(
        self, app: ASGIApp, listener: socket.socket, capacity: Capacity, certificate: _Certificate | None
    ) -> None:
        self._app, self._listener, self._capacity, self._certificate = app, listener, capacity, certificate
        self._loop = asyncio.get_running_loop()
        self._open: dict[Connection, asyncio.Task[None]] = {}
        self._spare: dict[Connection, None] = {}
        self._requests: set[asyncio.Task[None]] = set()
        self._retry: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._listener.setblocking(False)
        self._loop.add_reader(self._listener.fileno(), self._accept)

    async def stop(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for connection in list(self._open):
            connection.close_after_answer()
        if running := [*self._open.values(), *self._requests]:
            await asyncio.wait(running, timeout=_SHUTDOWN_GRACE)
        for connection in list(self._open):
            connection.abort()
        for request in self._requests:
            request.cancel()
        if running := [*self._open.values(), *self._requests]:
            await asyncio.wait(running)

    def _accept(self) -> None:
        """When it is full, the connection that has waited longest for its caller goes, so a probe gets in."""
        most = self._capacity.connections
        tls = self._certificate.context() if self._certificate else None
        # Few enough in one pass that a newcomer is heard before it becomes the longest waiting.
        # Fewer with TLS, because handshakes make a pass slow, and a probe needs several passes.
        for _ in range(max(1, min(8 if tls else 64, most // 32))):
            full = len(self._open) >= most
            if full and (not self._spare or len(self._open) >= most + most // 8):
                return self._pause(0.005)  # some are about to close
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return None
            except OSError as error:
                log.warning("cannot accept a connection", why=str(error))
                return self._pause(0.5)
            if full:
                next(iter(self._spare)).make_room()
            connection = Connection(self._app, self._capacity, self._requests, self._spare)
            running = self._run(connection, accepted, tls)
            self._open[connection] = self._loop.create_task(running, name="connection")
        return None

    def _pause(self, seconds: float) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._retry = self._loop.call_later(seconds, self.start)

    async def _run(self, connection: Connection, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        if tls:  # until the handshake is over, the connection has no transport that it could close
            task = self._open[connection]
            connection.closed.add_done_callback(lambda _: task.cancel())
        try:
            # A failed handshake is the caller's matter.
            with contextlib.suppress(OSError, asyncio.CancelledError):
                if tls:
                    await _greeting(accepted)
                await self._loop.connect_accepted_socket(lambda: connection, accepted, ssl=tls)
                await connection.closed
        finally:
            connection.abort()
            del self._open[connection]


@contextlib.asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, settings: Settings, capacity: Capacity, streams: Streams
) -> AsyncIterator[None]:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    server = _Server(app, listener, capacity, _Certificate(certificate, key) if certificate and key else None)
    server.start()
    try:
        yield
    finally:
        streams.end_all()
        await server.stop()
