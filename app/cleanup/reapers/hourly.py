"""`maxDeletionsPerHour`. Deletions are counted in the reaper's record before they are sent."""

import contextlib
import itertools
import math
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from app.cleanup.items import Item
from app.cleanup.limits import Survey
from app.cleanup.reapers.records import Count, ReaperRecord, ReaperRecords
from app.cleanup.targets.base import Result, RuleDependencies
from app.common.times import format_time
from app.kube.errors import KubeError

HOUR = 3600
_SMALLEST_STEP, _LARGEST_STEP = 10, 250
_TO_SEND = 60  # how long the deletions that were counted may be sent
_TO_ARRIVE = 60


class HourlyLimit:
    def __init__(
        self, reaper: str, limit: int | None, dependencies: RuleDependencies, records: ReaperRecords
    ) -> None:
        self._reaper = reaper
        self._limit = limit or 0
        # A leader that is killed leaves one step counted and not deleted.
        self._step = min(max(self._limit // 10, _SMALLEST_STEP), _LARGEST_STEP)
        self._client = dependencies.client
        self._clock = dependencies.clock
        self._records = records
        self._send_until = 0.0
        self._spent: set[str] = set()  # the UIDs that may have gone since the last count was stored
        self._doubtful: set[str] = set()  # those whose last delete may or may not have worked
        self.unsettled: Count | None = (
            None  # it may be in the record, and was not corrected to what was spent
        )

    def why_full(self, survey: Survey) -> str | None:
        record = self._records.get(self._reaper)
        if not self._limit or record is None or record.hourly is None:
            return None
        counts = self._recent(record)
        while (used := sum(each.deletions for each in counts)) >= self._limit:
            if used - counts[0].deletions < self._limit:
                room_at = datetime.fromtimestamp(counts[0].by + HOUR, UTC)
                survey.look_again(room_at)
                limit = f"maxDeletionsPerHour ({self._limit})"
                return f"It has reached {limit}. The hour has room again at {format_time(room_at)}."
            counts.pop(0)
        return None

    def why_wait(self) -> str | None:
        is_late = self._limit and self._now() >= self._send_until
        return "It waits for its place in maxDeletionsPerHour." if is_late else None

    def spend(self, uid: str) -> None:
        """Its delete is about to be sent."""
        if self._limit:
            self._spent.add(uid)

    def note(self, item: Item, result: Result) -> None:
        """A delete that may have worked counts, but one that keeps failing does not use up the hour."""
        if result.in_doubt and item.uid not in self._doubtful:
            self._doubtful.add(item.uid)
        elif result.outcome in ("kept", "pending", "failed"):
            self._spent.discard(item.uid)

    async def remove(self, due: list[Item], remove: Callable[[list[Item]], Awaitable[None]]) -> None:
        """Hand on as many of the items as the hour has room for."""
        self._doubtful &= {item.uid for item in due}
        if not self._limit:
            await remove(due)
            return
        due = sorted(due, key=lambda item: item.stage)
        while due and (reserved := await self._reserve(min(len(due), self._step))).deletions:
            some, due = due[: reserved.deletions], due[reserved.deletions :]
            self._send_until = reserved.by - _TO_ARRIVE
            try:
                await remove(some)
            finally:
                self._send_until = 0
                with contextlib.suppress(KubeError):  # all of them stay counted until another try works
                    await self.settle(again=False)

    async def _reserve(self, wanted: int) -> Count:
        await self.settle()
        reserved, self._spent = Count(0, 0), set()

        def add(record: ReaperRecord | None) -> dict[str, object]:
            nonlocal reserved
            counts = _by_minute(self._recent(record))
            room = max(self._limit - sum(each.deletions for each in counts), 0)
            reserved = Count(math.ceil(self._now()) + _TO_SEND + _TO_ARRIVE, min(wanted, room))
            self.unsettled = reserved if room else None
            return {"hourly": [*counts, reserved] if room else counts}

        await self._records.update(self._client, self._reaper, add)
        return reserved

    async def settle(self, *, again: bool = True) -> None:
        """Give back the places that were counted and not used, as when the lease ran out in between."""
        if (reserved := self.unsettled) is None:
            return

        def correct(record: ReaperRecord | None) -> dict[str, object]:
            counts = self._recent(record)
            if reserved in counts:
                counts.remove(reserved)
            elif again:  # it was never stored, or is corrected already, or has become part of a sum
                return {"hourly": counts}
            return {"hourly": _by_minute([*counts, Count(math.ceil(self._now()), len(self._spent))])}

        await self._records.update(self._client, self._reaper, correct)
        self.unsettled = None

    def _recent(self, record: ReaperRecord | None) -> list[Count]:
        """Oldest first. A count that cannot be read may have been anything, so it fills an hour."""
        if record is None:
            return []
        if record.hourly is None:
            return [Count(math.ceil(self._now()), self._limit)]
        return sorted(each for each in record.hourly if each.by + HOUR > self._now())

    def _now(self) -> float:
        return self._clock.now().timestamp()


def _by_minute(counts: list[Count]) -> list[Count]:
    """Keeps the record short. Each minute's deletions count until an hour after the last of them."""
    real = sorted(each for each in counts if each.deletions)
    minutes = (list(group) for _, group in itertools.groupby(real, lambda each: each.by // 60))
    return [Count(minute[-1].by, sum(each.deletions for each in minute)) for minute in minutes]
