"""Background work that is named, supervised and never left behind."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar

import structlog

log = structlog.get_logger()
T = TypeVar("T")


class Backoff:
    """Doubling delays, with jitter so that replicas and retries do not march in step."""

    def __init__(self, first: float = 0.1, longest: float = 5.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def next(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay * random.uniform(0.7, 1.0)

    def reset(self) -> None:
        self._next = self._first

    async def wait(self) -> None:
        await asyncio.sleep(self.next())


class Signal:
    """Wakes one waiter. A call made while nobody waits is kept, so no change is missed."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def __call__(self, *_: object) -> None:
        self._event.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Return whether the signal came before the time was up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._event.wait()
        came = self._event.is_set()
        self._event.clear()
        return came


class Tasks:
    """Owns tasks. Leaving the block cancels them and waits until they have stopped."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> "Tasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def spawn(self, name: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def supervise(self, name: str, work: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Run what should never end, and start it again if it does."""
        return self.spawn(name, _restarting(name, work))

    async def finish(self, timeout: float) -> None:
        """Give the tasks some time to end by themselves."""
        if self._running:
            await asyncio.wait(self._running, timeout=timeout)

    async def stop(self) -> None:
        await _cancel(self._running)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", task=task.get_name(), exc_info=error)


async def _restarting(name: str, work: Callable[[], Awaitable[object]]) -> None:
    backoff = Backoff(0.5, 30)
    while True:
        started = time.monotonic()
        try:
            await work()
            log.error("task ended and will be restarted", task=name)
        except Exception:
            log.exception("task failed and will be restarted", task=name)
        if time.monotonic() - started > 60:
            backoff.reset()
        await backoff.wait()


async def unless(interruption: Awaitable[object], work: Awaitable[T]) -> T | None:
    """Return the work's result, or cancel it and return None if the interruption comes first."""
    racers: list[asyncio.Future[Any]] = [asyncio.ensure_future(work), asyncio.ensure_future(interruption)]
    try:
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(racers)
    return None if racers[0].cancelled() else racers[0].result()


async def uninterrupted(write: Awaitable[T], patience: float = 3) -> T:
    """On cancellation, first wait a little for the answer: a write that lands after its undoing would stay."""
    task = asyncio.ensure_future(write)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        try:
            await asyncio.wait([task], timeout=patience)
        finally:
            await _cancel([task])
        if not task.cancelled():
            task.exception()  # nobody is left to report it to
        raise


async def _cancel(tasks: Collection[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    # A second cancellation must not leave tasks running behind their owner's back.
    interrupted = False
    while running := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(running)
        except asyncio.CancelledError:
            interrupted = True
    if interrupted:
        raise asyncio.CancelledError


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int) -> None:
    """Work through the items with a few workers. The first error stops them all, and is raised."""
    shared = iter(items)

    async def worker() -> None:
        for item in shared:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def in_slices(items: Iterable[T], size: int = 500) -> AsyncIterator[list[T]]:
    """Hand out a long sequence in slices, letting the event loop answer requests in between."""
    items = list(items)
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]
