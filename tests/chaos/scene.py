"""The cluster that the run works on. Labels on its objects tell the observer what must hold."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from app.sandbox import manifests
from app.sandbox.client import MERGE_PATCH, ApiError
from tests.support.cluster import Cluster

FATE = "fate"  # "garbage" must go, "protected" must stay, and "undone" must come back
FLOOR = "floor"  # on a pod: the minAvailable of its budget
SIZE = "size"  # on a Deployment or an autoscaler: the count or minimum that its owner set
POOL = "pool"
MOST_OUT = "most-out"  # on a node: how many nodes of its pool may be cordoned at once
EPISODE = "episode"  # on a node: the number of the trouble that it has
QUOTA = "quota"  # on an object: "POLICY.N", for a policy that may delete N objects in the hour
EXPECTS = "expects"  # on a policy: the reason that its condition Ready must have
NOT_BEFORE = "not-before"  # an annotation: the earliest Unix time at which a notice can have run out
COUNT_SET_BY = "countSetBy"  # in a Deployment's metadata, from the observer: who owns `replicas`
GARBAGE = {FATE: "garbage"}
PROTECTED = {FATE: "protected"}
FOREIGN_TAINT = {"key": "example.com/foreign", "effect": "PreferNoSchedule"}
UNREACHABLE = (aiohttp.ClientError, OSError)

ENDINGS = ("succeeded", "failed", "cancelled")
CORDON_DRAIN = "caretaker.internal/cordon-drain"
DUE = "caretaker.internal/due"
EXPIRES = "caretaker.internal/expires"
EXPIRED = {EXPIRES: "2001-01-01"}
KEEP = {"caretaker.internal/keep": "true"}


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


def annotation(obj, key):
    return obj["metadata"].get("annotations", {}).get(key)


def status_of(obj):
    return obj.get("status", {})


def is_cordoned(node):
    return node["spec"].get("unschedulable", False)


def must_leave(pod, node):
    owners = [owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])]
    return pod["spec"].get("nodeName") == node and "DaemonSet" not in owners


class PatientCluster(Cluster):
    """Waits out a restart of the API server."""

    async def request(self, *arguments, **options):
        async with asyncio.timeout(120):
            while True:
                try:
                    return await super().request(*arguments, **options)
                except ApiError as error:
                    if error.status != 429 and error.status < 500:
                        raise
                except UNREACHABLE:
                    pass
                await asyncio.sleep(0.2)

    async def create(self, obj):
        """A create whose answer was lost meets itself when it is sent again."""
        try:
            return await super().create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
        with suppress(ApiError):  # 404 if it was garbage, and has gone already
            return await self.refresh(obj)
        return obj

    async def add_config_map(self, namespace, name, labels, annotations=None, **more):
        metadata = {"namespace": namespace, "labels": labels, "annotations": annotations}
        return await self.create(manifests.config_map(name, **metadata, **more))

    async def put_back(self, nodes):
        """The work on them is over. The history keeps how the service left them."""
        back = {"metadata": {"annotations": {CORDON_DRAIN: None}}, "spec": {"unschedulable": None}}
        for node in nodes:
            await self.patch(manifests.node(node), back)

    async def patch_if_there(self, obj, patch, subresource=""):
        try:
            await self.request(
                "PATCH", await self.path_of(obj) + subresource, patch, content_type=MERGE_PATCH
            )
        except ApiError as error:
            if error.status != 404:
                raise


@dataclass
class Pool:
    """Nodes with workloads of their own."""

    name: str
    nodes: list
    pinned: str  # a further node, whose pod's budget never opens
    surge: bool


async def add_pool(cluster, name, *, surge, stateful=False, size=4, node_labels=None):
    labels = {POOL: name}
    options = {"labels": labels | (node_labels or {}), "taints": [FOREIGN_TAINT]}
    nodes = [await cluster.add_node(name, **options) for _ in range(size)]
    pinned = await cluster.add_node(f"{name}-pinned", taints=[FOREIGN_TAINT])

    async def deploy(stem, replicas, floor, selector=labels, *, autoscaled=False, make=manifests.deployment):
        app, marks = f"{name}-{stem}", {POOL: name, SIZE: str(replicas)}
        fate = {} if selector is labels else PROTECTED
        options = {"spec": {"nodeSelector": dict(selector)}, "start_seconds": 0.3}
        if make is manifests.statefulset:
            # A budget knows evicted pods by name. If it misses the end of one, the namesake closes it for two minutes.
            options["stop_seconds"] = 1.5
        await cluster.run(make(app, replicas, labels={**marks, **fate, FLOOR: str(floor)}, **options))
        await cluster.run(manifests.pdb(app, min_available=floor))
        if autoscaled:
            target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": app}
            spec = {"scaleTargetRef": target, "minReplicas": replicas, "maxReplicas": replicas}
            await cluster.create(
                manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", app, labels=marks, spec=spec)
            )

    agents = manifests.daemonset(f"{name}-agent", labels=PROTECTED, spec={"nodeSelector": dict(labels)})
    steps = [
        cluster.run(agents),
        deploy("web", 4, 3, make=manifests.statefulset if stateful else manifests.deployment),
    ]
    if surge:
        steps += [deploy("solo", 1, 1), deploy("scaled", 2, 2, autoscaled=True)]
    else:
        steps.append(deploy("pinned", 1, 1, {"kubernetes.io/hostname": pinned}))
    await asyncio.gather(*steps)
    return Pool(name, nodes, pinned, surge)
