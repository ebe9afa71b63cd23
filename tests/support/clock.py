"""A clock that a test can move forward."""

import asyncio
import contextlib
from datetime import timedelta

from app.common.clock import Clock


class SkippingClock(Clock):
    """Runs as real time does, since the cluster does too, and skips ahead when it is told to."""

    def __init__(self):
        self._skipped = 0.0
        self._waiting = set()

    def now(self):
        return super().now() + timedelta(seconds=self._skipped)

    def monotonic(self):
        return super().monotonic() + self._skipped

    @contextlib.asynccontextmanager
    async def timeout(self, seconds):
        async with asyncio.timeout(seconds) as deadline:
            self._waiting.add(deadline)
            try:
                yield deadline
            finally:
                self._waiting.discard(deadline)

    def skip(self, seconds):
        """Call it from the thread of the event loop that waits."""
        self._skipped += seconds
        for deadline in self._waiting:
            if deadline.when() is not None and not deadline.expired():
                deadline.reschedule(deadline.when() - seconds)
