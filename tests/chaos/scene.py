"""The cluster that the run works on. Labels on its objects tell the observer what must hold."""

import asyncio
from dataclasses import dataclass

import aiohttp

from app.sandbox import manifests
from app.sandbox.client import MERGE_PATCH, ApiError
from tests.support.cluster import Cluster

FATE = "fate"  # "garbage" must go, and "protected" must stay
FLOOR = "floor"  # on a pod: the minAvailable of its budget
SIZE = "size"  # on a Deployment or an autoscaler: the count or minimum that its owner set
POOL = "pool"
PROTECTED = {FATE: "protected"}
FOREIGN_TAINT = {"key": "example.com/foreign", "effect": "PreferNoSchedule"}
UNREACHABLE = (aiohttp.ClientError, OSError)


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

    async def ensure(self, obj):
        """A create whose answer was lost meets itself when it is sent again."""
        try:
            await self.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise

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
    """Nodes with workloads of their own, so that only one drain at a time can affect them."""

    name: str
    nodes: list
    pinned: str  # a further node, whose pod's budget never opens
    surge: bool


async def add_pool(cluster, name, *, surge):
    labels = {POOL: name}
    nodes = [await cluster.add_node(name, labels=labels, taints=[FOREIGN_TAINT]) for _ in range(4)]
    pinned = await cluster.add_node(f"{name}-pinned", taints=[FOREIGN_TAINT])

    async def deploy(stem, replicas, floor, selector=labels, *, autoscaled=False):
        app, marks = f"{name}-{stem}", {POOL: name, SIZE: str(replicas)}
        fate = {} if selector is labels else PROTECTED
        options = {"spec": {"nodeSelector": dict(selector)}, "start_seconds": 0.3}
        await cluster.run(
            manifests.deployment(app, replicas, labels={**marks, **fate, FLOOR: str(floor)}, **options)
        )
        await cluster.run(manifests.pdb(app, min_available=floor))
        if autoscaled:
            target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": app}
            spec = {"scaleTargetRef": target, "minReplicas": replicas, "maxReplicas": replicas}
            await cluster.create(
                manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", app, labels=marks, spec=spec)
            )

    agents = manifests.daemonset(f"{name}-agent", labels=PROTECTED, spec={"nodeSelector": dict(labels)})
    steps = [cluster.run(agents), deploy("web", 4, 3)]
    if surge:
        steps += [deploy("solo", 1, 1), deploy("scaled", 2, 2, autoscaled=True)]
    else:
        steps.append(deploy("pinned", 1, 1, {"kubernetes.io/hostname": pinned}))
    await asyncio.gather(*steps)
    return Pool(name, nodes, pinned, surge)
