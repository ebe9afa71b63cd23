"""Running a stored cleanup: choose its items once, store them, and then work through them."""

import asyncio
import contextlib
import functools
import heapq
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from app.cleanup import limits
from app.cleanup.hints import hints
from app.cleanup.items import (
    UNKNOWN,
    Batch,
    Item,
    ItemList,
    batches_of,
    fingerprint,
    in_order,
    unpack,
    unpack_unlisted,
)
from app.cleanup.limits import Sightings, Survey
from app.cleanup.models import Cleanup, ItemsFailed
from app.cleanup.pipeline import Pipeline
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.rule import KubeRule
from app.cleanup.scope import Scope
from app.cleanup.targets.base import NoEvidence, Result, RuleDependencies
from app.cleanup.targets.idle import release_leases
from app.common.tasks import Backoff, in_slices
from app.common.text import plural
from app.common.times import format_time
from app.events.event import Actor
from app.kube.discovery import UnknownKind
from app.kube.errors import Rejected
from app.operations.models import Progress, State
from app.operations.run import Run
from app.operations.store import OperationStore

T = TypeVar("T")

PATIENCE_TO_BEGIN = 15.0  # a caller is probably waiting, and nothing has been changed
PATIENCE_TO_FINISH = 600.0
SURVEYS_AT_ONCE = 2  # of one type of rule, so that a cloud that hangs holds up no other rule


@dataclass
class CleanupExecutor:
    store: OperationStore[Cleanup]
    dependencies: RuleDependencies
    reapers: Mapping[str, Reaper]
    most_listed: int
    # By type of rule and by team, so that a team's cleanups hold up nobody else's.
    turns: WeakValueDictionary[tuple[str, str | None], asyncio.Semaphore] = field(
        default_factory=WeakValueDictionary
    )

    def may_start(self, operation: Cleanup) -> bool:
        return operation.dry_run or not self.dependencies.read_only

    async def execute(self, run: Run[Cleanup]) -> None:
        rule = run.operation.rule
        reaper = self.reapers.get(run.operation.request.reaper or "")
        if reaper and reaper.config.rule == rule:
            sightings, match_for = reaper.sightings, reaper.config.match_for
        else:  # also when its reaper has been changed or removed since it was accepted
            sightings, match_for = Sightings(), rule.default_every if rule.polls else 0
        if run.operation.preview:  # that was the first of two looks, and the fresh read is the second
            match_for = 0
        await _Work(self, run, sightings, match_for).complete()

    async def tidy(self, run: Run[Cleanup], ending: State) -> None:
        run.operation.waiting_for = None
        if ending != "succeeded" and not run.operation.dry_run:
            try:
                await release_leases(run.operation.rule, self.dependencies)
            except Rejected as error:
                if error.passing:
                    raise
                run.warn(f"The idle leases that it claimed could not be released: {error}")
        await self._complete_history(run)

    async def _complete_history(self, run: Run[Cleanup]) -> None:
        """A restore may follow the ending at once, and would bring back only what the history has by then."""
        cleanup, recorder = run.operation, self.dependencies.archive
        saves = isinstance(cleanup.rule, KubeRule) and cleanup.rule.undo_for and not cleanup.dry_run
        if recorder and saves and not await recorder.complete(cleanup.id, resumed=run.resumed):
            run.warn(
                "The history may not have all its deletions yet, so a restore could miss some. "
                "They are added once the history's store answers."
            )


class _Accepted(NamedTuple):
    """A delete that was accepted, of an object that is not gone yet."""

    gone: asyncio.Future[None]
    deadline: float
    why_stuck: str


