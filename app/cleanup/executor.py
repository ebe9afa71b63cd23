"""Running a stored cleanup: choose its items once, store them, and then work through them."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import TypeVar

import msgspec

from app.cleanup import limits
from app.cleanup.items import UNKNOWN, Item, in_order, pack, that_fit, unpack
from app.cleanup.limits import Sightings, Survey
from app.cleanup.models import Cleanup, ItemsFailed
from app.cleanup.pipeline import Pipeline
from app.cleanup.reaper import Reaper
from app.cleanup.targets.base import NoEvidence, Result, RuleDependencies
from app.common.tasks import Backoff
from app.common.times import format_time, seconds_until, utcnow
from app.events.event import Actor
from app.kube.discovery import UnknownKind
from app.operations.models import Progress, State
from app.operations.run import Run
from app.operations.store import OperationStore

T = TypeVar("T")

PATIENCE_TO_BEGIN = 15.0  # a caller is probably waiting, and nothing has been changed
PATIENCE_TO_FINISH = 600.0


class CleanupExecutor:
    def __init__(
        self,
        store: OperationStore[Cleanup],
        dependencies: RuleDependencies,
        reapers: Mapping[str, Reaper],
    ) -> None:
        self._store = store
        self._dependencies = dependencies
        self._reapers = reapers

    def may_start(self, operation: Cleanup) -> bool:
        return operation.dry_run or not self._dependencies.read_only

    async def execute(self, run: Run[Cleanup]) -> None:
        reaper = self._reapers.get(run.operation.request.reaper or "")
        since = reaper.sightings.since if reaper and reaper.config.rule == run.operation.rule else {}
        # A preview that is applied was the first of two looks, and the fresh read is the second.
        match_for = reaper.config.match_for if reaper and not run.operation.preview else 0
        await _Work(run, self._store, dict(since), match_for).complete(self._dependencies)

    async def tidy(self, run: Run[Cleanup], ending: State) -> None:
        run.operation.waiting_for = None


class _Work:
    def __init__(
        self,
        run: Run[Cleanup],
        store: OperationStore[Cleanup],
        since: Mapping[str, datetime],
        match_for: float,
    ) -> None:
        self._run = run
        self._cleanup = run.operation
        self._store = store
        self._since = since
        self._match_for = max(match_for, run.operation.rule.match_for)
        self._items: list[Item] = []
        self._accepted: list[tuple[Item, asyncio.Future[None], float]] = []

    async def complete(self, dependencies: RuleDependencies) -> None:
        cleanup = self._cleanup
        async with contextlib.AsyncExitStack() as stack:
            pipeline = await self._with_evidence(
                lambda: stack.enter_async_context(Pipeline(cleanup.rule, dependencies, Sightings()).opened())
            )
            await pipeline.target.ready()
            stored = await self._store.attachment(cleanup.id) if self._run.resumed else ""
            self._items = unpack(stored) if stored else await self._choose(pipeline)
            stack.callback(self._count)
            self._run.attachment = self._packed
            if any(item.chosen for item in self._items):
                await self._run.flush()  # a restart must go on with these UIDs, and no others
                await self._remove_all(pipeline)
            if not cleanup.dry_run:
                await pipeline.target.tidy()
        self._conclude()

    async def _choose(self, pipeline: Pipeline) -> list[Item]:
        cleanup = self._cleanup
        if cleanup.preview:
            previewed = unpack(await self._store.attachment(cleanup.preview))
            survey = Survey([item for item in previewed if item.matched_since])
            for item in survey.items:
                item.outcome, item.due_at = "wouldDelete", None
        else:
            survey = await self._with_evidence(pipeline.survey)
        halt = pipeline.limit(survey, {} if cleanup.preview else self._since, self._match_for)
        halt = None if cleanup.preview else halt
        if halt and not cleanup.dry_run:
            raise limits.Halted(halt)
        for warning in [*filter(None, [halt]), *survey.warnings]:
            self._run.warn(warning)
        items = await asyncio.to_thread(that_fit, in_order(survey.items))
        cleanup.remaining = len(survey.items) - len(items)
        due = limits.due(items)
        cleanup.progress = Progress(total=len(due), done=len(due) if cleanup.dry_run else 0)
        for item in [] if cleanup.dry_run else due:
            item.outcome, item.chosen = "pending", True
        return items

    async def _remove_all(self, pipeline: Pipeline) -> None:
        cleanup = self._cleanup
        actor = Actor(self._run.actor.events, cleanup.requested_by, cleanup.rule.type, cleanup.id)

        async def remove_due() -> None:
            now = utcnow()
            due = [item for item in self._items if item.chosen and not (item.due_at and item.due_at > now)]
            await pipeline.remove(due, actor, self._on_result)

        while any(item.chosen for item in self._items):
            await self._with_evidence(remove_due)
            await self._settle(pipeline)
            if next_at := min(
                (item.due_at for item in self._items if item.chosen and item.due_at), default=None
            ):
                self._wait_for(f"The next objects fall due at {format_time(next_at)}.")
                await asyncio.sleep(seconds_until(next_at))

    def _on_result(self, item: Item, result: Result) -> None:
        if result.gone is not None:
            item.outcome = "pending"
            self._accepted.append((item, result.gone, time.monotonic() + result.patience))
        elif result.retry_at is None:
            self._finish(item)
        self._run.changed()

    async def _settle(self, pipeline: Pipeline) -> None:
        """Accepted is not gone: wait a little for each, and then say what holds it."""
        for item, gone, deadline in self._accepted:
            if not gone.done():
                await asyncio.wait([gone], timeout=max(deadline - time.monotonic(), 0))
            if item.chosen:
                item.outcome, item.message = (
                    ("deleted", "") if gone.done() else ("stuck", pipeline.target.why_stuck(item))
                )
                self._finish(item)
        self._accepted.clear()

    def _finish(self, item: Item) -> None:
        item.chosen = False
        self._cleanup.progress.done += 1
        self._run.changed()

    def _conclude(self) -> None:
        for what, items in {
            "stuck": [item for item in self._items if item.outcome == "stuck"],
            "kept on unreadable evidence": [item for item in self._items if item.reason == UNKNOWN],
        }.items():
            if items:
                self._run.warn(f"{len(items)} {what}. {items[0]}: {items[0].message}")
        if failed := [item for item in self._items if item.outcome == "failed"]:
            raise ItemsFailed(f"{len(failed)} could not be deleted. {failed[0]}: {failed[0].message}")

    async def _with_evidence(self, step: Callable[[], Awaitable[T]]) -> T:
        """Wait out unknown evidence for a while, saying why, and then fail with that reason."""
        backoff, deadline, headway = Backoff(0.1, 2), 0.0, -1
        while True:
            try:
                self._wait_for(None)
                return await step()
            except (NoEvidence, UnknownKind) as error:
                if (reached := self._cleanup.progress.done + len(self._accepted)) != headway:  # a new outage
                    patience = PATIENCE_TO_FINISH if reached or self._run.resumed else PATIENCE_TO_BEGIN
                    deadline, headway = time.monotonic() + patience, reached
                if time.monotonic() > deadline:
                    raise NoEvidence(str(error)) from error
                self._wait_for(str(error))
            await backoff.wait()

    def _wait_for(self, why: str | None) -> None:
        self._cleanup.waiting_for = why
        self._run.changed()

    def _count(self) -> None:
        self._cleanup.counts = dict(Counter(item.outcome for item in self._items))

    async def _packed(self) -> str:
        self._count()
        return await asyncio.to_thread(pack, msgspec.json.encode(self._items))
