"""Running a stored drain: which node's turn it is. `node/loop.py` has what happens in a turn."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import Callable
from itertools import chain
from typing import get_args

import structlog

from app.common.clock import Clock
from app.common.metrics import Metrics, Samples
from app.common.problems import ProblemError
from app.common.tasks import for_each, unless
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.cordon import set_taint
from app.drain.forecast.deadline import Deadline
from app.drain.holds import Holds
from app.drain.models import (
    Blocker,
    BlockerReason,
    Drain,
    DrainRequest,
    NodeBlocked,
    NodeProgress,
    NodesFailed,
    NodeTakenOver,
)
from app.drain.node.budget_gate import BudgetGate
from app.drain.node.deletions import DeadlineDeletions
from app.drain.node.evictions import RESULTS, EvictionScheduler, Evictor
from app.drain.node.loop import NodeDrain
from app.drain.node.pods import NodePods
from app.drain.report import NodeReport
from app.drain.rollback import AT_ONCE, Rollback, report_turn
from app.drain.surge.node_surges import NodeSurges
from app.drain.surge.scaling import Scaler
from app.drain.surge.shrinking import Shrinking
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
        self._running: dict[str, Drain] = {}  # working copies, which are ahead of the stored records
        self._blockers: dict[str, dict[str, list[Blocker]]] = {}  # by running drain, then by node
        self._rollbacks: dict[str, Rollback] = {}  # by drain; each remembers what its run has left to undo
        self._gate = BudgetGate(clock)
        cluster.budgets.follow(self._gate.on_budget_change)
        cluster.pods.follow(self._gate.on_pod_change)
        for result in RESULTS:
            metrics.evictions.labels(result)
        metrics.computed(
            "drain_blocked_pods", "Pods that hold up a running drain.", ["reason"], self._blocked_pods
        )

    def may_start(self, operation: Drain) -> bool:
        if self._read_only:
            return False  # it stays stored, and goes on when the service may write again
        return bool(operation.cancelled_by) or Holds(self._store).earlier_holder(operation.id) is None

    async def execute(self, run: Run[Drain]) -> None:
        drain, client, cluster, clock = run.operation, self._client, self._cluster, self._clock
        delete = drain.request.disable_eviction or await self._lacks_eviction(drain.request)
        evictor, scaler = Evictor(client, run, delete=delete), Scaler(client, cluster, run)
        shrinking = Shrinking(cluster)
        blockers: dict[str, list[Blocker]] = {}
        for blocker in drain.blockers:
            blockers.setdefault(blocker.node, []).append(blocker)

        def new_turn(node: NodeProgress) -> NodeDrain:
            report, pods = NodeReport(run, node, blockers, clock), NodePods(node.name, cluster.pods)
            evictions = EvictionScheduler(evictor, self._gate, pods, cluster, clock, self._own_pod)
            surges = NodeSurges(
                node.name, run, cluster, client, scaler, shrinking, self._is_surging, self._gate.evicted
            )
            deletions = DeadlineDeletions(run, evictor, pods, clock, evictions.was_asked)
            return NodeDrain(report, pods, evictions, deletions, surges, cluster, client, clock)

        rollback = self._rollbacks[drain.id] = self._new_rollback(run)
        self._running[drain.id], self._blockers[drain.id] = drain, blockers
        try:
            if len(drain.nodes) > 1:
                await self._taint(run, rollback.unanswered_taints)
            await _NodeTurns(run, rollback, new_turn, self._store, cluster).take_all()
        finally:
            del self._running[drain.id], self._blockers[drain.id]

    async def tidy(self, run: Run[Drain], ending: State) -> None:
        rollback = self._rollbacks.pop(run.operation.id, None)
        if rollback is None or rollback.run is not run:
            rollback = self._new_rollback(run)
        await rollback.finish(ending)

    def _new_rollback(self, run: Run[Drain]) -> Rollback:
        def taken_over() -> dict[str, str]:
            return self._store.unfinished.get(run.operation.id, run.operation).taken_over

        return Rollback(run, self._client, self._cluster, self._clock, taken_over)

    async def _lacks_eviction(self, request: DrainRequest) -> bool:
        try:
            async with self._clock.timeout(_part_of(request, _DISCOVERY_PATIENCE)):
                return await self._discovery.lacks_eviction()
        except TimeoutError:
            return False

    async def _taint(self, run: Run[Drain], unanswered: set[str]) -> None:
        """Without the taint a pod may move twice, which is no reason to fail the drain."""
        drain = run.operation

        async def taint(node: NodeProgress) -> None:
            guess = self._cluster.nodes.get("", node.name)
            unanswered.add(node.name)
            await until_done(
                lambda: set_taint(self._client, node.name, drain.id, present=True, guess=guess), report
            )
            unanswered.discard(node.name)

        def report(error: KubeError) -> None:
            log.info("could not taint a node", why=str(error))

        try:
            async with self._clock.timeout(_part_of(drain.request, _TAINT_PATIENCE)):
                await for_each(_unfinished(drain), taint, at_once=AT_ONCE)
        except TimeoutError:
            run.warn("Not every node could be tainted first, so some pods may move twice.")

    def _is_surging(self, deployment_uid: str) -> bool:
        """One surge of a Deployment at a time, so that each starts from, and restores, the owner's count."""
        drains = (self._store.unfinished | self._running).values()
        return any(surge.uid == deployment_uid for drain in drains for surge in drain.surges)

    def _blocked_pods(self) -> Samples:
        blockers = (each for by_node in self._blockers.values() for each in chain(*by_node.values()))
        counts = Counter(blocker.reason for blocker in blockers if blocker.pod)
        return [([reason], counts[reason]) for reason in get_args(BlockerReason)]


