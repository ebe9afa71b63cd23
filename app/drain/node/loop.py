"""One node's drain, top to bottom: cordon, list, classify, evict, wait and confirm."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from app.cache import kinds, live
from app.cache.cache import staleness
from app.cache.records.base import Record
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.common.times import after
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.cordon import set_cordon
from app.drain.forecast.operators import operator_of
from app.drain.forecast.waits import wait_for
from app.drain.models import Blocker, NodeGone, PodsRefused, TimedOut
from app.drain.node.classify import UNREADABLE, classify, left_out, left_out_warning, wait_ends_at
from app.drain.node.dead_ends import REVIEW_EVERY, DeadEndDetector
from app.drain.node.deletions import DeadlineDeletions
from app.drain.node.evictions import EvictionScheduler
from app.drain.node.pods import NodePods
from app.drain.node.replacements import Replacements
from app.drain.node.returning import ReturningPods
from app.drain.node.volumes import Volumes
from app.drain.report import NodeReport, storable
from app.drain.rollback import report_turn
from app.drain.surge.node_surges import NodeSurges
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError

OPERATOR_GOES_FIRST_FOR = 60.0


class NodeDrain:
    """One turn of one node. It remembers little: each pass works from the node's present pods."""

    def __init__(
        self,
        report: NodeReport,
        pods: NodePods,
        evictions: EvictionScheduler,
        deletions: DeadlineDeletions,
        surges: NodeSurges,
        cluster: Cluster,
        client: KubeClient,
        clock: Clock,
    ) -> None:
        self._report = report
        self._run, self._node, self._request = report.run, report.node, report.run.operation.request
        self._pods = pods
        self._evictions = evictions
        self._deletions = deletions
        self._surges = surges
        self._cluster = cluster
        self._client = client
        self._clock = clock
        self._wake = pods.changed
        self._returning = ReturningPods(self._run.operation, cluster, pods, clock)
        self._replacements = Replacements(self._run.operation, cluster, evictions.evicted)
        self._dead_ends = DeadEndDetector(self._run, self._node, cluster, clock)
        self._volumes: Volumes | None = None
        self._cordoned_at: int | None = None  # the node's revision when it was last seen cordoned
        self._leaving: list[Pod] = []
        self._others_wait: Callable[[], bool] = lambda: False
        self._namespaces: set[str] = set()  # whose budgets and workloads the pods may be waiting for
        self._daemon_set_reads: dict[tuple[str, str], tuple[float, bool]] = {}
        self._forbidden_since: datetime | None = None  # since when every pass has been refused
        self._has_slot = self._has_begun = self._is_empty = False

    async def drain(self, slots: asyncio.Semaphore, others_wait: Callable[[], bool]) -> None:
        """Empty the node within its timeout, or raise the problem. A drained node is only confirmed again.

        While `others_wait` is true, a dead end soon ends the turn, so that the next node can have one.
        """
        self._others_wait = others_wait
        node, timeout, now = self._node, self._request.timeout, self._clock.now()
        confirming = node.state == "succeeded"
        began = now if confirming else node.started_at or now
        if not confirming:
            node.state, node.started_at, node.error = "running", began, None
            node.finished_at = None
            self._run.changed()
            report_turn(self._run, node, "started", "draining.")
        if timeout and (deadline := self._deletions.deadline):  # it counts from the deadline
            timeout += max((deadline.at - began).total_seconds(), 0)
        left = self._clock.seconds_until(after(began, timeout)) if timeout else None
        try:
            if left is not None and left <= 0:
                raise TimeoutError
            async with self._clock.timeout(left), self._evictions, self._deletions:
                with self._watching():
                    while not await until_done(lambda: self._pass(slots), self._report_failure):
                        self._forbidden_since = None
                await self._evictions.finish(1)  # so that the audit log has their answers
        except NodeGone as gone:
            self._report.set_blockers([])
            if gone.replaced or not (confirming or self._is_empty):
                raise
            # Autoscalers remove empty nodes, and need not wait for the rest of the drain.
            self._run.warn(f"{node.name} was deleted after it was drained.")
        except TimeoutError:
            self._explain_the_rest()
            raise TimedOut(node, timeout, self._report.blockers) from None
        finally:
            if self._has_slot:
                slots.release()
        node.state, node.volumes = "succeeded", []
        self._run.operation.note_end_of_turn(node, self._clock.now())
        if not confirming:
            report_turn(self._run, node, "succeeded", "the node is drained.")

    def abandon(self) -> None:
        """The node is another drain's."""
        self._report.set_blockers([])

    async def _pass(self, slots: asyncio.Semaphore) -> bool:
        """Do what can be done now, then wait for a change. Return whether the node is drained."""
        if why := staleness(self._cluster.pods, self._cluster.nodes):
            self._report_failure(KubeError(why))
            await self._wake.wait()
            return False
        if self._cordon_in_doubt():
            await self._cordon()
        if self._cluster.cache.spares_first_list:
            self._pods.begin_from_cache()
        if self._pods.in_doubt:
            await self._pods.list_live(self._client)
        leaving, refused = await self._classify(self._pods)
        self._leaving = leaving
        self._report.count(leaving)
        self._returning.note(leaving)
        self._deletions.schedule(pod for pod in leaving if not self._returning.is_left_alone(pod))
        # Under a deadline the node is about to be lost, so a refused pod holds up no other.
        if refused and not (leaving and (self._has_begun or self._request.deadline)):
            self._refuse(refused)
        if not leaving:
            return await self._confirm()
        self._reopen()
        if self._has_slot:
            await self._evict_and_wait(leaving, refused)
        else:  # Many nodes are confirmed at once, but only `maxParallelNodes` are emptied.
            self._has_slot = await slots.acquire()
        return False

    def _cordon_in_doubt(self) -> bool:
        cached = self._cluster.nodes.get("", self._node.name)
        if self._cordoned_at is None or cached is None or cached.uid != self._node.uid:
            return True
        return not cached.cordoned and cached.revision > self._cordoned_at

    async def _cordon(self) -> None:
        name = self._node.name
        if self._cordoned_at is None and not self._request.deadline:
            _, refused = await self._classify(self._cluster.pods_on(name))
            if refused:
                self._refuse(refused)

        def is_needed(node: Node) -> bool:
            needed = node.uid == self._node.uid and not node.cordoned
            if needed and (self._cordoned_at is not None or self._node.state == "succeeded"):
                self._reopen()
                self._run.warn(f"{name} was uncordoned during the drain, and was cordoned again.")
            return needed

        node = await set_cordon(
            self._client, name, self._run.actor, self._request.reason, cordoned=True, when=is_needed
        )
        if node is None and self._cordoned_at is not None and not self._node.volumes:
            await self._pods.list_live(self._client)  # it may have been deleted because it became empty
            leaving, refused = await self._classify(self._pods)
            self._report.count(leaving)
            self._is_empty = not leaving and not refused
        if node is None or node.uid != self._node.uid:
            raise NodeGone(name, replaced=node is not None)
        self._cordoned_at = node.revision
        if self._request.surge:  # of two drains that share a Deployment, the later must see both cordons
            await self._cluster.nodes.until_seen(node)
        self._pods.doubt()

    async def _classify(self, pods: Iterable[Pod]) -> tuple[list[Pod], list[Blocker]]:
        """Return the pods that must leave, and the blockers of those that the options refuse."""
        pods = list(pods)
        missing = await self._cluster.missing_daemon_sets(pods, self._client, self._daemon_set_reads)
        leaving, refused, now = [], [], self._clock.now()
        for pod in pods:
            decision = classify(pod, self._request, missing, now)
            for warning in decision.warnings:
                self._run.warn(warning)
            # An evicted pod is waited for, whatever happens to its owner or labels.
            evicted = self._evictions.was_accepted(pod) and decision.reasons != ("Terminating",)
            awaited = decision.reasons == UNREADABLE or (decision.action == "refuse" and pod.terminating)
            if decision.action == "evict" or evicted or awaited:
                leaving.append(pod)
            else:
                refused += decision.blockers(pod)
        return leaving, refused

    async def _evict_and_wait(self, leaving: list[Pod], refused: list[Blocker]) -> None:
        self._namespaces = {pod.namespace for pod in leaving}
        if self._volumes:
            await self._volumes.note(leaving)
        self._has_begun = True
        now, first = self._clock.now(), self._first_in_line(leaving)
        found = [self._evict(pod, now) for pod in self._evictions.longest_waiting_first(first)]
        node = self._cluster.nodes.get("", self._node.name)
        found += [explain.not_stopping(pod, node, now) for pod in leaving]
        blockers = self._dead_ends.refine(list(filter(None, found)), leaving, self._surges.own())
        blockers = self._deletions.allow_for(blockers, leaving)
        self._report.set_blockers(refused + blockers + explain.behind(first, leaving, blockers))

        pause = min(self._pauses(leaving, blockers, now), default=None)
        if not await self._surges.reconcile(leaving):
            self._raise_if_stuck(first, blockers)
            await self._clock.wait(self._wake, pause)

    def _first_in_line(self, leaving: list[Pod]) -> list[Pod]:
        """The pods that may go now. An operator may itself be waiting for a later pod to leave the node."""
        began = self._node.started_at
        if began is None or -self._clock.seconds_until(began) < OPERATOR_GOES_FIRST_FOR:
            return self._evictions.first_in_line(leaving)
        aside = {pod.uid: pod for pod in leaving if not pod.terminating and operator_of(pod, self._cluster)}
        return [*aside.values(), *self._evictions.first_in_line([p for p in leaving if p.uid not in aside])]

    def _evict(self, pod: Pod, now: datetime) -> Blocker | None:
        """Ask for the pod's eviction unless it must wait for something. Return what is in its way."""
        if pod.unreadable:
            return explain.unreadable(pod)
        if self._deletions.takes_care_of(pod) or pod.namespace in self._cluster.cache.unread:
            return None
        if pod.terminating:
            if self._evictions.sets_grace:  # an eviction can still shorten its grace period
                self._evictions.request(pod)
            return None
        if not self._evictions.was_accepted(pod) and not self._evictions.is_in_flight(pod):
            if asked_for := wait_for(pod, self._request, now):
                return asked_for.blocker
            wait = (
                self._returning.blocker(pod)
                or self._surges.blocker(pod, now, self._returning.is_given_up)
                or self._replacements.blocker(pod, now)
            )
            if wait:
                return wait
        return self._evictions.request(pod, surged=bool(self._surges.own()))

    def _pauses(self, leaving: list[Pod], blockers: list[Blocker], now: datetime) -> Iterator[float]:
        """The seconds until each thing that no watch will announce."""
        yield from self._evictions.take_pauses()
        if blockers:
            yield REVIEW_EVERY
        for pod in leaving:
            if due := pod.deleted_at:
                moments = due, after(due, explain.KUBELET_SLACK), wait_ends_at(pod, self._request)
                yield from ((moment - now).total_seconds() for moment in moments if moment and moment >= now)

    async def _confirm(self) -> bool:
        """Whether live reads show the node cordoned, and without a pod that must leave."""
        await self._surges.reconcile([])
        attached = await self._volumes.blockers(self._pods) if self._volumes else []
        self._report.set_blockers(attached)
        if attached:
            await self._wake.wait()
            return False
        await self._pods.list_live(self._client)
        node = await live.read_one(self._client, kinds.NODES, "", self._node.name)
        if node is None or node.uid != self._node.uid or not node.cordoned:
            await self._cordon()
            return False
        if any(await self._classify(self._pods)):
            return False
        staying = left_out(self._pods, self._request)
        self._node.staying_pods = len(staying)
        if staying:
            self._run.warn(left_out_warning(self._node.name, staying))
        return True

    def _explain_the_rest(self) -> None:
        """A pod within its grace period is no blocker, unless the time runs out on it."""
        blockers = self._report.blockers
        explained = {blocker.pod for blocker in blockers}
        blockers = blockers + [
            explain.still_stopping(pod, pod.deleted_at)
            for pod in self._leaving
            if pod.deleted_at and pod.full_name not in explained
        ]
        self._report.set_blockers(
            blockers + explain.behind(self._first_in_line(self._leaving), self._leaving, blockers)
        )

    def _reopen(self) -> None:
        """A node that was drained has work again."""
        if self._node.state == "succeeded":
            self._node.state, self._node.started_at = "running", self._clock.now()
            self._node.finished_at = None
            self._run.changed()

    def _refuse(self, blockers: list[Blocker]) -> None:
        self._report.set_blockers(blockers)
        raise PodsRefused(storable(blockers))

    def _report_failure(self, error: KubeError) -> None:
        blocker = explain.failed_request(self._node.name, None, error)
        self._report.set_blockers([blocker, *(each for each in self._report.blockers if each.pod)])
        self._forbidden_since = None if blocker.waiting_helps else self._forbidden_since or blocker.since
        blocker.since = self._forbidden_since or blocker.since
        self._raise_if_stuck([], [blocker])

    def _raise_if_stuck(self, pods: list[Pod], blockers: list[Blocker]) -> None:
        if not self._deletions.is_ahead:  # giving up would leave the pods that the deadline is to delete
            self._dead_ends.raise_if_stuck(pods, blockers, others_wait=self._others_wait())

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Wake the loop at each change that may let a pod go."""
        cluster, wake = self._cluster, self._wake

        def on_node_change(old: Node | None, new: Node | None) -> None:
            if (node := new or old) and node.name == self._node.name:
                wake()

        def on_change_nearby(old: Record | None, new: Record | None) -> None:
            if (record := new or old) and record.namespace in self._namespaces:
                wake()

        with contextlib.ExitStack() as stack:
            stack.enter_context(cluster.pods.subscribed(self._pods.on_change, wake))
            stack.enter_context(cluster.nodes.subscribed(on_node_change, wake))
            stack.enter_context(cluster.budgets.subscribed(on_change_nearby, wake))
            if self._request.surge or self._request.wait_for_replacements:
                for store in (cluster.pods, *cluster.workload_stores):
                    stack.enter_context(store.subscribed(on_change_nearby, wake))
            if self._request.wait_for_volume_detach:
                attachments = stack.enter_context(cluster.cache.watching(kinds.ATTACHMENTS))
                stack.enter_context(attachments.subscribed(wake, wake))
                self._volumes = Volumes(self._run, self._node, cluster.claims, attachments, self._client)
            yield
