"""The leader's loop: take up every unfinished operation, new or inherited, and bring it to its end."""

import asyncio
import contextlib
from typing import Generic, Protocol

import structlog

from app.common.metrics import Metrics
from app.common.problems import Problem, ProblemError
from app.common.tasks import Backoff, Signal, Tasks, unless
from app.events.event import Events
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError
from app.operations.endings import ending_of
from app.operations.finalizer import FINALIZER, remove_finalizer
from app.operations.models import ENDINGS, Op, State
from app.operations.run import Deleted, Run, Superseded
from app.operations.store import OperationStore
from app.records.documents import Document

log = structlog.get_logger()


class Executor(Protocol[Op]):
    def may_start(self, operation: Op) -> bool: ...

    async def execute(self, run: Run[Op]) -> None:
        """Make one repeatable pass to the end. Raising a `ProblemError` fails the operation."""

    async def tidy(self, run: Run[Op], ending: State) -> None:
        """Put back what must not outlast the operation. Repeatable too, and called for every ending."""


class Runner(Generic[Op]):
    def __init__(
        self,
        store: OperationStore[Op],
        executor: Executor[Op],
        client: KubeClient,
        metrics: Metrics,
        events: Events,
    ) -> None:
        self._store = store
        self._executor = executor
        self._client = client
        self._events = events
        self._clock = store.clock
        metrics.operation_seconds.labels(store.noun)
        for ending in ENDINGS:
            metrics.operations.labels(store.noun, ending)

    async def run(self) -> None:
        async with Tasks() as tasks:
            tasks.supervise(f"{self._store.noun} finalizers", self._close_others)
            await self._start_all(tasks)

    async def _start_all(self, tasks: Tasks) -> None:
        changed = Signal()
        working: dict[str, asyncio.Task[None]] = {}
        with self._store.documents.subscribed(changed, changed):
            while True:
                working = {name: task for name, task in working.items() if not task.done()}
                for name in self._store.unfinished:
                    if self._store.documents.fresh and name not in working and self._may_start(name):
                        working[name] = tasks.spawn(name, self._see_through(name))
                        working[name].add_done_callback(changed)
                await changed.wait()

    def _may_start(self, operation_id: str) -> bool:
        """One that is not understood is taken up only to put back what it changed."""
        operation = self._store.unfinished.get(operation_id)
        if operation is None or not operation.accepted:
            return False
        if operation.unreadable and not self._store.is_called_off(operation):
            return False
        return self._executor.may_start(operation)

    async def _see_through(self, operation_id: str) -> None:
        backoff = Backoff()
        while self._may_start(operation_id):
            try:
                await self._attempt(operation_id)
            except Superseded:
                pass
            except KubeError as error:
                log.info("will take up an operation again", operation=operation_id, why=str(error))
            except Exception:
                log.exception("will take up an operation again", operation=operation_id)
            await self._store.documents.until(
                lambda: operation_id not in self._store.unfinished, backoff.next()
            )

    async def _attempt(self, operation_id: str) -> None:
        if (document := self._store.document(operation_id)) is None:
            raise Superseded
        operation = self._store.parse(document).model_copy(deep=True)
        run = Run(operation, document.uid, self._store, self._client, self._events)
        if run.operation.finished:
            raise Superseded
        await run.begin(document)
        async with Tasks() as tasks:
            tasks.spawn(f"{operation_id} status", run.store_changes())
            ending, error = await self._work(run)
            await self._executor.tidy(run, ending)
            final = run.operation.model_copy(
                update={"state": ending, "error": error, "finished_at": self._clock.now()}
            )
            # One try only. If this write is held up, `succeeded` must be earned again by another pass.
            await run.write(final)
        self._events.emit(ending_of(final, self._store.noun, run.uid))
        log.info("operation ended", operation=operation_id, state=ending, error=error and error.detail)

    async def _work(self, run: Run[Op]) -> tuple[State, Problem | None]:
        def stored() -> Op | None:
            document = self._store.document(run.operation.id)
            return self._store.unfinished.get(document.name) if document and document.uid == run.uid else None

        def is_called_off() -> bool:
            return self._store.is_called_off(stored() or run.operation)

        def must_stop() -> bool:
            return (latest := stored()) is None or bool(latest.unreadable) or is_called_off()

        ending = (
            None if must_stop() else await unless(self._store.documents.until(must_stop), self._execute(run))
        )
        document = self._store.document(run.operation.id)
        if ending is None and document and document.uid == run.uid and not is_called_off():
            raise Superseded  # its record was edited
        return ending or ("cancelled", None)

    async def _execute(self, run: Run[Op]) -> tuple[State, Problem | None]:
        try:
            await self._executor.execute(run)
        except ProblemError as error:
            return "failed", error.problem
        except Deleted:  # a write learnt of it before the watch did
            return "cancelled", None
        except (KubeError, Superseded):
            raise
        except Exception as error:
            log.exception("operation crashed", operation=run.operation.id)
            return "failed", ProblemError(
                f"An unexpected {type(error).__name__} ended it; the log has the details."
            ).problem
        return "succeeded", None

    async def _close_others(self) -> None:
        """End what no run can end, and remove finalizers that were left by a release that does not know them."""
        changed = Signal()
        with self._store.documents.subscribed(changed, changed):
            while True:
                pause = None
                for document in list(self._store.documents):
                    try:
                        with contextlib.suppress(Conflict):  # the watch brings the newer version
                            await self._close(document)
                    except KubeError as error:
                        log.warning("could not close an operation", operation=document.name, why=str(error))
                        pause = 10
                await self._clock.wait(changed, pause)

    async def _close(self, document: Document) -> None:
        store, name = self._store, document.name
        if name not in store.summaries or name in store.unfinished or store.document(name) is not document:
            return
        if store.summaries[name].finished_at:
            if FINALIZER in document.finalizers:
                await remove_finalizer(store.records.using(self._client), document)
        elif store.is_called_off(store.unreadable[name]):  # too little is known of it to put anything back
            status = {"state": "cancelled", "finishedAt": self._clock.now()}
            await remove_finalizer(store.records.using(self._client), document, status=status)
