"""The stored form of an idle lease."""

import contextlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from app.cache.kinds import OWN_NAMESPACE, Kind
from app.cache.records.base import Record, Time, Wire, WireObject
from app.common.times import LATEST
from app.kube.resources import Resource, is_addressable, own_resource
from app.records.documents import fields_of

_PATH_PART = re.compile("[-a-z0-9][-.a-z0-9]{0,252}")  # these go into a URL unquoted
_MENTION = re.compile(rb'"(?:uid|namespace)": ?"([^"]*)"')


class Pinned(Wire, frozen=True, forbid_unknown_fields=True):
    resource: Resource
    namespace: str
    name: str
    uid: str = ""

    def __post_init__(self) -> None:
        resource = self.resource
        has_a_path = all(
            map(_PATH_PART.fullmatch, (resource.group or "-", resource.version, resource.plural))
        )
        if not (has_a_path and is_addressable(self.namespace or "-") and is_addressable(self.name)):
            raise ValueError("no object can have this name")


class IdleLeaseSpec(Wire, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    objects: tuple[Pinned, ...]
    idle_after: Annotated[float, msgspec.Meta(ge=0)]
    action: Literal["delete", "scale"]
    min_replicas: Annotated[int, msgspec.Meta(ge=0)]
    exempt: bool
    registered_by: str
    address: str | None = None
    environment: Pinned | None = None


class IdleLeaseStatus(Wire, frozen=True, omit_defaults=True):
    expires_at: Time  # never moves back
    claimed_at: Time | None = None  # a reaper has it, and no touch is acknowledged any more
    scaled_at: Time | None = None  # it was scaled down, and is left alone until the next touch


class IdleLease(Record, frozen=True):
    spec: IdleLeaseSpec
    status: IdleLeaseStatus
    size: int = 0
    mentions: tuple[str, ...] = ()  # of an unreadable lease: every UID and namespace that occurs in it


class _WireLease(WireObject[IdleLease], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def compact(self) -> IdleLease:
        size = len(self.spec) + len(self.status)
        try:
            spec = msgspec.json.decode(self.spec, type=IdleLeaseSpec)
            return IdleLease(
                *self.common(), spec, msgspec.json.decode(self.status, type=IdleLeaseStatus), size
            )
        except msgspec.DecodeError as error:
            # It exempts whatever it may be about, and never expires.
            spec = IdleLeaseSpec(self._readable_pins(), 0, "delete", 0, exempt=True, registered_by="unknown")
            mentions = tuple(each.decode() for each in _MENTION.findall(bytes(self.spec)))
            why = str(error)[:200]
            return IdleLease(*self.common(), spec, IdleLeaseStatus(LATEST), size, mentions, unreadable=why)

    def _readable_pins(self) -> tuple[Pinned, ...]:
        pins, objects = [], (fields_of(bytes(self.spec)) or {}).get("objects")
        for each in objects if isinstance(objects, list) else ():
            with contextlib.suppress(msgspec.ValidationError):
                pins.append(msgspec.convert(each, Pinned))
        return tuple(pins)


def bare_address(address: str) -> str:
    return address.removeprefix("http://").rstrip("/")


def objects_of(lease: IdleLease) -> Iterable[str]:
    return {*lease.mentions, *(pinned.uid for pinned in lease.spec.objects)}


def _by_namespace(lease: IdleLease) -> Iterable[str]:
    return {*lease.mentions, *(pinned.namespace for pinned in lease.spec.objects)}


def _by_resource(lease: IdleLease) -> Iterable[str]:
    return {pinned.resource.name for pinned in lease.spec.objects}


def _by_address(lease: IdleLease) -> Iterable[str]:
    return [bare_address(lease.spec.address)] if lease.spec.address else []


IDLE_LEASES = Kind(
    own_resource("idleleases", "IdleLease"),
    _WireLease,
    {"object": objects_of, "namespace": _by_namespace, "resource": _by_resource, "address": _by_address},
    OWN_NAMESPACE,
)
