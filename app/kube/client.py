"""Live requests to the API server. Nothing here is cached."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiolimiter import AsyncLimiter

from app.common.metrics import Metrics
from app.common.tasks import Backoff
from app.kube.credentials import impersonation
from app.kube.errors import KubeError, Rejected, TooLarge, Unreachable
from app.kube.lines import read_batches
from app.kube.resources import Resource
from app.kube.transport import Transport

T = TypeVar("T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
REQUEST_TIMEOUT = 35.0  # just over the longest that an admission webhook may take


class _Slot:
    """A place in each of these limits, taken in turn. Every request has one, so it is kept cheap."""

    def __init__(self, limits: Sequence[asyncio.Semaphore]) -> None:
        self._limits = limits
        self._taken = 0

    async def __aenter__(self) -> None:
        try:
            for limit in self._limits:
                await limit.acquire()
                self._taken += 1
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        for limit in reversed(self._limits[: self._taken]):
            limit.release()


class KubeClient:
    def __init__(
        self, transport: Transport, metrics: Metrics, max_in_flight: int = 32, rate_limit: float | None = None
    ) -> None:
        self._transport = transport
        self._seconds = functools.cache(metrics.kube_request_seconds.labels)
        self._slots: tuple[asyncio.Semaphore, ...] = (asyncio.Semaphore(max_in_flight),)  # none once reserved
        # Bulk work leaves some slots free, so a hanging webhook cannot starve access checks and records.
        self.bulk_width = max(1, max_in_flight - max(1, max_in_flight // 8))
        self._bulk_slots = asyncio.Semaphore(self.bulk_width)
        self._lanes: tuple[asyncio.Semaphore, ...] = ()  # further limits, which a request passes in turn
        self._pace = AsyncLimiter(1, 1 / rate_limit) if rate_limit else None
        self._prepaid = 0  # requests for which the rate limit has been waited out already
        self._fences: tuple[Callable[[], None], ...] = ()
        self._impersonation: list[tuple[str, str]] = []
        # The cache lists its stores here, so that a live read through any view is compared with them.
        self.stores: dict[Resource, list[Any]] = {}

    def _view(self) -> Self:
        """Each deletion makes several, and `copy.copy` is slower."""
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__.copy()
        return view

    def fenced(self, *fences: Callable[[], None]) -> "KubeClient":
        """A view that also calls these at the last moment before each write; they raise to stop the write."""
        view = self._view()
        view._fences = (*self._fences, *fences)
        return view

    def impersonating(
        self, user: str, uid: str, groups: Sequence[str], extra: Mapping[str, Sequence[str]]
    ) -> "KubeClient":
        """A view whose requests the API server treats as that user's."""
        if not user:  # they would go out with the service's own rights
            raise ValueError("a user without a name cannot be impersonated")
        view = self._view()
        view._impersonation = impersonation(user, uid, groups, extra)
        return view

    def check_fences(self) -> None:
        """For a write that goes elsewhere, such as to a cloud, under the same conditions."""
        for fence in self._fences:
            fence()

    def bulk(self) -> "KubeClient":
        """A view for evictions and deletions, which come by the thousand."""
        view = self._view()
        view._lanes = (self._bulk_slots,)
        return view

    def behind(self, *lanes: asyncio.Semaphore) -> "KubeClient":
        """A view whose requests first wait in these lanes, so that only a few of them queue with the others'."""
        view = self._view()
        view._lanes = (*lanes, *self._lanes)
        return view

    @contextlib.asynccontextmanager
    async def reserved(self, requests: int) -> AsyncIterator["KubeClient"]:
        """Wait for one slot and hold it, so that a check and the write that rests on it have no queue between them."""
        async with _Slot(self._lanes + self._slots):
            for _ in range(requests if self._pace else 0):
                await self._wait_for_rate_limit()
            view = self._view()
            view._lanes = view._slots = ()
            view._prepaid = requests
            yield view

    def paced(self) -> "KubeClient":
        """A view of a reserved slot for further requests, which leave the reserved ones unspent."""
        view = self._view()
        view._prepaid = 0
        return view

    async def _wait_for_rate_limit(self) -> None:
        if self._prepaid:
            self._prepaid -= 1
        elif self._pace:
            await self._pace.acquire()

    async def get(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        accept: str = JSON,
        *,
        most_bytes: int | None = None,
    ) -> bytes:
        target = f"{path}?{urlencode(query)}" if query else path
        return await self._read(target, accept, most_bytes)

    async def create(self, path: str, body: object) -> bytes:
        return await self._write("POST", path, body)

    async def replace(self, path: str, body: object) -> bytes:
        return await self._write("PUT", path, body)

    async def patch(self, path: str, body: object, patch_type: str = MERGE_PATCH) -> bytes:
        return await self._write("PATCH", path, body, patch_type)

    async def delete(self, path: str, uid: str, resource_version: str | None = None, **options: Any) -> bytes:
        """Delete one particular object. Options go in the body: beside one, the query is ignored."""
        preconditions = {"uid": uid} | ({"resourceVersion": resource_version} if resource_version else {})
        body = {"preconditions": preconditions, "propagationPolicy": "Background", **options}
        return await self._write("DELETE", path, body)

    @contextlib.asynccontextmanager
    async def watch(
        self, path: str, query: Mapping[str, str], accept: str, silence: float
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Yield a stream of batches of whole lines. Raises `TimeoutError` after `silence` with no byte."""
        loop = asyncio.get_running_loop()
        target = f"{path}?{urlencode({'watch': 'true', **query})}"
        async with (
            asyncio.timeout(silence) as deadline,
            self._transport.open(target, accept, self._impersonation) as response,
        ):

            async def batches() -> AsyncIterator[list[bytes]]:
                async for lines in read_batches(response):
                    deadline.reschedule(loop.time() + silence)
                    yield lines

            yield batches()

    async def _read(self, target: str, accept: str, most_bytes: int | None) -> bytes:
        async def send() -> tuple[int, bytes]:
            async with self._transport.open(target, accept, self._impersonation) as response:
                body = await (_read_up_to(response, most_bytes) if most_bytes else response.read())
                return response.status, body

        return await self._request("GET", send)

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON) -> bytes:
        headers, encoded = (("Accept", JSON), ("Content-Type", content_type)), msgspec.json.encode(body)

        async def send() -> tuple[int, bytes]:
            self.check_fences()  # so that a refused write opens no connection
            answer = await self._transport.write(
                method, path, headers, encoded, self._fences, self._impersonation
            )
            return answer.status, answer.body

        return await self._request(method, send)

    async def _request(self, method: str, send: Callable[[], Awaitable[tuple[int, bytes]]]) -> bytes:
        async with _Slot(self._lanes + self._slots):
            await self._wait_for_rate_limit()
            started, code = time.monotonic(), "none"
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    status, body = await send()
                code = str(status)
                return body
            except Rejected as error:
                code = str(error.status)
                raise
            except TooLarge:
                code = "200"
                raise
            except TimeoutError as error:
                raise Unreachable(f"the API server did not answer in {REQUEST_TIMEOUT:g}s") from error
            finally:
                self._seconds(method, code).observe(time.monotonic() - started)


async def _read_up_to(response: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > most_bytes:
            raise TooLarge(f"the answer is longer than {most_bytes} bytes")
    return b"".join(chunks)


def decode(body: bytes, shape: type[T]) -> T:
    """Decode an answer. One of another shape is no answer at all."""
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError as error:
        raise Unreachable(f"the API server's answer could not be read: {error}") from error


def retry_delay(error: KubeError, backoff: Backoff) -> float:
    asked = error.retry_after if isinstance(error, Rejected) else None
    return max(backoff.next(), min(asked or 0, 60))


async def until_done(attempt: Callable[[], Awaitable[T]], report: Callable[[KubeError], object]) -> T:
    """Repeat an idempotent step until it works. The caller's deadline is the only limit."""
    backoff = Backoff()
    while True:
        try:
            return await attempt()
        except KubeError as error:
            report(error)
            await asyncio.sleep(retry_delay(error, backoff))