class _NodeTurns:
    """Gives each node of one drain a turn, and a blocked node a second one after the others."""

    def __init__(
        self,
        run: Run[Drain],
        rollback: Rollback,
        new_turn: Callable[[NodeProgress], NodeDrain],
        store: OperationStore[Drain],
        cluster: Cluster,
    ) -> None:
        self._run = run
        self._store = store
        self._cluster = cluster
        self._deadline = Deadline.of(run.operation.request, run.operation.started_at or store.clock.now())
        self._nodes = run.operation.nodes
        self._rollback = rollback
        self._new_turn = new_turn
        self._at_once = min(run.operation.request.max_parallel_nodes, len(self._nodes))
        self._slots = asyncio.Semaphore(len(self._nodes) if self._deadline else self._at_once)
        self._queue: deque[NodeProgress] = deque()
        self._in_first_turn: set[str] = set()  # only these may be set aside
        self._first_error: ProblemError | None = None
        self._old_surges: dict[str, asyncio.Event] = {}  # by node; set when they have ended

    async def take_all(self) -> None:
        nodes, waiting = self._nodes, _unfinished(self._run.operation)
        # The last leader may have ended a turn and not its surges, behind which other pods would wait for ever.
        # They end beside the other nodes' turns, whose time is running.
        surged = {surge.node for surge in self._run.operation.surges}
        self._old_surges = {
            n.name: asyncio.Event() for n in nodes if n.state != "running" and n.name in surged
        }
        await for_each([self._end_old_surges, self._take_turns], lambda part: part(), at_once=2)
        # `succeeded` speaks for every node at that moment, and some were confirmed a while ago.
        if (len(nodes) > 1 or not waiting) and all(node.state == "succeeded" for node in nodes):
            await self._rollback.remove_taints()  # first, so that nothing slow comes after the confirmation
            await self._confirm_together()
        if len(nodes) == 1 and self._first_error:
            raise self._first_error
        if failed := [node.name for node in nodes if node.state == "failed"]:
            raise NodesFailed(failed, self._first_error)

    async def _end_old_surges(self) -> None:
        async def end(name: str) -> None:
            await self._rollback.end_surges(name)
            self._old_surges[name].set()

        await for_each(self._old_surges, end, at_once=min(AT_ONCE, len(self._old_surges)))

    async def _take_turns(self) -> None:
        nodes, waiting = self._nodes, _unfinished(self._run.operation)
        for node in nodes[: self._at_once]:
            if not _is_set_aside(node):  # the drain's start is stored already, so no restart moves this
                node.started_at = node.started_at or self._run.operation.started_at
        self._queue += sorted(waiting, key=lambda node: (node.state != "running", _is_set_aside(node)))
        # After a restart, a running node may be in its second turn if every other has had its first.
        first_round = any(node.state == "queued" and not node.error for node in waiting)
        self._in_first_turn = {node.name for node in waiting if first_round and not _is_set_aside(node)}
        if self._deadline:
            await self._take_in_time(self._deadline)
        else:
            await for_each(range(self._at_once), lambda _: self._work_through_queue(), at_once=self._at_once)

    async def _work_through_queue(self) -> None:
        while self._queue:
            node = self._queue.popleft()
            await self._take(node)
            self._in_first_turn.discard(node.name)
            if _is_set_aside(node):
                self._queue.append(node)

    async def _take_in_time(self, deadline: Deadline) -> None:
        """One turn for each node. It begins without a free place if waiting for one would cost the deadline."""
        places, clock = asyncio.Semaphore(self._at_once), self._store.clock
        nodes, self._queue = self._queue, deque()  # with nobody in the queue, no node is set aside

        async def take(node: NodeProgress) -> None:
            latest = deadline.latest_turn(self._cluster.pods.indexed("node", node.name))
            async with contextlib.AsyncExitStack() as stack:
                with contextlib.suppress(TimeoutError):
                    async with clock.timeout(clock.seconds_until(latest)):
                        await stack.enter_async_context(places)
                await self._take(node)

        await for_each(nodes, take, at_once=len(nodes))

    async def _drain_unless_taken_over(self, node: NodeProgress, others_wait: Callable[[], bool]) -> None:
        def taker() -> str | None:
            return self._rollback.taken_over().get(node.name)

        turn = self._new_turn(node)
        if not taker():
            await unless(self._store.documents.until(taker), turn.drain(self._slots, others_wait))
        if other := taker():
            turn.abandon()
            error = NodeTakenOver(node.name, other)
            self._run.warn(error.problem.detail)
            if node.state != "succeeded":
                raise error

    async def _take(self, node: NodeProgress) -> None:
        def others_wait() -> bool:
            return bool(self._queue) and node.name in self._in_first_turn

        if ended := self._old_surges.get(node.name):
            await ended.wait()
        try:
            await self._drain_unless_taken_over(node, others_wait)
        except ProblemError as error:
            node.error = error.problem.type
            if isinstance(error, NodeBlocked) and error.set_aside:
                node.state, node.started_at = "queued", None  # its second turn has a new timeout
            else:
                self._first_error = self._first_error or error
                node.state, node.volumes = "failed", []
                self._run.operation.note_end_of_turn(node, self._store.clock.now())
                report_turn(self._run, node, "failed", error.problem.detail)
        await self._rollback.end_surges(node.name)
        self._run.changed()

    async def _confirm_together(self) -> None:
        """While one node is emptied again, the others may change. So a whole round must find no work."""
        nodes = self._nodes
        for _ in range(_CONFIRMATION_ROUNDS):
            starts = {node.name: node.started_at for node in nodes}
            await for_each(nodes, self._take, at_once=AT_ONCE)
            reopened = [node for node in nodes if node.started_at != starts[node.name]]
            if not reopened or len(nodes) == 1 or any(node.state == "failed" for node in nodes):
                return
        self._first_error = NodeBlocked(explain.never_stays_drained(reopened[0].name))
        for node in reopened:
            node.state, node.error = "failed", self._first_error.problem.type


def _unfinished(drain: Drain) -> list[NodeProgress]:
    return [node for node in drain.nodes if node.state in ("queued", "running")]


def _is_set_aside(node: NodeProgress) -> bool:
    return node.state == "queued" and node.error is not None


def _part_of(request: DrainRequest, most: float) -> float:
    """The first node's clock is already running, so a preparation gets only a part of its time."""
    return min(most, request.deadline / 10 if request.deadline else request.timeout / 3 or most)
