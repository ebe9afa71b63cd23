"""The rule `staleInstance`, on the real control plane."""

import time
from datetime import datetime

import pytest

from app.sandbox import manifests
from tests.support.cleanups import apply, clean, ended, items, names, outcomes, preview, reaper_config
from tests.support.cluster import is_ready

KEY, SECOND_KEY = "executorInstanceId", "poolmgrInstanceId"
OLD, LIVE = {KEY: "old"}, {KEY: "live"}
KEEP = {"caretaker.internal/keep": "true"}
DELETE_AFTER = "caretaker.internal/delete-after"
ORDER = ["services", "horizontalpodautoscalers", "deployments", "replicasets", "pods"]
KINDS = ["Service", "autoscaling/v2/HorizontalPodAutoscaler", "Deployment", "ReplicaSet", "Pod"]


def rule(cluster, **options):
    return {"type": "staleInstance", "namespaces": [cluster.namespace], "instanceIds": ["live"], **options}


def service(name, **metadata):
    spec = {"type": "ExternalName", "externalName": "sandbox.invalid"}
    return manifests.manifest("v1", "Service", name, spec=spec, **metadata)


def noted(workload, annotations, labels=None):
    """Only the workload itself gets these, not its pods."""
    workload["metadata"] |= {"annotations": annotations, "labels": labels or {}}
    return workload


