"""Finding every dead end that a plan of one node would show, without planning every node.

Most pods cannot be at one, and are passed over in groups. The others are forecast one budget at a time, and
the result serves every node that has the same pods of that budget. Only where the pods of a node may compete
for the last room is the whole node forecast.
"""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Hashable
from datetime import datetime

from app.cache.records.budgets import Budget
from app.cache.records.pods import Pod
from app.common.tasks import in_slices
from app.drain import explain
from app.drain.blockers.models import Finding
from app.drain.cluster import Cluster
from app.drain.forecast.operators import allow_for_operator
from app.drain.forecast.simulation import Forecast
from app.drain.health import is_starting
from app.drain.models import Blocker, DrainOptions
from app.drain.node.classify import MIRROR, UNREADABLE, classify
from app.drain.scheduler import NodeUsage, OpenNodes, SchedulerModel
from app.kube.client import KubeClient

_PLAIN = DrainOptions().for_node("any")
# Allowing a refused pod would only reveal its budget, so the report shows both at once.
_FORCED = _PLAIN.model_copy(update={"force": True, "delete_empty_dir_data": True})
_TURN = 0.005  # seconds of work between the event loop's other duties

DeadEnds = list[tuple[Pod, Blocker]]


class _Uncontested(SchedulerModel):
    """Places each pod as if it were the only one, and notes which it was asked about."""

    def __init__(self, open_nodes: OpenNodes) -> None:
        super().__init__((), NodeUsage(), ())
        self.placed: list[Pod] = []
        self._nodes_for = open_nodes

    def place(self, pod: Pod, *, same_volumes: bool = True) -> bool:
        self.placed.append(pod)
        return next(self._nodes_for(pod), None) is not None

    def has_open_node(self, pod: Pod, terms: object = ()) -> bool:
        return True


