"""Whatever kinds the idle leases pin. A lease is claimed before its objects are deleted or scaled down."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator

from app.cache import live
from app.cache.kinds import PODS, REPLICA_SETS, kind_of
from app.cache.records.base import Record
from app.cache.store import Store
from app.cleanup.idle.models import missing_environment
from app.cleanup.idle.records import IDLE_LEASES, IdleLease, Pinned
from app.cleanup.limits import Survey
from app.cleanup.namespaces import covers
from app.cleanup.rule import Rule
from app.cleanup.rules.idle import Idle, leases_over
from app.cleanup.targets.base import Confirmed, ObjectCandidate, Result, RuleDependencies
from app.cleanup.targets.deletion import send
from app.cleanup.targets.objects import ObjectTarget
from app.cleanup.verdicts import Remove
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import Resource
from app.records.store import RecordStore


class IdleTarget(ObjectTarget):
    async def open(self) -> None:
        await super().open()
        self._now = self.dependencies.clock.now
        self._leases = self.view[IDLE_LEASES]
        self._records = RecordStore(self._leases, self.dependencies.client)
        self._watched: dict[Resource, Store[Record]] = {}

    async def ready(self) -> None:
        for store in self._evidence_stores:
            await store.settled()
        for lease in list(filter(self._is_ours, self._leases)):
            for pinned in filter(None, (*lease.spec.objects, lease.spec.environment)):
                if pinned.resource not in self._watched:
                    watching = self.dependencies.cache.watching(kind_of(pinned.resource))
                    store = self._watched[pinned.resource] = self.exit_stack.enter_context(watching)
                    if store not in self.graph.stores:
                        self.listen_to(store)
                        self.graph.stores.append(store)
        for store in self._watched.values():
            await store.settled()
        # A kind that cannot be watched holds up only the leases that pin it.
        self.removable = {resource.name: store for resource, store in self._watched.items() if store.fresh}
        self.stores = [*self._evidence_stores, *self.removable.values()]

    async def candidates(self, survey: Survey) -> AsyncIterator[list[ObjectCandidate]]:
        async for candidates in super().candidates(survey):
            yield candidates
        survey.warnings += [why for store in self._watched.values() if (why := store.staleness)]
        for lease in filter(self._is_ours, self._leases):
            if lease.spec.environment and self._is_gone(lease.spec.environment):
                survey.warnings.append(missing_environment(lease))
            if self._now() < lease.status.expires_at and all(map(self._is_gone, lease.spec.objects)):
                survey.look_again(lease.status.expires_at)
            survey.needs_tidying |= self._is_over(lease) or self._is_claimed_in_vain(lease)

    def in_scope(self, store: Store[Record]) -> Iterator[Record]:
        resource = store.kind.resource.name
        pins = {pinned.uid: pinned for lease in self._leases for pinned in lease.spec.objects}
        for pinned in pins.values():
            record = store.get(pinned.namespace, pinned.name) if pinned.resource.name == resource else None
            if record and record.uid == pinned.uid:
                yield record

    def selects(self, record: Record) -> bool:
        return bool(self._leases.indexed("object", record.uid)) and super().selects(record)

    def wakes_for(self, store: Store[Record]) -> bool:
        return store.kind not in (PODS, REPLICA_SETS)

    async def remove(self, candidate: ObjectCandidate, verdict: Remove, confirmed: Confirmed) -> Result:
        async with self.dependencies.releasing_leases:
            leases = leases_over(candidate.subject, candidate.evidence)
            in_use = Counter(lease.uid for lease in leases)
            self.dependencies.leases_in_use += in_use
        try:
            return await self._claim_and_remove(leases, candidate, verdict, confirmed)
        finally:
            self.dependencies.leases_in_use -= in_use

    async def _claim_and_remove(
        self, leases: list[IdleLease], candidate: ObjectCandidate, verdict: Remove, confirmed: Confirmed
    ) -> Result:
        store, record = candidate.store, candidate.subject
        for lease in leases:
            if not await self._claim(lease):
                return Result(
                    "pending", f"The idle lease {lease.name} changed at the last moment.", retry=True
                )
        # The cache now holds every lease written before the claims, so one that is new would show here.
        latest = leases_over(record, candidate.evidence)
        if not latest or not all(lease.status.claimed_at for lease in latest):
            return Result("pending", "Its idle leases changed at the last moment.", retry=True)
        if verdict.scale_to is None:
            result = await super().remove(candidate, verdict, confirmed)
        else:
            path = f"{store.kind.resource.path(record.namespace, record.name)}/scale"
            patch = {
                "metadata": {"resourceVersion": record.resource_version},
                "spec": {"replicas": verdict.scale_to},
            }
            async with confirmed() as client:
                await send(client.patch(path, patch), "scale")
            result = Result("scaled", sent=True, action="scale")
        if not result.gone:
            await store.until_changed(record)  # so that `tidy` sees the change
        return result

    async def tidy(self) -> None:
        """Forget the leases whose objects are gone, and hand back those whose other objects are to stay."""
        for lease in [lease for lease in self._leases if self._is_ours(lease)]:
            with contextlib.suppress(Conflict, ObjectMissing):
                if self._is_over(lease) and not any([await self._exists(pin) for pin in lease.spec.objects]):
                    await self._records.delete(lease)
                elif self._is_claimed_in_vain(lease):
                    scaled_at = self._now() if lease.spec.action == "scale" else None
                    await self._records.patch(lease.name, _change(lease, claimedAt=None, scaledAt=scaled_at))

    async def _claim(self, lease: IdleLease) -> bool:
        """Always a write, so that even an earlier claim is checked against the stored lease."""
        try:
            await self._records.patch(
                lease.name, _change(lease, claimedAt=lease.status.claimed_at or self._now())
            )
        except (Conflict, ObjectMissing):
            return False
        return True

    def _is_ours(self, lease: IdleLease) -> bool:
        return any(self.covers(pinned.namespace or pinned.name) for pinned in lease.spec.objects)

    def _is_over(self, lease: IdleLease) -> bool:
        return self._now() >= lease.status.expires_at and all(map(self._is_gone, lease.spec.objects))

    def _is_claimed_in_vain(self, lease: IdleLease) -> bool:
        """Whether it still has objects, and none of them is going or about to: scaled, protected or shared."""
        if lease.status.claimed_at is None or all(map(self._is_gone, lease.spec.objects)):
            return False
        for pinned in lease.spec.objects:
            store, record = self._watched.get(pinned.resource), self._record(pinned)
            if store is None or not store.fresh:
                return False
            if record and (record.terminating or self.would_remove(store, record)):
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
        return await _read(self._records.client, pinned) is not None


async def _read(client: KubeClient, pinned: Pinned) -> Record | None:
    found = await live.read_one(client, kind_of(pinned.resource), pinned.namespace, pinned.name)
    return found if found and found.uid == pinned.uid else None


def _change(lease: IdleLease, **status: object) -> object:
    """A patch that fails if the lease has changed since it was read."""
    return {"metadata": {"resourceVersion": lease.resource_version}, "status": status}


async def release_leases(rule: Rule, dependencies: RuleDependencies) -> None:
    """After work was cut short, hand back the rule's claimed leases that still have objects and are not in use."""
    if not isinstance(rule, Idle):
        return
    client, own = dependencies.client, dependencies.own_namespace

    async def stays(pinned: Pinned) -> bool:
        is_ours = covers(rule.namespaces, pinned.namespace or pinned.name, own)
        found = await _read(client, pinned) if is_ours else None
        return found is not None and not found.terminating

    async with dependencies.releasing_leases:
        for lease in (await live.read_all(client, IDLE_LEASES.within(own)))[0]:
            if not lease.status.claimed_at or dependencies.leases_in_use[lease.uid]:
                continue
            if any([await stays(each) for each in lease.spec.objects]):
                with contextlib.suppress(Conflict, ObjectMissing):
                    await client.patch(
                        IDLE_LEASES.resource.path(own, lease.name), _change(lease, claimedAt=None)
                    )
