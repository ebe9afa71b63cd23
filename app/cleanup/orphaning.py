"""Deleting workloads while their pods go on serving.

Without its owner reference nothing shows that a child must go too, or when. So that is written on the child
first, where it outlasts a restart.
"""

import asyncio
import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING

from app.cache import live
from app.cache.kinds import DEPLOYMENTS, PODS, REPLICA_SETS, Kind
from app.cache.records.base import Owner, Record
from app.cache.store import Store
from app.cleanup.kube_source import KubeSource
from app.cleanup.source import Observer, Result, Surroundings
from app.cleanup.verdicts import Remove
from app.cleanup.view import View
from app.common.tasks import for_each
from app.common.times import after, utcnow
from app.events.event import Actor
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import GROUP

if TYPE_CHECKING:
    from app.cleanup.kube_rule import KubeRule

MARK = f"{GROUP}/stale-instance"
DELETE_AFTER = f"{GROUP}/delete-after"
_ORPHANING_PATIENCE = 30.0
WORKLOADS: dict[tuple[str, str], Kind[Record]] = {
    (kind.resource.api_version, kind.resource.kind): kind for kind in (DEPLOYMENTS, REPLICA_SETS)
}


class OrphaningSource(KubeSource):
    def __init__(
        self, rule: "KubeRule", view: View, surroundings: Surroundings, observer: Observer, grace: float
    ) -> None:
        super().__init__(rule, view, surroundings, observer)
        self._grace = grace

    def selected_by_labels(self, record: Record) -> bool:
        """A selected workload's children go whatever their labels, so the rule applies the selector."""
        return True

    async def delete(self, store: Store[Record], record: Record, verdict: Remove, actor: Actor) -> Result:
        for owner in record.owners if store.kind in (REPLICA_SETS, PODS) else ():
            if await self._stays(owner, record.namespace):
                return Result("kept", f"Its {owner.kind} {owner.name} must go first.")
        if store.kind in WORKLOADS.values():
            return await self._orphan(store, record, verdict, actor)
        if store.kind is PODS and self._grace and verdict.not_before is None:
            due = after(utcnow(), self._grace)
            version = {"resourceVersion": record.resource_version}
            await self._annotate(store, record, {MARK: verdict.mark, DELETE_AFTER: due.isoformat()}, version)
            return Result("pending", "It goes on serving for podGrace.", retry_at=due)
        return await super().delete(store, record, verdict, actor)

    async def _stays(self, owner: Owner, namespace: str) -> bool:
        """One that is on its way out, as after a restart, is waited for."""
        if (kind := WORKLOADS.get((owner.api_version, owner.kind))) is None:
            return False
        store = self.view[kind]

        def find() -> Record | None:
            found = store.get(namespace, owner.name)
            return found if found and found.uid == owner.uid else None

        if (held := find()) and "orphan" in held.finalizers and held.terminating:
            await store.until(lambda: not find(), _ORPHANING_PATIENCE)
        return find() is not None

    async def _orphan(self, store: Store[Record], workload: Record, verdict: Remove, actor: Actor) -> Result:
        children = {
            child.uid: (each, child)
            for each in self.view.stores
            for child in each.indexed("owner", workload.uid)
        }
        latecomers: dict[str, tuple[Store[Record], Record]] = {}

        def notice(each: Store[Record], new: Record | None) -> None:
            if new and new.uid not in children and any(owner.uid == workload.uid for owner in new.owners):
                latecomers[new.uid] = each, new

        async def mark(entry: tuple[Store[Record], Record]) -> None:
            notes = entry[1].annotations
            if notes.get(MARK) != verdict.mark or DELETE_AFTER in notes:
                with contextlib.suppress(Conflict):  # another object has its name now
                    await self._annotate(*entry, {MARK: verdict.mark, DELETE_AFTER: None}, {})

        with contextlib.ExitStack() as stack:
            for each in self.view.stores:
                stack.enter_context(each.subscribed(lambda _, new, each=each: notice(each, new)))  # type: ignore[misc]
            await for_each(children.values(), mark, at_once=4)
            result = await super().delete(store, workload, replace(verdict, orphan=True), actor)
            if result.gone:  # the next stage needs its children to be free
                await asyncio.wait([result.gone], timeout=result.patience)
        await for_each(latecomers.values(), mark, at_once=4)
        return result

    async def _annotate(
        self, store: Store[Record], record: Record, notes: dict[str, str | None], precondition: dict[str, str]
    ) -> None:
        patch = {"metadata": {"uid": record.uid, "annotations": notes, **precondition}}
        with contextlib.suppress(ObjectMissing):
            body = await self.client.bulk().patch(
                store.kind.resource.path(record.namespace, record.name), patch
            )
            await store.until_seen(live.record_from(store.kind, body))
