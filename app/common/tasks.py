"""Background work that is named, supervised and never left behind."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar, cast

import structlog

log = structlog.get_logger()
T = TypeVar("T")

CANCEL_AGAIN_AFTER = 5.0  # longer than any orderly stop takes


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


class Moment:
    """Tells whether the task that made it has waited since. Until it does, no other task can change anything."""

    def __init__(self) -> None:
        self.has_passed = False
        asyncio.get_running_loop().call_soon(self._pass)  # ahead of whatever may wake the task

    def _pass(self) -> None:
        self.has_passed = True


class Tasks:
    """Owns tasks. Leaving the block cancels them and waits until they have stopped."""

    def __init__(self, cancel_again_after: float = CANCEL_AGAIN_AFTER) -> None:
        self._cancel_again_after = cancel_again_after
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
        await _cancel(self._running, self._cancel_again_after)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", task=task.get_name(), exc_info=error)


async def _restarting(name: str, work: Callable[[], Awaitable[object]]) -> None:
    backoff = Backoff(0.5, 30)
    while True:
        started = time.monotonic()
        # A task of its own, so that a stray cancellation is not taken for a stop, nor a stop for a failure.
        attempt = asyncio.create_task(_call(work), name=name)
        try:
            await asyncio.wait([attempt])
        finally:
            await _cancel([attempt])
        if not attempt.cancelled() and (error := attempt.exception()):
            log.error("task failed and will be restarted", task=name, exc_info=error)
        else:
            log.error("task ended and will be restarted", task=name)
        if time.monotonic() - started > 60:
            backoff.reset()
        await backoff.wait()


async def _call(work: Callable[[], Awaitable[object]]) -> None:
    await work()


async def unless(interruption: Awaitable[object], work: Awaitable[T]) -> T | None:
    """Return the work's result, or cancel it and return None if the interruption comes first."""
    racers: list[asyncio.Future[Any]] = [asyncio.ensure_future(work), asyncio.ensure_future(interruption)]
    try:
        await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(racers)
    if not racers[0].cancelled():
        return cast(T, racers[0].result())
    if not racers[1].cancelled():
        racers[1].result()  # an interruption that failed has not come
    return None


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
        raise


async def _cancel(tasks: Collection[asyncio.Future[Any]], again_after: float = CANCEL_AGAIN_AFTER) -> None:
    # An owner that is itself cancelled cannot report a failure, and asyncio would log a crash.
    for task in tasks:
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
    # A second cancellation must not leave tasks running behind their owner's back.
    interrupted = False
    told: set[asyncio.Future[Any]] = set()
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            if task not in told:
                told.add(task)
                task.cancel()
        try:
            if (await asyncio.wait(running, timeout=again_after))[1]:
                # An error in its clean-up can replace a task's cancellation, and a retry loop then goes on.
                log.warning("a task has not stopped, and is cancelled again")
                told.clear()
        except asyncio.CancelledError:
            interrupted = True
    if interrupted:
        raise asyncio.CancelledError


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], *, at_once: int) -> None:
    """Work through the items with a few workers. The first error stops them all, and is raised."""
    shared = iter(items)
    errors: list[Exception] = []

    async def worker() -> None:
        try:
            for item in shared:
                await work(item)
                if errors:
                    return
        except Exception as error:
            errors.append(error)
            raise

    # Not a TaskGroup: that drops its caller's cancellation if a worker fails at the same moment.
    workers = [asyncio.create_task(worker()) for _ in range(at_once)]
    try:
        if workers:
            await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
        cut_short = any(task.cancelled() for task in workers)
    finally:
        await _cancel(workers)
    if errors:
        raise errors[0]
    if cut_short:
        raise RuntimeError("a worker was cancelled before its item was done")


async def in_slices(items: Iterable[T], size: int = 500) -> AsyncIterator[list[T]]:
    """Hand out a long sequence in slices, letting the event loop answer requests in between."""
    items = list(items)
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]
