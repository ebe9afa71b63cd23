"""Getting each pod to leave: when to ask, when to wait, and what stands in the way."""

import time
from dataclasses import dataclass, field
from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.common.tasks import Backoff, Signal, Tasks, uninterrupted
from app.common.times import after
from app.drain import budgets, explain
from app.drain.context import DrainContext
from app.drain.models import Blocker
from app.drain.node.classify import given_up_at
from app.drain.node.pods import NodePods
from app.drain.node.replacements import Replacements
from app.drain.node.returning import Returns
from app.drain.surge.node_surges import NodeSurges
from app.kube.client import retry_delay

SYSTEM_CRITICAL = 2_000_000_000


@dataclass
class _Attempts:
    in_flight: bool = False
    accepted: bool = False
    refused_by_budget: bool = False
    retry_at: float = 0.0
    failure: Blocker | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(0.25, 5))


class EvictionScheduler:
    def __init__(
        self, context: DrainContext, residents: NodePods, surges: NodeSurges, tasks: Tasks, wake: Signal
    ) -> None:
        self._context = context
        self._residents = residents
        self._surges = surges
        self._returns = Returns(context.cluster)
        self._replacements = Replacements(context)
        self._tasks = tasks
        self._wake = wake
        self._attempts: dict[str, _Attempts] = {}
        self._pauses: list[float] = []

    @property
    def started(self) -> bool:
        return bool(self._attempts)

    def under_way(self, pod: Pod) -> bool:
        attempts = self._attempts.get(pod.uid)
        return bool(attempts and attempts.accepted)

    def advance(self, pods: list[Pod], now: datetime) -> tuple[list[Blocker], float | None]:
        """Send what may be sent. Return the blockers, and how long to wait if nothing changes."""
        self._pauses = []
        self._returns.note(pods)
        first = {pod.uid for pod in self.in_turn(pods)}
        blockers = [self._advance(pod, now, its_turn=pod.uid in first) for pod in pods]
        return [blocker for blocker in blockers if blocker], min(self._pauses, default=None)

    def in_turn(self, pods: list[Pod]) -> list[Pod]:
        first = min(map(self._rank, pods), default=0)
        return [pod for pod in pods if self._rank(pod) == first]

    def _rank(self, pod: Pod) -> int:
        """Other pods need the system-critical ones in order to stop cleanly, and all need us."""
        return 2 if pod.full_name == self._context.own_pod else int(pod.priority >= SYSTEM_CRITICAL)

    def _advance(self, pod: Pod, now: datetime, *, its_turn: bool) -> Blocker | None:
        attempts = self._attempts.get(pod.uid) or self._attempts.setdefault(pod.uid, _Attempts())
        # Evicting a pod that is already terminating can only shorten its grace.
        wanted = not attempts.accepted and (not pod.terminating or self._context.evictor.sets_grace)
        blocker = (
            (self._hold(pod, attempts, now) or self._ask(pod, attempts)) if wanted and its_turn else None
        )
        if pod.deleted_at is None:
            return blocker
        moments = (
            pod.deleted_at,
            after(pod.deleted_at, explain.KUBELET_SLACK),
            given_up_at(pod, self._context.request),
        )
        self._pauses += [(moment - now).total_seconds() for moment in moments if moment and moment >= now]
        return explain.not_stopping(pod, self._context.cluster.nodes.get("", pod.node), now)

    def _hold(self, pod: Pod, attempts: _Attempts, now: datetime) -> Blocker | None:
        if attempts.in_flight or pod.terminating:
            return None
        return self._returns.hold(pod) or self._surges.blocker(pod, now) or self._replacements.hold(pod, now)

    def _ask(self, pod: Pod, attempts: _Attempts) -> Blocker | None:
        covering = self._covering(pod)
        budget = covering[0] if covering else None
        blocker = attempts.failure
        if len(covering) > 1:
            blocker = explain.several_budgets(pod, covering)
        elif budget and budgets.is_free(pod, budget):
            budget = None
        elif budget and self._context.shared.budget_gate.closed(budget):
            blocker = explain.closed_budget(pod, budget)
        if attempts.in_flight:
            return blocker
        pause = attempts.retry_at - time.monotonic()
        if pause <= 0 and budget:
            pause = self._context.shared.budget_gate.enter(budget, pod, shut=len(covering) > 1)
        if pause > 0:
            self._pauses.append(pause)
        else:
            attempts.in_flight = True
            self._context.shared.outgoing.add(pod.uid)
            task = self._tasks.spawn(f"evict {pod.full_name}", self._send(pod, attempts, budget))
            # Not in the task's own `finally`, which never runs if it is cancelled before its first step.
            task.add_done_callback(lambda _: self._sent(pod, attempts, budget))
        return blocker

    def _covering(self, pod: Pod) -> list[Budget]:
        # Without a view of the budgets, just ask: the server enforces them either way.
        if self._context.evictor.bypasses_budgets or not self._context.cluster.budgets.fresh:
            return []
        return self._context.cluster.budgets_of(pod)

    async def _send(self, pod: Pod, attempts: _Attempts, budget: Budget | None) -> None:
        # The delay stands only if this attempt dies of something unforeseen.
        attempts.refused_by_budget, attempts.retry_at = False, time.monotonic() + 5
        # An eviction that landed after a surge was undone could take the last Ready pod.
        error = await uninterrupted(self._context.evictor.remove(pod), 3 if self._surges.own() else 0)
        attempts.accepted, attempts.failure, attempts.retry_at = error is None, None, 0
        if error is None:
            return
        attempts.refused_by_budget = explain.rejected_by_budget(error)
        if attempts.refused_by_budget and budget:
            return  # the budget_gate now waits for that budget to change
        attempts.retry_at = time.monotonic() + retry_delay(error, attempts.backoff)
        if explain.seems_gone(error):
            # This UID is probably gone. Asking again could spend the budget of its namesake.
            self._residents.doubt()
        else:
            attempts.failure = explain.failed_request(pod.node, pod.full_name, error)

    def _sent(self, pod: Pod, attempts: _Attempts, budget: Budget | None) -> None:
        shared = self._context.shared
        attempts.in_flight = False
        cached = self._context.cluster.pods.get(pod.namespace, pod.name)
        if not attempts.accepted or cached is None or cached.uid != pod.uid or cached.terminating:
            shared.outgoing.discard(pod.uid)
        if budget:
            shared.budget_gate.leave(
                budget, pod, charged=attempts.accepted, refused=attempts.refused_by_budget
            )
        self._wake()
