"""Running a stored restore: load what was saved, see what the caller may have, and create it in order."""

import asyncio
import functools
from collections import Counter
from dataclasses import dataclass, field

from app.common.problems import ProblemError
from app.common.tasks import Backoff, for_each
from app.history.journal import Unread
from app.history.models import Entry
from app.history.restores.access import Access, acting_as
from app.history.restores.creation import Creator
from app.history.restores.lookup import Lookup
from app.history.restores.models import (
    Item,
    ItemsNotRestored,
    Restore,
    RestoresOff,
    pack,
    unpack,
)
from app.history.restores.plan import Plan, Step
from app.history.restores.selection import select
from app.history.restores.volumes import VolumeKeeper
from app.history.service import History, warnings_of
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.operations.models import Progress, State
from app.operations.run import Run
from app.operations.store import OperationStore
from app.settings import Settings

RESTORES_AT_ONCE = 2  # each holds its objects in memory
CREATIONS_AT_ONCE = 8
PATIENCE_TO_BEGIN = 15.0  # with a store that does not answer, while a caller is probably waiting
PATIENCE_TO_FINISH = 600.0
_ELSEWHERE = (
    "Objects that went along in other namespaces are left out. To get them, restore without a namespace."
)


@dataclass
class RestoreExecutor:
    store: OperationStore[Restore]
    history: History
    volumes: VolumeKeeper
    client: KubeClient  # it writes only while this replica leads
    discovery: Discovery
    settings: Settings
    # Teams take turns apart from the others, so that they cannot hold up an administrator.
    _turns: dict[bool, asyncio.Semaphore] = field(default_factory=dict)

    def may_start(self, operation: Restore) -> bool:
        return operation.dry_run or not self.settings.read_only

    async def execute(self, run: Run[Restore]) -> None:
        restore = run.operation
        if restore.caller is None and self.settings.auth != "none":
            raise RestoresOff("Its record names no caller, and Caretaker lends nobody its own rights.")
        turn = self._turns.setdefault(bool(restore.team), asyncio.Semaphore(RESTORES_AT_ONCE))
        self._wait_for(run, "Other restores are running." if turn.locked() else None)
        async with turn:
            caller = await acting_as(self.client, restore.caller)
            plan = await self._load_patiently(run)
            if run.resumed and not restore.dry_run:
                plan.resume(unpack(await self.store.attachment(restore.id)))
            lookup = Lookup([self.client, caller], self.discovery)
            access = Access(caller, restore.requested_by, lookup)
            await access.screen([step for step in plan.steps.values() if not step.item.settled], run.warn)
            stages = plan.stages()
            items = [*plan.refused, *(step.item for stage in stages for step in stage)]
            run.attachment = functools.partial(_packed, restore, items)
            run.changed()
            creator = Creator(run, plan, caller.bulk(), access, lookup, self.volumes, self.store.clock)

            async def restore_one(step: Step, last_turn: bool) -> None:
                await creator.restore(step, last_turn=last_turn)
                run.changed()

            # The last turn is for those that were created ahead of their owners.
            for stage in (*stages, None):
                steps = [step for step in stage or plan.steps.values() if not step.item.settled]
                work = functools.partial(restore_one, last_turn=stage is None)
                await for_each(steps, work, at_once=min(len(steps), CREATIONS_AT_ONCE))
        failed = [item for item in items if item.outcome == "failed"]
        if failed and not restore.dry_run:
            raise ItemsNotRestored(f"{len(failed)} could not be restored. {failed[0]}: {failed[0].message}")

    async def tidy(self, run: Run[Restore], ending: State) -> None:
        run.operation.waiting_for = None
        if run.attachment:
            await run.attachment()  # the ending is stored with the counts as they are now

    async def _load_patiently(self, run: Run[Restore]) -> Plan:
        deadline = self.store.clock.monotonic() + (PATIENCE_TO_FINISH if run.resumed else PATIENCE_TO_BEGIN)
        backoff = Backoff(0.2, 5)
        while True:
            try:
                plan = await self._load(run)
            except ProblemError as error:
                if error.status != 503 or self.store.clock.monotonic() > deadline:
                    raise
                self._wait_for(run, error.problem.detail)
                await self.store.clock.sleep(backoff.next())
            else:
                self._wait_for(run, None)
                return plan

    async def _load(self, run: Run[Restore]) -> Plan:
        restore, plan, wanted, unread = run.operation, Plan(), [], Unread()
        async for entry in select(self.history, restore, unread):
            if why := entry.why_not_restorable(restore.created_at):
                plan.refused.append(_refused(entry, why))
            else:
                wanted.append(entry)
            plan.require_room(len(wanted))
        for warning in warnings_of(unread):
            run.warn(warning)
        async for entry, objects in self.history.load(wanted):
            if isinstance(objects, str):
                plan.refused.append(_refused(entry, objects))
                continue
            for saved in objects:
                place = saved.body["metadata"].get("namespace")
                if restore.namespace and place not in (None, restore.namespace):
                    run.warn(_ELSEWHERE)
                else:
                    plan.add(entry.id, saved.resource, saved.body, went_along=saved is not objects[0])
            await asyncio.sleep(0)
        plan.skip_needless()
        return plan

    def _wait_for(self, run: Run[Restore], why: str | None) -> None:
        run.operation.waiting_for = why
        run.changed()


def _refused(entry: Entry, why: str) -> Item:
    return Item(entry.id, entry.kind, entry.namespace, entry.name, entry.uid, "failed", why, settled=True)


async def _packed(restore: Restore, items: list[Item]) -> str:
    restore.counts = dict(Counter(item.outcome for item in items))
    restore.progress = Progress(total=len(items), done=len(items) - restore.counts.get("pending", 0))
    packed, listed = pack(items)
    restore.unlisted = len(items) - listed
    return packed
