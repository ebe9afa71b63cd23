"""How much the HTTP server takes on at once, so that no crowd of callers costs it its memory or its Lease."""

import asyncio
import contextlib
import resource
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import structlog

from app.common.problems import Busy, Unavailable
from app.kube.client import KubeClient
from app.kube.errors import KubeError

log = structlog.get_logger()

READ_TIMEOUT = 4.0
NO_ANSWER = f"The API server did not answer within {READ_TIMEOUT:g}s."
_SLOW_WRITE = 0.5
_TURN, _PAUSE = 0.05, 0.005


class Quota:
    def __init__(self, most: int, refusal: str) -> None:
        self.used = 0
        self._most = most
        self._refusal = refusal

    def take(self, amount: int = 1) -> None:
        """The last taker may overdraw, so that an amount larger than the whole quota can be served."""
        if self.used >= self._most:
            raise Busy(f"{self._refusal} Try again shortly.")
        self.used += amount

    def give_back(self, amount: int = 1) -> None:
        self.used -= amount

    @contextlib.contextmanager
    def taken(self, amount: int = 1) -> Iterator[None]:
        self.take(amount)
        try:
            yield
        finally:
            self.give_back(amount)


class Capacity:
    def __init__(self, connections: int, caller_timeout: float, idle_timeout: float = 75) -> None:
        """The idle timeout is longer than common proxies keep a connection, so that they close first."""
        self.connections = _within_file_limit(connections)
        self.caller_timeout = caller_timeout
        self.idle_timeout = idle_timeout
        # Each share leaves room in the next: waits for other requests, and requests for the probes.
        waits, requests = self.connections // 2, self.connections * 3 // 4
        self.waits = Quota(waits, f"{waits} waits and streams are open.")
        self.requests = Quota(requests, f"{requests} requests are in progress.")
        self.request_bytes = Quota(16 << 20, "16 MiB of large requests are in progress.")
        self.answer_bytes = Quota(32 << 20, "32 MiB of large answers are waiting to be read.")
        self.plans = asyncio.Semaphore(2)
        self._turn_began: float | None = None

    async def turn(self) -> None:
        """Call before work that may be costly. It waits if requests have used up this pass of the event loop."""
        while self._turn_began is not None and time.monotonic() - self._turn_began > _TURN:  # noqa: ASYNC110
            # Several passes, in which probes are answered and the Lease is renewed.
            await asyncio.sleep(_PAUSE)
        if self._turn_began is None:
            self._turn_began = time.monotonic()
            asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._turn_began = None


def _within_file_limit(connections: int) -> int:
    """A connection may need a second descriptor for a file, and the last third is for reaching the cluster."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY or connections <= files // 3:
        return connections
    log.warning(
        "the limit on open files lowers CARETAKER_MAX_CONNECTIONS", files=files, connections=files // 3
    )
    return files // 3


@contextlib.asynccontextmanager
async def read_deadline() -> AsyncIterator[None]:
    """Turn a read that the API server leaves hanging into a 503. Never put it around a write."""
    try:
        async with asyncio.timeout(READ_TIMEOUT):
            yield
    except TimeoutError:
        raise Unavailable(NO_ANSWER) from None


class FreezeDetector:
    """Tells a frozen API server from a slow write, which a webhook may rightly hold for 30 s."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._check: asyncio.Task[bool] | None = None  # shared by all slow writes

    async def freezes_during(self, write: asyncio.Task[Any]) -> bool:
        """Wait until the write ends, or the API server leaves even a trivial request unanswered."""
        while not (await asyncio.wait([write], timeout=_SLOW_WRITE))[0]:
            if self._check is None or self._check.done():
                self._check = asyncio.create_task(self._is_frozen(), name="freeze check")
            check = self._check
            await asyncio.wait([write, check], return_when=asyncio.FIRST_COMPLETED)
            if not write.done() and check.result():
                return True
        return False

    async def _is_frozen(self) -> bool:
        try:
            async with read_deadline():
                with contextlib.suppress(KubeError):  # the write meets any such error itself
                    await self._client.get("/version")
        except Unavailable:
            return True
        return False
