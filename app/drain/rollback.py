"""Putting back what must not outlast a drain, however it ended."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.tasks import for_each
from app.drain.cluster import Cluster
from app.drain.cordon import (
    CORDON_DRAIN,
    DRAINING,
    bump_version,
    cordon_note,
    drain_taint,
    set_cordon,
    set_taint,
)
from app.drain.models import Drain, NodeProgress, Surge, listed
from app.drain.report import left_surged, warn_of_leftover
from app.drain.retries import Retries
from app.drain.surge.scaling import Scaler
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.models import State
from app.operations.run import Run

AT_ONCE = 16  # for steps that touch every node
_SURGES_AT_ONCE = 8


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
    def __init__(
        self,
        run: Run[Drain],
        client: KubeClient,
        cluster: Cluster,
        clock: Clock,
        taken_over: Callable[[], Mapping[str, str]],
    ) -> None:
        self.run = run
        self.taken_over = taken_over  # as stored, since the working copy does not hear of a takeover
        self._drain = run.operation
        self._client = client
        self._cluster = cluster
        self._clock = clock
        self.unanswered_taints: set[str] = set()  # nodes whose taint was asked for, and may yet arrive
        self._tainted = {node.name for node in self._drain.nodes} if len(self._drain.nodes) > 1 else set()
        self._has_retried = False

    async def finish(self, ending: State) -> None:
        drain = self._drain
        # Side by side, so that a refusal of one neither holds up the other nor adds to its time.
        parts: list[Callable[[], Awaitable[None]]] = [self.end_surges, lambda: self._restore_nodes(ending)]
        await for_each(parts, lambda part: part(), at_once=len(parts))
        for node in drain.nodes:
            had_a_turn = node.state == "running" or (node.state == "queued" and node.error)
            if had_a_turn and ending == "cancelled":
                report_turn(self.run, node, "cancelled", "cancelled.")
            node.volumes = []
            if node.state not in ("succeeded", "failed"):
                node.state, node.error = ending, None
        if ending != "failed":
            drain.blockers, drain.blockers_omitted = [], 0

    async def end_surges(self, node: str | None = None) -> None:
        scaler = Scaler(self._client, self._cluster, self.run)

        async def restore(surge: Surge) -> None:
            await scaler.restore(surge)
            self._drain.surges.remove(surge)
            self.run.changed()

        surges = [surge for surge in self._drain.surges if node in (None, surge.node)]
        if node:
            await scaler.note_ending(surges)
        left, refusal = await Retries(surges, restore, self._clock, self._on_failure).run(_SURGES_AT_ONCE)
        for surge in left:
            self._drain.surges.remove(surge)
            warn_of_leftover(self.run, left_surged(surge), f"Caretaker was refused: {refusal}")

    async def remove_taints(self) -> None:
        await self._restore_nodes("succeeded")

    async def _restore_nodes(self, ending: State) -> None:
        drain = self._drain
        uncordons = ending == "cancelled" or (ending == "failed" and drain.request.uncordon_on_failure)
        if drain.maintenance and drain.request.deadline:
            uncordons = False  # it may have taken the node over during an action, so its maintenance decides
        # A step for each mark: a policy that protects the taints may well allow the uncordon.
        steps: list[tuple[str, NodeProgress]] = []
        for node in drain.nodes:
            steps += [("taint", node)] if node.name in self._tainted else []
            steps += [("cordon", node)] if uncordons and node.state != "succeeded" else []

        async def undo(step: tuple[str, NodeProgress]) -> None:
            mark, node = step
            await (self._remove_taint(node.name) if mark == "taint" else self._uncordon(node, ending))

        left, refusal = await Retries(steps, undo, self._clock, self._on_failure).run(AT_ONCE)
        self._tainted = set()
        for leftover in self._left_on_nodes([(mark, node.name) for mark, node in left]):
            warn_of_leftover(self.run, leftover, f"Caretaker was refused: {refusal}")

    async def _remove_taint(self, name: str) -> None:
        if name in self.unanswered_taints:
            await bump_version(self._client, name)
        guess = self._cluster.nodes.get("", name)
        await set_taint(self._client, name, self._drain.id, present=False, guess=guess)

    async def _uncordon(self, node: NodeProgress, ending: State) -> None:
        cached = self._cluster.nodes.get("", node.name)
        if node.state != "queued" and not (cached and cached.cordoned):
            await bump_version(self._client, node.name)
        why = f"the drain ended as {ending}"
        await set_cordon(
            self._client, node.name, self.run.actor, why, cordoned=False, when=self._is_our_cordon
        )

    def _is_our_cordon(self, node: Node) -> bool:
        return cordon_note(node, CORDON_DRAIN) == self._drain.id and node.name not in self.taken_over()

    def _left_on_nodes(self, steps: list[tuple[str, str]]) -> Iterable[str]:
        """A refused step need not have left anything: the mark itself may have been refused too."""
        cordoned, tainted, unconfirmed = [], [], []
        for mark, name in steps:
            node = self._cluster.nodes.get("", name)
            if node and mark == "cordon" and self._is_our_cordon(node):
                cordoned.append(name)
            elif node and mark == "taint" and drain_taint(self._drain.id) in node.taints:
                tainted.append(name)
            elif name not in unconfirmed:
                unconfirmed.append(name)
        if cordoned:
            yield f"Run kubectl uncordon on the nodes that are left cordoned: {listed(cordoned, 5)}."
        if tainted:
            yield f"Remove the taint {DRAINING} from the nodes that are left tainted: {listed(tainted, 5)}."
        if unconfirmed := [name for name in unconfirmed if name not in cordoned + tainted]:
            yield f"No cordon or taint of this drain shows on {listed(unconfirmed, 5)}, but that is not confirmed."

    def _on_failure(self, error: KubeError) -> None:
        if not self._has_retried:  # once, or every node would get a warning of its own
            self._has_retried = True
            self.run.warn(f"Putting things back has to be retried, because {error}")
