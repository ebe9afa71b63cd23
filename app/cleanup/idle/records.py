"""The stored form of an idle lease."""

from collections.abc import Iterable
from datetime import UTC, datetime

from app.cache.kinds import OWN_NAMESPACE, Kind
from app.cache.records.base import Record, Wire, WireObject
from app.kube.resources import Resource, own_resource


class Pinned(Wire, frozen=True):
    resource: Resource
    namespace: str
    name: str
    uid: str = ""


class IdleLeaseSpec(Wire, frozen=True):
    objects: tuple[Pinned, ...]
    idle_after: float
    action: str
    min_replicas: int
    exempt: bool
    registered_by: str
    address: str | None = None
    environment: Pinned | None = None


class IdleLeaseStatus(Wire, frozen=True):
    expires_at: datetime  # never moves back
    claimed_at: datetime | None = None  # a reaper has it, and no touch is acknowledged any more
    scaled_at: datetime | None = None  # it was scaled down, and is left alone until the next touch


class IdleLease(Record, frozen=True):
    spec: IdleLeaseSpec
    status: IdleLeaseStatus


class _WireLease(WireObject[IdleLease], frozen=True):
    # A bookmark has neither. The defaults make a lease that pins nothing.
    spec: IdleLeaseSpec = IdleLeaseSpec((), 0, "delete", 0, exempt=True, registered_by="")
    status: IdleLeaseStatus = IdleLeaseStatus(datetime.max.replace(tzinfo=UTC))

    def compact(self) -> IdleLease:
        return IdleLease(*self.common(), self.spec, self.status)


def bare_address(address: str) -> str:
    return address.removeprefix("http://").rstrip("/")


def _by_object(lease: IdleLease) -> Iterable[str]:
    return {pinned.uid for pinned in lease.spec.objects}


def _by_namespace(lease: IdleLease) -> Iterable[str]:
    return {pinned.namespace for pinned in lease.spec.objects}


def _by_address(lease: IdleLease) -> Iterable[str]:
    return [bare_address(lease.spec.address)] if lease.spec.address else []


IDLE_LEASES = Kind(
    own_resource("idleleases", "IdleLease"),
    _WireLease,
    {"object": _by_object, "namespace": _by_namespace, "address": _by_address},
    OWN_NAMESPACE,
)
