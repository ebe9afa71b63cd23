"""A running node's use of the forecast: telling a wait from a dead end."""

import time
from collections.abc import Container
from datetime import datetime

from app.cache.records.pods import Pod
from app.common.times import after
from app.drain.context import DrainContext
from app.drain.forecast.simulation import Forecast
from app.drain.models import Blocker

REVIEW_EVERY = 1.0  # from the cache; status is not stored more often than this anyway
_SETTLES_WITHIN = 5.0  # controllers pass through states that look hopeless for a moment
SLOW_TO_SETTLE = {"Finalizer": 60.0, "Forbidden": 60.0}


class DeadEndDetector:
    def __init__(self, context: DrainContext) -> None:
        self._context = context
        self._dead_ends: dict[str | None, Blocker] = {}
        self._reviewed_at: float | None = None

    def refine(
        self, blockers: list[Blocker], leaving: list[Pod], surging: Container[str], now: datetime
    ) -> list[Blocker]:
        """Say which of the waits for a budget will never end, and pass on the forecast's warnings once."""
        context, first = self._context, self._reviewed_at is None
        waits = any(blocker.reason == "DisruptionBudget" for blocker in blockers)
        due = first or (waits and time.monotonic() - (self._reviewed_at or 0) >= REVIEW_EVERY * 0.9)
        if due and context.cluster.budgets.fresh:
            self._reviewed_at = time.monotonic()
            # Until its turn, another node of this drain can still take a replacement.
            draining = context.node_names if first else {pod.node for pod in leaving}
            forecast = Forecast(context.request, leaving, context.cluster, draining, now, surging)
            self._dead_ends = {
                each.pod: each for each in forecast.blockers.values() if not each.waiting_helps
            }
            for warning in forecast.warnings if first else ():
                context.run.warn(warning)
        return [
            self._dead_ends.get(blocker.pod, blocker) if blocker.reason == "DisruptionBudget" else blocker
            for blocker in blockers
        ]


def is_beyond_help(blockers: list[Blocker], leaving: list[Pod], now: datetime) -> bool:
    """Whether every pod that is left has been at a dead end for a while."""
    stuck = {
        blocker.pod
        for blocker in blockers
        if not blocker.waiting_helps
        and now >= after(blocker.since, SLOW_TO_SETTLE.get(blocker.reason, _SETTLES_WITHIN))
    }
    return all(pod.full_name in stuck for pod in leaving)
