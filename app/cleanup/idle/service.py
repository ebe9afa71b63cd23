"""Registering and touching idle leases, on any replica.

A touch is safe against the reaper because both write the lease by compare-and-swap: either the expiry moves
first and the claim fails, or the claim comes first and the touch is not acknowledged.
"""

import asyncio
import contextlib
import weakref
from datetime import datetime

from app.cache import live
from app.cache.cache import Cache, require_fresh
from app.cache.kinds import kind_of
from app.cache.table import Table
from app.cleanup.idle.models import (
    BeingReaped,
    IdleLeaseRequest,
    IdleLeaseView,
    Touched,
    TouchRequest,
    missing_environment,
)
from app.cleanup.idle.pinning import pin, require_alive, rights_to_remove
from app.cleanup.idle.records import (
    IDLE_LEASES,
    IdleLease,
    IdleLeaseSpec,
    IdleLeaseStatus,
    Pinned,
    bare_address,
    objects_of,
)
from app.common.clock import Clock
from app.common.problems import NotFound, Unavailable
from app.common.tasks import for_each
from app.common.times import after
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.errors import Conflict, KubeError, ObjectMissing
from app.kube.reviews import Authorize
from app.records.cap import Cap
from app.records.store import RecordStore

MAX_LEASES = 20_000
STORED_AHEAD = 1.25  # of idleAfter, so that most touches need no write
ENOUGH_AHEAD = 1.05  # the margin covers the answer's way back, and clocks that differ a little
_ATTEMPTS = 8
_LISTED_FOR_ONE_READ = 20  # about as many leases can be listed in the time that one is read


