"""What a maintenance reads of one node and does to it. Each step can be repeated."""

import asyncio
import contextlib
import functools
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator

from app.cache import kinds, live
from app.cache.records.base import Record
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.common.problems import NotFound
from app.common.tasks import Signal, uninterrupted
from app.drain.cordon import CORDON_DRAIN, CORDONED_BY, bump_version, cordon_note, set_cordon
from app.drain.health import is_serving
from app.drain.models import Drain, listed
from app.drain.node.classify import UNREADABLE, classify
from app.drain.report import LEFT_SURGED
from app.drain.retries import Retries
from app.events.event import Actor
from app.kube.errors import KubeError
from app.maintenance.models import Maintenance, MaintenanceNode
from app.maintenance.roll.fleet import Fleet
from app.maintenance.roll.limits import is_being_removed
from app.operations.run import Run


class Refused(Exception):
    """The API server keeps refusing a step. The text is a sentence."""


class HeldNode:
    def __init__(self, run: Run[Maintenance], entry: MaintenanceNode, fleet: Fleet) -> None:
        self.entry = entry
        self.name = entry.name
        self.changed = Signal()
        self._run = run
        self._maintenance = run.operation
        self._request = run.operation.request.drain.for_node(entry.name)
        self._fleet = fleet
        self._client = fleet.client
        self._drains = fleet.drains.store
        # By the UID, since a maintenance can be deleted and applied again under its name.
        self._drain_prefix = f"drain-{hashlib.sha256(f'{run.uid} {entry.name}'.encode()).hexdigest()[:16]}-"

    @property
    def cached(self) -> Node | None:
        return self._fleet.node(self.name)

    @property
    def drain_id(self) -> str:
        return f"{self._drain_prefix}{self.entry.attempt}"

    @property
    def drain(self) -> Drain | None:
        document = self._drains.document(self.drain_id)
        return self._drains.parse(document) if document else None

    @property
    def taken_over_by(self) -> str | None:
        urgent = (each for each in self._fleet.maintenances if each.is_urgent)
        takers = (each.id for each in urgent if any(node.name == self.name for node in each.in_progress))
        return None if self._maintenance.is_urgent else next(takers, None)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        def on_own_change(old: Record | None, new: Record | None) -> None:
            if (record := new or old) and record.name in (self.name, self.drain_id, self._maintenance.id):
                self.changed()

        def on_pod_change(old: Pod | None, new: Pod | None) -> None:
            if (pod := new or old) and pod.node == self.name:
                self.changed()

        with (
            self._fleet.cluster.nodes.subscribed(on_own_change, self.changed),
            self._fleet.cluster.pods.subscribed(on_pod_change, self.changed),
            self._fleet.store.documents.subscribed(on_own_change),
            self._drains.documents.subscribed(on_own_change),
        ):
            yield

    async def catch_up(self) -> None:
        """Return when the cache shows every change to any node that was made before this call.

        A watch delivers in order, so it is enough to write to one node and to see that arrive.
        """
        await self._insist("write to", lambda: bump_version(self._client, self.name))
        node, nodes = await self.read(), self._fleet.cluster.nodes
        is_seen = await nodes.until_seen(node) if node else self.cached is None
        if not (is_seen and nodes.fresh):
            raise KubeError("the cache of nodes is behind the API server")

    async def read(self) -> Node | None:
        return await live.read_one(self._client, kinds.NODES, "", self.name)

    async def read_with_pods(self) -> tuple[Node | None, list[Pod]]:
        listing = live.read_all(
            self._client, kinds.PODS, query={"fieldSelector": f"spec.nodeName={self.name}"}
        )
        node, (pods, _) = await asyncio.gather(self.read(), listing)
        return node, pods

    async def why_not_drained(self, node: Node, pods: list[Pod]) -> str | None:
        if not node.cordoned:
            return f"{self.name} was uncordoned."
        missing = await self._fleet.cluster.missing_daemon_sets(pods, self._client, {})
        now = self._fleet.clock.now()
        decisions = ((pod, classify(pod, self._request, missing, now)) for pod in pods if not pod.finished)
        left = [
            pod.full_name for pod, each in decisions if each.action != "skip" or each.reasons == UNREADABLE
        ]
        return f"{self.name} has pods again: {listed(left, 3)}." if left else None

    async def cordon(self) -> None:
        """The cordon names the node's drain. Someone else's stays theirs, unless the node is taken over."""

        def is_needed(node: Node) -> bool:
            takes_over = self._maintenance.is_urgent and self._is_holders_cordon(node)
            needed = node.uid == self.entry.uid and (not node.cordoned or takes_over)
            self.entry.was_cordoned = node.cordoned and not needed and not self._is_our_cordon(node)
            return needed

        reason = self._request.reason or f"maintenance {self._maintenance.id}"
        actor = Actor(self._run.actor.events, self._maintenance.requested_by, "maintenance", self.drain_id)
        cordon = functools.partial(
            set_cordon, self._client, self.name, actor, reason, cordoned=True, when=is_needed
        )
        await self._insist("cordon", lambda: cordon(guess=self.cached))

    async def uncordon(self, why: str) -> str | None:
        """Lift our own cordon. If another keeps the node out of service, return a sentence that says so.

        A turn that is past its drain must end before the caller's next await, or it could still be handed a cordon.
        """
        node: Node | None = None
        is_unfit = False

        async def attempt() -> None:
            nonlocal node, is_unfit
            if acting := await self._still_acting():
                node = await self._hand_back(*acting)
                return
            if is_unfit := await self._has_first_holder_given_up():
                node = await self.read()
                return
            guess = self.cached if self.cached and self.cached.cordoned else None
            if guess is None:  # our cordon may still be on its way
                await bump_version(self._client, self.name)
            actor, when = self._run.actor, self._is_our_cordon
            node = await set_cordon(
                self._client, self.name, actor, why, cordoned=False, when=when, guess=guess
            )

        async with self._fleet.uncordon_lock(self.name):
            await self._insist("uncordon", attempt)
        if is_unfit and node and node.cordoned:
            return (
                f"It stays cordoned, because {self.entry.taken_from} did not see it return from its action."
            )
        return self._whose_cordon(node)

    async def and_its_cordon(self, message: str) -> str:
        """For a node that is not put back. It may be gone, or replaced."""
        node = await self.read()
        stays = node and node.uid == self.entry.uid and node.cordoned
        return f"{message} It stays cordoned." if stays else message

    def is_left_to_autoscaler(self, node: Node | None) -> bool:
        """An action would be cut short. An urgent maintenance cannot wait to see if the node goes."""
        return node is not None and is_being_removed(node) and not self._maintenance.is_urgent

    async def start_drain(self) -> None:
        maintenance = self._maintenance
        self._client.check_fences()
        await uninterrupted(
            self._fleet.drains.start_for(
                maintenance.id,
                self.drain_id,
                self._request,
                maintenance.requested_by,
                take_over=maintenance.is_urgent,
            )
        )

    async def stop_drain(self) -> None:
        self._client.check_fences()
        with contextlib.suppress(NotFound):
            drain = await self._drains.cancel(self.drain_id, self._maintenance.id)
            while not drain.finished:
                drain = await self._drains.wait(self.drain_id, 60)
            self.pass_on_leftovers(drain)

    def pass_on_leftovers(self, drain: Drain) -> None:
        """Whoever follows a maintenance does not read its drains."""
        for warning in drain.warnings:
            if LEFT_SURGED in warning:
                self._run.warn_first(warning)

    def acting_for_another(self) -> tuple[Maintenance, MaintenanceNode] | None:
        """Another maintenance has begun its action on the node, and has not yet seen it return."""
        return next(((each, entry) for each, entry in self._other_turns() if entry.state != "draining"), None)

    async def _still_acting(self) -> tuple[Maintenance, MaintenanceNode] | None:
        """The same, but not by the cache: nobody lifts a cordon that is handed to a turn that has ended."""
        for owner, _ in list(self._other_turns()):
            entry = await self._fleet.entry_of(owner.id, self.name)
            if entry and entry.state in ("acting", "returning"):
                return owner, entry
        return None

    def _other_turns(self) -> Iterator[tuple[Maintenance, MaintenanceNode]]:
        others = (each for each in self._fleet.maintenances if each.id != self._maintenance.id)
        return ((each, entry) for each in others for entry in each.in_progress if entry.name == self.name)

    def _is_holders_cordon(self, node: Node) -> bool:
        """Work in progress might lift it. One that ended work left, as after a failed action, must stay."""
        note = cordon_note(node, CORDON_DRAIN)
        if not note or self._is_our_cordon(node):
            return False
        # The drains of one turn differ only in the number at the end of their ids.
        turns = {entry.drain.rpartition("-")[0] for _, entry in self._other_turns() if entry.drain}
        return note in self._drains.unfinished or note.rpartition("-")[0] in turns

    async def _has_first_holder_given_up(self) -> bool:
        if not (first := self.entry.taken_from):
            return False
        entry = await self._fleet.entry_of(first, self.name)
        return entry is None or entry.state != "succeeded"

    async def _hand_back(self, owner: Maintenance, entry: MaintenanceNode) -> Node | None:
        """A node that was taken over during its action must get no pod, so its first holder lifts the cordon."""
        if entry.was_cordoned:
            return await self.read()
        actor = Actor(self._run.actor.events, owner.requested_by, "maintenance", entry.drain)
        reason = owner.request.drain.reason or f"maintenance {owner.id}"
        return await set_cordon(
            self._client, self.name, actor, reason, cordoned=True, when=self._is_our_cordon
        )

    def _whose_cordon(self, node: Node | None) -> str | None:
        if node is None or not node.cordoned:
            return None
        if self.entry.was_cordoned:
            return "It stays cordoned, as it was beforehand."
        who = cordon_note(node, CORDONED_BY) or node.cordon_manager or "someone else"
        return f"It stays cordoned, because {who} cordoned it."

    def _is_our_cordon(self, node: Node) -> bool:
        return (cordon_note(node, CORDON_DRAIN) or "").startswith(self._drain_prefix)

    async def _insist(self, verb: str, write: Callable[[], Awaitable[object]]) -> None:
        """Through any outage, but not for ever against a refusal."""

        async def attempt(_: str) -> None:
            await write()

        left, refusal = await Retries([self.name], attempt, self._fleet.clock, lambda _: None).run(1)
        if left:
            raise Refused(f"Caretaker could not {verb} it, because {refusal}")


def why_not_back(node: Node, pods: Iterable[Pod]) -> str | None:
    """Each DaemonSet needs a Ready pod. One that a shutdown ended shows that its successor is still to come."""
    if not node.ready:
        return "It is not Ready."
    daemons = [(pod.controller, pod) for pod in pods if pod.controller and pod.controller.kind == "DaemonSet"]
    serving = {owner.uid for owner, pod in daemons if is_serving(pod)}
    waiting = sorted(pod.full_name for owner, pod in daemons if owner.uid not in serving)
    return f"Pods of DaemonSets are not Ready: {listed(waiting, 3)}." if waiting else None
