"""Turning a saved object into one that can be created. Nothing here does I/O."""

import copy
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from app.cache.records.keep import DUE, KEEP
from app.common.times import format_time
from app.kube.resources import CLAIMS, GROUP, JOBS, PODS, SECRETS, SERVICES, VOLUMES, Resource

Body = dict[str, Any]

RESTORED_BY = f"{GROUP}/restored-by"  # the restore's id
RESTORED_FROM = f"{GROUP}/restored-from"  # the UID that it had
KEEP_SECONDS = 86400

# These belong to the old object's life, and whoever needs one adds it again.
_STALE_FINALIZERS = {
    "orphan",
    "foregroundDeletion",
    "batch.kubernetes.io/job-tracking",
    "service.kubernetes.io/load-balancer-cleanup",
}
_STALE_ANNOTATIONS = {
    DUE,
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
}
_JOB_ENDINGS = {"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


def is_custom(resource: Resource) -> bool:
    return "." in resource.group and not resource.group.endswith(".k8s.io")


def has_finished(resource: Resource, saved: Body) -> bool:
    """Whether creating it would do its work a second time."""
    if resource.name == PODS.name:
        return saved.get("status", {}).get("phase") in ("Succeeded", "Failed")
    if is_custom(resource):  # Tekton's and Kubeflow's runs, among others, tell of their end in this field
        return isinstance(status := saved.get("status"), dict) and bool(status.get("completionTime"))
    conditions = saved.get("status", {}).get("conditions") or [] if resource.name == JOBS.name else []
    return any(each["type"] in _JOB_ENDINGS and each["status"] == "True" for each in conditions)


def prepared(resource: Resource, saved: Body, restore_id: str, keep_until: datetime) -> Body:
    """It has no owner references yet, since those need the owners' new UIDs."""
    body = copy.deepcopy(saved)
    old = body["metadata"]
    body["metadata"] = {
        key: old[key] for key in ("name", "generateName", "namespace", "labels") if key in old
    }
    body["metadata"]["annotations"] = {
        **{key: value for key, value in old.get("annotations", {}).items() if key not in _STALE_ANNOTATIONS},
        KEEP: format_time(keep_until),
        RESTORED_BY: restore_id,
        RESTORED_FROM: old["uid"],
    }
    if finalizers := [each for each in old.get("finalizers", ()) if each not in _STALE_FINALIZERS]:
        body["metadata"]["finalizers"] = finalizers
    # A custom resource with no status subresource may say only there that its work is done.
    if "." not in resource.group:
        body.pop("status", None)
    if resource.name == JOBS.name and not body["spec"].get("manualSelector"):
        body["spec"].pop("selector", None)
        for metadata in (body["metadata"], body["spec"]["template"].get("metadata", {})):
            _drop(metadata.get("labels", {}), *_JOB_UID_LABELS)
    elif resource.name == PODS.name:
        _drop(body["spec"], "nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers")
    elif resource.name == SECRETS.name and body.get("type") == "kubernetes.io/service-account-token":
        body.pop("data", None)  # the token names the old Secret's UID, and Kubernetes issues a new one
    elif resource.name == VOLUMES.name:
        # With the old claim's UID it would be released at once, and its policy may be to delete the data.
        _drop(body["spec"].get("claimRef", {}), "uid", "resourceVersion")
    return body


def bound_volume(resource: Resource, saved: Body) -> str:
    """The volume that has a claim's data. A claim that only asked for one by name has none."""
    is_bound = resource.name == CLAIMS.name and saved.get("status", {}).get("phase") == "Bound"
    return str(saved["spec"].get("volumeName", "")) if is_bound else ""


def fallbacks(resource: Resource, body: Body) -> Iterator[tuple[Body, str]]:
    """What to try if a Service is refused, since others may have its addresses by now, and what that gives up."""
    if resource.name != SERVICES.name:
        return
    spec = body["spec"]
    has_address = spec.get("clusterIP", "") not in ("", "None")
    has_ports = "healthCheckNodePort" in spec or any("nodePort" in port for port in spec.get("ports", ()))
    for address, ports, lost in (
        (True, False, "Its cluster IP was taken, so it has a new one."),
        (False, True, "A node port was taken, so it has new ones."),
        (True, True, "Its cluster IP and a node port were taken, so it has new ones."),
    ):
        if has_address >= address and has_ports >= ports:
            other = copy.deepcopy(body)
            if address:
                _drop(other["spec"], "clusterIP", "clusterIPs")
            for part in (other["spec"], *other["spec"].get("ports", ())) if ports else ():
                _drop(part, "nodePort", "healthCheckNodePort")
            yield other, lost


def missing_settings(saved: Body, account: Body) -> Body:
    """A merge patch that gives a ServiceAccount what the saved one had, and changes nothing that it has."""
    fields = ("imagePullSecrets", "automountServiceAccountToken")
    patch = {field: saved[field] for field in fields if field in saved and field not in account}
    for part in ("labels", "annotations"):
        present = account["metadata"].get(part, {})
        if missing := {k: v for k, v in saved["metadata"].get(part, {}).items() if k not in present}:
            patch.setdefault("metadata", {})[part] = missing
    return patch


def appliers(saved: Body) -> list[Body]:
    """Its managedFields, if a tool applies it on the server: that tool would conflict with its new creator."""
    entries = [
        each for each in saved["metadata"].get("managedFields", ()) if each.get("subresource") != "status"
    ]
    return entries if any(each.get("operation") == "Apply" for each in entries) else []


def _drop(fields: Body, *keys: str) -> None:
    for key in keys:
        fields.pop(key, None)
