"""Deleting workloads while their pods go on serving, for the rule `staleInstance`.

Without its owner reference nothing shows that a child must go too, or when. So that is written on the child
first, where it outlasts a restart.
"""

import asyncio
import contextlib
import functools

from app.cache import live
from app.cache.graph import Entry
from app.cache.records.base import Owner, Record
from app.cache.store import Store
from app.cleanup.rules.stale_instance import DELETE_AFTER, MARK, StaleInstance, workload_of
from app.cleanup.targets.base import Confirmed, ObjectCandidate, Result
from app.cleanup.targets.objects import ObjectTarget
from app.cleanup.verdicts import Remove
from app.common.tasks import for_each
from app.common.times import after
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import PODS, REPLICA_SETS

_ORPHANING_PATIENCE = 30.0


class OrphaningTarget(ObjectTarget):
    rule: StaleInstance

    async def remove(self, candidate: ObjectCandidate, verdict: Remove, confirmed: Confirmed) -> Result:
        store, record = candidate.store, candidate.subject
        resource = store.kind.resource
        for owner in record.owners if resource in (REPLICA_SETS, PODS) else ():
            if await self._stays(owner, record):
                return Result("kept", f"Its {owner.kind} {owner.name} must go first.")
        if verdict.orphan:
            return await self._orphan(candidate, verdict, confirmed)
        if resource == PODS and self.rule.pod_grace and verdict.not_before is None:
            due = after(self.dependencies.clock.now(), self.rule.pod_grace)
            notes: dict[str, str | None] = {MARK: verdict.mark, DELETE_AFTER: due.isoformat()}
            await self._annotate(Entry(store, record), notes, resourceVersion=record.resource_version)
            return Result("pending", "It goes on serving for podGrace.", retry_at=due)
        return await super().remove(candidate, verdict, confirmed)

    async def _stays(self, owner: Owner, child: Record) -> bool:
        """One that is on its way out, as after a restart, is waited for."""
        found = workload_of(child, owner, self.view)
        if found and "orphan" in found.record.finalizers and found.record.terminating:
            await found.store.until(lambda: not workload_of(child, owner, self.view), _ORPHANING_PATIENCE)
        return workload_of(child, owner, self.view) is not None

    async def _orphan(self, candidate: ObjectCandidate, verdict: Remove, confirmed: Confirmed) -> Result:
        workload = candidate.subject
        children = {
            each.record.uid: each for each in self.graph.children(workload) if each.store in self.stores
        }
        latecomers: dict[str, Entry] = {}

        def notice(store: Store[Record], _: Record | None, new: Record | None) -> None:
            if new and new.uid not in children and any(owner.uid == workload.uid for owner in new.owners):
                latecomers[new.uid] = Entry(store, new)

        async def mark(child: Entry) -> None:
            notes = child.record.annotations
            if notes.get(MARK) != verdict.mark or DELETE_AFTER in notes:
                with contextlib.suppress(Conflict):  # another object has its name now
                    await self._annotate(child, {MARK: verdict.mark, DELETE_AFTER: None})

        with contextlib.ExitStack() as stack:
            for store in self.stores:
                stack.enter_context(store.subscribed(functools.partial(notice, store)))
            await for_each(children.values(), mark, at_once=4)
            result = await super().remove(candidate, verdict, confirmed)
            if result.gone:  # the next stage needs its children to be free
                await asyncio.wait([result.gone], timeout=result.patience)
        await for_each(latecomers.values(), mark, at_once=4)
        return result

    async def _annotate(self, entry: Entry, notes: dict[str, str | None], **precondition: str) -> None:
        store, record = entry
        path = entry.resource.path(record.namespace, record.name)
        patch = {"metadata": {"uid": record.uid, "annotations": notes, **precondition}}
        with contextlib.suppress(ObjectMissing):
            body = await self.dependencies.client.bulk().patch(path, patch)
            await store.until_seen(live.record_from(store.kind, body))
