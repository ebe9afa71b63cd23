"""Reading a watch's stream as batches of whole lines."""

import asyncio
import io
import time
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from app.kube.errors import Unreachable

_MOST_BYTES = 1 << 18
_WINDOW = 0.3
_BUSY_LINES = 30  # in one window
_GATHER_STEP = 0.005
_LONGEST_GATHER = 0.1


class Pace:
    """Waking up costs several times what an event does, so a busy stream is left to gather for a moment.

    The moment grows with each busy window. A quiet stream and a short burst are delayed little or not at all.
    """

    def __init__(self) -> None:
        self._window_ends = 0.0
        self._lines = 0
        self._pause = 0.0

    def pause_after(self, lines: int, now: float) -> float:
        if now > self._window_ends:
            busy = self._lines > _BUSY_LINES and now < self._window_ends + _WINDOW
            self._pause = min(self._pause + _GATHER_STEP, _LONGEST_GATHER) if busy else 0
            self._window_ends, self._lines = now + _WINDOW, 0
        self._lines += lines
        return self._pause


async def read_batches(response: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    rest, pace = b"", Pace()
    while chunk := await response.content.read(_MOST_BYTES):
        lines = io.BytesIO(rest + chunk).readlines()  # several times as fast as `split`
        rest = b"" if lines[-1].endswith(b"\n") else lines.pop()
        yield lines
        pause = pace.pause_after(len(lines), time.monotonic())
        if len(chunk) > _MOST_BYTES * 0.9:
            await asyncio.sleep(0)  # there is a backlog, and reading it would never yield
        elif pause and not rest:
            await _gather(response, pause)
    if rest.strip():
        raise Unreachable("the watch ended in the middle of an event")


async def _gather(response: aiohttp.ClientResponse, seconds: float) -> None:
    transport: Any = response.connection and response.connection.transport
    if transport is None or transport.is_closing():
        return
    # A paused TLS transport goes on reading its socket until its own buffer is full.
    limit_buffer = getattr(transport, "set_read_buffer_limits", lambda *_: None)
    transport.pause_reading()
    limit_buffer(1, 0)
    try:
        await asyncio.sleep(seconds)
    finally:
        if not transport.is_closing():
            limit_buffer()
            transport.resume_reading()
