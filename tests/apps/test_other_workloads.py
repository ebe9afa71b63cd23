"""Apps that have no Deployment or StatefulSet, and pods that are sized as a whole."""

from app.sandbox import manifests
from tests.support.app_view import APP, read, shows
from tests.support.waiting import eventually


async def test_daemon_sets_jobs_and_bare_pods_are_counted(cluster, proxy, serve):
    async def is_(app_id, status, desired, ready):
        replicas = {"desired": desired, "ready": ready}
        return await shows(api, cluster.namespace, app_id, status=status, replicas=replicas)

    node, _ = await cluster.add_node(), await cluster.add_node()
    api = await serve()
    await api.put(f"/v1/tenants/{cluster.namespace}/apps/bare", json={})
    await cluster.create(manifests.daemonset("agent", labels={APP: "agent"}))
    await cluster.create(manifests.job("batch", labels={APP: "batch"}, workload_spec={"parallelism": 3}))
    unlabelled = manifests.statefulset("db", 2, labels={APP: "db"})
    del unlabelled["metadata"]["labels"]
    await cluster.create(unlabelled)
    options = {"node": node, "labels": {APP: "bare"}, "stop_seconds": "never"}
    bare = await cluster.create(manifests.pod("bare", start_seconds="never", **options))

    assert "DaemonSet" in {each["kind"] for each in (await is_("agent", "running", 2, 2))["objects"]}
    await is_("batch", "running", 3, 3)
    await is_("db", "running", 2, 2)
    await is_("bare", "starting", 1, 0)
    await cluster.set_pod_ready(bare, True)
    await is_("bare", "running", 1, 1)
    await cluster.delete(bare)
    await is_("bare", "stopping", 0, 0)
    await cluster.delete(bare, grace=0)
    await is_("bare", "closed", 0, 0)

    await api.stop()
    proxy.answer(403, path="/daemonsets$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await is_("agent", "running", 2, 2)
    assert (await api.get(f"/v1/tenants/{cluster.namespace}/apps/other")).status_code == 404


async def test_pod_level_resources_count_in_totals_and_in_plans(cluster, proxy, serve):
    api, node = await serve(kubeconfig=proxy.kubeconfig), await cluster.add_node(cpu="8")
    stored = await cluster.minor_version() >= 34  # earlier versions refuse the field, or drop it
    whole = {"requests": {"cpu": "3"}, "limits": {"cpu": "4"}}
    spec = {"resources": whole} if stored else {}
    await cluster.run(manifests.deployment("web", requests={"cpu": "1", "memory": "1Mi"}, spec=spec))
    await cluster.add_node(cpu="2")

    async def counted():
        if not stored:
            (pod,) = await cluster.list("Pod")
            pod["spec"]["resources"] = whole
            await proxy.inject({"type": "MODIFIED", "object": pod}, path="/pods$")
        totals = await read(api, f"/v1/tenants/{cluster.namespace}/resources")
        assert totals["schedulable"] == {
            "cpuRequestMillis": 3000,
            "cpuLimitMillis": 4000,
            "memoryRequestBytes": 1 << 20,
            "memoryLimitBytes": 0,
        }
        plan = (await api.post("/v1/drains/plan", json={"nodes": [node]})).json()
        assert "would fit on no other node" in str(plan["warnings"]), plan
        return True

    await eventually(counted)
