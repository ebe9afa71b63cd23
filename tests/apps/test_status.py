"""Real workloads, taken through every status by real changes."""

import asyncio

from app.sandbox import manifests
from tests.support.app_view import APP, VERSION, metric, read, shows
from tests.support.waiting import eventually

CRASHED = {
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
    "ready": False,
    "started": False,
    "restartCount": 1,
}


class Life:
    """One app. Its pods start only when told to, so every status lasts until the next step."""

    def __init__(self, cluster, api, name):
        self.cluster, self.api, self.name = cluster, api, name
        self.path = f"/v1/tenants/{cluster.namespace}/apps/{name}"

    async def is_(self, status, desired, ready):
        replicas = {"desired": desired, "ready": ready}
        billable = status not in ("undeployed", "closed")
        expected = {"status": status, "billable": billable, "replicas": replicas}
        app = await shows(self.api, self.cluster.namespace, self.name, **expected)
        listed = await read(self.api, "/v1/apps", tenant=self.cluster.namespace, id=self.name)
        assert [each["id"] for each in listed["items"]] == [self.name]
        return app

    async def pods(self):
        return await self.cluster.list("Pod", labels=f"{APP}={self.name}")

    async def start_pods(self, workload):
        async def started():
            pods = await self.pods()
            for pod in pods:
                if pod["status"]["phase"] == "Pending" and pod["spec"].get("nodeName"):
                    await self.cluster.set_pod_ready(pod, True)
            current = await self.cluster.refresh(workload)
            status, wanted = current["status"], current["spec"]["replicas"]
            counts = {status.get(name) for name in ("replicas", "readyReplicas", "updatedReplicas")}
            observed = status.get("observedGeneration") == current["metadata"]["generation"]
            return observed and counts == {wanted} == {len(pods)}

        await eventually(started)

    async def roll_out(self, workload, change):
        spec = {"template": {"metadata": change}}
        if workload["kind"] == "StatefulSet":  # it has no surge, so only a paused rollout is fully ready
            spec["updateStrategy"] = {"rollingUpdate": {"partition": 2}}
        await self.cluster.patch(workload, {"spec": spec})
        await self.is_("upgrading", 2, 2)
        if workload["kind"] == "StatefulSet":
            await self.cluster.patch(
                workload, {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}
            )
            await self.is_("starting", 2, 1)
        await self.start_pods(workload)
        await self.is_("running", 2, 2)

    async def crash(self, pod):
        status = (await self.cluster.set_pod_ready(pod, False))["status"]
        await self.cluster.patch_status(
            pod, {"containerStatuses": [status["containerStatuses"][0] | CRASHED]}
        )

    async def stops_after(self, change):
        pods = await self.pods()
        for pod in pods:
            await self.cluster.patch(pod, {"metadata": {"annotations": {manifests.STOP_SECONDS: "never"}}})
        await change()
        for pod in pods:  # as a kubelet does; a StatefulSet would go on counting them as ready
            await self.cluster.set_pod_ready(pod, False)
        await self.is_("stopping", 0, 0)
        for pod in pods:
            await self.cluster.delete(pod, grace=0)
        await self.is_("closed", 0, 0)

    async def live(self, build):
        cluster = self.cluster
        assert (await self.api.put(self.path, json={})).json()["status"] == "undeployed"
        workload = await cluster.create(build(self.name, 2, labels={APP: self.name}, start_seconds="never"))
        await self.is_("starting", 2, 0)
        await self.start_pods(workload)
        await self.is_("running", 2, 2)

        await self.roll_out(workload, {"labels": {VERSION: "2"}})
        await self.roll_out(workload, {"annotations": {"restarted": "with the same version"}})
        first, second = await self.pods()
        await cluster.patch(first, {"metadata": {"labels": {VERSION: "1"}}})
        assert first["metadata"]["name"] in (await self.is_("upgrading", 2, 2))["message"]
        await cluster.patch(first, {"metadata": {"labels": {VERSION: "2"}}})

        await cluster.set_pod_ready(first, False)
        await self.is_("starting", 2, 1)
        await self.crash(first)
        assert first["metadata"]["name"] in (await self.is_("degraded", 2, 1))["message"]
        await self.crash(second)
        await self.is_("abnormal", 2, 0)
        for pod in (first, second):
            await cluster.set_pod_ready(pod, True)
        await self.is_("running", 2, 2)

        await self.stops_after(lambda: cluster.patch(workload, {"spec": {"replicas": 0}}))
        await cluster.patch(workload, {"spec": {"replicas": 1}})
        await self.start_pods(workload)
        await self.is_("running", 1, 1)
        await self.stops_after(lambda: cluster.delete(workload))
        await shows(self.api, cluster.namespace, self.name, objects=[], status="closed")


async def test_a_deployment_and_a_stateful_set_go_through_every_status(cluster, proxy, serve):
    tenant = cluster.namespace
    await cluster.add_node()
    api = await serve()
    await api.put(f"/v1/tenants/{tenant}/apps/planned", json={})
    async with asyncio.TaskGroup() as lives:
        lives.create_task(Life(cluster, api, "web").live(manifests.deployment))
        lives.create_task(Life(cluster, api, "db").live(manifests.statefulset))

    async def stored_as_deployed():
        entries = await cluster.list("caretaker.internal/v1/RegisteredApp", api.namespace)
        return {e["spec"]["id"] for e in entries if e.get("status", {}).get("deployed")} == {"web", "db"}

    await eventually(stored_as_deployed)
    await api.stop()
    api = await serve(kubeconfig=proxy.kubeconfig)
    before = {"db": "closed", "planned": "undeployed", "web": "closed"}

    async def statuses():
        return {app["id"]: app["status"] for app in (await read(api, "/v1/apps", tenant=tenant))["items"]}

    assert await statuses() == before
    again = await api.put(f"/v1/tenants/{tenant}/apps/web", json={"alias": "Shop"})
    assert (again.json()["alias"], again.json()["status"]) == ("Shop", "closed")

    outage = proxy.answer(503, path="/statefulsets$")
    await eventually(lambda: proxy.drop_watches(path="/statefulsets$"))
    app = await shows(api, tenant, "web", status="unknown", billable=False)
    assert "statefulsets" in app["message"]
    assert await statuses() == dict.fromkeys(before, "unknown")
    assert await metric(api, "apps", status="unknown") >= 3
    outage.remove()
    await shows(api, tenant, "web", status="closed", warnings=[])
    assert await statuses() == before
    assert await metric(api, "apps", status="unknown") == 0

    # The status does not need ConfigMaps, but an app may consist of nothing else.
    proxy.answer(503, path="/configmaps$")
    await eventually(lambda: proxy.drop_watches(path="/configmaps$"))

    async def warned():
        app = await shows(api, tenant, "web", status="closed")
        return "configmaps" in str(app["warnings"])

    await eventually(warned)
    unheard_of = await api.get(f"/v1/tenants/{tenant}/apps/other")
    assert unheard_of.status_code == 503 and "configmaps" in unheard_of.text
