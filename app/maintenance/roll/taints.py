"""The soft taint on the nodes that wait their turn, so that evicted pods prefer finished ones and move once."""

import contextlib
from collections.abc import Iterable

from app.common.tasks import for_each
from app.drain.cordon import DRAINING, bump_version, drain_taint, set_taint
from app.drain.models import listed
from app.drain.retries import Retries
from app.drain.rollback import AT_ONCE
from app.kube.errors import KubeError
from app.maintenance.models import Maintenance
from app.maintenance.roll.fleet import Fleet
from app.operations.run import Run

_PATIENCE = 10.0


class SoftTaints:
    """Without the taint a pod may move twice, which is no reason to hold up or fail a maintenance."""

    def __init__(self, run: Run[Maintenance], fleet: Fleet) -> None:
        self.run = run
        self._id = run.operation.id
        self._fleet = fleet
        self._added: set[str] = set()  # ahead of the cache
        self._unanswered: set[str] = set()  # whose taint was asked for, and may yet arrive

    async def add(self, names: Iterable[str]) -> None:
        async def taint(name: str) -> None:
            self._unanswered.add(name)
            self._added.add(name)
            with contextlib.suppress(KubeError):
                await set_taint(
                    self._fleet.client, name, self._id, present=True, guess=self._fleet.node(name)
                )
                self._unanswered.discard(name)

        if wanted := [name for name in names if name not in self._added and not self._has_any(name)]:
            with contextlib.suppress(TimeoutError):
                async with self._fleet.clock.timeout(_PATIENCE):
                    await for_each(wanted, taint, at_once=min(AT_ONCE, len(wanted)))
            if self._unanswered:
                self.run.warn("Not every waiting node could be tainted, so some pods may move twice.")

    async def remove(self, names: Iterable[str]) -> None:
        """One try. What it leaves is taken up by `remove_all`."""

        async def untaint(name: str) -> None:
            with contextlib.suppress(KubeError):
                await self._remove(name)

        if tainted := [name for name in names if self._may_have_ours(name)]:
            await for_each(tainted, untaint, at_once=min(AT_ONCE, len(tainted)))

    async def remove_all(self) -> None:
        """The cache may not show what an earlier leader added, so after a handover every node is read."""
        nodes = self.run.operation.nodes
        doubtful = self.run.resumed and len(nodes) > 1
        names = [node.name for node in nodes if doubtful or self._may_have_ours(node.name)]
        left, refusal = await Retries(names, self._remove, self._fleet.clock, lambda _: None).run(AT_ONCE)
        if left := [name for name in left if self._shows_ours(name)]:
            self.run.warn(
                f"Remove the taint {DRAINING} from {listed(left, 5)}. Caretaker was refused: {refusal}"
            )

    async def _remove(self, name: str) -> None:
        if name in self._unanswered:
            await bump_version(self._fleet.client, name)
        await set_taint(self._fleet.client, name, self._id, present=False, guess=self._fleet.node(name))
        self._unanswered.discard(name)
        self._added.discard(name)

    def _may_have_ours(self, name: str) -> bool:
        return name in self._added or self._shows_ours(name)

    def _shows_ours(self, name: str) -> bool:
        node = self._fleet.node(name)
        return node is not None and drain_taint(self._id) in node.taints

    def _has_any(self, name: str) -> bool:
        node = self._fleet.node(name)
        return node is None or any(taint.key == DRAINING for taint in node.taints)
