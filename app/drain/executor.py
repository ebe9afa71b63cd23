"""Running a stored drain, node by node, and putting nodes back when it does not succeed."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import get_args

import structlog

from app.common.clock import Clock
from app.common.durations import format_duration
from app.common.metrics import Metrics, Samples
from app.common.problems import ProblemError
from app.common.tasks import for_each
from app.common.times import after, seconds_until, utcnow
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.context import DrainContext
from app.drain.cordon import set_taint
from app.drain.holds import earlier_holder
from app.drain.models import BlockerReason, Drain, NodeBlocked, NodeGone, NodeProgress, NodesFailed, TimedOut
from app.drain.node import evict
from app.drain.node.loop import NodeDrain
from app.drain.report import Report
from app.drain.rollback import AT_ONCE, Rollback, report_turn
from app.drain.shared import Shared
from app.drain.surge.scaling import Scaler
from app.kube.client import KubeClient, until_done
from app.kube.discovery import Discovery
from app.kube.errors import KubeError
from app.operations.models import State
from app.operations.run import Run
from app.operations.store import OperationStore
from app.settings import Settings

log = structlog.get_logger()

_TAINT_PATIENCE = 30.0
_DISCOVERY_PATIENCE = 5.0
_CONFIRMATION_ROUNDS = 4


class DrainExecutor:
    def __init__(
        self,
        store: OperationStore[Drain],
        cluster: Cluster,
        client: KubeClient,
        discovery: Discovery,
        metrics: Metrics,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._store = store
        self._cluster = cluster
        self._client = client
        self._clock = clock
        self._discovery = discovery
        self._own_pod = f"{settings.namespace}/{settings.pod_name}"
        self._read_only = settings.read_only
        self._reports: set[Report] = set()
        self._rollbacks: dict[str, Rollback] = {}  # by drain; each remembers what its run has left to undo
        self._shared = Shared(store, cluster)
        for result in evict.RESULTS:
            metrics.evictions.labels(result)
        metrics.computed(
            "drain_blocked_pods", "Pods that hold up a running drain.", ["reason"], self._blocked_pods
        )

    def may_start(self, operation: Drain) -> bool:
        if self._read_only:
            return False  # it stays stored, and goes on when the service may write again
        return bool(operation.cancelled_by) or earlier_holder(self._store, operation.id) is None

    async def execute(self, run: Run[Drain]) -> None:
        drain, actor = run.operation, run.actor
        delete = drain.request.disable_eviction or await self._lacks_eviction(drain.request.timeout)
        evictor = evict.Evictor(self._client.bulk(), drain.request, actor, delete=delete)
        rollback = self._rollbacks[drain.id] = Rollback(run, self._client, self._cluster, self._clock)
        context = DrainContext(
            run,
            Report(run),
            actor,
            self._client,
            self._cluster,
            evictor,
            Scaler(self._client, self._cluster, actor),
            rollback,
            self._shared,
            self._own_pod,
            frozenset(node.name for node in drain.nodes),
        )
        self._shared.running[drain.id] = drain
        self._reports.add(context.report)
        try:
            errors = await self._drain_all(context)
        finally:
            self._reports.discard(context.report)
            del self._shared.running[drain.id]
        if len(drain.nodes) == 1 and errors:
            raise errors[0]
        if failed := [node.name for node in drain.nodes if node.state == "failed"]:
            raise NodesFailed(failed, errors[0] if errors else None)

    async def _lacks_eviction(self, timeout: float) -> bool:
        try:
            async with asyncio.timeout(_part_of(timeout, _DISCOVERY_PATIENCE)):
                return await self._discovery.lacks_eviction()
        except TimeoutError:
            return False

    async def _drain_all(self, context: DrainContext) -> list[ProblemError]:
        drain = context.run.operation
        errors: list[ProblemError] = []
        at_once = min(drain.request.max_parallel_nodes, len(drain.nodes))
        turns = asyncio.Semaphore(at_once)
        rollback = context.rollback

        async def attempt(node: NodeProgress, *, last_chance: bool = True) -> None:
            try:
                await self._drain_node(context, node, turns)
            except ProblemError as error:
                node.error = error.problem.type
                if isinstance(error, NodeBlocked) and not last_chance:
                    node.state, node.started_at = "queued", None  # the others' turns are not on its clock
                else:
                    errors.append(error)
                    node.state, node.volumes = "failed", []
                    report_turn(context.run, node, "failed", error.problem.detail)
            await rollback.end_surges(node.name)
            context.run.changed()

        for node in drain.nodes[:at_once]:
            if not _is_set_aside(node):  # the drain's start is stored already, so no restart moves this
                node.started_at = node.started_at or drain.started_at
        waiting = [node for node in drain.nodes if node.state in ("queued", "running")]
        if len(drain.nodes) > 1:
            await self._taint(context, waiting)
        first_round = [node for node in waiting if not _is_set_aside(node)]
        first_round.sort(key=lambda node: node.state != "running")
        await for_each(first_round, lambda node: attempt(node, last_chance=False), at_once=at_once)
        # Someone may have helped meanwhile.
        await for_each(list(filter(_is_set_aside, waiting)), attempt, at_once=at_once)
        # `succeeded` speaks for every node at that moment, and some were confirmed a while ago.
        if (len(drain.nodes) > 1 or not waiting) and all(node.state == "succeeded" for node in drain.nodes):
            await rollback.remove_taints()  # first, so that nothing slow comes after the confirmation
            await self._confirm_together(drain, attempt)
        return errors

    async def _confirm_together(
        self, drain: Drain, attempt: Callable[[NodeProgress], Awaitable[None]]
    ) -> None:
        """While one node is emptied again, the others' confirmations grow old. So a whole round must be clean."""
        for _ in range(_CONFIRMATION_ROUNDS):
            starts = [node.started_at for node in drain.nodes]
            await for_each(drain.nodes, attempt, at_once=AT_ONCE)
            reopened = [
                node for node, start in zip(drain.nodes, starts, strict=True) if node.started_at != start
            ]
            if not reopened or len(drain.nodes) == 1 or any(node.state == "failed" for node in drain.nodes):
                return
        error = NodeBlocked(reopened[0].name, explain.never_stays_drained(reopened[0].name))
        for node in reopened:
            node.state, node.error = "failed", error.problem.type
        raise NodesFailed([node.name for node in reopened], error)

    async def _taint(self, context: DrainContext, nodes: list[NodeProgress]) -> None:
        """Without the taint a pod may move twice, which is no reason to fail the drain."""

        async def taint(node: NodeProgress) -> None:
            drain_id, guess = context.run.operation.id, self._cluster.nodes.get("", node.name)
            unanswered = context.rollback.unanswered_taints
            unanswered.add(node.name)
            await until_done(
                lambda: set_taint(self._client, node.name, drain_id, present=True, guess=guess), report
            )
            unanswered.discard(node.name)

        def report(error: KubeError) -> None:
            log.info("could not taint a node", why=str(error))

        try:
            async with asyncio.timeout(_part_of(context.request.timeout, _TAINT_PATIENCE)):
                await for_each(nodes, taint, at_once=AT_ONCE)
        except TimeoutError:
            context.run.warn("Not every node could be tainted first, so some pods may move twice.")

    async def _drain_node(self, context: DrainContext, node: NodeProgress, turns: asyncio.Semaphore) -> None:
        timeout = context.request.timeout
        again = node.state == "succeeded"
        began = utcnow() if again else node.started_at or utcnow()
        left = seconds_until(after(began, timeout)) if timeout else None
        if not again:
            node.state, node.started_at, node.error = "running", began, None
            context.run.changed()
            report_turn(context.run, node, "started", "draining.")
        try:
            if left is not None and left <= 0:
                raise TimeoutError
            async with asyncio.timeout(left):
                await NodeDrain(context, node, turns).empty()
        except NodeGone as gone:
            context.report.set_blockers(node.name, [])
            if gone.replaced or not again:
                raise
            # Autoscalers remove empty nodes, and need not wait for the rest of the drain.
            context.run.warn(f"{node.name} was deleted after it was drained.")
        except TimeoutError:
            reasons = sorted({blocker.reason for blocker in context.report.blockers(node.name)})
            raise TimedOut(
                f"After {format_duration(timeout)}, {node.name} still had "
                f"{node.progress.total - node.progress.done} of {node.progress.total} pods"
                + (f", held up by: {', '.join(reasons)}." if reasons else ".")
            ) from None
        node.state, node.volumes = "succeeded", []
        if not again:
            report_turn(context.run, node, "succeeded", "the node is drained.")

    async def tidy(self, run: Run[Drain], ending: State) -> None:
        rollback = self._rollbacks.pop(run.operation.id, None)
        await (
            rollback
            if rollback and rollback.run is run
            else Rollback(run, self._client, self._cluster, self._clock)
        ).finish(ending)

    def _blocked_pods(self) -> Samples:
        counts = sum((report.blocked_pods() for report in self._reports), Counter[str]())
        return [([reason], counts[reason]) for reason in get_args(BlockerReason)]


def _is_set_aside(node: NodeProgress) -> bool:
    return node.state == "queued" and node.error is not None


def _part_of(timeout: float, most: float) -> float:
    """The first node's clock is already running, so a preparation gets only a part of its time."""
    return min(most, timeout / 3 or most)
