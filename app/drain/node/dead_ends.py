"""Telling a wait from a dead end, and when a node has been at one for long enough."""

import math
from collections.abc import Container

from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.drain.cluster import Cluster
from app.drain.forecast.simulation import Forecast
from app.drain.models import Blocker, Drain, NodeBlocked
from app.operations.run import Run

REVIEW_EVERY = 1.0  # from the cache; status is not stored more often than this anyway
_SETTLES_WITHIN = 5.0  # controllers pass through states that look hopeless for a moment
_SLOW_TO_SETTLE = {"Finalizer": 60.0, "Forbidden": 60.0}


class DeadEndDetector:
    def __init__(self, run: Run[Drain], cluster: Cluster, clock: Clock) -> None:
        self._run = run
        self._request = run.operation.request
        self._cluster = cluster
        self._clock = clock
        self._dead_ends: dict[str | None, Blocker] = {}  # by pod name
        self._reviewed_at = -math.inf

    def refine(self, blockers: list[Blocker], leaving: list[Pod], surging: Container[str]) -> list[Blocker]:
        """Say which of the waits will never end, and pass on the forecast's warnings once."""
        first = self._reviewed_at == -math.inf
        waits = any(blocker.reason == "DisruptionBudget" for blocker in blockers)
        due = first or (waits and self._clock.monotonic() - self._reviewed_at >= REVIEW_EVERY * 0.9)
        if due and self._cluster.budgets.fresh:
            self._reviewed_at = self._clock.monotonic()
            # Until its turn, another node of this drain can still take a replacement.
            draining = {node.name for node in self._run.operation.nodes} if first else {leaving[0].node}
            forecast = Forecast(self._request, leaving, self._cluster, draining, self._clock.now(), surging)
            self._dead_ends = {
                each.pod: each for each in forecast.blockers.values() if not each.waiting_helps
            }
            for warning in forecast.warnings if first else ():
                self._run.warn(warning)
        return list(map(self._refined, blockers))

    def _refined(self, blocker: Blocker) -> Blocker:
        if blocker.reason == "DisruptionBudget":
            return self._dead_ends.get(blocker.pod, blocker)
        if blocker.reason in ("NodeUnreachable", "Finalizer") and self._request.skip_wait_for_delete_timeout:
            message = "Nothing confirms that this pod stopped. The wait ends after skipWaitForDeleteTimeout."
            return blocker.model_copy(update={"waiting_helps": True, "message": message})
        return blocker

    def raise_if_stuck(self, pods: list[Pod], blockers: list[Blocker]) -> None:
        """End the turn if every pod has been at a dead end for a while, or the whole node has."""
        stuck = {blocker.pod: blocker for blocker in blockers if self._has_lasted(blocker)}
        if stuck and all(pod.full_name in stuck for pod in pods):
            raise NodeBlocked(next(iter(stuck.values())))

    def _has_lasted(self, blocker: Blocker) -> bool:
        # A node that is drained alone holds up no other, so it waits for a person until its timeout.
        if blocker.waiting_helps or len(self._run.operation.nodes) == 1:
            return False
        limit = _SLOW_TO_SETTLE.get(blocker.reason, _SETTLES_WITHIN)
        return -self._clock.seconds_until(blocker.since) >= limit
