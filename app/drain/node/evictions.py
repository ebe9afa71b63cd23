"""Sending evictions: at once where possible, in turns at a budget, and with backoff after a failure."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.common.tasks import Backoff, Tasks, uninterrupted
from app.drain import budgets, explain
from app.drain.cluster import Cluster
from app.drain.forecast.operators import operator_of
from app.drain.models import Blocker, Drain
from app.drain.node.budget_gate import BudgetGate
from app.drain.node.classify import is_critical
from app.drain.node.pods import NodePods
from app.kube.client import KubeClient, retry_delay
from app.kube.errors import KubeError
from app.kube.resources import PODS
from app.operations.run import Run

ASK_OPERATOR_EVERY = 5.0  # as often as kubectl, which is what operators are written for
RESULTS = ("evicted", "deleted", "alreadyGone", "blocked", "denied", "throttled", "failed", "interrupted")
_RESULT_OF_REASON = {"DisruptionBudget": "blocked", "AdmissionWebhook": "denied", "Throttled": "throttled"}


class Evictor:
    """Sends one drain's evictions, or its deletions, and reports each."""

    def __init__(self, client: KubeClient, run: Run[Drain], *, delete: bool) -> None:
        self.deletes = delete
        self._client = client
        self._bulk_client = client.bulk()
        self._run = run
        grace = run.operation.request.grace_period_seconds
        self.options = {} if grace is None or grace < 0 else {"gracePeriodSeconds": grace}

    async def remove(
        self, pod: Pod, grace: int | None = None, *, at_deadline: bool = False
    ) -> KubeError | None:
        """Ask for this UID's removal. A pod's failure is data, so it is returned."""
        options = self.options if grace is None else {"gracePeriodSeconds": grace}
        deletes = self.deletes or at_deadline
        # Evictions that hang in a webhook can fill the bulk lane, and a deadline cannot wait for them.
        client = self._client if at_deadline else self._bulk_client
        result, message, path = "interrupted", None, PODS.path(pod.namespace, pod.name)
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}, **options},
        }
        try:
            if deletes:
                await client.delete(path, pod.uid, None, **options)
            else:
                await client.create(f"{path}/eviction", eviction)
            result = "deleted" if deletes else "evicted"
            return None
        except KubeError as error:
            reason = explain.failed_request(pod.node, pod.full_name, error).reason
            gone = explain.seems_gone(error)
            result, message = _RESULT_OF_REASON.get(reason, "alreadyGone" if gone else "failed"), str(error)
            return error
        finally:
            self._run.actor.report(
                "delete" if deletes else "evict",
                kind="Pod",
                namespace=pod.namespace,
                name=pod.name,
                uid=pod.uid,
                reason=self._run.operation.request.reason or f"draining {pod.node}",
                outcome=result,
                node=pod.node,
                message=message,
                **({"atDeadline": True, **options} if at_deadline else {}),
            )


@dataclass
class _Attempts:
    in_flight: bool = False
    accepted: bool = False
    refused_by_budget: bool = False
    sent_at: float = -math.inf
    retry_at: float = 0.0
    failure: Blocker | None = None
    backoff: Backoff = field(default_factory=lambda: Backoff(0.25, 5))


