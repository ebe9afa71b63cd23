"""Odd objects that the API server really stores, and what is done with one that cannot be read."""

import json

from app.cache import kinds, live
from app.drain.cordon import set_taint
from app.sandbox import manifests
from tests.support import cleanups, drains
from tests.support.app_view import APP, metric, read
from tests.support.kube import kube_client

LARGEST = 2**63 - 1


async def finished_in(cluster, name, year, **options):
    pod = await cluster.finished_pod(name, ago=7200, **options)
    (status,) = pod["status"]["containerStatuses"]
    status["state"]["terminated"]["finishedAt"] = f"{year}-12-31T23:59:59Z"
    return await cluster.patch_status(pod, {"containerStatuses": [status]})


async def test_extreme_pods_stop_neither_start_up_nor_drains_nor_a_reaper(cluster, serve):
    node, away = await cluster.add_node(), await cluster.add_node()
    huge = {"node": node, "requests": {"memory": "1e1002"}, "labels": {APP: "huge"}}
    await cluster.run(manifests.pod("listed", **huge))
    await finished_in(cluster, "year-0", "0000", node=node)
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    api = await serve(config=cleanups.reaper_config(rule))
    await cluster.run(manifests.pod("watched", **huge))
    # Protected at first, because it is old for a moment before its year is set.
    late = await finished_in(
        cluster, "year-9999", "9999", node=away, annotations={"caretaker.internal/keep": "true"}
    )
    await cluster.patch(late, {"metadata": {"annotations": {"caretaker.internal/keep": None}}})

    await cluster.wait_gone(await cluster.finished_pod("old", ago=7200))
    items = await cleanups.items(api, await cleanups.preview(api, rule))
    assert {name: (item["outcome"], item["reason"]) for name, item in items.items()} == dict.fromkeys(
        ["year-0", "year-9999"], ("kept", "Unknown")
    )
    totals = await read(api, f"/v1/tenants/{cluster.namespace}/resources")
    assert totals["schedulable"]["memoryRequestBytes"] == LARGEST
    await drains.drained(api, node)
    assert await cleanups.names(cluster, "Pod") == {"year-9999"}


async def test_an_unreadable_composition_is_named_and_spares_only_its_own_pods(cluster, serve):
    for kind, namespaced in (("Composition", True), ("Synthesizer", False)):
        await cluster.run(manifests.crd("eno.azure.io", kind, namespaced=namespaced))
    await cluster.create(manifests.manifest("eno.azure.io/v1", "Synthesizer", cluster.id))
    pods = {}
    for name, uuid in (("odd", 7), ("plain", "another")):
        spec = {"synthesizer": {"name": cluster.id}}
        composition = await cluster.create(
            manifests.manifest("eno.azure.io/v1", "Composition", name, spec=spec)
        )
        await cluster.patch_status(composition, {"inFlightSynthesis": {"uuid": uuid}})
        labels = {"composition-name": name, "composition-namespace": cluster.namespace, "synthesis-uuid": "7"}
        labels = {f"eno.azure.io/{key}": value for key, value in labels.items()}
        pods[name] = await cluster.create(
            manifests.pod(name, labels=labels | {"app.kubernetes.io/managed-by": "eno"})
        )
    rule = {"type": "enoSynthesis", "namespaces": [cluster.namespace]}
    api = await serve(config=cleanups.reaper_config(rule))

    await cluster.wait_gone(pods["plain"])
    item = (await cleanups.items(api, await cleanups.clean(api, rule)))["odd"]
    assert (item["outcome"], item["reason"]) == ("kept", "Unknown")
    assert await drains.is_untouched(cluster, pods["odd"])
    assert (await read(api, "/v1/status"))["unreadable"] == [
        f"Composition {cluster.namespace}/odd cannot be read: "
        "status.inFlightSynthesis.uuid has a value of the wrong type or form."
    ]
    assert await metric(api, "cache_unreadable_objects", kind="compositions.eno.azure.io") == 1


async def test_an_unreadable_pod_is_not_deleted(cluster, proxy, serve):
    """No pod that the API server accepts is unreadable, so the proxy spoils this one."""
    node = await cluster.add_node()
    pod = await cluster.finished_pod("odd", ago=7200, node=node)
    spoilt = json.loads(json.dumps(pod).replace('"phase": "Succeeded"', '"phase": 7'))
    page = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "items": [spoilt]}
    proxy.answer(200, page, method="GET", path="/pods$", watch=False)
    api = await serve(kubeconfig=proxy.kubeconfig)

    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    item = (await cleanups.items(api, await cleanups.clean(api, rule)))["odd"]
    assert (item["outcome"], item["reason"]) == ("kept", "Unknown")
    assert await drains.is_untouched(cluster, pod)


async def test_the_taints_of_an_unreadable_node_are_not_overwritten(cluster, proxy):
    node = await cluster.create(manifests.node(cluster.unique("odd")))
    taints = [{"key": "theirs", "effect": "NoSchedule"}]
    node = await cluster.patch(node, {"spec": {"taints": taints}})
    proxy.answer(200, node | {"spec": {"taints": 7}}, method="GET", path="/nodes/")
    async with kube_client(proxy.kubeconfig) as client:
        await set_taint(client, node["metadata"]["name"], "drain-1", present=True, guess=None)
    assert taints[0] in (await cluster.refresh(node))["spec"]["taints"]
    assert not proxy.seen(method="PATCH")


async def test_an_owner_whose_name_no_object_can_have_is_missing(sandbox):
    async with kube_client(sandbox.kubeconfig) as client:
        assert await live.read_one(client, kinds.DAEMON_SETS, "default", "../%") is None