async def leave_behind(cluster):
    await cluster.add_node()
    deployment = await cluster.run(noted(manifests.deployment("fn", 2), {}, OLD))
    await cluster.create(service("fn", annotations=OLD))
    await cluster.create(service("owned", owner=deployment))
    spec = {"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "fn"}}
    await cluster.create(
        manifests.manifest("autoscaling/v2", "HorizontalPodAutoscaler", "fn", labels=OLD, spec=spec)
    )


async def pods_in_grace(cluster, eventually):
    async def check():
        pods = await cluster.list("Pod")
        return all(DELETE_AFTER in pod["metadata"].get("annotations", {}) for pod in pods) and pods

    return await eventually(check)


async def nothing_left(cluster):
    return not any([await names(cluster, kind) - {"in-use"} for kind in KINDS])


def deletes(proxy, cluster, plural=""):
    return proxy.seen(method="DELETE", path=f"/namespaces/{cluster.namespace}/{plural}")


@pytest.mark.parametrize("how", ["reaper", "cleanup", "apply"])
async def test_goes_in_order_and_pods_serve_the_whole_grace_across_sigkill(
    cluster, proxy, spawn, serve, eventually, how
):
    await leave_behind(cluster)
    await cluster.create(service("in-use", annotations=LIVE))
    grace = 5
    stale = rule(cluster, podGrace=grace)
    settings = {"kubeconfig": proxy.kubeconfig, "lease_duration": 2}
    settings["config"] = reaper_config(stale) if how == "reaper" else None
    api = await spawn(**settings)
    if how == "cleanup":
        accepted = await api.post("/v1/cleanups", json={"rule": stale, "dryRun": False})
    elif how == "apply":
        previewed = await preview(api, stale)
        assert previewed["counts"] == {"wouldDelete": 7}
        assert not deletes(proxy, cluster) and not proxy.seen(method="PATCH", path="/(pods|replicasets)/")
        accepted = await api.post(f"/v1/cleanups/{previewed['id']}/apply")

    pods = await pods_in_grace(cluster, eventually)
    await api.kill()
    assert len(pods) == 2 and all(map(is_ready, pods))
    api = await serve(**settings)

    await eventually(lambda: nothing_left(cluster))
    sent = [request.path.split("/")[-2] for request in deletes(proxy, cluster)]
    assert sent == sorted(sent, key=ORDER.index) and set(sent) == set(ORDER)
    assert deletes(proxy, cluster, "pods")[0].at - deletes(proxy, cluster, "replicasets")[-1].at >= grace
    workloads = deletes(proxy, cluster, "(deployments|replicasets)")
    assert {request.json()["propagationPolicy"] for request in workloads} == {"Orphan"}
    if how != "reaper":
        cleanup = await ended(api, accepted)
        assert cleanup["state"] == "succeeded"
        assert set(cleanup["counts"]) <= {"deleted", "alreadyGone"}


async def test_first_key_decides_and_annotation_comes_before_label(cluster, api):
    cases = {
        "gone-annotation": (OLD, None),
        "gone-label": (None, OLD),
        "gone-second-key": (None, {SECOND_KEY: "old"}),
        "gone-annotation-first": (OLD, LIVE),
        "gone-first-key": ({SECOND_KEY: "live"}, OLD),
        "annotation-first": (LIVE, OLD),
        "first-key": ({SECOND_KEY: "old"}, LIVE),
        "also-live": ({KEY: "other"}, None),
        "unkeyed": (None, None),
        "empty": ({KEY: ""}, OLD),
        "own-key": ({"generation": "old"}, None),
    }
    for name, (annotations, labels) in cases.items():
        await cluster.create(service(name, annotations=annotations, labels=labels))
    staying = {name for name in cases if not name.startswith("gone")}

    found = await items(api, await clean(api, rule(cluster, instanceIds=["live", "other"])))

    assert await names(cluster, "Service") == staying
    assert (found["empty"]["outcome"], found["empty"]["reason"]) == ("kept", "Unknown")
    await clean(api, rule(cluster, keys=["generation"]))
    assert await names(cluster, "Service") == staying - {"own-key"}
    refused = await api.post("/v1/cleanups", json={"rule": rule(cluster, instanceIds=[])})
    assert refused.status_code == 422 and "instanceIds" in refused.text


async def test_selector_and_keep_annotation_spare_a_workload_with_its_children(cluster, api):
    await cluster.add_node()
    ours = {"team": "ours"}
    await cluster.run(noted(manifests.deployment("selected"), OLD, ours))
    await cluster.run(noted(manifests.deployment("kept", labels=OLD | ours), KEEP, OLD | ours))
    await cluster.run(manifests.deployment("unselected", labels=OLD))
    await cluster.run(noted(manifests.replicaset("keptpod", annotations=KEEP), OLD, ours))

    await apply(api, await preview(api, rule(cluster, selector="team=ours", podGrace=0)))

    async def apps(kind):
        return {name.partition("-")[0] for name in await names(cluster, kind)}

    assert await apps("Deployment") == await apps("ReplicaSet") == {"kept", "unselected"}
    assert await apps("Pod") == {"kept", "unselected", "keptpod"}


async def test_live_instance_that_adopts_a_pod_saves_it(cluster, proxy, serve, eventually):
    await cluster.add_node()
    for name in ("owned", "rekeyed", "abandoned"):
        await cluster.run(manifests.pod(name, labels={"app": name}, annotations=OLD))
    api = await serve(kubeconfig=proxy.kubeconfig)
    held = proxy.hold(method="DELETE", path="/pods/")
    accepted = await api.post("/v1/cleanups", json={"rule": rule(cluster, podGrace=1), "dryRun": False})
    pods = {pod["metadata"]["name"]: pod for pod in await pods_in_grace(cluster, eventually)}

    await cluster.patch(pods["rekeyed"], {"metadata": {"annotations": LIVE}})
    await cluster.run(noted(manifests.replicaset("owned"), LIVE))
    held.release()

    cleanup = await ended(api, accepted)
    assert await outcomes(api, cleanup) == {"owned": "kept", "rekeyed": "kept", "abandoned": "deleted"}
    assert await names(cluster, "Pod") == {"owned", "rekeyed"}


async def test_grace_is_six_minutes_and_waits_for_a_workload_that_cannot_go(
    cluster, proxy, serve, eventually
):
    await leave_behind(cluster)
    refusing = proxy.answer(403, method="DELETE", path="/deployments/")
    api = await serve(kubeconfig=proxy.kubeconfig)

    assert (await clean(api, rule(cluster, podGrace=0)))["state"] == "failed"
    assert not deletes(proxy, cluster, "(replicasets|pods)")

    refusing.remove()
    began = time.time()
    await api.post("/v1/cleanups", json={"rule": rule(cluster), "dryRun": False})
    for pod in await pods_in_grace(cluster, eventually):
        due = datetime.fromisoformat(pod["metadata"]["annotations"][DELETE_AFTER]).timestamp()
        assert began <= due - 360 <= time.time()


async def test_cleanup_stopped_after_orphaning_still_finds_the_unkeyed_children(cluster, proxy, serve):
    await leave_behind(cluster)
    held = proxy.hold(method="DELETE", path="/replicasets/")
    api = await serve(kubeconfig=proxy.kubeconfig)
    accepted = await api.post("/v1/cleanups", json={"rule": rule(cluster, podGrace=0), "dryRun": False})
    await held.reached()
    await api.stop()

    assert (await ended(await serve(), accepted))["state"] == "succeeded"
    assert await nothing_left(cluster)


async def test_the_later_stages_wait_while_another_rule_has_an_earlier_object(
    cluster, serve, proxy, eventually
):
    expired = {"caretaker.internal/expires": "2020-01-01"}
    await cluster.add_node()
    deployment = await cluster.run(noted(manifests.deployment("fn", 1), expired, OLD))
    api = await serve(kubeconfig=proxy.kubeconfig)
    held = proxy.hold(method="DELETE", path="/deployments/fn$", times=1)
    ttl = {"type": "ttl", "namespaces": [cluster.namespace], "undoFor": "1h"}
    await api.post("/v1/cleanups", json={"rule": ttl | {"kinds": ["deploy"]}, "dryRun": False})
    await held.reached()

    stale = rule(cluster, podGrace=0, undoFor="1h")
    accepted = await api.post("/v1/cleanups", json={"rule": stale, "dryRun": False})

    async def says_why():
        why = (await api.get(accepted.headers["Location"])).json()["waitingFor"] or ""
        return "fn: Another rule with undoFor is deleting it" in why

    await eventually(says_why)
    await cluster.patch(deployment, {"metadata": {"annotations": dict.fromkeys(expired)}})
    held.release()

    assert set((await outcomes(api, await ended(api, accepted))).values()) == {"deleted"}
    assert await nothing_left(cluster)
