"""Which replica executes: the holder of a Lease, for as long as its own monotonic clock allows."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
import structlog

from app.cache import live
from app.cache.cache import Cache
from app.cache.kinds import Kind
from app.common.tasks import Signal, Tasks
from app.common.times import utcnow
from app.kube.client import JSON_PATCH, KubeClient
from app.kube.errors import Conflict, KubeError, Rejected, WriteRefused
from app.kube.resources import LEASES, manifest
from app.operations.installation import Installation
from app.operations.lease import NOTE, LeaderNote, Lease, WireLease
from app.settings import Settings

log = structlog.get_logger()
T = TypeVar("T")

LEASE_NAME = "caretaker"
MARKER_NAME = "caretaker-founded"  # never held: it tells a deleted Lease from one that was never made
_NEVER = float("-inf")


class Leadership:
    """Others wait a whole `duration` after the last renewal. The leader stops after two thirds of it."""

    def __init__(
        self, client: KubeClient, cache: Cache, settings: Settings, installation: Installation
    ) -> None:
        self.identity = f"{settings.pod_name}_{secrets.token_hex(4)}"
        self.reapers: dict[str, str] = {}  # for the note; see `LeaderNote`
        self._client = client  # on a connection of its own, so no other work can delay a renewal
        self._installation = installation
        self._pod_name = settings.pod_name
        self._namespace = namespace = settings.namespace
        self._path = LEASES.path(namespace, LEASE_NAME)
        self._kind = Kind(
            LEASES, WireLease, namespace=namespace, field_selector=f"metadata.name={LEASE_NAME}"
        )
        self.leases = cache.watch(self._kind)
        self._duration = settings.lease_duration
        self._valid_until = _NEVER
        self._duties: dict[str, Callable[[], Awaitable[object]]] = {}
        self._term: Tasks | None = None
        self._seen: Lease | None = None
        self._seen_at = _NEVER
        self._missing_since: float | None = None
        self._may_hold = False
        self._logged_reason: str | None = None

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._valid_until

    @property
    def standby_reason(self) -> str | None:
        """Why this replica would not take the Lease even if it were free."""
        is_unused = self._seen is None and self._missing_since in (None, _NEVER)
        return None if self.leading or is_unused else self._installation.why_not_lead(self._seen)

    def why_not_run(self, reaper: str) -> str | None:
        """Why one of this replica's reapers is not at work, since only the leader's reapers delete."""
        if self.leading:
            return None
        lease = self.leases.get(self._namespace, LEASE_NAME)
        if lease and lease.holder and lease.note:
            if reaper not in lease.note.reapers:
                return f"The leader, {lease.holder}, does not run it: its configuration has no such reaper."
            if lease.note.reapers[reaper] != self.reapers[reaper]:
                return f"The leader, {lease.holder}, does not run it as it is configured here."
        elif why := self.standby_reason:
            return f"No leader is known to run it. {why}"
        return None

    async def first_release_leads(self) -> bool:
        def has_no_note(lease: Lease | None) -> bool:
            return bool(lease and lease.holder and not lease.note)

        return has_no_note(self.leases.get(self._namespace, LEASE_NAME)) and has_no_note(await self._read())

    async def until_another_leads(self, timeout: float) -> None:
        def is_taken() -> bool:
            lease = self.leases.get(self._namespace, LEASE_NAME)
            return lease is not None and lease.holder not in ("", self.identity)

        if self._installation.in_pod:  # elsewhere, a replica usually runs alone
            await self.leases.until(is_taken, timeout)

    def fence(self) -> None:
        if not self.leading:
            raise WriteRefused("this replica does not hold the lease")

    def add_duty(self, name: str, duty: Callable[[], Awaitable[object]]) -> None:
        """Name work that runs throughout each term."""
        self._duties[name] = duty

    async def perform(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run one piece of work as part of the current term, so that it stops when the term does."""
        self.fence()
        assert self._term is not None

        async def attempt() -> T | Exception:
            try:
                return await work()
            except Exception as error:  # the caller's to report, not the term's
                return error

        task = self._term.spawn(name, attempt())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise WriteRefused("this replica lost the lease")
        if isinstance(result := task.result(), Exception):
            raise result
        return result

    async def run(self) -> None:
        while True:
            try:
                await self._acquire()
                log.info("leading", identity=self.identity)
                await self._lead()
                log.warning("lost the lease", identity=self.identity)
            except asyncio.CancelledError:
                await self._release()
                raise

    async def _lead(self) -> None:
        async with Tasks() as self._term:
            try:
                for name, duty in self._duties.items():
                    self._term.supervise(name, duty)
                await self._renew_until_lost()
            finally:
                self._valid_until = _NEVER

    async def _acquire(self) -> None:
        while True:
            try:
                async with asyncio.timeout(self._duration / 3):
                    lease = await self._read()
                    if lease is None:
                        await self._observe_absence()
                    else:
                        self._observe(lease)
                    if self._may_take():
                        return await self._take(lease)
                await self._watch_until_free()
            except (KubeError, TimeoutError) as error:
                log.debug("could not take the lease", why=str(error))
                await asyncio.sleep(self._duration / 30)

    async def _read(self) -> Lease | None:
        return await live.read_one(self._client, self._kind, self._namespace, LEASE_NAME)

    def _may_take(self) -> bool:
        why, earlier = self.standby_reason, self._logged_reason
        self._logged_reason = why
        if why and why != earlier:
            log.info("standing by", why=why)
        return why is None and self._wait_left() <= 0

    def _observe(self, lease: Lease) -> None:
        self._missing_since = None
        if self._seen is None or lease.resource_version != self._seen.resource_version:
            self._seen, self._seen_at = lease, time.monotonic()

    async def _observe_absence(self) -> None:
        """A deleted Lease is not a released one: someone may have renewed it a moment ago, unseen."""
        if self._missing_since is None:
            first_ever = self._seen is None and self._term is None and await self._found()
            self._missing_since = _NEVER if first_ever else time.monotonic()

    async def _found(self) -> bool:
        """Return whether no replica was here before."""
        try:
            await self._client.create(LEASES.collection(self._namespace), manifest(LEASES, MARKER_NAME))
        except Conflict:
            return False
        return True

    def _wait_left(self) -> float:
        if self._missing_since is not None:
            longest = max(self._duration, self._seen.duration if self._seen else 0)
            return self._missing_since + longest - time.monotonic()
        if self._seen is None or self._seen.holder in ("", self.identity):
            return 0
        return self._seen_at + (self._seen.duration or self._duration) - time.monotonic()

    async def _watch_until_free(self) -> None:
        changed = Signal()
        with self.leases.subscribed(changed):
            while True:
                lease = self.leases.get(self._namespace, LEASE_NAME)
                if lease and (self._seen is None or lease.revision > self._seen.revision):
                    self._observe(lease)
                if self._may_take():
                    return
                left = self._wait_left()
                await changed.wait(left if left > 0 else self._duration / 30)

    async def _take(self, lease: Lease | None) -> None:
        started = time.monotonic()
        self._may_hold = True  # even if the answer never comes
        term = lease.transitions + 1 if lease else 0
        note = LeaderNote(term, self._pod_name, self._installation.in_pod, self.reapers)
        metadata = {"name": LEASE_NAME, "annotations": {NOTE: msgspec.json.encode(note).decode()}}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "acquireTime": _micro_time(),
            "renewTime": _micro_time(),
            "leaseTransitions": term,
        }
        if lease is None:
            await self._client.create(
                LEASES.collection(self._namespace), manifest(LEASES, LEASE_NAME, metadata=metadata, spec=spec)
            )
        else:
            await self._client.patch(
                self._path,
                {"metadata": {**metadata, "resourceVersion": lease.resource_version}, "spec": spec},
            )
        self._missing_since = None
        self._extend(started)

    def _extend(self, asked_at: float) -> None:
        self._valid_until = asked_at + self._duration * 2 / 3

    async def _renew_until_lost(self) -> None:
        while True:
            await asyncio.sleep(min(self._duration / 7.5, self._valid_until - time.monotonic()))
            if not self.leading:
                return
            started = time.monotonic()
            try:
                async with asyncio.timeout(min(self._duration / 4, self._valid_until - started)):
                    await self._change_own("renewTime", _micro_time())
            except (KubeError, TimeoutError) as error:
                log.warning("could not renew the lease", why=str(error) or "no answer in time")
                if isinstance(error, Rejected) and error.status in (404, 422):
                    return
            else:
                if self.leading:  # an answer that was read too late must not revive a term
                    self._extend(started)

    async def _release(self) -> None:
        if self._may_hold:
            with contextlib.suppress(KubeError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._change_own("holderIdentity", "")

    async def _change_own(self, field: str, value: str) -> None:
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "add", "path": f"/spec/{field}", "value": value},
        ]
        await self._client.patch(self._path, patch, JSON_PATCH)


def _micro_time() -> str:
    return utcnow().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
