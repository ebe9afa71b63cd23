"""Telling that a drain is blocked: for each node, of each workload that holds it up."""

from collections.abc import Collection, Iterator

import msgspec

from app.cache import live
from app.common.clock import Clock
from app.common.tasks import Signal
from app.common.times import after
from app.drain.cluster import Cluster
from app.drain.models import Blocker, Drain
from app.events.event import Event, Events
from app.events.notify.facts import Ending, Fact
from app.operations.store import OperationStore

TOO_LONG = 600.0  # after this, a wait that was expected to end counts as a block too
_ASKED_FOR = ("WaitingToFinish", "DoNotDisrupt")
_SETTLES_IN = 30.0  # a new leader has to find the blockers again
_LOOK_EVERY = 30.0


class BlockedDrains:
    topic = "drainBlocked"

    def __init__(self, store: OperationStore[Drain], cluster: Cluster, events: Events, clock: Clock) -> None:
        self._store = store
        self._cluster = cluster
        self._events = events
        self._clock = clock

    def current(self) -> Iterator[Event]:
        long_ago = after(self._clock.now(), -TOO_LONG)
        for drain in self._store.unfinished.values() if self._is_known else ():
            found: dict[tuple[str, str], Event] = {}
            for blocker, event in self._blockers(drain):
                if not blocker.waiting_helps or (
                    blocker.since < long_ago and blocker.reason not in _ASKED_FOR
                ):
                    found.setdefault((blocker.node, event.uid), event)
            yield from found.values()

    async def has_caught_up(self, facts: Collection[Fact]) -> bool:
        cluster, client = self._cluster, self._store.records.client.bulk()
        if not self._is_known:
            return False
        # These lead from a blocker's pod to the workload that was told of.
        for namespace in {fact.subject.namespace for fact in facts} - {""}:
            for store in (cluster.pods, cluster.replica_sets, cluster.deployments):
                if not await live.has_caught_up(client, store, namespace):
                    return False
        return await self._store.has_caught_up(fact.operation for fact in facts)

    def ending(self, fact: Fact) -> Ending | None:
        if not self._is_known:
            return None
        drain, subject = self._store.unfinished.get(fact.operation), fact.subject
        if drain is None:
            summary = self._store.summaries.get(fact.operation)
            if summary is None:
                return Ending("The drain's record is gone.", _SETTLES_IN)
            how = "was cancelled" if summary.state == "cancelled" else summary.state
            return Ending(f"The drain {how}.") if summary.finished_at else None
        state = next((node.state for node in drain.nodes if node.name == subject.node), "")
        if state in ("succeeded", "failed"):
            return Ending(
                "The node is drained." if state == "succeeded" else "The drain gave up on the node."
            )
        waits = ((blocker.node, event.uid) for blocker, event in self._blockers(drain))
        if drain.blockers_omitted or (subject.node, subject.uid) in waits:
            return None
        return Ending("It no longer holds up the drain.", _SETTLES_IN)

    async def report(self) -> None:
        """A leader's duty: an event for each new block, about the workload and about the node."""
        changed, reported = Signal(), set[object]()
        with self._store.documents.subscribed(changed, changed):
            while True:
                current = {(e.operation, e.details["node"], e.uid): e for e in self.current()}
                for key in current.keys() - reported:
                    self._emit(current[key])
                reported = set(current)
                await self._clock.wait(changed, _LOOK_EVERY if self._store.unfinished else None)

    def _emit(self, event: Event) -> None:
        node, details = str(event.details["node"]), event.details

        def saying(prefix: str) -> dict[str, object]:
            return {**details, "message": f"{prefix} {details['message']}", "about": f"{node} {event.uid}"}

        if event.kind == "Node":
            self._events.emit(event)
            return
        self._events.emit(msgspec.structs.replace(event, details=saying(f"it holds up the drain of {node}.")))
        about_node = saying(f"{event.kind} {event.namespace}/{event.name} holds it up.") | {
            "api_version": "v1"
        }
        place = {"kind": "Node", "namespace": "", "name": node, "uid": details["node_uid"]}
        self._events.emit(msgspec.structs.replace(event, **place, details=about_node))

    @property
    def _is_known(self) -> bool:
        cluster = self._cluster
        return all(
            s.fresh for s in (self._store.documents, cluster.pods, cluster.deployments, cluster.replica_sets)
        )

    def _blockers(self, drain: Drain) -> Iterator[tuple[Blocker, Event]]:
        """A node that has failed keeps its blockers on record, but nothing waits for them."""
        if not drain.blockers:
            return
        waiting = {node.name: node.uid for node in drain.nodes if node.state in ("queued", "running")}
        for blocker in drain.blockers:
            if blocker.node in waiting and (event := self._event(drain, blocker, waiting[blocker.node])):
                yield blocker, event

    def _event(self, drain: Drain, blocker: Blocker, node_uid: str) -> Event | None:
        namespace, _, pod_name = (blocker.pod or "").partition("/")
        if not blocker.pod:
            api_version, kind, name, uid = "v1", "Node", blocker.node, node_uid
        elif (pod := self._cluster.pods.get(namespace, pod_name)) is None:
            return None
        elif deployment := self._cluster.deployment_of(pod):
            api_version, kind, name, uid = "apps/v1", "Deployment", deployment.name, deployment.uid
        elif owner := pod.controller:
            api_version, kind, name, uid = owner.api_version, owner.kind, owner.name, owner.uid
        else:
            api_version, kind, name, uid = "v1", "Pod", pod.name, pod.uid
        return Event(
            action="drain",
            requested_by=drain.requested_by,
            operation=drain.id,
            rule="drain",
            kind=kind,
            namespace=namespace,
            name=name,
            uid=uid,
            reason=drain.request.reason or "",
            outcome="blocked",
            details={
                "message": blocker.message,
                "node": blocker.node,
                "node_uid": node_uid,
                "api_version": api_version,
                "accepted_at": drain.created_at,
            },
        )
