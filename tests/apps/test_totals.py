"""The app view and the tenant totals, against a recount from fresh lists."""

import random
from collections import defaultdict
from contextlib import suppress

from app.sandbox import manifests, pod_status
from app.sandbox.client import ApiError
from tests.support.app_view import APP, metric, read
from tests.support.cluster import is_ready
from tests.support.waiting import eventually

QUANTITIES = {
    "cpu": {
        "100m": 100,
        "0.5": 500,
        "2": 2000,
        "1e-1": 100,
        ".25": 250,
        "+1.": 1000,
        "3000u": 3,
        "1k": 10**6,
    },
    "memory": {
        "1.5Gi": 3 << 29,
        "129e6": 129_000_000,
        "129M": 129_000_000,
        "1E3": 1000,
        "64Ki": 1 << 16,
        "2000m": 2,
        "1Ti": 1 << 40,
        "9007199254740993": 2**53 + 1,  # a float would lose the last digit
    },
}
FIELDS = {
    "cpuRequestMillis": ("requests", "cpu"),
    "cpuLimitMillis": ("limits", "cpu"),
    "memoryRequestBytes": ("requests", "memory"),
    "memoryLimitBytes": ("limits", "memory"),
}
KINDS = ("ConfigMap", "Deployment", "Pod", "ReplicaSet", "StatefulSet")


async def server_readings(cluster):
    """Each quantity's amount, by the spelling that the API server stores.

    It refuses a request above its limit, so accepting a pair both ways round proves that they are equal.
    """
    readings = {}
    for resource, amounts in QUANTITIES.items():
        for text, amount in amounts.items():
            plain = f"{amount}m" if resource == "cpu" else str(amount)
            containers = [
                container(name, {resource: request}, {resource: limit})
                for name, request, limit in (("a", text, plain), ("b", plain, text))
            ]
            body = manifests.pod("probe", spec={"containers": containers})
            pod = await cluster.request("POST", await cluster.path("Pod"), body, query={"dryRun": "All"})
            readings[resource, pod["spec"]["containers"][0]["resources"]["requests"][resource]] = amount
    return readings


def container(name, requests, limits, **more):
    resources = {"requests": requests, "limits": limits}
    return {"name": name, "image": manifests.IMAGE, "resources": resources, **more}


