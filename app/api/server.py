"""Serving HTTP inside an event loop that somebody else owns."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from app.api.streams import Streams
from app.common.problems import StartupError
from app.settings import Settings


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the owner of the loop decides what a signal means


def listen(settings: Settings) -> socket.socket:
    host, port = settings.address
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host, port), family=family, backlog=1024, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot listen on {settings.listen} (CARETAKER_LISTEN): {error}") from error
    # Connections inherit this. asyncio's own loop would not set it, and each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket, settings: Settings) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


@contextlib.asynccontextmanager
async def serving(
    app: ASGIApp, listener: socket.socket, settings: Settings, streams: Streams
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than common proxies keep a connection, so that they close first
        timeout_graceful_shutdown=2,
        ssl_certfile=settings.tls_cert_file,
        ssl_keyfile=settings.tls_key_file,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise StartupError(f"cannot load the TLS certificate and key: {error}") from error
    server = _Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        streams.end_all()
        await server.shutdown([listener])
        if server.server_state.tasks:
            await asyncio.wait(server.server_state.tasks)
