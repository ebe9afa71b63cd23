"""One object of each cached kind, related as in a real cluster, so that every rule and route has work."""

from app.cache.records.registry import record_name
from app.sandbox import manifests
from tests.support.app_view import APP, VERSION

LONG_AGO = "2020-01-01T00:00:00Z"
RULES = [
    {"type": "finishedPods", "olderThan": "1h", "keepLast": 1},
    {"type": "finishedJobs", "olderThan": "1h"},
    {"type": "stuckPods"},
    {"type": "enoSynthesis"},
    {"type": "oldReplicaSets", "keepLast": 0},
    {
        "type": "ttl",
        "kinds": ["pods", "deployments", "configmaps"],
        "formats": ["caretaker", "kubeJanitor", "kyverno"],
    },
    {"type": "missingParent", "kinds": ["pods"], "parent": {"kind": "configmaps", "nameLabel": "parent"}},
    {"type": "staleInstance", "instanceIds": ["new"]},
    {"type": "unregisteredApps", "selector": "app"},
    {"type": "idle"},
    {"type": "expression", "kinds": ["pods"], "where": "object.status.phase != ''", "olderThan": "1h"},
    {
        "type": "unused",
        "kinds": ["configmaps"],
        "includeManaged": True,
        "ignoreKinds": ["namespaces", "services"],
    },
]


def scene(name, namespace, own_namespace):
    """Return the objects by the plural of their kind. Most are called `name`."""

    def obj(kind, own_name=name, owner=None, in_namespace=namespace, **body):
        labels = {"app": name, APP: name, VERSION: "1", "parent": "gone", "executorInstanceId": "old"}
        labels |= {"cleanup.kyverno.io/ttl": "1h", "app.kubernetes.io/managed-by": "eno"}
        labels |= {f"eno.azure.io/composition-{k}": v for k, v in (("name", name), ("namespace", namespace))}
        labels["eno.azure.io/synthesis-uuid"] = "u"
        notes = {"caretaker.internal/ttl": "1h", "janitor/ttl": "1h", "caretaker.internal/keep": LONG_AGO}
        notes["deployment.kubernetes.io/revision"] = "1"
        options = {"namespace": in_namespace, "labels": labels, "annotations": notes, "owner": owner}
        made = manifests.manifest("apps/v1", kind, own_name, **options, **body)
        made["metadata"] |= {"uid": f"{kind}-{own_name}", "creationTimestamp": LONG_AGO}
        return made

    def workload(kind, own_name=name, replicas=1, **options):
        spec = {"replicas": replicas, "template": {"metadata": {"labels": {VERSION: "1"}}}}
        return obj(
            kind, own_name, spec=spec, status={"replicas": replicas, "readyReplicas": replicas}, **options
        )

    def pod(own_name, phase, state):
        sizes = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
        terms = [{"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["1"]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec = {
            "nodeName": name,
            "containers": [{"name": "executor", "image": "v1", "resources": sizes}],
            "initContainers": [{"name": "init"}],
            "resources": {"limits": {"cpu": "1"}},
            "overhead": {"cpu": "1"},
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
            "tolerations": [{"key": "a", "operator": "Exists"}],
            "affinity": {"nodeAffinity": required},
        }
        conditions = [
            {"type": each, "status": "True", "lastTransitionTime": LONG_AGO}
            for each in ("PodScheduled", "Ready")
        ]
        statuses = [{"name": "executor", "state": state, "lastState": ended}] if phase != "Pending" else []
        status = {
            "phase": phase,
            "conditions": conditions,
            **({"containerStatuses": statuses} if statuses else {}),
        }
        return obj("Pod", own_name, replica_set, spec=spec, status=status)

    ended = {"terminated": {"reason": "OOMKilled", "finishedAt": LONG_AGO}}
    deployment = workload("Deployment")
    deployment["metadata"]["annotations"]["deployment.kubernetes.io/revision"] = "2"
    replica_set = workload("ReplicaSet", owner=deployment)
    node = obj("Node", in_namespace=None, spec={"taints": [{"key": "a", "effect": "NoSchedule"}]})
    node["status"] = manifests.node(name)["status"]
    node["metadata"]["labels"]["size"] = "2"
    complete = {"conditions": [{"type": "Complete", "status": "True"}], "completionTime": LONG_AGO}
    config_maps = {"group": "", "version": "v1", "plural": "configmaps", "kind": "ConfigMap"}
    pinned = {"resource": config_maps, "namespace": namespace, "name": name, "uid": f"ConfigMap-{name}"}
    lease = {"objects": [pinned], "idleAfter": 1, "action": "delete", "minReplicas": 0}
    lease |= {"exempt": False, "registeredBy": "admin"}
    subject = {"kind": "Deployment", "name": name}
    budget = {"minAvailable": "100%", "selector": {"matchLabels": {"app": name}}}
    synthesis = {"inFlightSynthesis": {"uuid": "other", "initialized": LONG_AGO}}
    registration = record_name(namespace, name) if name[-1] != "9" else name  # a tenth are unregistered
    own = {"in_namespace": own_namespace}
    return {
        "pods": [
            pod(name, "Running", {}),
            pod(f"{name}-done", "Succeeded", ended),
            pod(f"{name}-stuck", "Pending", {}),
        ],
        "nodes": [node],
        "deployments": [deployment],
        "replicasets": [replica_set, workload("ReplicaSet", f"{name}-old", 0, owner=deployment)],
        "statefulsets": [workload("StatefulSet")],
        "daemonsets": [workload("DaemonSet")],
        "jobs": [obj("Job", status=complete)],
        "poddisruptionbudgets": [obj("PodDisruptionBudget", spec=budget, status={"expectedPods": 1})],
        "horizontalpodautoscalers": [obj("HorizontalPodAutoscaler", spec={"scaleTargetRef": subject})],
        "persistentvolumeclaims": [
            obj("Claim", spec={"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}})
        ],
        "persistentvolumes": [obj("PersistentVolume", in_namespace=None)],
        "storageclasses": [obj("StorageClass", in_namespace=None)],
        "compositions": [obj("Composition", spec={"synthesizer": {"name": name}}, status=synthesis)],
        "synthesizers": [obj("Synthesizer", in_namespace=None, spec={"image": "v1"})],
        "events": [obj("Event", involvedObject=subject, reason="ScalingReplicaSet")],
        "registeredapps": [obj("RegisteredApp", registration, spec={"tenant": namespace, "id": name}, **own)],
        "idleleases": [obj("IdleLease", spec=lease, status={"expiresAt": LONG_AGO}, **own)],
        "configmaps": [obj("ConfigMap")],
        "services": [obj("Service")],
        "endpointslices": [obj("EndpointSlice")],
        "secrets": [obj("Secret")],
    }