class Churn:
    def __init__(self, cluster, tenants, nodes, seed):
        self.cluster, self.tenants, self.nodes = cluster, tenants, nodes
        self.random = random.Random(seed)
        self.made = []

    async def step(self):
        steps = [self.add_pod] * 3 + [self.add_other] * 2 + [self.cordon]
        steps += [self.relabel, self.relabel, self.report, self.delete, self.replace] if self.made else []
        await self.random.choice(steps)()

    def metadata(self, name=None):
        app = self.random.choice(["a", "b", "c", None])
        name = name or self.cluster.unique("it")
        return {
            "name": name,
            "namespace": self.random.choice(self.tenants),
            "labels": {APP: app} if app else {},
        }

    def container(self, name, **more):
        requests, limits = {}, {}
        for resource, amounts in QUANTITIES.items():
            low, high = sorted(self.random.choices(list(amounts), k=2), key=amounts.get)
            if self.random.random() < 0.8:
                requests[resource] = low
            if self.random.random() < 0.6:
                limits[resource] = high
        return container(name, requests, limits, **more)

    async def add_pod(self, **metadata):
        initial = [self.container("setup"), self.container("sidecar", restartPolicy="Always")]
        spec = {
            "restartPolicy": "Never",
            "containers": [self.container("main"), self.container("helper")],
            "initContainers": self.random.sample(initial, self.random.randint(0, 2)),
        }
        node = self.random.choice(self.nodes)
        pod = await self.cluster.create(
            manifests.pod(node=node, manual=True, spec=spec, **self.metadata() | metadata)
        )
        self.made.append(pod)
        if self.random.random() < 0.85:
            await self.report(pod)

    async def report(self, pod=None):
        pod = pod or self.random.choice(self.made)
        if pod["kind"] != "Pod" or pod["status"]["phase"] == "Succeeded":
            return
        if self.random.random() < 0.15:
            pod["status"] = (await self.cluster.finish(pod))["status"]
            return
        status = {"phase": "Running"}
        for group, field in (
            ("containers", "containerStatuses"),
            ("initContainers", "initContainerStatuses"),
        ):
            images = {c["name"]: c["image"] for c in pod["spec"].get(group, []) if self.random.random() < 0.8}
            status[field] = pod_status.running(images)["containerStatuses"]
        await self.cluster.patch_status(pod, status)

    async def add_other(self):
        build = self.random.choice([manifests.config_map, manifests.deployment, manifests.statefulset])
        options = {"replicas": self.random.randint(0, 2), "requests": {"cpu": "100m"}}
        options = {} if build is manifests.config_map else options
        self.made.append(await self.cluster.create(build(**self.metadata(), **options)))

    async def relabel(self):
        labels = {APP: self.random.choice(["a", "b", "c", "d", "", None])}
        await self.cluster.patch(self.random.choice(self.made), {"metadata": {"labels": labels}})

    async def cordon(self):
        node = manifests.node(self.random.choice(self.nodes))
        await self.cluster.patch(node, {"spec": {"unschedulable": self.random.random() < 0.6}})

    async def delete(self):
        gone = self.made.pop(self.random.randrange(len(self.made)))
        await self.cluster.delete(gone, grace=0)
        return gone

    async def replace(self):
        gone = await self.delete()
        if gone["kind"] == "Pod":
            await self.add_pod(name=gone["metadata"]["name"], namespace=gone["metadata"]["namespace"])


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def recount_totals(pods, cordoned, readings):
    totals = {side: dict.fromkeys(FIELDS, 0) for side in ("schedulable", "cordoned")}
    for pod in pods:
        spec, status = pod["spec"], pod["status"]
        reported = {
            s["name"] for s in status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
        }
        sidecars = [each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"]
        side = totals["cordoned" if spec.get("nodeName") in cordoned else "schedulable"]
        for each in spec["containers"] + sidecars:
            for field, (bound, resource) in FIELDS.items():
                text = each["resources"].get(bound, {}).get(resource)
                if text and each["name"] in reported and not is_finished(pod):
                    side[field] += readings[resource, text]
    return totals


def recount_app(objects):
    """Nothing here crashes or rolls out, so four statuses are possible."""
    uids = {obj["metadata"]["uid"] for obj in objects}
    workloads = [
        (obj["spec"]["replicas"], obj["status"].get("readyReplicas", 0))
        for obj in objects
        if obj["kind"] in ("Deployment", "StatefulSet", "ReplicaSet")
        and not any(owner["uid"] in uids for owner in obj["metadata"].get("ownerReferences", []))
    ]
    if not any(wanted for wanted, _ in workloads):
        workloads += [
            (1, is_ready(obj))
            for obj in objects
            if obj["kind"] == "Pod" and not is_finished(obj) and "deletionTimestamp" not in obj["metadata"]
            if not any(owner["uid"] in uids for owner in obj["metadata"].get("ownerReferences", []))
        ]
    desired, ready = sum(n for n, _ in workloads), sum(r for _, r in workloads)
    if desired:
        status = "running" if all(r >= n for n, r in workloads) else "starting"
    else:
        status = "stopping" if any(o["kind"] == "Pod" and not is_finished(o) for o in objects) else "closed"
    return status, {"desired": desired, "ready": ready}, uids


async def test_the_view_and_the_totals_equal_a_recount_after_random_changes(cluster, proxy, serve):
    readings = await server_readings(cluster)
    tenants = [cluster.namespace, await cluster.add_namespace()]
    churn = Churn(cluster, tenants, [await cluster.add_node() for _ in range(3)], seed=5)
    api = await serve(kubeconfig=proxy.kubeconfig)
    seen = set()

    async def agrees():
        nodes = await cluster.list("Node", labels=cluster.selector)
        cordoned = {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}
        for tenant in tenants:
            listed = {kind: await cluster.list(kind, tenant) for kind in KINDS}
            totals = recount_totals(listed["Pod"], cordoned, readings)
            assert await read(api, f"/v1/tenants/{tenant}/resources") == {"tenant": tenant, **totals}
            seen.update(side for side, amounts in totals.items() if all(amounts.values()))
            members = defaultdict(list)
            for obj in (obj for objects in listed.values() for obj in objects):
                if app_id := obj["metadata"].get("labels", {}).get(APP):
                    members[app_id].append(obj)
            shown = {}
            for app in (await read(api, "/v1/apps", tenant=tenant))["items"]:
                objects = (await read(api, f"/v1/tenants/{tenant}/apps/{app['id']}"))["objects"]
                shown[app["id"]] = app["status"], app["replicas"], {each["uid"] for each in objects}
            assert shown == {app_id: recount_app(objects) for app_id, objects in members.items()}
        return True

    watched = "/(pods|nodes|configmaps|deployments|replicasets|statefulsets)$"
    for round_ in range(16):
        unheard = round_ in (6, 12)  # only a new list can tell the service of these changes
        if unheard:
            lists = await metric(api, "cache_lists_total", kind="pods")
            await eventually(lambda: len(proxy.watches(path=watched)) >= 6)
            proxy.silence_watches(path=watched)
        for _ in range(16 if unheard else 6):
            await churn.step()
        if unheard:
            await proxy.expire_watches(path=watched)
        await eventually(agrees)
        if unheard:
            assert await metric(api, "cache_lists_total", kind="pods") > lists
    assert seen == {"schedulable", "cordoned"}

    await cluster.delete(manifests.node(churn.nodes[0]))
    await eventually(agrees)
    for tenant in tenants:
        for kind in ("Deployment", "StatefulSet", "ConfigMap", "Pod"):
            with suppress(ApiError):  # the garbage collector took a pod meanwhile
                await cluster.delete_all(kind, tenant)
    await eventually(agrees)
