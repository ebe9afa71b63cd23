"""The record of a node."""

from collections.abc import Mapping

import msgspec

from app.cache.records.base import Condition, Managed, Record, Wire, WireObject, share, shared_strings
from app.kube.quantities import millis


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
    boot_id: str
    conditions: tuple[Condition, ...]

    @property
    def ready(self) -> bool:
        return self.readiness == "True"

    def offers(self, resource: str) -> int:
        """In thousandths, as a pod's demand is."""
        return millis(self.allocatable.get(resource, "0"))


class _Spec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = msgspec.field(default="", name="providerID")


class _Address(Wire, frozen=True):
    address: str = ""


class _NodeInfo(Wire, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    allocatable: msgspec.Raw = msgspec.Raw(b"{}")
    addresses: tuple[_Address, ...] = ()
    node_info: _NodeInfo = _NodeInfo()


class WireNode(WireObject[Node], frozen=True):
    metadata: Managed
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Node:
        cordoners = self.metadata.managers_of("spec", "unschedulable") if self.spec.unschedulable else ()
        allocatable = shared_strings(bytes(self.status.allocatable))
        for amount in allocatable.values():
            millis(amount)  # a bad one makes this node unreadable, and not every plan fail
        return Node(
            *self.common(),
            cordoned=self.spec.unschedulable,
            cordon_manager=",".join(sorted(cordoners)),
            readiness=share(next((c.status for c in self.status.conditions if c.type == "Ready"), "Unknown")),
            taints=share(self.spec.taints),
            allocatable=allocatable,
            provider_id=self.spec.provider_id,
            addresses=tuple(entry.address for entry in self.status.addresses),
            boot_id=self.status.node_info.boot_id,
            conditions=self.status.conditions,
        )
