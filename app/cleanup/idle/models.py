"""What callers send about idle leases, and what they get back."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from app.cache.kinds import DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from app.cleanup.idle.records import IdleLease, Pinned
from app.cleanup.rule import KindText
from app.common.durations import Duration
from app.common.models import Input, Name, Output, ShortName, matching
from app.common.problems import ProblemError

SCALABLE = {kind.resource for kind in (DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS)}

Address = Annotated[str, matching("[!-~]+", 512, "an address with no spaces")]


class ObjectReference(Input):
    kind: KindText
    namespace: ShortName | None = None
    """Left out only for a cluster-scoped kind."""
    name: Name


class IdleLeaseRequest(Input):
    objects: list[ObjectReference] = Field(min_length=1, max_length=100)
    """Their UIDs are pinned now, so a later namesake is never touched."""
    idle_after: Duration = 120
    address: Address | None = None
    """Another way to name the lease in a touch."""
    exempt: StrictBool = False
    """Never reap these: they are shared, or have a manager of their own."""
    environment: ObjectReference | None = None
    """An object whose absence is reported as a warning."""
    action: Literal["delete", "scale"] = "delete"
    min_replicas: Annotated[StrictInt, Field(ge=0, le=100_000)] = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.idle_after < 1:
            raise ValueError("idleAfter must be at least one second")
        if self.min_replicas and self.action != "scale":
            raise ValueError(
                "minReplicas needs the action scale; the action delete would remove every replica"
            )
        return self


class TouchRequest(Input):
    names: list[Name] = Field([], max_length=10_000, fail_fast=True)
    addresses: list[Address] = Field([], max_length=10_000, fail_fast=True)
    """With or without `http://`."""


class Touched(Output):
    unknown: list[str]
    """The names and addresses with no lease, or whose objects are already being reaped."""


class PinnedObject(Output):
    kind: str
    namespace: str | None
    name: str
    uid: str | None

    @classmethod
    def of(cls, pinned: Pinned) -> Self:
        return cls(
            kind=pinned.resource.kind,
            namespace=pinned.namespace or None,
            name=pinned.name,
            uid=pinned.uid or None,
        )


class IdleLeaseView(Output):
    name: str
    state: Literal["active", "idle", "reaping", "scaled"]
    objects: list[PinnedObject]
    idle_after: float
    address: str | None
    exempt: bool
    environment: PinnedObject | None
    action: str
    min_replicas: int
    registered_by: str
    expires_at: datetime
    warnings: list[str] = []
    """Filled in when one lease is read or stored, not in lists."""

    @classmethod
    def of(cls, lease: IdleLease, now: datetime) -> Self:
        spec, status = lease.spec, lease.status
        resting: Literal["active", "idle"] = "active" if now < status.expires_at else "idle"
        return cls(
            name=lease.name,
            state="reaping" if status.claimed_at else "scaled" if status.scaled_at else resting,
            objects=[PinnedObject.of(pinned) for pinned in spec.objects],
            idle_after=spec.idle_after,
            address=spec.address,
            exempt=spec.exempt,
            environment=spec.environment and PinnedObject.of(spec.environment),
            action=spec.action,
            min_replicas=spec.min_replicas,
            registered_by=spec.registered_by,
            expires_at=status.expires_at,
        )


class BeingReaped(ProblemError):
    status, code, title = 409, "lease-being-reaped", "The lease's objects are being reaped"


def missing_environment(lease: IdleLease) -> str:
    environment = lease.spec.environment
    what = f"{environment.resource.kind} {environment.name}" if environment else ""
    return f"The environment of the idle lease {lease.name}, {what}, no longer exists."
