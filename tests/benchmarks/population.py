"""A large cluster of production-sized pods.

One Deployment, ReplicaSet, pod and Node are made through the API. Their stored bytes are then copied straight
into etcd with other names of the same length, which is many times quicker than two requests for each pod.
"""

import asyncio
import base64
import itertools
import secrets
import uuid

import aiohttp

from app.sandbox import manifests

REPLICAS = 10
PODS_A_NODE = 30
APPS_A_TENANT = 10

_TENANT, _APP, _NODE, _SUFFIX = "tenant-xxxx", "service-xxxxx", "node-xxxx", "zzzzz"
_SET = f"{_APP}-7d9c6b5f4"
_POD = f"{_SET}-{_SUFFIX}"
_IP, _IDS = "10.199.199.199", ("a" * 64, "b" * 64)


def tenant(app):
    return f"tenant-{app // APPS_A_TENANT:04}"


def app_name(app):
    return f"service-{app:05}"


def node_name(node):
    return f"node-{node:04}"


def pod_name(number):
    return f"{app_name(number // REPLICAS)}-7d9c6b5f4-{number % REPLICAS:05}"


def _container(name):
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "initialDelaySeconds": 5}
    return {
        "name": name,
        "image": f"sandbox.invalid/{_APP}/{name}:1.42.7",
        "env": [{"name": f"SETTING_{index}", "value": f"{_APP}-value-{index}"} for index in range(2)],
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
        "readinessProbe": probe,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
    }


def _status():
    now = manifests.timestamp()
    stages = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    containers = [
        {
            "name": name,
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
            "image": _container(name)["image"],
            "imageID": f"sandbox.invalid/{_APP}/{name}@sha256:{'c' * 64}",
            "containerID": f"containerd://{container_id}",
        }
        for name, container_id in zip(("main", "proxy"), _IDS, strict=True)
    ]
    conditions = [{"type": stage, "status": "True", "lastTransitionTime": now} for stage in stages]
    return {
        "phase": "Running",
        "podIP": _IP,
        "startTime": now,
        "conditions": conditions,
        "containerStatuses": containers,
    }


class Population:
    def __init__(self, sandbox):
        self.pods = 0
        self._sandbox = sandbox

    async def prepare(self, client):
        labels = {"app.kubernetes.io/instance": _APP, "app.kubernetes.io/version": "1.42.7", "team": _TENANT}
        spec = {
            "containers": [_container("main"), _container("proxy")],
            "volumes": [{"name": "config", "configMap": {"name": _APP}}],
        }
        options = {"namespace": _TENANT, "labels": labels, "spec": spec}
        namespace = await client.create(manifests.namespace(_TENANT))
        node = await client.create(manifests.node(_NODE))
        deployment = await client.create(manifests.deployment(_APP, REPLICAS, **options))
        replica_set = manifests.replicaset(_SET, REPLICAS, **options)
        replica_set["metadata"]["ownerReferences"] = [manifests.owner_reference(deployment)]
        replica_set = await client.create(replica_set)
        for workload in (deployment, replica_set):
            counts = {"replicas": REPLICAS, "readyReplicas": REPLICAS, "observedGeneration": 1}
            await client.patch_status(
                workload, counts | ({"updatedReplicas": REPLICAS} if workload is deployment else {})
            )
        # As a network plugin writes them: different on every pod, so that nothing can share them.
        notes = {"cni.example.com/podIP": f"{_IP}/32", "cni.example.com/containerID": _IDS[0]}
        pod = await client.create(
            manifests.pod(_POD, node=_NODE, owner=replica_set, annotations=notes, **options)
        )
        self.sample = await client.patch_status(pod, _status())
        originals = {
            f"namespaces/{_TENANT}": namespace,
            f"minions/{_NODE}": node,
            f"deployments/{_TENANT}/{_APP}": deployment,
            f"replicasets/{_TENANT}/{_SET}": replica_set,
            f"pods/{_TENANT}/{_POD}": pod,
        }
        self._originals = {}
        async with aiohttp.ClientSession(self._sandbox.etcd_url) as etcd:
            for key, obj in originals.items():
                stored = await _call(etcd, "range", {"key": _encoded(f"/registry/{key}".encode())})
                await _call(etcd, "deleterange", {"key": stored["kvs"][0]["key"]})
                value = base64.b64decode(stored["kvs"][0]["value"])
                self._originals[obj["kind"]] = f"/registry/{key}".encode(), value, obj["metadata"]["uid"]

    async def grow_to(self, pods):
        await asyncio.to_thread(self._sandbox.stop_api_server)
        copies = self._copies(self.pods, pods)
        async with aiohttp.ClientSession(self._sandbox.etcd_url) as etcd:

            async def load():
                while batch := list(itertools.islice(copies, 100)):
                    await _call(etcd, "txn", {"success": [{"requestPut": put} for put in batch]})

            await asyncio.gather(load(), load())
        self.pods = pods
        await asyncio.to_thread(self._sandbox.start_api_server)

    def _copies(self, first, last):
        first_node, nodes = first // PODS_A_NODE, (last - first) // PODS_A_NODE
        for node in range(first_node, first_node + nodes):
            yield self._copy("Node", {_NODE: node_name(node)})
        for app in range(first // REPLICAS, last // REPLICAS):
            names = {_TENANT: tenant(app), _APP: app_name(app)}
            if app % APPS_A_TENANT == 0:
                yield self._copy("Namespace", dict(names))
            yield self._copy("Deployment", names)
            yield self._copy("ReplicaSet", names)
            for number in range(app * REPLICAS, (app + 1) * REPLICAS):
                own = {
                    _SUFFIX: pod_name(number)[-5:],
                    _NODE: node_name(first_node + number % nodes),
                    _IP: f"10.{100 + number // 10000}.{100 + number // 100 % 100}.{100 + number % 100}",
                    **{container_id: secrets.token_hex(32) for container_id in _IDS},
                }
                yield self._copy("Pod", names | own)

    def _copy(self, kind, names):
        """Adds the copy's UID to `names`, where the copies that it owns find it."""
        key, value, uid = self._originals[kind]
        names[uid] = str(uuid.uuid4())
        for old, new in names.items():
            key, value = key.replace(old.encode(), new.encode()), value.replace(old.encode(), new.encode())
        return {"key": _encoded(key), "value": _encoded(value)}


def _encoded(data):
    return base64.b64encode(data).decode()


async def _call(etcd, method, body):
    async with etcd.post(f"/v3/kv/{method}", json=body) as response:
        assert response.ok, await response.text()
        return await response.json()
