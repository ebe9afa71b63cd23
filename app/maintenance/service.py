"""What callers can ask about maintenances."""

from collections import Counter
from collections.abc import Collection

import structlog

from app.cache import kinds, live
from app.cache.cache import require_fresh
from app.cache.records.nodes import Node
from app.common.metrics import Metrics, Samples
from app.common.models import suggest
from app.common.problems import Invalid, NotFound, ProblemError
from app.drain.cluster import read_selected, selected
from app.drain.models import MAX_NODES
from app.maintenance.config import BUILT_IN_ACTIONS
from app.maintenance.models import (
    Maintenance,
    MaintenanceNode,
    MaintenancePlan,
    MaintenanceRequest,
    NodeRelease,
)
from app.maintenance.roll.fleet import Fleet
from app.maintenance.roll.plan import plan_roll
from app.maintenance.status import MOST_NAME_BYTES
from app.maintenance.store import MaintenanceStore
from app.operations.models import Progress
from app.records.documents import Document
from app.records.salvage import Fields

log = structlog.get_logger()


class PausedInSpec(ProblemError):
    status, code, title = 409, "paused-in-spec", "The applied spec pauses the maintenance"


class NotReleasable(ProblemError):
    status, code, title = 409, "not-releasable", "The node is not waiting to be released"


def _invalid(field: str, message: str) -> Invalid:
    return Invalid(f"{field}: {message}", errors=[{"field": field, "message": message}])


