"""The time that decisions are made by. It is handed in, so that a test can move it."""

import asyncio
import contextlib
import time
from datetime import UTC, datetime
from typing import Protocol


class _Signal(Protocol):  # the command uses this module, and should not have to import the service's
    async def wait(self) -> bool: ...


class Clock:
    """Deadlines that guard a real connection, such as the Lease's, stay on the event loop's own time."""

    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def timeout(self, seconds: float | None) -> contextlib.AbstractAsyncContextManager[object]:
        """Like `asyncio.timeout`. Every other wait is built on it."""
        return asyncio.timeout(seconds)

    def seconds_until(self, moment: datetime) -> float:
        return (moment - self.now()).total_seconds()

    async def wait(self, signal: _Signal, seconds: float | None) -> bool:
        """Return whether the signal came before the time was up."""
        with contextlib.suppress(TimeoutError):
            async with self.timeout(seconds):
                return await signal.wait()
        return False

    async def sleep(self, seconds: float) -> None:
        await self.wait(asyncio.Event(), seconds)
