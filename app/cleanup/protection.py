"""What protects an object from deletion, whatever a rule says of it."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from app.cache.graph import Entry, OwnerGraph
from app.cache.records.base import Record
from app.cache.records.keep import KEEP, keep_in_force
from app.cache.records.workloads import Workload
from app.cleanup.verdicts import Protected, Unknown
from app.cloud.interface import KEEP_TAG, Asset
from app.common.times import format_time

_FLUX_MARKS = ("kustomize.toolkit.fluxcd.io/prune", "kustomize.toolkit.fluxcd.io/reconcile")
# By these annotations, Helm, Argo CD and Flux are told to leave an object in place.
_PRUNE_MARKS = {
    "helm.sh/resource-policy": {"keep"},
    "argocd.argoproj.io/sync-options": {"prune=false", "delete=false", "prune=confirm", "delete=confirm"},
    **{key: {"disabled"} for key in _FLUX_MARKS},
}
# Kubernetes makes these, with copies of their controller's labels or annotations.
_DERIVED_KINDS = ("controllerrevisions.apps", "endpointslices.discovery.k8s.io")


def is_marked(record: Record) -> bool:
    """Whether it may be protected, now or at some time."""
    return KEEP in record.annotations or _by_prune_mark(record.annotations, record.labels) is not None


def is_derived(entry: Entry) -> bool:
    """Whether its markers are only copies of its controller's."""
    return entry.record.controller is not None and entry.resource.name in _DERIVED_KINDS


def of_object(
    record: Record, now: datetime, graph: OwnerGraph, *, prune_marks: bool = True
) -> Protected | None:
    annotations = record.annotations
    if isinstance(record, Workload) and record.copied:
        annotations = {key: value for key, value in annotations.items() if key not in record.copied}
        # Its copy of `keep` counts for as long as its Deployment has the original, or cannot be seen.
        owner = graph.owner(record, record.controller)
        if KEEP in record.copied and (
            found := _by_keep((owner.record if owner else record).annotations, now)
        ):
            return found
    return _by_keep(annotations, now) or (_by_prune_mark(annotations, record.labels) if prune_marks else None)


def of_dependents(
    dependents: Iterable[Entry], now: datetime, graph: OwnerGraph, *, prune_marks: bool = True
) -> Unknown | None:
    for entry in dependents:
        if entry.record.unreadable:
            return Unknown(f"The {entry} would go with it, and cannot be read: {entry.record.unreadable}.")
        if not is_derived(entry) and (found := of_object(entry.record, now, graph, prune_marks=prune_marks)):
            return Protected(f"The {entry} would go with it, and {found.why}", found.until)
    return None


def of_asset(asset: Asset) -> Protected | None:
    if tagged := next((each for each in (asset, *asset.machines) if KEEP_TAG in each.tags), None):
        return Protected(f"The tag {KEEP_TAG} on {tagged.name} protects it.")
    if manager := asset.managed_by:
        why = f"Nothing in the cluster accounts for it, but {manager} manages it, so it is only reported."
        return Protected(why, reason="Managed")
    return None


def _by_keep(annotations: Mapping[str, str], now: datetime) -> Protected | None:
    if (keep := keep_in_force(annotations, now)) is None:
        return None
    if keep.until:
        return Protected(f"{KEEP} protects it until {format_time(keep.until)}.", keep.until)
    if keep.understood:
        return Protected(f"{KEEP} protects it.")
    value = annotations[KEEP]
    return Protected(f"{KEEP} is {value!r:.60}, which is neither true nor a time, and so protects it.")


def _by_prune_mark(annotations: Mapping[str, str], labels: Mapping[str, str]) -> Protected | None:
    if _PRUNE_MARKS.keys().isdisjoint(annotations) and _PRUNE_MARKS.keys().isdisjoint(labels):
        return None
    for key, protecting in _PRUNE_MARKS.items():
        for value in (annotations.get(key), labels.get(key) if key in _FLUX_MARKS else None):
            for option in value.split(",") if value else ():
                if option.strip().lower() in protecting:
                    return Protected(f"{key}: {option.strip()} protects it.")
    return None
