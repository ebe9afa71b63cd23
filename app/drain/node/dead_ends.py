"""Telling a wait from a dead end, and when a node has been at one for long enough."""

import math
from collections.abc import Container

from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.drain.cluster import Cluster
from app.drain.forecast.operators import allow_for_operator
from app.drain.forecast.simulation import Forecast
from app.drain.models import Blocker, Drain, NodeBlocked, NodeProgress
from app.operations.run import Run

REVIEW_EVERY = 1.0  # from the cache; status is not stored more often than this anyway
_SETTLES_WITHIN = 5.0  # controllers pass through states that look hopeless for a moment
_SLOW_TO_SETTLE = {"Finalizer": 60.0, "Forbidden": 60.0}


class DeadEndDetector:
    """Lasts for one turn of one node."""

    def __init__(self, run: Run[Drain], node: NodeProgress, cluster: Cluster, clock: Clock) -> None:
        self._run = run
        self._request = run.operation.request
        self._node = node
        self._cluster = cluster
        self._clock = clock
        self._dead_ends: dict[str | None, Blocker] = {}  # by pod name
        self._reviewed_at = -math.inf
        self._unread: set[str] = set()  # namespaces that the last review had to leave out
        self._began = clock.monotonic()
        self._done, self._progressed_at = node.progress.done, node.started_at or clock.now()

    def refine(self, blockers: list[Blocker], leaving: list[Pod], surging: Container[str]) -> list[Blocker]:
        """Say which of the waits will never end."""
        if self._node.progress.done > self._done:
            self._done, self._progressed_at = self._node.progress.done, self._clock.now()
        if blind_spot := self._cluster.cache.blind_spot:
            self._run.warn(blind_spot)
        elif self._cluster.budgets.fresh:
            self._review(blockers, [pod for pod in leaving if not pod.unreadable], surging)
        by_pod = {blocker.pod: blocker for blocker in blockers}
        return [self._refined(by_pod[pod.full_name], pod) for pod in leaving if pod.full_name in by_pod]

    def _review(self, blockers: list[Blocker], leaving: list[Pod], surging: Container[str]) -> None:
        def forecast(pods: list[Pod], draining: set[str]) -> Forecast:
            return Forecast(self._request, pods, self._cluster, draining, self._clock.now(), surging)

        unread_before, self._unread = self._unread, set(self._cluster.cache.unread)
        leaving = [pod for pod in leaving if pod.namespace not in self._unread]
        new = [pod for pod in leaving if pod.namespace in unread_before]
        if self._reviewed_at == -math.inf:
            self._reviewed_at, new = self._began - REVIEW_EVERY, leaving
        if new:
            for warning in forecast(new, {node.name for node in self._run.operation.nodes}).warnings:
                self._run.warn(warning)
        due = self._clock.monotonic() - self._reviewed_at >= REVIEW_EVERY * 0.9
        if due and any(blocker.reason == "DisruptionBudget" for blocker in blockers):
            self._reviewed_at = self._clock.monotonic()
            # Until its turn, another node of this drain can still take a replacement.
            foreseen = forecast(leaving, {self._node.name}).blockers.values()
            # A pod's budget looks hopeless until the replacement that the pod waits for has been created.
            not_yet = {each.pod for each in blockers if each.reason == "ReplacementNotReady"}
            self._dead_ends = {e.pod: e for e in foreseen if not e.waiting_helps and e.pod not in not_yet}

    def _refined(self, blocker: Blocker, pod: Pod) -> Blocker:
        if blocker.reason == "DisruptionBudget":
            blocker = self._dead_ends.get(blocker.pod, blocker)
        if self._request.skip_wait_for_delete_timeout and pod.terminating:
            message = "Nothing confirms that this pod stopped. The wait ends after skipWaitForDeleteTimeout."
            return blocker.model_copy(update={"waiting_helps": True, "message": message})
        return allow_for_operator(
            blocker, pod, self._cluster, -self._clock.seconds_until(self._progressed_at)
        )

    def raise_if_stuck(self, pods: list[Pod], blockers: list[Blocker], *, others_wait: bool) -> None:
        """End the turn if all these pods, or the whole node, have been at a dead end for long enough.

        That takes seconds if it lets another node have a turn. Otherwise only `giveUpAfter` ends it, since
        an autoscaler or a person may still help before the timeout.
        """
        give_up_after = self._request.give_up_after or math.inf
        # A dead end from an earlier turn counts only once this turn has tried its evictions.
        if self._clock.monotonic() - self._began < min(give_up_after, 2 * REVIEW_EVERY):
            return

        def has_lasted(blocker: Blocker) -> bool:
            settled = _SLOW_TO_SETTLE.get(blocker.reason, _SETTLES_WITHIN) if others_wait else math.inf
            return -self._clock.seconds_until(blocker.since) >= min(settled, give_up_after)

        stuck = {each.pod: each for each in blockers if not each.waiting_helps and has_lasted(each)}
        if stuck and all(pod.full_name in stuck for pod in pods):
            raise NodeBlocked(next(iter(stuck.values())), set_aside=others_wait)
