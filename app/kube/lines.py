"""Reading a watch's stream as batches of whole lines."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from app.kube.errors import Unreachable

_MOST_BYTES = 1 << 18
_WINDOW = 0.25
_BUSY_LINES = 25  # in one window
_GATHER = 0.05


async def read_batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    """Waking up costs several times what an event does, so a busy stream is left to gather for a moment."""
    rest, window_ends, recent, was_busy = b"", 0.0, 0, False
    while chunk := await response.content.read(_MOST_BYTES):
        *lines, rest = (rest + chunk).split(b"\n")
        yield lines
        if (now := time.monotonic()) > window_ends:
            was_busy, recent = recent > _BUSY_LINES and now < window_ends + _WINDOW, 0
            window_ends = now + _WINDOW
        recent += len(lines)
        if len(chunk) == _MOST_BYTES:
            await asyncio.sleep(0)  # there is a backlog, and reading it would never yield
        elif (was_busy or recent > _BUSY_LINES) and not rest:
            await _gather(response)
    if rest.strip():
        raise Unreachable("the watch ended in the middle of an event")


async def _gather(response: aiohttp.ClientResponse) -> None:
    transport: Any = response.connection and response.connection.transport
    if transport is None or transport.is_closing():
        return
    # A paused TLS transport goes on reading its socket until its own buffer is full.
    limit_buffer = getattr(transport, "set_read_buffer_limits", lambda *_: None)
    transport.pause_reading()
    limit_buffer(1, 0)
    try:
        await asyncio.sleep(_GATHER)
    finally:
        if not transport.is_closing():
            limit_buffer()
            transport.resume_reading()
