"""Who holds a node. Every replica sees the same order of creation, so no lock is needed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from app.cache import live
from app.cache.cache import require_fresh
from app.cache.records.nodes import Node
from app.common.problems import Unavailable
from app.drain.models import Drain, NodeHeld
from app.drain.run_notes import HeldByCommand, RunNote, notes_on
from app.operations.store import OperationStore


class Holds:
    def __init__(self, store: OperationStore[Drain]) -> None:
        self.by_maintenance: Callable[[], Mapping[str, str]] = dict
        self._store = store
        self._maintenances: OperationStore[Any] | None = None

    def add_maintenances(self, held: Callable[[], Mapping[str, str]], store: OperationStore[Any]) -> None:
        """`held` maps each node that a maintenance has out to that maintenance."""
        self.by_maintenance = held
        self._maintenances = store

    async def require_fresh(self) -> None:
        """With no maintenance unfinished, drains do not depend on that watch, whose right or CRD may be missing."""
        await require_fresh(self._store.documents)
        if self._maintenances and self._maintenances.unfinished:
            await require_fresh(self._maintenances.documents)

    async def require_current(self) -> None:
        """For an uncordon, which no stored record orders among the holds. A silent watch still counts as fresh."""
        for store in filter(None, (self._store, self._maintenances)):
            documents = store.documents
            if documents.fresh and not await live.has_caught_up(store.records.client, documents, None):
                raise Unavailable(f"The cache of {documents.kind.resource.plural} is behind. Try again.")

    def by_drain(self) -> dict[str, str]:
        """Map each node that a drain holds to that drain."""
        latest_first = sorted(self._store.unfinished.values(), key=self._turn, reverse=True)
        return {name: drain.id for drain in latest_first for name in drain.held_nodes}

    def by_command(self, nodes: Iterable[Node]) -> dict[str, str]:
        """Map each of these nodes that a command in local mode holds to that command's operation."""
        return {name: operation for name, operation, _ in self._commands(nodes)}

    def _commands(self, nodes: Iterable[Node]) -> Iterator[tuple[str, str, RunNote]]:
        stores, now = [self._store, self._maintenances or self._store], self._store.clock.now()
        for node in nodes:
            for operation, note in notes_on(node).items():
                if note.holds and note.is_live(now) and all(operation not in s.summaries for s in stores):
                    yield node.name, operation, note

    def refuse_if_held(self, nodes: Collection[Node], *, except_by: Collection[str] = ()) -> None:
        if found := next(self._commands(nodes), None):
            raise HeldByCommand(*found)
        for kind, held in (("maintenance", self.by_maintenance()), ("drain", self.by_drain())):
            for node in nodes:
                if node.name in held and held[node.name] not in except_by:
                    raise NodeHeld(node.name, held[node.name], kind)

    def earlier_holder(self, drain_id: str) -> NodeHeld | None:
        """Find a drain that was stored before this queued one, and shares a node with it."""
        drain = self._store.unfinished.get(drain_id)
        if drain is None or drain.state != "queued":
            return None
        held = self.by_drain()
        return next((NodeHeld(name, held[name]) for name in drain.held_nodes if held[name] != drain_id), None)

    def _turn(self, drain: Drain) -> tuple[bool, int]:
        # Only a cancel or a takeover writes to a queued drain, so its revision is that of its creation.
        document = self._store.document(drain.id)
        return drain.state == "queued", document.revision if document else 0
