"""Putting back what must not outlast a drain, however it ended."""

from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.tasks import for_each
from app.drain.cluster import Cluster
from app.drain.cordon import CORDON_DRAIN, bump_version, cordon_note, set_cordon, set_taint
from app.drain.models import Drain, NodeProgress, Surge
from app.drain.surge.scaling import Scaler
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError, Rejected
from app.operations.models import State
from app.operations.run import Run

AT_ONCE = 16  # for steps that touch every node
REFUSED_FOR = 20.0


def report_turn(run: Run[Drain], node: NodeProgress, outcome: str, message: str) -> None:
    drain = run.operation
    run.actor.report(
        "drain",
        kind="Node",
        namespace="",
        name=node.name,
        uid=node.uid,
        reason=drain.request.reason or "",
        outcome=outcome,
        message=message,
        accepted_at=drain.created_at,
    )


class Rollback:
    def __init__(self, run: Run[Drain], client: KubeClient, cluster: Cluster, clock: Clock) -> None:
        self.run = run
        self._drain = run.operation
        self._client = client
        self._cluster = cluster
        self._clock = clock
        self.unanswered_taints: set[str] = set()  # nodes whose taint was asked for, and may yet arrive
        self._untainted: set[str] = set()

    async def end_surges(self, node: str | None = None) -> None:
        scaler = Scaler(self._client, self._cluster, self.run.actor)

        async def restore(surge: Surge) -> None:
            began = self._clock.monotonic()

            def report(error: KubeError) -> None:
                # A policy that forbids the old count would otherwise hold the drain, and its nodes, for ever.
                if (
                    isinstance(error, Rejected)
                    and not error.passing
                    and self._clock.monotonic() - began > REFUSED_FOR
                ):
                    raise error
                self._report(error)

            try:
                await until_done(lambda: scaler.restore(surge), report)
            except Rejected as error:
                self.run.warn(_left_surged(surge, error))
            self._drain.surges.remove(surge)
            self.run.changed()

        surges = [surge for surge in self._drain.surges if node in (None, surge.node)]
        await for_each(surges, restore, at_once=min(AT_ONCE, len(surges)))

    async def finish(self, ending: State) -> None:
        drain, unanswered = self._drain, self.unanswered_taints
        self._untainted -= unanswered
        await self.end_surges()
        await for_each(unanswered, self._bump_version, at_once=min(AT_ONCE, len(unanswered)))
        await for_each(
            drain.nodes, lambda node: self._restore_node(node, ending), at_once=min(AT_ONCE, len(drain.nodes))
        )
        for node in drain.nodes:
            node.volumes = []
            if node.state not in ("succeeded", "failed"):
                node.state, node.error = ending, None
        if ending != "failed":
            drain.blockers, drain.blockers_omitted = [], 0

    async def remove_taints(self) -> None:
        await for_each(self._drain.nodes, self._remove_taint, at_once=min(AT_ONCE, len(self._drain.nodes)))

    async def _remove_taint(self, node: NodeProgress) -> None:
        if len(self._drain.nodes) > 1 and node.name not in self._untainted:
            guess = self._cluster.nodes.get("", node.name)
            await until_done(
                lambda: set_taint(self._client, node.name, self._drain.id, present=False, guess=guess),
                self._report,
            )
            self._untainted.add(node.name)

    async def _restore_node(self, node: NodeProgress, ending: State) -> None:
        drain, client = self._drain, self._client

        def is_ours(current: Node) -> bool:
            return cordon_note(current, CORDON_DRAIN) == drain.id

        await self._remove_taint(node)
        if node.state != "succeeded" and (ending == "cancelled" or drain.request.uncordon_on_failure):
            cached = self._cluster.nodes.get("", node.name)
            if node.state != "queued" and not (cached and cached.cordoned):
                await self._bump_version(node.name)
            why = f"the drain ended as {ending}"
            await until_done(
                lambda: set_cordon(client, node.name, self.run.actor, why, cordoned=False, when=is_ours),
                self._report,
            )
        had_a_turn = node.state == "running" or (node.state == "queued" and node.error)
        if had_a_turn and ending == "cancelled":
            report_turn(self.run, node, "cancelled", "cancelled.")

    async def _bump_version(self, name: str) -> None:
        await until_done(lambda: bump_version(self._client, name), self._report)

    def _report(self, error: KubeError) -> None:
        self.run.warn(f"Still trying to put things back, because {error}")


def _left_surged(surge: Surge, error: Rejected) -> str:
    saved = surge.autoscaler
    bounds = f", and its autoscaler to {saved.min_replicas} to {saved.max_replicas}" if saved else ""
    return (
        f"Deployment {surge.namespace}/{surge.name} is left surged. "
        f"Set it back to {surge.replicas} replicas{bounds}. Caretaker was refused: {error.message}"
    )