class Survey:
    """Use it once. It reads the cache as that changes, so it shows no single moment."""

    def __init__(self, cluster: Cluster, client: KubeClient, now: datetime) -> None:
        self._cluster = cluster
        self._client = client
        self._now = now
        self._nodes = {node.name: node for node in cluster.nodes}
        self._unreachable = {name for name, node in self._nodes.items() if node.readiness == "Unknown"}
        self._open_nodes = OpenNodes(list(self._nodes.values()), cluster.usage)
        self._daemon_set_reads: dict[tuple[str, str], tuple[float, bool]] = {}
        self._findings: dict[tuple[str, str], Finding] = {}
        self._dead_ends: defaultdict[str, DeadEnds] = defaultdict(list)  # by node
        self._placed: defaultdict[str, list[Pod]] = defaultdict(list)  # by node, what its forecasts placed
        self._with_pending_pod: set[tuple[str, str]] = set()  # namespace and node
        self._whole_nodes: set[str] = set()
        self._turn_ends = 0.0

    async def run(self, tenant: str | None = None) -> list[Finding]:
        for namespace in [tenant] if tenant else list(self._cluster.pods.table.namespaces()):
            await self._look_at_namespace(namespace)
        for node, placed in self._placed.items():
            await self._take_turns()
            # A survey of one tenant does not know what the others' budgets need placed.
            if placed and (tenant or not self._is_room_certain(node)):
                self._whole_nodes.add(node)
        for node in self._whole_nodes:
            self._dead_ends[node] = await self._forecast_node(node)
        for dead_ends in self._dead_ends.values():
            await self._take_turns()
            for pod, blocker in dead_ends:
                if tenant in (None, pod.namespace):
                    self._add([pod], blocker)
        return list(self._findings.values())

    async def _look_at_namespace(self, namespace: str) -> None:
        # Of the two requests' decisions, these fields are all that `classify` reads.
        alike: defaultdict[Hashable, list[Pod]] = defaultdict(list)
        async for pods in in_slices(self._cluster.pods.in_namespace(namespace), 2000):
            for pod in pods:
                if pod.node in self._nodes:
                    mirror = MIRROR in pod.annotations
                    alike[pod.controller, pod.phase, pod.has_empty_dir, mirror, pod.unreadable].append(pod)
        missing = await self._missing_daemon_sets([pods[0] for pods in alike.values()])
        by_budget: dict[str, tuple[Budget, defaultdict[str, list[Pod]]]] = {}
        for pods in alike.values():
            await self._take_turns()
            if self._must_leave(pods, missing):
                await self._sort_out(pods, by_budget)
        for budget, by_node in by_budget.values():
            await self._look_at_budget(budget, by_node)

    def _must_leave(self, alike: list[Pod], missing: set[tuple[str, str]]) -> bool:
        """This also reports those that a plain drain refuses, or cannot read."""
        first = alike[0]
        decision = classify(first, _PLAIN, missing, self._now)
        if decision.refusals:
            for blocker in decision.blockers(first):
                for pods in [alike] if first.controller else ([pod] for pod in alike):
                    self._add(pods, blocker)
            decision = classify(first, _FORCED, missing, self._now)
        for pod in alike if decision.reasons == UNREADABLE else ():
            self._add([pod], explain.unreadable(pod))
        return decision.action == "evict"

    async def _sort_out(
        self, alike: list[Pod], by_budget: dict[str, tuple[Budget, defaultdict[str, list[Pod]]]]
    ) -> None:
        """Judge the pods that can be judged alone, and file the others under their budget and node."""
        labels, covering = None, []
        for number, pod in enumerate(alike, 1):
            if pod.labels is not labels and pod.labels != labels and not pod.deleted_at:
                labels, covering = pod.labels, self._cluster.budgets_of(pod)
            if pod.node in self._unreachable:
                self._whole_nodes.add(pod.node)
            elif pod.deleted_at or len(covering) > 1:
                self._dead_ends[pod.node] += self._forecast([pod], _Uncontested(self._open_nodes))
            elif pod.phase == "Pending":
                self._with_pending_pod.add((pod.namespace, pod.node))
            elif covering:
                if covering[0].uid not in by_budget:
                    by_budget[covering[0].uid] = covering[0], defaultdict(list)
                by_budget[covering[0].uid][1][pod.node].append(pod)
            if not number % 50:
                await self._take_turns()

    async def _look_at_budget(self, budget: Budget, by_node: dict[str, list[Pod]]) -> None:
        known: dict[
            Hashable, tuple[dict[int, Blocker], list[Pod]]
        ] = {}  # dead ends by position, and placements
        allowed = budget.allowed if budget.observed else 0
        for node, pods in by_node.items():
            if len(pods) <= allowed or node in self._whole_nodes:
                continue
            if (budget.namespace, node) in self._with_pending_pod:  # the budget may be counting on that pod
                self._whole_nodes.add(node)
                continue
            await self._take_turns()
            pods.sort(key=lambda pod: pod.name)
            shape = tuple(self._shape(pod, budget) for pod in pods)
            if shape not in known:
                scheduler = _Uncontested(self._open_nodes)
                found = {pod.uid: blocker for pod, blocker in self._forecast(pods, scheduler)}
                by_position = {place: found[pod.uid] for place, pod in enumerate(pods) if pod.uid in found}
                known[shape] = by_position, scheduler.placed
            dead_ends, placed = known[shape]
            self._dead_ends[node] += [(pods[place], blocker) for place, blocker in dead_ends.items()]
            self._placed[node] += placed

    def _shape(self, pod: Pod, budget: Budget) -> Hashable:
        """What the forecast of its budget reads of a pod."""
        state = pod.ready, is_starting(pod, self._now), pod.name in budget.disrupted
        return pod.controller, state, id(pod.placement), pod.demand, bool(self._cluster.pinned_volumes(pod))

    def _is_room_certain(self, node: str) -> bool:
        """Each rival takes room on one node at most, so a pod that fits on more nodes than that finds one."""
        placed = self._placed[node]
        rivals = len(placed) + len(self._cluster.pods.indexed("node", node))
        for pod in placed:
            fitting = len(list(itertools.islice(self._open_nodes(pod), rivals + 1)))
            is_certain = fitting > rivals if fitting else self._open_nodes.several_accept(pod)
            if not is_certain or self._cluster.pinned_volumes(pod):
                return False
        return True

    async def _forecast_node(self, node: str) -> DeadEnds:
        pods = self._cluster.pods_on(node)
        missing = await self._missing_daemon_sets(pods)
        leaving = [pod for pod in pods if classify(pod, _FORCED, missing, self._now).action == "evict"]
        for pod in leaving:
            await self._take_turns()
            next(self._open_nodes(pod), None)  # the search may be long, and the forecast cannot pause
        return self._forecast(leaving, self._cluster.scheduler_model({node}, self._open_nodes))

    def _forecast(self, pods: list[Pod], scheduler: SchedulerModel) -> DeadEnds:
        """The pods are on one node."""
        cluster, draining = self._cluster, {pod.node for pod in pods}
        foreseen = Forecast(
            _FORCED, pods, cluster, draining, self._now, scheduler=scheduler, warns=False
        ).blockers
        stuck = ((pod, each) for pod in pods if (each := foreseen.get(pod.uid)) and not each.waiting_helps)
        return [
            (pod, each)
            for pod, blocker in stuck
            if not (each := allow_for_operator(blocker, pod, cluster)).waiting_helps
        ]

    def _add(self, pods: list[Pod], blocker: Blocker) -> None:
        key = self._cluster.workload_name(pods[0]), blocker.reason
        if key not in self._findings:
            self._findings[key] = Finding(*key, [], [])
        self._findings[key].pods.extend(pods)
        self._findings[key].blockers.append(blocker)

    async def _missing_daemon_sets(self, pods: list[Pod]) -> set[tuple[str, str]]:
        return await self._cluster.missing_daemon_sets(pods, self._client, self._daemon_set_reads)

    async def _take_turns(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN
