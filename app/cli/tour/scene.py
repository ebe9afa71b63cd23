"""The demo's cluster: three nodes, a few workloads and some finished pods."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from app.sandbox import manifests, pod_status
from app.sandbox.client import AdminClient, Object

NAMESPACE = "demo"
CI_NAMESPACE = "ci"
PREVIEW_NAMESPACE = "preview"
TOUR_NODE = "worker-1"
# The examples in the OpenAPI document name this node and NAMESPACE, so the tour leaves both populated.
EXAMPLE_NODE = "worker-2"
NODES = (TOUR_NODE, EXAMPLE_NODE, "worker-3")
ZONE = "topology.kubernetes.io/zone"
ZONES = ("zone-a", "zone-b", "zone-c")

WEB_REPLICAS = 4
SINGLE_REPLICA = "mailer"
OLD_PODS = {"build-101": "Succeeded", "build-102": "Failed", "build-103": "Succeeded"}
RECENT_POD = "build-104"
EXPIRED_APP = "storefront"
_RESOURCES = {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
SIZED = {"containers": [{"name": "main", "image": manifests.IMAGE, "resources": _RESOURCES}]}


async def build(cluster: AdminClient) -> None:
    await cluster.create_all(map(manifests.namespace, (NAMESPACE, CI_NAMESPACE, PREVIEW_NAMESPACE)))
    await cluster.create_all(
        manifests.node(name, labels={ZONE: zone}) for name, zone in zip(NODES, ZONES, strict=True)
    )
    # A preference counts only among nodes that can take pods, so all must be open first.
    await _wait_for(cluster, "Node", lambda node: not node["spec"].get("taints"), count=len(NODES))

    workloads = [
        _deployment("web", WEB_REPLICAS, _prefer(TOUR_NODE)),
        # On the examples' node it would block their drain.
        _deployment(SINGLE_REPLICA, 1, _prefer(TOUR_NODE, never=EXAMPLE_NODE)),
        _deployment("search", 3, _prefer(EXAMPLE_NODE)),
        manifests.daemonset("log-agent", labels=_instance("log-agent")),
    ]
    budgets = [manifests.pdb("web", max_unavailable=1), manifests.pdb(SINGLE_REPLICA, min_available=1)]
    await cluster.create_all([*workloads, *budgets])
    for name, phase in OLD_PODS.items():
        await _add_finished_pod(cluster, CI_NAMESPACE, name, phase, timedelta(hours=3))
    await _add_finished_pod(cluster, CI_NAMESPACE, RECENT_POD, "Succeeded", timedelta(minutes=5))
    for name in ("report-monday", "report-tuesday"):
        await _add_finished_pod(cluster, NAMESPACE, name, "Succeeded", timedelta(days=2))

    await _wait_for(cluster, "DaemonSet", lambda agent: agent["status"]["numberReady"] == len(NODES))
    await wait_until_healthy(cluster)


async def add_expired_app(cluster: AdminClient) -> Object:
    app = manifests.deployment(EXPIRED_APP, 2, namespace=PREVIEW_NAMESPACE, spec=_prefer(NODES[-1]) | SIZED)
    app["metadata"]["annotations"] = {"caretaker.internal/expires": "2020-01-01"}
    return await cluster.create(app)


async def wait_until_running(cluster: AdminClient, app: Object) -> None:
    def is_running(deployment: Object) -> bool:
        return bool(deployment["status"].get("readyReplicas") == app["spec"]["replicas"])

    await _wait_for(cluster, "Deployment", is_running, namespace=app["metadata"]["namespace"])


async def wait_until_healthy(cluster: AdminClient) -> None:
    def all_ready(deployment: Object) -> bool:
        return bool(deployment["status"].get("readyReplicas") == deployment["spec"]["replicas"])

    def counts_all(budget: Object) -> bool:
        return bool(budget["status"]["currentHealthy"] == budget["status"]["expectedPods"] > 0)

    for kind, holds in (("Deployment", all_ready), ("PodDisruptionBudget", counts_all)):
        await _wait_for(cluster, kind, holds, count=len(await cluster.list(kind)))


def _instance(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/instance": name}


def _deployment(name: str, replicas: int, spec: Object) -> Object:
    return manifests.deployment(name, replicas, labels=_instance(name), spec=spec)


def _prefer(node: str, *, never: str | None = None) -> Object:
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    preference = {"weight": 100, "preference": {"matchExpressions": [on_node]}}
    affinity: Object = {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}
    if never:
        elsewhere = {"matchExpressions": [on_node | {"operator": "NotIn", "values": [never]}]}
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [elsewhere]}
    # Any constraint of its own turns off the scheduler's default spreading, which pulls the other way.
    no_spreading = {"maxSkew": 1, "topologyKey": "kubernetes.io/os", "whenUnsatisfiable": "ScheduleAnyway"}
    return {"affinity": {"nodeAffinity": affinity}, "topologySpreadConstraints": [no_spreading]}


async def _add_finished_pod(
    cluster: AdminClient, namespace: str, name: str, phase: str, age: timedelta
) -> None:
    spec = {"restartPolicy": "Never"}
    pod = await cluster.create(
        manifests.pod(name, namespace=namespace, node=NODES[-1], manual=True, spec=spec)
    )
    images = {container["name"]: container["image"] for container in pod["spec"]["containers"]}
    await cluster.patch_status(pod, pod_status.finished(images, phase, datetime.now(UTC) - age))


async def _wait_for(
    cluster: AdminClient,
    kind: str,
    holds: Callable[[Object], bool],
    count: int = 1,
    namespace: str | None = None,
) -> None:
    states: dict[str, bool] = {}
    while True:  # the API server may end a watch at any time
        async with cluster.watch(kind, namespace) as events:
            async for _, obj in events:
                states[obj["metadata"]["name"]] = holds(obj)
                if sum(states.values()) >= count:
                    return
