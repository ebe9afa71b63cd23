"""Workloads that have somewhere to move to, and a watcher of how many of their pods are Ready."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

from app.sandbox import manifests
from tests.support.cluster import is_ready
from tests.support.drains import name_of
from tests.support.waiting import eventually


@dataclass
class App:
    """A workload on a node of its own. Its pods run only on nodes labelled `pool=NAME`."""

    cluster: object
    node: str
    workload: dict
    autoscaler: dict | None

    @property
    def name(self):
        return name_of(self.workload)

    def scaling(self, to):
        """For the proxy's rules, like the next two."""
        path = f"/deployments/{self.name}/scale$"
        return {"method": "PATCH", "path": path, "where": lambda sent: sent.json()["spec"]["replicas"] == to}

    def bounding(self, to):
        path = f"/horizontalpodautoscalers/{self.name}$"
        return {
            "method": "PATCH",
            "path": path,
            "where": lambda sent: sent.json().get("spec", {}).get("minReplicas") == to,
        }

    def evicting(self):
        return {"method": "POST", "path": f"/pods/{self.name}-[^/]*/eviction$"}

    def once_evicted(self, proxy):
        """Makes a rule apply only after the first eviction."""
        return {"where": lambda _: bool(proxy.seen(**self.evicting()))}

    async def add_node(self):
        return await self.cluster.add_node(labels={"pool": self.name})

    async def count(self):
        return (await self.cluster.refresh(self.workload))["spec"]["replicas"]

    async def pods(self):
        return await self.cluster.list("Pod", labels=f"app={self.name}")

    async def newcomer(self):
        """Waits for a pod that is bound to another node and not Ready, and for the controllers to be done."""

        async def found():
            elsewhere = [
                pod for pod in await self.pods() if pod["spec"].get("nodeName", self.node) != self.node
            ]
            return next((pod for pod in elsewhere if pod["status"]["phase"] == "Pending"), None)

        pod = await eventually(found)
        await self.observed()
        return pod

    async def observed(self):
        """Waits until the statuses show that the controllers have seen each change."""

        async def are_current():
            replica_sets = await self.cluster.list("ReplicaSet", labels=f"app={self.name}")
            return all(
                each["status"].get("observedGeneration") == each["metadata"]["generation"]
                for each in (await self.cluster.refresh(self.workload), *replica_sets)
            )

        await eventually(are_current)

    async def assert_as_before(self):
        assert (await self.cluster.refresh(self.workload))["spec"] == self.workload["spec"], self.name
        if self.autoscaler:
            assert (await self.cluster.refresh(self.autoscaler))["spec"] == self.autoscaler["spec"], self.name
        await self.cluster.wait_ready(self.workload)


async def deploy(
    cluster, name, replicas=1, *, budget=None, bounds=None, spare=True, kind=manifests.deployment, **options
):
    """`budget` is a minAvailable, and `bounds` are an HPA's. With `manual`, later pods wait for the test."""
    node = await cluster.add_node(labels={"pool": name})
    spec = {"nodeSelector": {"pool": name}, **options.pop("spec", {})}
    options.setdefault("start_seconds", 0.3)  # long enough for a gap in service to show
    app = App(cluster, node, await cluster.create(kind(name, replicas, spec=spec, **options)), None)

    async def bound():
        pods = [pod for pod in await app.pods() if pod["spec"].get("nodeName")]
        return len(pods) == replicas and pods

    for pod in await eventually(bound) if options.get("manual") else ():
        await cluster.set_pod_ready(pod, True)
    await cluster.wait_ready(app.workload)
    if budget is not None:
        created = await cluster.run(manifests.pdb(name, min_available=budget))

        async def counted():
            return (await cluster.refresh(created))["status"]["currentHealthy"] == replicas

        await eventually(counted)
    if bounds:
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "minReplicas": bounds[0], "maxReplicas": bounds[1]}
        app.autoscaler = await cluster.create(
            manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)
        )
    if spare:
        await app.add_node()
    return app


@asynccontextmanager
async def fewest_ready(cluster):
    """Gives a dict that ends up with the fewest Ready pods that each app had, after any change at all."""
    pods = {name_of(pod): pod for pod in await cluster.list("Pod")}

    def ready():
        return Counter(pod["metadata"]["labels"]["app"] for pod in pods.values() if is_ready(pod))

    fewest, last = dict(ready()), cluster.unique("last")

    async def follow(events):
        async for change, pod in events:
            if name_of(pod) == last:
                return
            pods[name_of(pod)] = pod
            if change == "DELETED":
                del pods[name_of(pod)]
            now = ready()
            fewest.update({app: min(count, now[app]) for app, count in fewest.items()})
        raise AssertionError("The watch ended early.")

    async with cluster.watch("Pod") as events:
        following = asyncio.create_task(follow(events))
        try:
            yield fewest
            # Once the watch shows this pod, it has shown everything before it.
            marker = await cluster.create(manifests.pod(last, node="nowhere"))
            await following
            await cluster.delete(marker, grace=0)
        finally:
            following.cancel()
