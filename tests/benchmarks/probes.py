"""Reading a process's memory and CPU time from /proc, and loading a server with requests."""

import asyncio
import re
import time
from pathlib import Path
from urllib.parse import urlsplit


def memory_bytes(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def cpu_seconds(pid):
    """Over all its threads, from the scheduler's own count of nanoseconds."""
    return (
        sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir())
        / 1e9
    )


class Connection:
    """HTTP at its barest, so that the server is the slower side."""

    def __init__(self, url, token=""):
        self._address = urlsplit(url)
        self._token = token

    async def __aenter__(self):
        self._reader, self._writer = await asyncio.open_connection(self._address.hostname, self._address.port)
        return self

    async def __aexit__(self, *_):
        self._writer.close()

    async def ask(self, path, body=None):
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Authorization: Bearer {self._token}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n" if body else ""
        self._writer.write(f"{head}\r\n{body or ''}".encode())
        answer = await self._reader.readuntil(b"\r\n\r\n")
        content = await self._reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
        assert answer.startswith(b"HTTP/1.1 200"), (answer, content)


async def requests_a_second(url, token, requests, seconds=2.0, connections=8):
    """`requests` is an endless iterator of (path, body)."""
    count, started = 0, time.perf_counter()

    async def keep_asking():
        nonlocal count
        async with Connection(url, token) as connection:
            while time.perf_counter() - started < seconds:
                await connection.ask(*next(requests))
                count += 1

    await asyncio.gather(*(keep_asking() for _ in range(connections)))
    return count / (time.perf_counter() - started)


async def slowest_answer(url, stop):
    """The longest that /healthz takes until `stop` is set."""
    slowest = 0
    async with Connection(url) as connection:
        while not stop.is_set():
            started = time.perf_counter()
            await connection.ask("/healthz")
            slowest = max(slowest, time.perf_counter() - started)
            await asyncio.sleep(0.01)
    return slowest
