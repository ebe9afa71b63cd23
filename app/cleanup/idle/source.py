"""The rule `idle` at work: it watches whatever kinds the leases pin, and claims a lease before it reaps."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from app.cache import live
from app.cache.kinds import DEPLOYMENTS, PODS, REPLICA_SETS, STATEFUL_SETS, kind_of
from app.cache.records.base import Record
from app.cache.store import Store
from app.cleanup.idle.models import missing_environment
from app.cleanup.idle.records import IDLE_LEASES, IdleLease, Pinned
from app.cleanup.kube_source import KubeSource
from app.cleanup.source import Observer, Result, Surroundings, Survey
from app.cleanup.verdicts import Remove
from app.cleanup.view import View
from app.common.times import utcnow
from app.events.event import Actor
from app.kube.errors import Conflict, KubeError, ObjectMissing, WriteRefused
from app.kube.resources import Resource
from app.records.store import RecordStore

if TYPE_CHECKING:
    from app.cleanup.kube_rule import KubeRule

SCALABLE = {kind.resource for kind in (DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS)}


def descendants(record: Record, view: View) -> list[Record]:
    """What would go with it, by ownership and never by labels: pods, ReplicaSets and every leased kind."""
    found, owners = {record.uid: record}, [record]
    stores = [store for store in (*view.stores, *view.extra) if "owner" in store.kind.indexes]
    while owners:
        owner = owners.pop()
        for child in (child for store in stores for child in store.indexed("owner", owner.uid)):
            if child.uid not in found:
                found[child.uid] = child
                owners.append(child)
    return list(found.values())[1:]


def leases_over(records: list[Record], view: View) -> list[IdleLease]:
    """Those that pin one of the records, or anything inside one that is a Namespace."""
    keys = [("object", record.uid) for record in records]
    keys += [("namespace", record.name) for record in records if not record.namespace]
    return list({lease.uid: lease for key in keys for lease in view[IDLE_LEASES].indexed(*key)}.values())


class IdleSource(KubeSource):
    def __init__(self, rule: "KubeRule", view: View, surroundings: Surroundings, observer: Observer) -> None:
        super().__init__(rule, view, surroundings, observer)
        self._cache = surroundings.cache
        self._leases = view[IDLE_LEASES]
        self._records = RecordStore(self._leases, self.client)
        self._watched: dict[Resource, Store[Record]] = {}

    async def ready(self) -> None:
        await super().ready()
        for lease in list(self._leases):
            for pinned in self._pins(lease) if self._is_ours(lease) else ():
                if pinned.resource not in self._watched:
                    store = self._watched[pinned.resource] = self.held.enter_context(
                        self._cache.hold(kind_of(pinned.resource))
                    )
                    if store not in self.view.stores:
                        self.listen_to(store)
                        self.view.extra.append(store)
        for store in self._watched.values():
            await store.settled()
        # A kind that cannot be watched holds up only the leases that pin it.
        self.targets = {resource.name: store for resource, store in self._watched.items() if store.fresh}

    async def survey(self) -> Survey:
        await self.ready()
        survey = await super().survey()
        survey.warnings += [why for store in self._watched.values() if (why := store.staleness)]
        for lease in filter(self._is_ours, self._leases):
            if lease.spec.environment and self._is_gone(lease.spec.environment):
                survey.warnings.append(missing_environment(lease))
            if utcnow() < lease.status.expires_at and all(map(self._is_gone, lease.spec.objects)):
                survey.look_again(lease.status.expires_at)
            survey.needs_tidying |= self._is_over(lease) or self._is_claimed_in_vain(lease)
        return survey

    def in_scope(self, store: Store[Record]) -> Iterator[Record]:
        resource = store.kind.resource.name
        pins = {pinned.uid: pinned for lease in self._leases for pinned in lease.spec.objects}
        for pinned in pins.values():
            record = store.get(pinned.namespace, pinned.name) if pinned.resource.name == resource else None
            if record and record.uid == pinned.uid:
                yield record

    def selects(self, store: Store[Record], record: Record) -> bool:
        return bool(self._leases.indexed("object", record.uid)) and super().selects(store, record)

    def wakes_for(self, store: Store[Record]) -> bool:
        return store.kind not in (PODS, REPLICA_SETS)

    async def delete(self, store: Store[Record], record: Record, verdict: Remove, actor: Actor) -> Result:
        leases = leases_over([record, *descendants(record, self.view)], self.view)
        for lease in leases:
            if not await self._claim(lease):
                return Result(
                    "pending", f"The idle lease {lease.name} changed at the last moment.", retry=True
                )
        # The cache now holds every lease written before the claims, so one that is new would show here.
        latest = leases_over([record, *descendants(record, self.view)], self.view)
        if not latest or not all(lease.status.claimed_at for lease in latest):
            return Result("pending", "Its idle leases changed at the last moment.", retry=True)
        if verdict.scale_to is not None:
            return await self._scale(store, record, verdict)
        result = await super().delete(store, record, verdict, actor)
        if result.outcome == "deleted":
            await store.until_changed(record)  # so that `tidy` sees it gone
        return result

    async def _scale(self, store: Store[Record], record: Record, verdict: Remove) -> Result:
        path = f"{store.kind.resource.path(record.namespace, record.name)}/scale"
        patch = {
            "metadata": {"resourceVersion": record.resource_version},
            "spec": {"replicas": verdict.scale_to},
        }
        try:
            await self.client.patch(path, patch)
        except ObjectMissing:
            return Result("alreadyGone", sent=True, action="scale")
        except (Conflict, WriteRefused):
            raise
        except KubeError as error:
            return Result(
                "failed", f"Could not scale it: {error}"[:300], sent=True, retry=error.passing, action="scale"
            )
        await store.until_changed(record)
        return Result("scaled", verdict.message, sent=True, action="scale")

    async def tidy(self) -> None:
        """Forget the leases whose objects are gone, and hand back those whose other objects are to stay."""
        for lease in [lease for lease in self._leases if self._is_ours(lease)]:
            with contextlib.suppress(Conflict, ObjectMissing):
                if self._is_over(lease) and not any([await self._exists(pin) for pin in lease.spec.objects]):
                    await self._records.delete(lease)
                elif self._is_claimed_in_vain(lease):
                    scaled = lease.spec.action == "scale"
                    await self._change(lease, {"claimedAt": None, "scaledAt": utcnow() if scaled else None})

    async def _claim(self, lease: IdleLease) -> bool:
        """Always a write, so that even an earlier claim is checked against the stored lease."""
        try:
            await self._change(lease, {"claimedAt": lease.status.claimed_at or utcnow()})
        except (Conflict, ObjectMissing):
            return False
        return True

    async def _change(self, lease: IdleLease, status: dict[str, object]) -> None:
        patch = {"metadata": {"resourceVersion": lease.resource_version}, "status": status}
        await self._records.patch(lease.name, patch)

    def _pins(self, lease: IdleLease) -> list[Pinned]:
        return [*lease.spec.objects, *filter(None, [lease.spec.environment])]

    def _is_ours(self, lease: IdleLease) -> bool:
        return any(self.covers(pinned.namespace or pinned.name) for pinned in lease.spec.objects)

    def _is_over(self, lease: IdleLease) -> bool:
        return utcnow() >= lease.status.expires_at and all(map(self._is_gone, lease.spec.objects))

    def _is_claimed_in_vain(self, lease: IdleLease) -> bool:
        """Whether it still has objects, and none of them is going or about to: scaled, protected or shared."""
        if lease.status.claimed_at is None or all(map(self._is_gone, lease.spec.objects)):
            return False
        for pinned in lease.spec.objects:
            store, record = self._watched.get(pinned.resource), self._record(pinned)
            if store is None or not store.fresh:
                return False
            if record and (record.terminating or self.would_remove(record, store)):
                return False
        return True

    def _record(self, pinned: Pinned) -> Record | None:
        store = self._watched.get(pinned.resource)
        record = store.get(pinned.namespace, pinned.name) if store is not None else None
        return record if record and pinned.uid in ("", record.uid) else None

    def _is_gone(self, pinned: Pinned) -> bool:
        store = self._watched.get(pinned.resource)
        return store is not None and store.fresh and self._record(pinned) is None

    async def _exists(self, pinned: Pinned) -> bool:
        found = await live.read_one(self.client, kind_of(pinned.resource), pinned.namespace, pinned.name)
        return found is not None and found.uid == pinned.uid
