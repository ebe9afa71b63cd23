"""Putting back what must not outlast a drain, however it ended."""

from collections.abc import Collection

from app.cache.nodes import Node
from app.common.logs import Actor
from app.common.tasks import for_each
from app.drain.cluster import Cluster
from app.drain.cordon import CORDON_DRAIN, cordon_note, fence, set_cordon
from app.drain.events import record_event
from app.drain.models import Drain, NodeProgress, Surge
from app.drain.scaling import Scaler
from app.drain.taints import set_taint
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError
from app.operations.models import State
from app.operations.run import Run

AT_ONCE = 16  # for steps that touch every node


def actor_of(drain: Drain) -> Actor:
    return Actor(drain.requested_by, "drain", drain.id)


class Tidier:
    def __init__(self, run: Run[Drain], client: KubeClient, cluster: Cluster) -> None:
        self._run = run
        self._drain = run.operation
        self._client = client
        self._cluster = cluster

    async def end_surges(self, node: str | None = None) -> None:
        scaler = Scaler(self._client, self._cluster, actor_of(self._drain))

        async def restore(surge: Surge) -> None:
            await until_done(lambda: scaler.restore(surge), self._report)
            self._drain.surges.remove(surge)
            self._run.changed()

        surges = [surge for surge in self._drain.surges if node in (None, surge.node)]
        await for_each(surges, restore, at_once=min(AT_ONCE, len(surges)))

    async def finish(self, ending: State, unanswered: Collection[str]) -> None:
        """`unanswered` names the nodes whose taint was asked for, and may yet arrive."""
        drain = self._drain
        await self.end_surges()
        await for_each(unanswered, self._fence, at_once=min(AT_ONCE, len(unanswered)))
        await for_each(
            drain.nodes, lambda node: self._put_back(node, ending), at_once=min(AT_ONCE, len(drain.nodes))
        )
        for node in drain.nodes:
            node.volumes = []
            if node.state not in ("succeeded", "failed"):
                node.state, node.error = ending, None
        if ending != "failed":
            drain.blockers, drain.blockers_omitted = [], 0

    async def _put_back(self, node: NodeProgress, ending: State) -> None:
        drain, client = self._drain, self._client

        def is_ours(current: Node) -> bool:
            return cordon_note(current, CORDON_DRAIN) == drain.id

        if len(drain.nodes) > 1:
            guess = self._cluster.nodes.get("", node.name)
            await until_done(
                lambda: set_taint(client, node.name, drain.id, present=False, guess=guess), self._report
            )
        if node.state != "succeeded" and (ending == "cancelled" or drain.request.uncordon_on_failure):
            cached = self._cluster.nodes.get("", node.name)
            if node.state != "queued" and not (cached and cached.cordoned):
                await self._fence(node.name)
            why = f"the drain ended as {ending}"
            await until_done(
                lambda: set_cordon(client, node.name, actor_of(drain), why, cordoned=False, when=is_ours),
                self._report,
            )
        had_a_turn = node.state == "running" or (node.state == "queued" and node.error)
        if had_a_turn and ending == "cancelled":
            await record_event(client, drain, node, "DrainCancelled", "cancelled.")

    async def _fence(self, name: str) -> None:
        await until_done(lambda: fence(self._client, name), self._report)

    def _report(self, error: KubeError) -> None:
        self._run.warn(f"Still trying to put things back, because {error}")
