"""The record of a node."""

from collections.abc import Mapping

import msgspec

from app.cache.records import Condition, Metadata, Record, Wire, WireObject, share, shared_strings


class Taint(Wire, frozen=True, omit_defaults=True):
    key: str
    effect: str
    value: str = ""
    time_added: str = ""


class Node(Record, frozen=True):
    cordoned: bool
    cordon_manager: str  # the program that set the cordon, as the API server recorded it
    readiness: str  # True, False or Unknown
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, str]
    provider_id: str
    addresses: tuple[str, ...]

    @property
    def ready(self) -> bool:
        return self.readiness == "True"


class _Manager(Wire, frozen=True):
    manager: str = ""
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")


class _Metadata(Metadata, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Spec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = msgspec.field(default="", name="providerID")


class _Address(Wire, frozen=True):
    address: str = ""


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    allocatable: msgspec.Raw = msgspec.Raw(b"{}")
    addresses: tuple[_Address, ...] = ()


class WireNode(WireObject[Node], frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Node:
        return Node(
            *self.common(),
            cordoned=self.spec.unschedulable,
            cordon_manager=self._cordon_manager() if self.spec.unschedulable else "",
            readiness=share(next((c.status for c in self.status.conditions if c.type == "Ready"), "Unknown")),
            taints=share(self.spec.taints),
            allocatable=shared_strings(bytes(self.status.allocatable)),
            provider_id=self.spec.provider_id,
            addresses=tuple(entry.address for entry in self.status.addresses),
        )

    def _cordon_manager(self) -> str:
        managers = self.metadata.managed_fields
        return ",".join(sorted({m.manager for m in managers if b'"f:unschedulable"' in bytes(m.fields_v1)}))