class MaintenanceService:
    def __init__(
        self,
        store: MaintenanceStore,
        fleet: Fleet,
        metrics: Metrics,
        actions: Collection[str],
        *,
        has_prometheus: bool,
    ) -> None:
        self.store = store
        self._fleet = fleet
        self._nodes = fleet.cluster.nodes
        self.actions = (*BUILT_IN_ACTIONS, *actions)
        self._has_prometheus = has_prometheus
        metrics.computed("maintenances", "Maintenances that have not ended.", ["state"], self._count)

    async def start(
        self, request: MaintenanceRequest, user: str, key: str | None, *, trigger: str | None = None
    ) -> Maintenance:
        """The caller's rights have been checked."""

        def is_same(earlier: Maintenance) -> bool:
            return earlier.request.model_copy(update={"paused": request.paused}) == request

        return await self.store.if_on().accept(
            user, key, is_same, lambda name: self.build(name, request, user, trigger=trigger)
        )

    async def plan(self, request: MaintenanceRequest) -> MaintenancePlan:
        await require_fresh(self.store.if_on().documents)
        return await plan_roll(request, await self.check(request), self._fleet)

    async def build(
        self, name: str, request: MaintenanceRequest, user: str, *, trigger: str | None = None
    ) -> Maintenance:
        nodes = await self.check(request, by_trigger=trigger is not None, is_plan=False)
        return Maintenance(
            id=name,
            request=request,
            requested_by=user,
            trigger=trigger,
            nodes=[MaintenanceNode(name=node.name, uid=node.uid) for node in nodes],
            progress=Progress(total=len(nodes)),
        )

    async def check(
        self, request: MaintenanceRequest, *, by_trigger: bool = False, is_plan: bool = True
    ) -> list[Node]:
        """Refuse what only the configuration or the cluster shows to be wrong, and return the nodes."""
        if request.action not in self.actions:
            hint = suggest(request.action, self.actions)
            raise _invalid("action", f"the configuration has no action {request.action!r}; {hint}")
        if request.pause_while_alerts and not self._has_prometheus:
            raise _invalid("pauseWhileAlerts", "the configuration names no Prometheus to ask")
        await require_fresh(self._nodes)
        nodes = (
            [await self._find(name) for name in request.nodes]
            if request.nodes
            else await self._select(request, is_plan)
        )
        if sum(len(node.name) for node in nodes) > MOST_NAME_BYTES:
            field = "nodes" if request.nodes else "nodeSelector"
            raise _invalid(
                field, f"the names have over {MOST_NAME_BYTES} characters in all; take fewer nodes"
            )
        if request.by and not by_trigger and not any(request.by in node.labels for node in nodes):
            hint = suggest(request.by, {key for node in nodes for key in node.labels})
            raise _invalid("by", f"none of the nodes has the label {request.by}; {hint}")
        return sorted(nodes, key=lambda node: node.name)

    async def pause(self, name: str, user: str) -> Maintenance:
        def change(document: Document) -> Fields | None:
            latest = self.store.parse(document)
            return None if latest.finished or latest.paused_by else {"pausedBy": user}

        await self.store.get(name)
        paused = self.store.parse(await self.store.amend(name, change))
        log.info("paused", operation=name, requested_by=user)
        return paused

    async def resume(self, name: str, user: str) -> Maintenance:
        def change(document: Document) -> Fields | None:
            latest = self.store.parse(document)
            if latest.applied and latest.request.paused and not latest.finished:
                raise PausedInSpec(f"{name} was applied with paused: true. Apply it with paused: false.")
            return {"pausedBy": None} if latest.paused_by and not latest.finished else None

        await self.store.get(name)
        resumed = self.store.parse(await self.store.amend(name, change))
        if (
            resumed.request.paused and not resumed.finished
        ):  # the service wrote this spec, so it may change it
            resumed = self.store.parse(await self.store.records.patch(name, {"spec": {"paused": None}}))
        log.info("resumed", operation=name, requested_by=user)
        return resumed

    async def release(self, name: str, node: str, user: str, *, failed: bool) -> Maintenance:
        """A repeat changes nothing, even after the node has moved on."""

        def change(document: Document) -> Fields | None:
            latest = self.store.parse(document)
            if not _awaits_release(latest, node, failed=failed):
                return None
            releases = [*latest.releases, NodeRelease(node=node, by=user, failed=failed)]
            return {"releases": [each.model_dump(exclude_defaults=True) for each in releases]}

        await self.store.get(name)
        released = self.store.parse(await self.store.amend(name, change))
        log.info("released", operation=name, node=node, failed=failed, requested_by=user)
        return released

    def disabled_features(self) -> dict[str, str]:
        return {"maintenances": self.store.off} if self.store.off else {}

    async def _find(self, name: str) -> Node:
        client = self.store.records.client
        node = self._nodes.get("", name) or await live.read_one(client, kinds.NODES, "", name)
        if node is None:
            raise NotFound(f"nodes: there is no node {name}.")
        return node

    async def _select(self, request: MaintenanceRequest, is_plan: bool) -> list[Node]:
        if is_plan:
            nodes = selected(self._nodes, request.node_selector)
        else:
            nodes = await read_selected(self.store.records.client, request.node_selector)
        if not nodes:
            raise NotFound(f"nodeSelector: no node matches {request.node_selector!r}.")
        if len(nodes) > MAX_NODES:
            raise _invalid("nodeSelector", f"it matches {len(nodes)} nodes, and the limit is {MAX_NODES}")
        return nodes

    def _count(self) -> Samples:
        counts = Counter(
            "unaccepted" if not each.accepted else "paused" if each.paused else each.state
            for each in self.store.unfinished.values()
        )
        return [([state], counts[state]) for state in ("unaccepted", "queued", "running", "paused")]


def _awaits_release(maintenance: Maintenance, name: str, *, failed: bool) -> bool:
    """False if it has been released in this way already. Raises if it cannot be."""
    node = next((each for each in maintenance.nodes if each.name == name), None)
    if node is None:
        raise NotFound(f"{maintenance.id} has no node {name}.")
    if maintenance.request.action != "manual":
        raise NotReleasable(f"The action of {maintenance.id} is {maintenance.request.action}, not manual.")
    if earlier := maintenance.release_of(name):
        if earlier.failed == failed:
            return False
        raise NotReleasable(f"{earlier.by} has released {name} as {'failed' if earlier.failed else 'done'}.")
    if node.state in (("failed",) if failed else ("returning", "succeeded")):
        return False
    if maintenance.finished or maintenance.cancelled_by:
        raise NotReleasable(f"{maintenance.id} has ended or is being cancelled, and {name} is {node.state}.")
    if node.state != "acting":
        raise NotReleasable(f"{name} is {node.state}. Only a node that is acting can be released.")
    return True
