"""The engine as a command runs it: records in memory, notes on the nodes, and nobody to elect."""

import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from typing import Any, cast

from app.common.clock import Clock
from app.common.problems import ProblemError
from app.common.tasks import Tasks
from app.drain.cluster import Cluster
from app.drain.models import Drain, DrainRequest
from app.drain.service import DrainService
from app.engine import Engine
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.transport import Transport
from app.local.cache import LocalCache, Union
from app.local.leftovers import Leftovers
from app.local.memory import LocalClient, MemoryRecords
from app.local.notes import Notes, claims_of
from app.local.scope import Scope
from app.operations.leadership import Leadership
from app.operations.models import Op, Operation
from app.operations.runner import Executor, Runner
from app.operations.store import OperationStore
from app.records.documents import Document
from app.settings import Settings


class NeedsService(ProblemError):
    status, code, title = 501, "needs-service", "Local mode cannot do this"


@dataclass(frozen=True)
class Surroundings:
    """What the command gives to each engine that it builds."""

    transport: Transport
    client: KubeClient  # straight to the cluster, where the engine's own would answer from memory
    notes: Notes
    tasks: Tasks
    clock: Clock
    say: Callable[[str], None]


class NoElection(Leadership):
    """It never reads or writes the Lease, and performs none of a leader's standing duties."""

    notes: Notes

    @property
    def leading(self) -> bool:
        return True

    def fence(self) -> None:
        self.notes.fence()


class LocalEngine(Engine):
    client_type = LocalClient
    cache_type = LocalCache
    leadership_type = NoElection
    client: LocalClient
    cache: LocalCache
    leadership: NoElection

    def __init__(self, around: Surroundings) -> None:
        # The CARETAKER_* variables are a service's, and the API server itself checks this person's rights.
        settings = Settings.model_construct(auth="none", pod_name="")
        super().__init__(settings, around.transport, around.transport, around.tasks, around.clock)
        self.around = around
        self.leadership.notes = around.notes
        self.client.memory.on_write = self.cache.on_write
        self.scope = Scope(self.cache, self.client, self.tasks)
        self.cluster = Cluster(self.cache)
        self.drain_service = self.build()
        self.leftovers = Leftovers(
            around.client, self.cluster, self.drain_service.store, self.clock, around.say
        )

    def build(self) -> DrainService:
        return self.drains(self.cluster)

    def execute(self, store: OperationStore[Op], executor: Executor[Op]) -> None:
        async def before_storing(document: Document) -> None:
            await self.note(store.read(document))

        records = MemoryRecords(cast(Union[Document], store.documents), self.clock, before_storing)
        self.client.memory.records[store.documents.kind.resource.plural] = records
        self.stores.append(store)
        runner = Runner(store, executor, self.record_client, self.metrics, self.events)
        self.tasks.supervise(f"{store.noun}s", runner.run)

    async def note(self, operation: Operation) -> None:
        if isinstance(operation, Drain):
            await self.around.notes.write(operation.id, claims_of(operation), exclusive=True)

    @contextlib.asynccontextmanager
    async def taking_over(self, names: Collection[str]) -> AsyncIterator[None]:
        """Undo the runs that were killed on these nodes. Their cordons here go last, if the block leaves them."""
        if killed := self.leftovers.killed_on(names):
            await self.scope.all_read()  # or a list under way could show a surge that is being undone
        await self.leftovers.undo(killed, keep=names)
        try:
            yield
        finally:
            await self.leftovers.undo(killed)

    async def start_drain(self, request: DrainRequest, key: str | None) -> Drain:
        names = await self.scope.names(request)
        await self.scope.drain(names, request)
        async with self.taking_over(names):
            drain = await self.drain_service.start(request, self.around.notes.user, key)
        self.tasks.spawn("look further", self._look_further_when_blocked())
        return drain

    async def _look_further_when_blocked(self) -> None:
        """To tell a wait from a dead end takes the whole cluster, and by then there is time to read it."""
        store = self.drain_service.store

        def is_blocked() -> bool:
            blockers = (blocker for drain in store.unfinished.values() for blocker in drain.blockers)
            return any(blocker.reason == "DisruptionBudget" for blocker in blockers)

        await store.documents.until(is_blocked)
        with contextlib.suppress(ProblemError, KubeError):  # the drain goes on with what it sees
            await self.scope.everything()

    def store_of(self, operation_id: str) -> OperationStore[Any] | None:
        return next((store for store in self.stores if operation_id in store.summaries), None)

    async def cancel_unfinished(self) -> list[Operation]:
        """Return them as they ended. A maintenance goes first, and stops its own drains."""
        ended = []
        for store in reversed(self.stores):
            for operation_id in list(store.unfinished):
                operation = await store.cancel(operation_id, self.around.notes.user)
                while not operation.finished:
                    operation = await store.wait(operation_id, 60)
                ended.append(operation)
        return ended
