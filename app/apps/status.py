"""An app's status, and the sentence that explains it. The first case that matches wins."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from app.apps.index import WORKLOAD_KINDS, App
from app.apps.models import AppStatus
from app.cache.records.base import Record
from app.cache.records.pods import ContainerStatus, Pod
from app.cache.records.workloads import Workload

NOT_BILLABLE = ("undeployed", "closed", "unknown")


class Assessment(NamedTuple):
    status: AppStatus
    message: str
    desired: int = 0
    ready: int = 0


def assess_external(readiness: Collection[bool]) -> Assessment:
    if not readiness:
        return Assessment("closed", "It is external, and has no targets.")
    ready, total = sum(readiness), len(readiness)
    return Assessment(
        "running" if ready else "abnormal", f"{ready} of {total} external targets are ready.", total, ready
    )


def assess(app: App, version_label: str) -> Assessment:
    for kind in ("Pod", *WORKLOAD_KINDS):
        if odd := next((each for each in app.of_kind(kind) if each.unreadable), None):
            return Assessment("unknown", f"Its {kind} {odd.name} cannot be read: {odd.unreadable}.")
    # Often only a Deployment's template has the label. Its ReplicaSets are then counted in its place.
    deployments = app.objects.get("Deployment", {})
    standing = {kind: [each for each in app.of_kind(kind) if not each.terminating] for kind in WORKLOAD_KINDS}
    bare_sets = [each for each in standing.pop("ReplicaSet") if not _is_controlled_by(each, deployments)]
    rolled = [each for of_kind in standing.values() for each in of_kind]
    workloads: list[Workload] = rolled + bare_sets
    pods: list[Pod] = [pod for pod in app.of_kind("Pod") if not pod.finished]
    desired, ready = sum(each.replicas for each in workloads), sum(each.ready for each in workloads)
    singles = [] if desired else _pods_without_workload(app, pods)
    desired, ready = desired + len(singles), ready + sum(pod.ready for pod in singles)

    def verdict(status: AppStatus, message: str) -> Assessment:
        return Assessment(status, message, desired, ready)

    if not desired and not pods:
        if app.registration and not (app.seen_deployed or app.registration.deployed):
            return verdict("undeployed", "It is registered, and has never had a workload.")
        return verdict("closed", "It has no pods, and wants none.")
    if not desired:
        return verdict("stopping", f"No workload wants a replica. Pods still there: {len(pods)}.")
    count = f"{ready} of {desired} replicas are ready"
    if all(each.ready >= each.replicas for each in workloads) and all(pod.ready for pod in singles):
        if rolling := next((each for each in rolled if each.updated < each.present), None):
            return verdict("upgrading", f"{count}, and {rolling.name} is rolling out.")
        templates = _templates_by_controller(app, workloads)
        if outdated := next((pod for pod in pods if _is_outdated(pod, templates, version_label)), None):
            return verdict(
                "upgrading", f"{count}, and {outdated.name} still has another version than its template."
            )
        return verdict("running", f"{count}.")
    for pod in pods:
        crashed = next(filter(_has_crashed, pod.statuses), None)
        if crashed and not pod.ready and not pod.terminating:
            message = f"{count}, and {crashed.name} in {pod.name} has crashed."
            return verdict("degraded" if ready else "abnormal", message)
    return verdict("starting", f"{count}.")


def _pods_without_workload(app: App, pods: list[Pod]) -> list[Pod]:
    """Bare pods, and those of Jobs and operators. Where no workload wants a replica, each counts as one."""
    workloads = {uid for kind in WORKLOAD_KINDS for uid in app.objects.get(kind, ())}
    return [pod for pod in pods if not pod.terminating and not _is_controlled_by(pod, workloads)]


def _is_controlled_by(record: Record, uids: Collection[str]) -> bool:
    return record.controller is not None and record.controller.uid in uids


def _templates_by_controller(app: App, workloads: list[Workload]) -> dict[str, Mapping[str, str]]:
    templates = {each.uid: each.template_labels for each in workloads}
    for replica_set in app.of_kind("ReplicaSet"):
        if replica_set.controller and replica_set.controller.uid in templates:
            templates[replica_set.uid] = templates[replica_set.controller.uid]
    return templates


def _is_outdated(pod: Pod, templates: dict[str, Mapping[str, str]], version_label: str) -> bool:
    template = templates.get(pod.controller.uid) if pod.controller else None
    return template is not None and template.get(version_label) != pod.labels.get(version_label)


def _has_crashed(status: ContainerStatus) -> bool:
    waiting, ended = status.state.waiting, status.state.terminated
    completed = ended and not ended.exit_code and not status.restart_count  # such as an init container
    if status.ready or completed:
        return False
    return bool(ended or status.last_state.terminated or (waiting and waiting.reason == "CrashLoopBackOff"))
