"""Emptying one node: a pass over its present pods after every change, until a live read finds none."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from app.cache import kinds, live
from app.cache.cache import staleness
from app.cache.records.base import Record
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.common.tasks import Signal, Tasks
from app.common.times import utcnow
from app.drain import explain
from app.drain.context import DrainContext
from app.drain.cordon import set_cordon
from app.drain.models import Blocker, NodeBlocked, NodeGone, NodeProgress, PodsRefused
from app.drain.node.classify import classify
from app.drain.node.dead_ends import REVIEW_EVERY, SLOW_TO_SETTLE, DeadEndDetector, is_beyond_help
from app.drain.node.evictions import EvictionScheduler
from app.drain.node.pods import NodePods
from app.drain.node.volumes import Volumes
from app.drain.report import storable
from app.drain.surge.node_surges import NodeSurges
from app.kube.client import until_done
from app.kube.errors import KubeError


class NodeDrain:
    def __init__(self, context: DrainContext, node: NodeProgress, turns: asyncio.Semaphore) -> None:
        self._context = context
        self._node = node
        self._turns = turns  # many nodes may be confirmed at once, but only so many be emptied
        self._has_turn = False
        self._wake = Signal()
        self._residents = NodePods(node.name, context.cluster.pods, self._wake)
        self._cordoned_at: int | None = None  # the node's revision when we last saw it cordoned
        self._surges = NodeSurges(
            node.name,
            context.run,
            context.cluster,
            context.scaler,
            context.shared.is_surging,
            context.shared.outgoing,
        )
        self._outlook = DeadEndDetector(context)
        self._volumes: Volumes | None = None
        self._waiting_in: set[str] = set()  # namespaces whose budgets and workloads our pods may wait for
        self._daemon_sets: dict[
            tuple[str, str], tuple[float, bool]
        ] = {}  # when each was read, and if missing
        self._refused_since: float | None = None
        self._counted: set[str] = set()
        self._left_before: int | None = None

    async def empty(self) -> None:
        """Return only when live reads show the node cordoned, and without a pod that must leave."""
        cluster = self._context.cluster
        with contextlib.ExitStack() as listening:
            listening.callback(self._end_turn)
            listening.enter_context(cluster.pods.subscribed(self._residents.on_change, self._wake))
            listening.enter_context(cluster.nodes.subscribed(self._on_node_change, self._wake))
            listening.enter_context(cluster.budgets.subscribed(self._on_change_nearby, self._wake))
            if self._context.request.surge or self._context.request.wait_for_replacements:
                for store in (cluster.pods, *cluster.workload_stores):
                    listening.enter_context(store.subscribed(self._on_change_nearby, self._wake))
            if self._context.request.wait_for_volume_detach:
                attachments = listening.enter_context(cluster.cache.hold(kinds.ATTACHMENTS))
                listening.enter_context(attachments.subscribed(self._wake, self._wake))
                self._volumes = Volumes(self._context, self._node, attachments)
            async with Tasks() as evictions:
                departures = EvictionScheduler(
                    self._context, self._residents, self._surges, evictions, self._wake
                )
                while not await until_done(lambda: self._pass(departures), self._report_failure):
                    self._refused_since = None
                await evictions.finish(1)  # so that the audit log has their answers

    def _end_turn(self) -> None:
        if self._has_turn:
            self._turns.release()

    async def _pass(self, departures: EvictionScheduler) -> bool:
        if why := staleness(self._context.cluster.pods, self._context.cluster.nodes):
            self._report_failure(KubeError(why))
            await self._wake.wait()
            return False
        if self._cordon_in_doubt():
            await self._cordon(departures)
        if self._residents.in_doubt:
            await self._residents.list_live(self._context.client)
        leaving, refused = await self._sort(self._residents.pods.values(), departures)
        self._count(leaving)
        if refused and (not leaving or not departures.started):
            self._refuse(refused)
        if not leaving:
            return await self._conclude(departures)
        self._reopen()
        if self._has_turn:
            await self._advance(leaving, refused, departures)
        else:
            self._has_turn = await self._turns.acquire()  # and look again, since that may have taken long
        return False

    def _reopen(self) -> None:
        """A node that was done has work again."""
        if self._node.state == "succeeded":
            self._node.state, self._node.started_at = "running", utcnow()
            self._context.run.changed()

    async def _advance(
        self, leaving: list[Pod], refused: list[Blocker], departures: EvictionScheduler
    ) -> None:
        self._waiting_in = {pod.namespace for pod in leaving}
        if self._volumes:
            await self._volumes.note(leaving)
        now = utcnow()
        blockers, pause = departures.advance(leaving, now)
        blockers = self._outlook.refine(blockers, leaving, self._surges.own(), now)
        if self._context.request.skip_wait_for_delete_timeout:
            blockers = [_until_given_up(blocker) for blocker in blockers]
        self._context.report.set_blockers(self._node.name, refused + blockers)
        if await self._surges.reconcile(leaving):
            return
        # Alone, a node may as well wait for a person until its timeout. Here it would hold up the others.
        if len(self._context.node_names) > 1 and is_beyond_help(blockers, departures.in_turn(leaving), now):
            raise NodeBlocked(self._node.name, min(blockers, key=lambda each: each.waiting_helps))
        await self._wake.wait(min(pause or REVIEW_EVERY, REVIEW_EVERY) if blockers else pause)

    async def _conclude(self, departures: EvictionScheduler) -> bool:
        await self._surges.reconcile([])
        attached = await self._volumes.blockers(self._residents.pods.values()) if self._volumes else []
        self._context.report.set_blockers(self._node.name, attached)
        if attached:
            await self._wake.wait()
            return False
        return await self._confirm(departures)

    def _cordon_in_doubt(self) -> bool:
        cached = self._context.cluster.nodes.get("", self._node.name)
        if self._cordoned_at is None or cached is None or cached.uid != self._node.uid:
            return True
        return not cached.cordoned and cached.revision > self._cordoned_at

    async def _cordon(self, departures: EvictionScheduler) -> None:
        context = self._context
        if self._cordoned_at is None:
            _, refused = await self._sort(context.cluster.pods_on(self._node.name), departures)
            if refused:
                self._refuse(refused)

        def is_needed(node: Node) -> bool:
            needed = node.uid == self._node.uid and not node.cordoned
            if needed and (self._cordoned_at is not None or self._node.state == "succeeded"):
                self._reopen()
                context.run.warn(f"{node.name} was uncordoned during the drain, and was cordoned again.")
            return needed

        reason = context.request.reason
        node = await set_cordon(
            context.client, self._node.name, context.actor, reason, cordoned=True, when=is_needed
        )
        if node is None or node.uid != self._node.uid:
            raise NodeGone(self._node.name, replaced=node is not None)
        self._cordoned_at = node.revision
        if context.request.surge:  # of two drains that meet on a Deployment, the later must see both cordons
            await context.cluster.nodes.until_seen(node)
        self._residents.doubt()

    async def _sort(
        self, pods: Iterable[Pod], departures: EvictionScheduler
    ) -> tuple[list[Pod], list[Blocker]]:
        """Split into the pods that must leave and the blockers of those that the options refuse."""
        context, pods = self._context, list(pods)
        missing = await context.cluster.missing_daemon_sets(pods, context.client, self._daemon_sets)
        leaving, refused, now = [], [], utcnow()
        for pod in pods:
            decision = classify(pod, context.request, missing, now)
            for warning in decision.warnings:
                context.run.warn(warning)
            # Once it is on its way out, a pod is waited for, whatever happens to its owner or labels.
            committed = departures.under_way(pod) and decision.reasons != ("Terminating",)
            if decision.action == "evict" or committed or (decision.action == "refuse" and pod.terminating):
                leaving.append(pod)
            else:
                refused += decision.blockers(pod)
        return leaving, refused

    def _refuse(self, blockers: list[Blocker]) -> None:
        self._context.report.set_blockers(self._node.name, blockers)
        raise PodsRefused(storable(blockers))

    def _count(self, leaving: list[Pod]) -> None:
        if self._left_before is None:
            stored = self._node.progress
            gone_unseen = stored.total - len(leaving) if self._context.run.resumed else 0
            self._left_before = max(stored.done, gone_unseen)
        self._counted.update(pod.uid for pod in leaving)
        total = self._left_before + len(self._counted)
        self._context.report.set_progress(self._node, total, total - len(leaving))

    async def _confirm(self, departures: EvictionScheduler) -> bool:
        client = self._context.client
        await self._residents.list_live(client)
        node = await live.read_one(client, kinds.NODES, "", self._node.name)
        if node is None or node.uid != self._node.uid or not node.cordoned:
            await self._cordon(departures)
            return False
        return not any(await self._sort(self._residents.pods.values(), departures))

    def _report_failure(self, error: KubeError) -> None:
        report, name = self._context.report, self._node.name
        of_pods = [blocker for blocker in report.blockers(name) if blocker.pod]
        blocker = explain.failed_request(name, None, error)
        report.set_blockers(name, [blocker, *of_pods])
        self._refused_since = None if blocker.waiting_helps else self._refused_since or time.monotonic()
        lasted = time.monotonic() - (self._refused_since or time.monotonic())
        if len(self._context.node_names) > 1 and lasted > SLOW_TO_SETTLE["Forbidden"]:
            raise NodeBlocked(name, blocker)

    def _on_node_change(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and node.name == self._node.name:
            self._wake()

    def _on_change_nearby(self, old: Record | None, new: Record | None) -> None:
        if (record := new or old) and record.namespace in self._waiting_in:
            self._wake()


def _until_given_up(blocker: Blocker) -> Blocker:
    """With `skipWaitForDeleteTimeout`, the wait for a pod that will never stop ends by itself."""
    if blocker.reason not in ("NodeUnreachable", "Finalizer"):
        return blocker
    message = "Nothing confirms that this pod stopped. The wait ends after skipWaitForDeleteTimeout."
    return blocker.model_copy(update={"waiting_helps": True, "message": message})
