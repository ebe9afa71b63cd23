"""What callers can ask about drains and nodes."""

import contextlib
from collections import Counter

from app.cache import kinds, live
from app.cache.cache import require_fresh
from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.problems import Invalid, NotFound
from app.common.tasks import in_slices
from app.drain.blockers.service import BlockerReports
from app.drain.cluster import Cluster, read_selected, selected
from app.drain.cordon import CORDON_DRAIN, CORDON_REASON, CORDONED_BY, cordon_note, set_cordon
from app.drain.holds import Holds
from app.drain.models import MAX_NODES, Drain, DrainRequest, NodeProgress, NodeView, Plan, PodsRefused
from app.drain.node.classify import classify
from app.drain.plan import make_plan
from app.events.event import Actor, Events
from app.kube.client import KubeClient
from app.kube.errors import ObjectMissing
from app.kube.resources import own_resource
from app.operations.models import Progress
from app.operations.store import OperationStore

DRAINS = own_resource("drains", "Drain")


class DrainService:
    def __init__(
        self, store: OperationStore[Drain], cluster: Cluster, client: KubeClient, events: Events, clock: Clock
    ) -> None:
        self._events = events
        self._clock = clock
        self.store = store
        self.holds = Holds(store)
        self.blockers = BlockerReports(cluster, client, clock)
        self._cluster = cluster
        self._client = client

    async def start(self, request: DrainRequest, user: str, key: str | None) -> Drain:
        drain = await self.store.accept(
            user,
            key,
            lambda earlier: earlier.request == request,
            lambda name: self._build(name, request, user),
        )
        await self._step_back_if_later(drain)
        return drain

    async def start_for(
        self, maintenance: str, drain_id: str, request: DrainRequest, user: str, *, take_over: bool = False
    ) -> Drain:
        """Start a maintenance's drain, or return the one that has this id. The user's rights are not checked."""

        async def build(_: str) -> Drain:
            drain = await self._build(drain_id, request, user, maintenance, take_over=take_over)
            if take_over:  # first, so that no crash leaves it queued behind the other
                await self._take_over(drain)
            return drain

        drain = await self.store.accept_as(
            drain_id, lambda earlier: earlier.maintenance == maintenance, build
        )
        if not take_over:
            await self._step_back_if_later(drain)
        elif drain.state == "queued":
            await self._take_over(drain)  # from one that was accepted meanwhile
        return drain

    async def _step_back_if_later(self, drain: Drain) -> None:
        """Two replicas may each have accepted one for the same node."""
        if (held := self.holds.earlier_holder(drain.id)) and await self.store.withdraw(drain.id):
            raise held

    async def _take_over(self, drain: Drain) -> None:
        """Tell the other drains, in their records, and make their cordons this one's."""
        actor, wanted = (
            Actor(self._events, drain.requested_by, self.store.noun, drain.id),
            set(drain.held_nodes),
        )
        others = {each.id: each for each in self.store.unfinished.values() if each.id != drain.id}
        for other in others.values():
            if not (names := wanted.intersection(other.held_nodes)):
                continue
            if other.has_room_for_takeover:
                with contextlib.suppress(ObjectMissing):
                    await self.store.records.patch(
                        other.id, {"spec": {"takenOver": dict.fromkeys(names, drain.id)}}
                    )
            for name in names:
                await set_cordon(
                    self._client,
                    name,
                    actor,
                    drain.request.reason,
                    cordoned=True,
                    when=lambda node: cordon_note(node, CORDON_DRAIN) in others,
                )
            if not other.has_room_for_takeover:  # after the cordons, so that its rollback leaves them
                with contextlib.suppress(NotFound):
                    await self.store.cancel(other.id, drain.id)

    async def plan(self, request: DrainRequest) -> Plan:
        nodes, missing = await self._survey(request, is_plan=True)
        cluster = self._cluster
        if not cluster.cache.blind_spot:
            await require_fresh(
                *(cluster.surge_stores if request.surge else (cluster.budgets, *cluster.workload_stores))
            )
        plan = make_plan(request, nodes, cluster, missing, self._clock.now())
        held = {**self.holds.by_command(nodes), **self.holds.by_drain(), **self.holds.by_maintenance()}
        plan.warnings += [
            f"{held[node.name]} holds {node.name}, so another drain is refused until that one ends."
            for node in nodes
            if node.name in held
        ]
        return plan

    async def _build(
        self,
        drain_id: str,
        request: DrainRequest,
        user: str,
        maintenance: str | None = None,
        *,
        take_over: bool = False,
    ) -> Drain:
        nodes, missing = await self._survey(request, is_plan=False)
        if not take_over:
            await self.holds.require_fresh()
            self.holds.refuse_if_held(nodes, except_by=(drain_id, maintenance or ""))
        leaving, refused, now = Counter[str](), [], self._clock.now()
        async for pods in in_slices(pod for node in nodes for pod in self._cluster.pods_on(node.name)):
            for pod in pods:
                decision = classify(pod, request, missing, now)
                leaving[pod.node] += decision.action == "evict"
                refused += decision.blockers(pod)
        # A person can ask again with other options. A maintenance with a deadline saves the pods that it may.
        if refused and not (maintenance and request.deadline):
            raise PodsRefused(refused)
        return Drain(
            id=drain_id,
            request=request,
            requested_by=user,
            maintenance=maintenance,
            nodes=[
                NodeProgress(name=n.name, uid=n.uid, progress=Progress(total=leaving[n.name])) for n in nodes
            ],
            progress=Progress(total=leaving.total()),
        )

    async def _survey(
        self, request: DrainRequest, *, is_plan: bool
    ) -> tuple[list[Node], set[tuple[str, str]]]:
        await require_fresh(self._cluster.nodes, self._cluster.pods)
        nodes = (
            [await self._find(name) for name in request.nodes]
            if request.nodes
            else await self._select(request, is_plan)
        )
        pods = (pod for node in nodes for pod in self._cluster.pods.indexed("node", node.name))
        return nodes, await self._cluster.missing_daemon_sets(pods, self._client, {})

    async def _select(self, request: DrainRequest, is_plan: bool) -> list[Node]:
        selector = request.node_selector
        nodes = (
            selected(self._cluster.nodes, selector)
            if is_plan
            else await read_selected(self._client, selector)
        )
        if not nodes:
            raise NotFound(f"No node matches the selector {request.node_selector!r}.")
        if len(nodes) > MAX_NODES:
            raise Invalid(
                f"The selector matches {len(nodes)} nodes, and one drain takes at most {MAX_NODES}."
            )
        return nodes

    async def _find(self, name: str) -> Node:
        node = self._cluster.nodes.get("", name) or await live.read_one(self._client, kinds.NODES, "", name)
        if node is None:
            raise NotFound(f"There is no node {name}.")
        return node

    def disabled_features(self) -> dict[str, str]:
        """What is off for lack of a right, by name, and why."""
        disabled = {}
        if why := self._cluster.volumes.refusal:
            disabled["volumeAffinity"] = (
                f"Plans cannot see which nodes a volume needs, because Caretaker may not list persistentvolumes: {why}"
            )
        if why := self._cluster.ownership_refusal:
            disabled["restoreFieldManagers"] = (
                "After a surge, spec.replicas is not given back to its owner, "
                f"because Caretaker may not patch deployments: {why}"
            )
        return disabled

    async def nodes(self, selector: str | None) -> list[Node]:
        await require_fresh(self._cluster.nodes, self._cluster.pods, self.store.documents)
        return selected(self._cluster.nodes, selector)

    async def node(self, name: str) -> NodeView:
        await require_fresh(self._cluster.nodes, self._cluster.pods, self.store.documents)
        return self.describe([await self._find(name)])[0]

    async def cordon(self, name: str, user: str, reason: str | None) -> NodeView:
        """Someone else's cordon stays theirs. A drain's becomes the caller's, so no cancel lifts it."""

        def is_needed(node: Node) -> bool:
            return not node.cordoned or cordon_note(node, CORDON_DRAIN) is not None

        actor = Actor(self._events, user, "cordon")
        return await self._changed(
            name, await set_cordon(self._client, name, actor, reason, cordoned=True, when=is_needed)
        )

    async def uncordon(self, name: str, user: str) -> NodeView:
        await self.holds.require_fresh()

        def is_needed(node: Node) -> bool:
            self.holds.refuse_if_held([node])
            return node.cordoned

        actor = Actor(self._events, user, "uncordon")
        return await self._changed(
            name, await set_cordon(self._client, name, actor, None, cordoned=False, when=is_needed)
        )

    async def _changed(self, name: str, node: Node | None) -> NodeView:
        if node is None:
            raise NotFound(f"There is no node {name}.")
        await self._cluster.nodes.until_seen(node)
        return self.describe([node])[0]

    def describe(self, nodes: list[Node]) -> list[NodeView]:
        held = self.holds.by_command(nodes) | self.holds.by_drain()
        in_maintenance = self.holds.by_maintenance()
        return [
            NodeView(
                name=node.name,
                zone=node.labels.get("topology.kubernetes.io/zone"),
                ready=node.ready,
                pod_count=len(self._cluster.pods.indexed("node", node.name)),
                cordoned=node.cordoned,
                cordoned_by=cordon_note(node, CORDONED_BY) or node.cordon_manager or None,
                cordon_reason=cordon_note(node, CORDON_REASON),
                drain=held.get(node.name),
                maintenance=in_maintenance.get(node.name),
            )
            for node in nodes
        ]