class _Work:
    def __init__(
        self, executor: CleanupExecutor, run: Run[Cleanup], sightings: Sightings, match_for: float
    ) -> None:
        self._run = run
        self._cleanup = run.operation
        self._store = executor.store
        shared, team = executor.dependencies, run.operation.team
        self._dependencies = shared.within(Scope(team)) if team else shared
        self._clock = executor.dependencies.clock
        self._sightings = sightings
        self._match_for = max(match_for, run.operation.rule.match_for)
        self._turn = executor.turns.setdefault(
            (run.operation.rule.type, team), asyncio.Semaphore(SURVEYS_AT_ONCE)
        )
        self._most_listed = executor.most_listed
        self._items = ItemList()
        self._accepted: dict[str, _Accepted] = {}

    async def complete(self) -> None:
        cleanup = self._cleanup
        async with contextlib.AsyncExitStack() as stack:
            pipeline = await self._with_evidence(
                lambda: stack.enter_async_context(
                    Pipeline(cleanup.rule, self._dependencies, Sightings()).opened()
                )
            )
            pipeline.on_wait = self._wait_for
            await pipeline.target.ready()
            await self._with_evidence(lambda: self._prepare(pipeline))
            stack.callback(self._count)
            while self._items.chosen:
                await self._remove_due(pipeline)
            if not cleanup.dry_run:
                await pipeline.target.tidy()
        self._conclude()

    async def _prepare(self, pipeline: Pipeline) -> None:
        """Only this step has all the items in memory uncompressed, so cleanups take turns at it."""
        async with self._turn:
            stored = await self._store.attachment(self._cleanup.id) if self._run.resumed else ""
            self._items = await (self._restore(pipeline, stored) if stored else self._choose(pipeline))
            self._run.attachment = self._packed
            # A restart must go on with these UIDs and no others, and large writes must take turns too.
            if self._items.chosen or len(self._items.listed) > 1:
                await self._run.flush()

    async def _choose(self, pipeline: Pipeline) -> ItemList:
        cleanup = self._cleanup
        if cleanup.preview:
            survey = await self._previewed(cleanup.preview)
            pipeline.limit(survey, {}, self._match_for)  # a person has overridden any halt
        else:
            await (
                pipeline.target.catch_up()
            )  # a reaper finds a latecomer in its next pass, but this has only one
            survey = await pipeline.survey()
            if halt := pipeline.limit(survey, self._sightings.since, self._match_for):
                if not cleanup.dry_run:
                    raise limits.Halted(halt)
                self._run.warn(halt)
            survey.warnings += await hints(pipeline.target, survey)
        for warning in survey.warnings:
            self._run.warn(warning)
        found = in_order(survey.items)
        due = limits.due(found)
        for item in [] if cleanup.dry_run else due:
            item.outcome, item.chosen = "pending", True
        items = await ItemList.of(found, self._most_listed)
        listed, counted = items.listed_count(), items.counts().total()
        cleanup.unlisted, cleanup.remaining = counted - listed, cleanup.remaining + len(found) - counted
        if cleanup.dry_run:
            cleanup.applicable = sum(item.matched_since is not None for item in found[:listed])
        total = min(len(due), counted)
        cleanup.progress = Progress(total=total, done=total - items.chosen)
        if cleanup.dry_run and cleanup.remaining:
            self._run.warn(
                f"It lists {listed} of {len(found)} objects. Applying it deletes none of the others."
            )
        return items

    async def _previewed(self, preview_id: str) -> Survey:
        preview = await self._store.get(preview_id)
        items = [item for item in unpack(await self._store.attachment(preview_id)) if item.matched_since]
        for item in items:
            item.outcome, item.due_at = "wouldDelete", None
        self._cleanup.remaining = left_out = preview.remaining
        cut_off = f"The preview was cut off, and the {left_out} that it did not list stay. Another cleanup finds them."
        return Survey(items, warnings=[cut_off] if left_out else [])

    async def _restore(self, pipeline: Pipeline, stored: str) -> ItemList:
        """Go on with what an earlier leader chose. A new survey only finds the unlisted ones among those again."""
        cleanup, items = self._cleanup, ItemList()
        items.listed = await batches_of(unpack(stored))
        unfinished, wanted = unpack_unlisted(stored)
        items.earlier_counts = Counter(cleanup.counts) - items.counts() - Counter({"pending": unfinished})
        lost, found = unfinished - len(wanted), []
        if wanted:
            async for some in in_slices(in_order((await pipeline.survey()).items)):
                found += [item for item in some if fingerprint(item.uid) in wanted]
            for item in found:
                item.outcome, item.chosen = "pending", True
            items.unlisted = await batches_of(sorted(found, key=lambda item: item.stage))
            existing = 0
            async for records in in_slices(record for store in pipeline.target.stores for record in store):
                existing += sum(fingerprint(record.uid) in wanted for record in records)
            existing = max(existing, len(found))
            items.earlier_counts += Counter(
                {"kept": existing - len(found), "alreadyGone": len(wanted) - existing}
            )
        if lost:
            cleanup.unlisted, cleanup.remaining = cleanup.unlisted - lost, cleanup.remaining + lost
            self._run.warn(
                f"The leader changed, and {plural(lost, 'object')} did not fit in the record. They stay."
            )
        total = cleanup.progress.total - lost
        cleanup.progress = Progress(total=total, done=total - items.chosen)
        return items

    async def _remove_due(self, pipeline: Pipeline) -> None:
        for batch in self._items.batches:
            if batch.chosen:
                await self._with_evidence(functools.partial(self._remove, pipeline, batch))
        # Accepted is not gone: wait a little for each, and then say what holds it.
        for accepted in self._accepted.values():
            if not accepted.gone.done():
                with contextlib.suppress(TimeoutError):
                    async with self._clock.timeout(accepted.deadline - self._clock.monotonic()):
                        await asyncio.wait([accepted.gone])
        waits = []
        for batch in self._items.batches:
            if batch.chosen:
                with batch.opened() as items:
                    self._settle(pipeline, items)
                    waits += heapq.nsmallest(
                        1, (item.due_at for item in items if item.chosen and item.due_at)
                    )
                await asyncio.sleep(0)
        if waits:
            self._wait_for(f"The next objects fall due at {format_time(min(waits))}.")
            await self._clock.sleep(self._clock.seconds_until(min(waits)))

    async def _remove(self, pipeline: Pipeline, batch: Batch) -> None:
        cleanup, now = self._cleanup, self._clock.now()
        actor = Actor(self._run.actor.events, cleanup.requested_by, cleanup.rule.type, cleanup.id)

        def on_result(item: Item, result: Result) -> None:
            if result.gone is not None:
                deadline = self._clock.monotonic() + result.patience
                self._accepted[item.uid] = _Accepted(result.gone, deadline, result.message)
            elif result.retry_at is None:
                return self._finish(item)
            item.outcome, item.message = "pending", messages[item.uid]  # why it goes, for when it has gone
            return self._run.changed()

        with batch.opened() as items:
            due = [
                item
                for item in items
                if item.chosen and item.uid not in self._accepted and not (item.due_at and item.due_at > now)
            ]
            messages = {item.uid: item.message for item in due}
            await pipeline.remove(due, actor, on_result)

    def _settle(self, pipeline: Pipeline, items: list[Item]) -> None:
        for item in items:
            if accepted := self._accepted.pop(item.uid, None):
                item.outcome = "deleted" if accepted.gone.done() else "stuck"
                if item.outcome == "stuck":
                    item.message = accepted.why_stuck
                    item.message = pipeline.target.why_stuck(item)  # the cache may know more by now
                self._finish(item)

    def _finish(self, item: Item) -> None:
        item.chosen = False
        self._cleanup.progress.done += 1
        self._run.changed()

    def _conclude(self) -> None:
        counts, unknown = self._items.counts(), self._items.unknown()
        if counts["stuck"]:
            self._run.warn(f"{counts['stuck']} stuck.{self._example(lambda item: item.outcome == 'stuck')}")
        if unknown:
            example = self._example(lambda item: item.reason == UNKNOWN)
            self._run.warn(f"{unknown} kept on unreadable evidence.{example}")
        if counts["failed"]:
            example = self._example(lambda item: item.outcome == "failed")
            raise ItemsFailed(f"{counts['failed']} could not be deleted.{example}")

    def _example(self, is_wanted: Callable[[Item], bool]) -> str:
        items = (item for batch in self._items.batches for item in batch.read())
        return next((f" {item}: {item.message}" for item in items if is_wanted(item)), "")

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
                    deadline, headway = self._clock.monotonic() + patience, reached
                if self._clock.monotonic() > deadline:
                    raise NoEvidence(str(error)) from error
                self._wait_for(str(error))
            await self._clock.sleep(backoff.next())

    def _wait_for(self, why: str | None) -> None:
        self._cleanup.waiting_for = why
        self._run.changed()

    def _count(self) -> None:
        self._cleanup.counts = dict(self._items.counts())

    async def _packed(self) -> str:
        self._count()  # in the same write, so the next leader can tell the unlisted items' counts
        return self._items.pack()
