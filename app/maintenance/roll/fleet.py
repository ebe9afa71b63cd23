"""The nodes as all maintenances see them: which are out, who holds them, and what a drain of one would meet."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from weakref import WeakValueDictionary

from app.cache.cache import staleness
from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.tasks import Signal
from app.common.times import format_time
from app.drain.cluster import Cluster
from app.drain.forecast.waits import is_running_job
from app.drain.models import Plan
from app.drain.plan import make_plan
from app.drain.service import DrainService
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.selectors import parse_selector
from app.maintenance import windows
from app.maintenance.alerts import AlertGate
from app.maintenance.models import IN_PROGRESS, Maintenance, MaintenanceNode, MaintenanceRequest
from app.maintenance.roll.limits import Limits, Pool, is_being_removed, is_control_plane, why_unavailable
from app.maintenance.roll.order import Candidate, in_order
from app.operations.store import OperationStore

_LONGEST_SLEEP = 600.0  # timers do not follow a wall clock that is set
_LOOKS_FOR_READY = 20  # after this many forecasts, a node that its budgets pace will do


class Fleet:
    """One leader runs every maintenance, so a place that one has taken counts for the others at once."""

    def __init__(
        self,
        store: OperationStore[Maintenance],
        drains: DrainService,
        cluster: Cluster,
        alerts: AlertGate,
        client: KubeClient,
        clock: Clock,
    ) -> None:
        self.store = store
        self.drains = drains
        self.cluster = cluster
        self.client = client
        self.clock = clock
        self._alerts = alerts
        self._working: dict[str, Maintenance] = {}  # the leader's copies, which are ahead of the stored ones
        self._watchers: list[Signal] = []
        self._uncordon_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._daemon_set_reads: dict[tuple[str, str], tuple[float, bool]] = {}

    @property
    def maintenances(self) -> Iterable[Maintenance]:
        return (self.store.unfinished | self._working).values()

    def node(self, name: str) -> Node | None:
        return self.cluster.nodes.get("", name)

    def latest(self, maintenance: Maintenance) -> Maintenance:
        """As it is stored, where any replica may have paused it or released a node."""
        return self.store.unfinished.get(maintenance.id, maintenance)

    async def entry_of(self, maintenance_id: str, node: str) -> MaintenanceNode | None:
        """Never from the cache, which may have missed the maintenance's end. None if its record is gone."""
        store = self.store
        document = None if maintenance_id in self._working else await store.records.read(maintenance_id)
        found = self._working.get(maintenance_id) or (
            document and store.owns(document) and store.read(document)
        )
        entries = found.nodes if isinstance(found, Maintenance) else []
        return next((entry for entry in entries if entry.name == node), None)

    def uncordon_lock(self, node: str) -> asyncio.Lock:
        """Two holders of a node let go one at a time, or one could hand its cordon to the other as that one ends."""
        return self._uncordon_locks.setdefault(node, asyncio.Lock())

    def held(self) -> dict[str, str]:
        """Map each node in progress to its maintenance. An urgent one has taken it over from any other."""
        urgent_last = sorted(self.maintenances, key=lambda each: each.is_urgent)
        return {node.name: each.id for each in urgent_last for node in each.in_progress}

    def holders(self, asker: str, but_for: str = "") -> dict[str, str]:
        """Who is working on each node, drains and autoscalers included, but for the asker's hold on one."""
        held = {node.name: "an autoscaler" for node in self.cluster.nodes if is_being_removed(node)}
        held |= self.drains.holds.by_command(self.cluster.nodes)
        for drain in self.drains.store.unfinished.values():
            if drain.maintenance != asker:
                held |= dict.fromkeys(drain.held_nodes, drain.id)
        for each in self.maintenances:
            held |= {n.name: each.id for n in each.in_progress if (each.id, n.name) != (asker, but_for)}
        return held

    def limits(self, maintenance: Maintenance, but_for: str = "") -> Limits:
        """Another maintenance's limit binds this one too while that one has a node out."""
        others = [each for each in self.maintenances if each.id != maintenance.id and each.in_progress]
        nodes = self.cluster.nodes
        return Limits(
            map(self.pool, [maintenance, *others]),
            {node.name: why for node in nodes if (why := why_unavailable(node))},
            self.holders(maintenance.id, but_for),
            {node.name for node in nodes if is_control_plane(node)},
        )

    def pool(self, maintenance: Maintenance) -> Pool:
        request = maintenance.request
        names = {e.name for e in maintenance.nodes if e.state in IN_PROGRESS or self.node(e.name)}
        if request.node_selector:  # nodes that joined later are not rolled, but they count
            matches = parse_selector(request.node_selector).matches
            names |= {node.name for node in self.cluster.nodes if matches(node.labels)}
        return Pool(maintenance.id, names, request.most_unavailable(len(names)))

    def why_resting(self, maintenance: Maintenance) -> str | None:
        """Why its author wants no node to start now."""
        latest = self.latest(maintenance)
        if latest.paused:
            return f"It is paused by {latest.paused_by or 'its spec'}."
        if self.is_window_open(maintenance.request):
            return None
        opens = windows.next_change(maintenance.request.windows, self.clock.now())
        return "No window is open." + (f" The next opens at {format_time(opens)}." if opens else "")

    def is_window_open(self, request: MaintenanceRequest) -> bool:
        return windows.is_open(request.windows, self.clock.now())

    def until_window_changes(self, request: MaintenanceRequest) -> float:
        change = windows.next_change(request.windows, self.clock.now())
        return min(_LONGEST_SLEEP, self.clock.seconds_until(change)) if change else _LONGEST_SLEEP

    def why_blind(self) -> str | None:
        cluster = self.cluster
        why = staleness(cluster.nodes, cluster.pods, self.drains.store.documents, self.store.documents)
        return why and f"Nothing starts, because {why}."

    async def why_alerting(self, request: MaintenanceRequest) -> str | None:
        return await self._alerts.why_held(request.pause_while_alerts) if request.pause_while_alerts else None

    def candidate(self, request: MaintenanceRequest, node: Node) -> Candidate:
        has_jobs = any(map(is_running_job, self.cluster.pods.indexed("node", node.name)))
        return Candidate(node.name, group_of(request, node), has_jobs)

    async def choose(self, request: MaintenanceRequest, nodes: list[Node]) -> Candidate:
        """A forecast is costly, so each node counts as ready until it is first in line and is looked at."""
        unseen = {node.name: node for node in nodes}
        candidates = {node.name: self.candidate(request, node) for node in nodes}
        while node := unseen.pop((best := in_order(candidates.values())[0]).name, None):
            with contextlib.suppress(KubeError):  # the drain will meet it too, and say so
                verdict = (await self.forecast(request, node)).verdict
                if verdict != "paced" or len(nodes) - len(unseen) < _LOOKS_FOR_READY:
                    candidates[node.name] = best._replace(verdict=verdict)
            await asyncio.sleep(0)
        return best

    async def forecast(self, request: MaintenanceRequest, node: Node) -> Plan:
        """The plan of a drain of this node alone."""
        pods = self.cluster.pods_on(node.name)
        missing = await self.cluster.missing_daemon_sets(pods, self.client, self._daemon_set_reads)
        return make_plan(request.drain.for_node(node.name), [node], self.cluster, missing, self.clock.now())

    @contextlib.contextmanager
    def working_on(self, maintenance: Maintenance) -> Iterator[None]:
        self._working[maintenance.id] = maintenance
        try:
            yield
        finally:
            del self._working[maintenance.id]

    @contextlib.contextmanager
    def watching(self, wake: Signal) -> Iterator[None]:
        """Wake a roll at each change that may let a node start."""

        def on_node_change(old: Node | None, new: Node | None) -> None:
            if old is None or new is None or _standing(old) != _standing(new):
                wake()

        with (
            self.cluster.nodes.subscribed(on_node_change, wake),
            self.cluster.pods.subscribed(lambda *_: None, wake),
            self.drains.store.documents.subscribed(wake, wake),
            self.store.documents.subscribed(wake, wake),
        ):
            self._watchers.append(wake)
            try:
                yield
            finally:
                self._watchers.remove(wake)

    def offer_place(self, freed_by: Signal) -> None:
        """The other rolls hear first, so that a long one does not keep a shared pool to itself."""
        for wake in sorted(self._watchers, key=lambda each: each is freed_by):
            wake()


def group_of(request: MaintenanceRequest, node: Node) -> str:
    return node.labels.get(request.by, "") if request.by else ""


def _standing(node: Node) -> object:
    return why_unavailable(node), is_being_removed(node), node.labels