class IdleLeases:
    def __init__(
        self, cache: Cache, client: KubeClient, discovery: Discovery, namespace: str, clock: Clock
    ) -> None:
        self._store = cache.watch(IDLE_LEASES.within(namespace))
        self._records = RecordStore(self._store, client)
        self._cap = Cap(self._store, "idle leases", MAX_LEASES)
        self._client = client
        self._discovery = discovery
        self._clock = clock
        self._writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._listing = asyncio.Lock()
        self._confirming = asyncio.Lock()  # apart, so that no touch waits behind a crowd of new leases

    async def all(self) -> list[IdleLease]:
        await require_fresh(self._store)
        return list(self._store)

    def view(self, lease: IdleLease) -> IdleLeaseView:
        view = IdleLeaseView.of(lease, self._clock.now())
        if lease.unreadable:
            view.warnings.append(f"{self._store.why_unreadable(lease)} Its objects are not reaped.")
        return view

    async def get(self, name: str) -> IdleLeaseView:
        return await self._describe(_found(name, await self._records.find(name)))

    async def put(
        self, name: str, request: IdleLeaseRequest, user: str, authorize: Authorize
    ) -> IdleLeaseView:
        spec = await pin(request, user, authorize, self._client, self._discovery)
        await require_fresh(self._store)
        for _ in range(_ATTEMPTS):
            earlier = await self._records.read(name)
            await authorize(rights_to_remove(earlier, user, self._store) if earlier else [])
            self._cap.check(spec, earlier)
            if earlier and earlier.status.claimed_at:
                raise BeingReaped(
                    f"{name} went idle, and is being reaped. Try again when it is gone, or use a new name."
                )
            _refuse_if_condemned(name, _newly_pinned(spec, earlier), self._store.table)
            expires_at = after(self._clock.now(), spec.idle_after * STORED_AHEAD)
            with contextlib.suppress(Conflict, ObjectMissing):
                lease = await self._write(name, spec, expires_at, earlier)
                await self._confirm(lease, earlier)
                return await self._describe(lease)
        raise Unavailable(f"The idle lease {name} kept changing. Try again.")

    async def delete(self, name: str, user: str, authorize: Authorize) -> None:
        await require_fresh(self._store)
        for _ in range(_ATTEMPTS):
            lease = _found(name, await self._records.read(name))
            await authorize(rights_to_remove(lease, user, self._store))
            if await self._records.delete(lease):  # only the version that the rights were checked for
                return
        raise Unavailable(f"The idle lease {name} kept changing. Try again.")

    async def touch(self, request: TouchRequest) -> Touched:
        await require_fresh(self._store)
        wanted = {name: [name] for name in request.names}
        for address in request.addresses:
            leases = self._store.indexed("address", bare_address(address))
            wanted[address] = [*wanted.get(address, ()), *(lease.name for lease in leases)]
        touched = {name: self._records.get(name) for names in wanted.values() for name in names}

        async def extend(name: str) -> None:
            touched[name] = await self._extend(name)

        absent = await self._absent({name for name, lease in touched.items() if lease is None})
        due = [name for name, lease in touched.items() if name not in absent and not self._lasts(lease)]
        for _ in range(_ATTEMPTS):
            await for_each(due, extend, at_once=min(8, len(due)))
            # A slow write for one lease may have used up the margin of another.
            due = [name for name, lease in touched.items() if lease and not self._lasts(lease, 1)]
            if not due:
                known = {asked for asked, names in wanted.items() if names and all(map(touched.get, names))}
                return Touched(unknown=[asked for asked in wanted if asked not in known])
        raise Unavailable("The touches could not be stored in time. Send fewer at once.")

    async def _absent(self, uncached: set[str]) -> set[str]:
        """Another replica may have just stored any of these. For many, one list is cheaper than a read each."""
        if len(uncached) <= 10 + len(self._store) / _LISTED_FOR_ONE_READ:
            return set()
        async with self._listing:
            async for leases, _ in live.read_pages(self._client, self._store.kind):
                uncached -= {lease.name for lease in leases}
        return uncached

    async def _extend(self, name: str) -> IdleLease | None:
        # One writer for each lease; the touches that queue behind it find the expiry already moved.
        async with self._writing.setdefault(name, asyncio.Lock()):
            lease = self._records.get(name) or await self._records.read(name)
            began, attempts = self._clock.monotonic(), 0
            while lease and not lease.status.claimed_at:
                if self._lasts(lease):
                    return lease
                if (attempts := attempts + 1) > _ATTEMPTS:
                    raise Unavailable(f"The touch of {name} could not be stored in time. Try again.")
                # A slow write uses up its own margin, so the next one allows for the time taken so far.
                ahead = lease.spec.idle_after * STORED_AHEAD + self._clock.monotonic() - began
                try:
                    lease = await self._write(name, lease.spec, after(self._clock.now(), ahead), lease)
                except (Conflict, ObjectMissing):
                    lease = await self._records.read(name)
        return None

    async def _write(
        self, name: str, spec: IdleLeaseSpec, expires_at: datetime, earlier: IdleLease | None
    ) -> IdleLease:
        if earlier and not earlier.unreadable:
            expires_at = max(expires_at, earlier.status.expires_at)
        status = IdleLeaseStatus(expires_at)
        catch_up = min(spec.idle_after / 20, 2)
        return await self._records.put(name, earlier, catch_up=catch_up, spec=spec, status=status)

    async def _confirm(self, lease: IdleLease, earlier: IdleLease | None) -> None:
        """Take back a write that came just after another lease's claim. The reaper sees one that came before."""
        pins = _newly_pinned(lease.spec, earlier)
        try:
            if await self._store.until_seen(lease):
                _refuse_if_condemned(lease.name, pins, self._store.table)
            elif pins:
                await self._confirm_live(lease, pins)
        # An unchecked write goes too, or a repeat of the request would take its objects for checked.
        except (BeingReaped, KubeError) as error:
            with contextlib.suppress(Conflict, ObjectMissing):
                if earlier:
                    await self._write(lease.name, earlier.spec, earlier.status.expires_at, lease)
                else:
                    # A repeat of the request may have been acknowledged meanwhile.
                    await self._records.delete(lease, even_if_changed=isinstance(error, BeingReaped))
            raise

    async def _confirm_live(self, lease: IdleLease, pins: list[Pinned]) -> None:
        async with self._confirming:
            has_caught_up = await self._store.until_seen(lease, 0)
            leases = self._store.table if has_caught_up else await self._list_leases_on(pins)
        _refuse_if_condemned(lease.name, pins, leases)
        # By now the reaper may have finished, and forgotten the lease that it claimed.
        for pinned in pins:
            await require_alive(pinned, self._client)

    async def _list_leases_on(self, pins: list[Pinned]) -> Table[IdleLease]:
        uids = {pinned.uid for pinned in pins}
        found: Table[IdleLease] = Table(IDLE_LEASES.indexes)
        async for leases, _ in live.read_pages(self._client, self._store.kind):
            for lease in leases:
                if not uids.isdisjoint(objects_of(lease)):
                    found.put(lease)
        return found

    async def _describe(self, lease: IdleLease) -> IdleLeaseView:
        view = self.view(lease)
        if place := lease.spec.environment:
            try:
                found = await live.read_one(
                    self._client, kind_of(place.resource), place.namespace, place.name
                )
                if found is None:
                    view.warnings.append(missing_environment(lease))
            except KubeError as error:
                view.warnings.append(f"Its environment could not be checked: {error}")
        return view

    def _lasts(self, lease: IdleLease | None, ahead: float = ENOUGH_AHEAD) -> bool:
        """An old copy will do, because an expiry never moves back and only an expired lease is claimed."""
        if lease is None or lease.status.claimed_at:
            return False
        return lease.status.expires_at >= after(self._clock.now(), lease.spec.idle_after * ahead)


def _newly_pinned(spec: IdleLeaseSpec, earlier: IdleLease | None) -> list[Pinned]:
    known = {pinned.uid for pinned in earlier.spec.objects} if earlier else set()
    return [pinned for pinned in spec.objects if pinned.uid not in known]


def _refuse_if_condemned(name: str, pins: list[Pinned], leases: Table[IdleLease]) -> None:
    """Once every lease on an object is claimed, its delete may be on its way."""
    for pinned in pins:
        others = [lease for lease in leases.indexed("object", pinned.uid) if lease.name != name]
        if others and all(lease.status.claimed_at for lease in others):
            raise BeingReaped(
                f"The {pinned.resource.kind} {pinned.name} is being reaped under the lease {others[0].name}."
            )


def _found(name: str, lease: IdleLease | None) -> IdleLease:
    if lease is None:
        raise NotFound(f"There is no idle lease {name}.")
    return lease
