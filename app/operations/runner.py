"""The leader's loop: take up every unfinished operation, new or inherited, and bring it to its end."""

import asyncio
from typing import Generic, Protocol

import structlog

from app.common.metrics import Metrics
from app.common.problems import Problem, ProblemError
from app.common.tasks import Backoff, Signal, Tasks, unless
from app.common.times import utcnow
from app.events.event import Events
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.models import ENDINGS, Op, State
from app.operations.run import Deleted, Run, Superseded
from app.operations.store import OperationStore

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
        metrics.operation_seconds.labels(store.noun)
        for ending in ENDINGS:
            metrics.operations.labels(store.noun, ending)

    async def run(self) -> None:
        changed = Signal()
        working: dict[str, asyncio.Task[None]] = {}
        with self._store.documents.subscribed(changed, changed):
            async with Tasks() as tasks:
                while True:
                    working = {name: task for name, task in working.items() if not task.done()}
                    for name, operation in self._store.unfinished.items():
                        ready = self._store.documents.fresh and name not in working
                        if ready and self._executor.may_start(operation):
                            working[name] = tasks.spawn(name, self._see_through(name))
                            working[name].add_done_callback(changed)
                    await changed.wait()

    async def _see_through(self, operation_id: str) -> None:
        backoff = Backoff()
        while operation_id in self._store.unfinished:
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
        run = await self._claim(operation_id)
        async with Tasks() as tasks:
            tasks.spawn(f"{operation_id} status", run.keep_stored())
            ending, error = await self._work(run)
            await self._executor.tidy(run, ending)
            final = run.operation.model_copy(
                update={"state": ending, "error": error, "finished_at": utcnow()}
            )
            # One try only. If this write is held up, `succeeded` must be earned again by another pass.
            await run.write(final)
        elapsed = utcnow() - (final.started_at or final.created_at)
        run.actor.report(
            "finish",
            kind=self._store.noun.capitalize(),
            namespace="",
            name=operation_id,
            uid=run.uid,
            reason=error.detail if error else "",
            outcome=ending,
            seconds=elapsed.total_seconds(),
        )
        log.info("operation ended", operation=operation_id, state=ending, error=error and error.detail)

    async def _claim(self, operation_id: str) -> Run[Op]:
        """Mark it running by compare-and-swap, which proves that our copy is the latest."""
        document = self._store.document(operation_id)
        if document is None or (operation := self._store.parse(document)).finished:
            raise Superseded
        run = Run(operation, document.uid, self._store, self._client, self._events)
        operation.state, operation.started_at = "running", operation.started_at or utcnow()
        expected = {"/metadata/resourceVersion": document.resource_version}
        await self._store.write_status(self._client, operation, expected)
        return run

    async def _work(self, run: Run[Op]) -> tuple[State, Problem | None]:
        def called_off() -> bool:
            # Deleting the record cancels too, so that nothing is left half done.
            document, stored = (
                self._store.document(run.operation.id),
                self._store.unfinished.get(run.operation.id),
            )
            return document is None or document.uid != run.uid or bool(stored and stored.cancelled_by)

        if called_off():
            return "cancelled", None
        ending = await unless(self._store.documents.until(called_off), self._execute(run))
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