class EvictionScheduler(Tasks):
    """The evictions of one node's turn. Leaving its block cancels those that have no answer yet."""

    def __init__(
        self, evictor: Evictor, gate: BudgetGate, pods: NodePods, cluster: Cluster, clock: Clock, own_pod: str
    ) -> None:
        super().__init__()
        self.sets_grace = bool(evictor.options)
        self.evicted = gate.evicted
        self._evictor = evictor
        self._gate = gate
        self._pods = pods
        self._cluster = cluster
        self._clock = clock
        self._own_pod = own_pod
        self._attempts: defaultdict[str, _Attempts] = defaultdict(_Attempts)  # by pod UID
        self._tried_budgets: set[str] = set()
        self._pauses: list[float] = []

    def was_accepted(self, pod: Pod) -> bool:
        return self._attempts[pod.uid].accepted

    def was_asked(self, pod: Pod) -> bool:
        return self._attempts[pod.uid].sent_at > -math.inf

    def is_in_flight(self, pod: Pod) -> bool:
        return self._attempts[pod.uid].in_flight

    def longest_waiting_first(self, pods: list[Pod]) -> list[Pod]:
        """So that the probes of a closed budget reach each of its pods in turn."""
        return sorted(pods, key=lambda pod: self._attempts[pod.uid].sent_at)

    def take_pauses(self) -> list[float]:
        """The seconds until each eviction that `request` has put off may be asked for again."""
        pauses, self._pauses = self._pauses, []
        return pauses

    def first_in_line(self, pods: list[Pod]) -> list[Pod]:
        """Ordinary pods need the system-critical ones in order to stop cleanly, and all need this service."""
        ranks = [2 if pod.full_name == self._own_pod else is_critical(pod) for pod in pods]
        first = min(ranks, default=0)
        return [pod for pod, rank in zip(pods, ranks, strict=True) if rank == first]

    def request(self, pod: Pod, *, surged: bool = False) -> Blocker | None:
        """Send the eviction if its budget and its backoff allow that now. Return what is in its way."""
        attempts = self._attempts[pod.uid]
        if attempts.accepted:
            return None
        # Without a view of the budgets, just ask: the server enforces them either way.
        known = not self._evictor.deletes and self._cluster.budgets.fresh
        covering = self._cluster.budgets_of(pod) if known else []
        budget, closed = covering[0] if covering else None, None
        if len(covering) > 1:
            closed = explain.several_budgets(pod, covering)
        elif budget and budgets.is_free(pod, budget):
            budget = None
        elif budget and self._gate.is_closed(budget):
            closed = explain.closed_budget(pod, budget, self._miscounted(budget))
        if attempts.in_flight:
            return closed or attempts.failure
        pause = attempts.retry_at - self._clock.monotonic()
        if pause <= 0 and budget:
            probe = closed is not None and self._is_probe_due(pod, budget)
            pause = self._gate.enter(budget, pod, overlapping=len(covering) > 1, probe=probe)
        if pause > 0:
            self._pauses.append(pause)
        else:
            attempts.in_flight, attempts.sent_at = True, self._clock.monotonic()
            self._tried_budgets.update(each.uid for each in covering)
            if not closed:
                self.evicted.add(pod.uid)
            task = self.spawn(f"evict {pod.full_name}", self._send(pod, attempts, budget, surged))
            # Not in the task's own `finally`, which never runs if it is cancelled before its first step.
            task.add_done_callback(lambda _: self._after_sending(pod, attempts, budget))
        return closed or attempts.failure

    def _miscounted(self, budget: Budget) -> list[str]:
        """Pods that the budget takes for evicted: after an eviction that was cut off, or under an old pod's name."""
        pods = (self._cluster.pods.get(budget.namespace, name) for name in sorted(budget.disrupted))
        return [pod.name for pod in pods if pod and not pod.terminating and pod.uid not in self.evicted]

    def _is_probe_due(self, pod: Pod, budget: Budget) -> bool:
        """A refused eviction is what tells many an operator, or its webhook, to move the pod."""
        if budget.uid not in self._tried_budgets:
            return True
        waited = self._clock.monotonic() - self._attempts[pod.uid].sent_at
        return waited >= ASK_OPERATOR_EVERY and operator_of(pod, self._cluster) is not None

    async def _send(self, pod: Pod, attempts: _Attempts, budget: Budget | None, surged: bool) -> None:
        # This delay applies only if the attempt ends in an unexpected error.
        attempts.refused_by_budget, attempts.retry_at = False, self._clock.monotonic() + 5
        # An eviction that landed after a surge was undone could take the last Ready pod.
        error = await uninterrupted(self._evictor.remove(pod), 3 if surged else 0)
        attempts.accepted, attempts.failure, attempts.retry_at = error is None, None, 0
        if error is None:
            return
        attempts.refused_by_budget = explain.rejected_by_budget(error)
        if attempts.refused_by_budget and budget:
            return  # the gate waits for that budget to change
        attempts.retry_at = self._clock.monotonic() + retry_delay(error, attempts.backoff)
        if explain.seems_gone(error):
            self._pods.doubt()  # asking again could spend the budget of a new pod with the same name
        else:
            attempts.failure = explain.failed_request(pod.node, pod.full_name, error)

    def _after_sending(self, pod: Pod, attempts: _Attempts, budget: Budget | None) -> None:
        attempts.in_flight = False
        cached = self._cluster.pods.get(pod.namespace, pod.name)
        if not attempts.accepted or cached is None or cached.uid != pod.uid or cached.terminating:
            self.evicted.discard(pod.uid)
        else:
            self.evicted.add(pod.uid)
        if budget:
            self._gate.leave(budget, pod, charged=attempts.accepted, refused=attempts.refused_by_budget)
        self._pods.changed()
