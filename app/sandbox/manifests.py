"""Builders of small, valid objects. Without a namespace, an object goes into the client's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]
Labels = Mapping[str, str]

START_SECONDS = "sandbox.caretaker.internal/start-seconds"
STOP_SECONDS = "sandbox.caretaker.internal/stop-seconds"
MANUAL = "sandbox.caretaker.internal/manual"
IMAGE = "sandbox.invalid/pause:1"


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _given(**fields: Any) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def manifest(
    api_version: str,
    kind: str,
    name: str,
    *,
    namespace: str | None = None,
    labels: Labels | None = None,
    annotations: Labels | None = None,
    finalizers: Sequence[str] | None = None,
    owner: Object | None = None,
    **body: Any,
) -> Object:
    """Any object. `owner` is a created object, which becomes its controller."""
    metadata = _given(
        name=name,
        namespace=namespace,
        labels=labels and dict(labels),
        annotations=annotations and dict(annotations),
        finalizers=finalizers,
        ownerReferences=[owner_reference(owner)] if owner else None,
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def owner_reference(owner: Object, *, controller: bool = True) -> Object:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": controller,
    }


def namespace(name: str, **metadata: Any) -> Object:
    return manifest("v1", "Namespace", name, **metadata)


def config_map(name: str, data: Labels | None = None, **metadata: Any) -> Object:
    return manifest("v1", "ConfigMap", name, data=dict(data or {}), **metadata)


def node_conditions(ready: bool) -> list[Object]:
    status, reason = ("True", "KubeletReady") if ready else ("Unknown", "NodeStatusUnknown")
    times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
    return [{"type": "Ready", "status": status, "reason": reason, **times}]


def node(
    name: str,
    *,
    ready: bool = True,
    cpu: str = "32",
    memory: str = "128Gi",
    pods: int = 250,
    unschedulable: bool | None = None,
    taints: Sequence[Object] | None = None,
    provider_id: str | None = None,
    labels: Labels | None = None,
    **metadata: Any,
) -> Object:
    room = {"cpu": cpu, "memory": memory, "pods": str(pods)}
    return manifest(
        "v1",
        "Node",
        name,
        labels={"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})},
        spec=_given(unschedulable=unschedulable, taints=taints, providerID=provider_id),
        status={"capacity": room, "allocatable": room, "conditions": node_conditions(ready)},
        **metadata,
    )


def pod(
    name: str,
    *,
    node: str | None = None,
    start_seconds: float | str | None = None,
    stop_seconds: float | str | None = None,
    manual: bool = False,
    empty_dir: bool = False,
    requests: Labels | None = None,
    spec: Object | None = None,
    annotations: Labels | None = None,
    **metadata: Any,
) -> Object:
    """`spec` is laid over the pod's spec. The times are seconds or "never"."""
    simulation = {
        START_SECONDS: start_seconds,
        STOP_SECONDS: stop_seconds,
        MANUAL: "true" if manual else None,
    }
    notes = {key: str(value) for key, value in _given(**simulation).items()} | dict(annotations or {})
    base = _given(
        nodeName=node,
        containers=[{"name": "main", "image": IMAGE, "resources": _given(requests=requests)}],
        volumes=[{"name": "scratch", "emptyDir": {}}] if empty_dir else None,
    )
    return manifest("v1", "Pod", name, annotations=notes or None, spec=base | (spec or {}), **metadata)


def _workload(
    api_version: str,
    kind: str,
    name: str,
    base: Object,
    *,
    namespace: str | None = None,
    labels: Labels | None = None,
    workload_spec: Object | None = None,
    **pod_options: Any,
) -> Object:
    """It and its pods carry `app=NAME` and `labels`. Options of `pod` shape the template."""
    labels = {"app": name, **(labels or {})}
    template = pod(name, labels=labels, **pod_options)
    del template["apiVersion"], template["kind"], template["metadata"]["name"]
    spec = base | {"template": template}
    if kind != "Job":  # a Job's selector is generated
        spec["selector"] = {"matchLabels": dict(labels)}
    spec |= workload_spec or {}
    return manifest(api_version, kind, name, namespace=namespace, labels=labels, spec=spec)


def deployment(name: str, replicas: int = 1, **options: Any) -> Object:
    return _workload("apps/v1", "Deployment", name, {"replicas": replicas}, **options)


def replicaset(name: str, replicas: int = 1, **options: Any) -> Object:
    return _workload("apps/v1", "ReplicaSet", name, {"replicas": replicas}, **options)


def statefulset(name: str, replicas: int = 1, **options: Any) -> Object:
    base = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
    return _workload("apps/v1", "StatefulSet", name, base, **options)


def daemonset(name: str, **options: Any) -> Object:
    return _workload("apps/v1", "DaemonSet", name, {}, **options)


def job(name: str, *, spec: Object | None = None, **options: Any) -> Object:
    return _workload("batch/v1", "Job", name, {}, spec={"restartPolicy": "Never", **(spec or {})}, **options)


def pdb(
    name: str,
    selector: Labels | None = None,
    *,
    min_available: int | str | None = None,
    max_unavailable: int | str | None = None,
    unhealthy_policy: str | None = None,
    **metadata: Any,
) -> Object:
    """Selects `app=NAME` unless given other labels."""
    spec = _given(
        selector={"matchLabels": {"app": name} if selector is None else dict(selector)},
        minAvailable=min_available,
        maxUnavailable=max_unavailable,
        unhealthyPodEvictionPolicy=unhealthy_policy,
    )
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec, **metadata)


def crd(group: str, kind: str, *, namespaced: bool = True) -> Object:
    """Version v1, with any fields and a status subresource. The plural is the kind and an s."""
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    spec = {
        "group": group,
        "scope": "Namespaced" if namespaced else "Cluster",
        "names": {"kind": kind, "plural": plural},
        "versions": [version],
    }
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
