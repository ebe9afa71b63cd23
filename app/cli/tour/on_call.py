"""What the demo leaves for the console: a second pool, with a blocked drain and a maintenance under way."""

import uuid

from app.cli.client import Client
from app.cli.errors import Json
from app.cli.tour import scene
from app.sandbox import manifests
from app.sandbox.client import AdminClient, Object

NAMESPACE = "billing"
NODES = [f"batch-{number}" for number in range(1, 10)]
_POOL = {"pool": "batch"}
_TAINT = {"key": "pool", "value": "batch", "effect": "NoSchedule"}  # keeps the tour's workloads away
_FINISHED_PODS = {
    "type": "finishedPods",
    "namespaces": [scene.NAMESPACE, scene.CI_NAMESPACE],
    "olderThan": "1h",
}
CONFIG = {"reapers": [{"name": "finished-pods", "rule": _FINISHED_PODS | {"undoFor": "7d"}}]}


async def stage(client: Client, cluster: AdminClient) -> Json:
    await cluster.create(manifests.namespace(NAMESPACE, labels={"team": "payments"}))
    for number, name in enumerate(NODES):
        labels = _POOL | {scene.ZONE: scene.ZONES[number % len(scene.ZONES)]}
        await cluster.create(manifests.node(name, labels=labels, taints=[_TAINT]))
    ledger = _deployment("ledger", 1, {"kubernetes.io/hostname": NODES[0]})
    await cluster.create(manifests.pdb("ledger", min_available=1, namespace=NAMESPACE))
    for app in await cluster.create_all([ledger, _deployment("invoices", 12, _POOL)]):
        await scene.wait_until_running(cluster, app)
    await _crash_once(cluster, (await cluster.list("Pod", NAMESPACE, labels="app=ledger"))[0])

    await client.post(f"/v1/nodes/{NODES[-1]}/cordon", {"reason": "disk errors"})
    drain = {"nodes": NODES[:1], "reason": "replace a fan", "timeout": "24h"}
    maintenance = {"nodes": NODES[1:5], "action": "manual", "drain": {"reason": "kernel upgrade"}}
    return {
        "blockedDrain": await client.post("/v1/drains", drain, key=str(uuid.uuid4())),
        "maintenance": await client.post("/v1/maintenances", maintenance, key=str(uuid.uuid4())),
    }


async def _crash_once(cluster: AdminClient, pod: Object) -> None:
    ending = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": manifests.timestamp()}
    restarted = pod["status"]["containerStatuses"][0] | {
        "restartCount": 1,
        "lastState": {"terminated": ending},
    }
    await cluster.patch_status(pod, {"containerStatuses": [restarted]})


def _deployment(name: str, replicas: int, selector: dict[str, str]) -> Object:
    spec = {"nodeSelector": selector, "tolerations": [_TAINT], **scene.SIZED}
    labels = {"app.kubernetes.io/instance": name}
    return manifests.deployment(name, replicas, namespace=NAMESPACE, labels=labels, spec=spec)
