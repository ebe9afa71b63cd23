"""How each kind is read: which fields are decoded, and which indexes are kept."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from app.cache.records.base import R_co, Record, WireObject, WireSecret
from app.cache.records.budgets import Budget, WireBudget
from app.cache.records.eno import WireComposition, WireSynthesizer
from app.cache.records.jobs import WireJob
from app.cache.records.nodes import WireNode
from app.cache.records.pods import Pod, WirePod
from app.cache.records.registry import WireRegistration
from app.cache.records.storage import Attachment, WireAttachment, WireClaim, WireStorageClass, WireVolume
from app.cache.records.workloads import Autoscaler, WireAutoscaler, WireDaemonSet, WireWorkload
from app.kube import resources
from app.kube.resources import Resource

OWN_NAMESPACE = "<own>"  # stands for the service's namespace until `Kind.within` names it

IndexKeys = Callable[[Any], Iterable[Hashable]]


@dataclass(frozen=True, eq=False)
class Kind(Generic[R_co]):
    resource: Resource
    wire: type[WireObject[R_co]]
    indexes: Mapping[str, IndexKeys] = field(default_factory=dict)
    namespace: str | None = None
    field_selector: str = ""
    label_selector: str = ""
    page_size: int = 500
    # Events get no bookmarks, so a quiet watch keeps expiring. A watch that replays them all needs no list.
    replayed: bool = False

    @property
    def key(self) -> Hashable:
        return self.resource, self.wire, self.namespace, self.field_selector, self.label_selector

    def within(self, own_namespace: str) -> "Kind[R_co]":
        return replace(self, namespace=own_namespace) if self.namespace == OWN_NAMESPACE else self

    def as_metadata(self) -> "Kind[Any]":
        """The same objects, for a list that only compares them with a store."""
        wire: Any = WireSecret if self.wire is WireSecret else WireObject
        return replace(self, wire=wire)

    @property
    def metadata_only(self) -> bool:
        return self.wire in (WireObject, WireSecret)


def by_owner(record: Record) -> Iterable[str]:
    return [owner.uid for owner in record.owners]


def _by_node(record: Pod | Attachment) -> Iterable[str]:
    return (record.node,)  # pods that wait for a node are under the empty name


def _by_target(autoscaler: Autoscaler) -> Iterable[tuple[str, str, str]]:
    return [(autoscaler.namespace, *autoscaler.target)]


def _by_label(budget: Budget) -> Iterable[tuple[str, tuple[str, str] | None]]:
    """Every pod that it covers has one of these labels. It is under None if its selector asks for none."""
    for each in budget.selector.requirements if budget.selector else ():
        if each.operator == "In":
            return [(budget.namespace, (each.key, value)) for value in each.values]
    return [(budget.namespace, None)]


PODS = Kind(resources.PODS, WirePod, {"node": _by_node, "owner": by_owner})
NODES = Kind(resources.NODES, WireNode)
BUDGETS = Kind(resources.BUDGETS, WireBudget, {"label": _by_label})
DAEMON_SETS = Kind(resources.DAEMON_SETS, WireDaemonSet, {"owner": by_owner})
JOBS = Kind(resources.JOBS, WireJob, {"owner": by_owner})
DEPLOYMENTS = Kind(resources.DEPLOYMENTS, WireWorkload, {"owner": by_owner})
STATEFUL_SETS = Kind(resources.STATEFUL_SETS, WireWorkload, {"owner": by_owner})
REPLICA_SETS = Kind(resources.REPLICA_SETS, WireWorkload, {"owner": by_owner})
AUTOSCALERS = Kind(resources.AUTOSCALERS, WireAutoscaler, {"owner": by_owner, "target": _by_target})
SERVICES: Kind[Record] = Kind(resources.SERVICES, WireObject, {"owner": by_owner})
CLAIMS = Kind(resources.CLAIMS, WireClaim, {"owner": by_owner})
VOLUMES = Kind(resources.VOLUMES, WireVolume, {"owner": by_owner})
STORAGE_CLASSES = Kind(resources.STORAGE_CLASSES, WireStorageClass)
ATTACHMENTS = Kind(resources.ATTACHMENTS, WireAttachment, {"node": _by_node})
COMPOSITIONS = Kind(resources.COMPOSITIONS, WireComposition)
SYNTHESIZERS = Kind(resources.SYNTHESIZERS, WireSynthesizer)

_KNOWN: dict[str, Kind[Record]] = {
    kind.resource.name: kind for kind in list(globals().values()) if isinstance(kind, Kind)
}

REGISTRY = Kind(
    resources.own_resource("registeredapps", "RegisteredApp"), WireRegistration, namespace=OWN_NAMESPACE
)


def kind_of(resource: Resource) -> Kind[Record]:
    """Kinds that no feature looks into are read metadata-only."""
    return _KNOWN.get(resource.name) or Kind(
        resource, WireSecret if resource.name == "secrets" else WireObject, {"owner": by_owner}
    )
