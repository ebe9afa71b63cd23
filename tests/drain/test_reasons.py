"""Every pod that stays has a reason, and advice names only cures that can work."""

import asyncio
import re

from app.sandbox import manifests
from tests.support import drains
from tests.support.drains import full_name, is_untouched, node_with_pods
from tests.support.waiting import eventually

CRITICAL = {"priorityClassName": "system-node-critical"}


async def plan(api, node, **options):
    return (await api.post("/v1/drains/plan", json={"nodes": [node], "force": True, **options})).json()


async def test_advice_for_a_budget_that_never_opens_fits_the_workload(cluster, api):
    node = await cluster.add_node()
    await cluster.run(manifests.crd(f"{cluster.id}.example.com", "Shop"))
    shop = await cluster.create(manifests.manifest(f"{cluster.id}.example.com/v1", "Shop", "shop"))
    operated = manifests.deployment("operated")
    operated["metadata"]["ownerReferences"] = [manifests.owner_reference(shop)]
    workloads = [
        manifests.deployment("plain"),
        manifests.deployment("recreate", workload_spec={"strategy": {"type": "Recreate"}}),
        manifests.deployment("frozen"),
        manifests.statefulset("stateful"),
        manifests.job("job"),
        manifests.job("uncomputed"),
        manifests.pod("bare", labels={"app": "bare"}),
        operated,
    ]
    await asyncio.gather(*map(cluster.run, workloads))
    await cluster.add_node()
    for name in ("plain", "recreate", "stateful", "job", "bare", "operated"):
        await cluster.run(manifests.pdb(name, min_available=1))
    await cluster.run(manifests.pdb("frozen", max_unavailable=0))
    await cluster.create(manifests.pdb("uncomputed", max_unavailable=1))

    async def advice():
        blockers = (await plan(api, node)).get("blockers", [])
        found = {re.split("[/-]", each["pod"])[1]: each["message"] for each in blockers}
        assert len(found) == len(workloads) and "cannot be computed" in found["uncomputed"], found
        assert [each["waitingHelps"] for each in blockers].count(True) == 1, blockers
        return found

    found = await eventually(advice)
    assert {name for name, text in found.items() if "surge" in text} == {"plain"}
    assert {name for name, text in found.items() if "Add a replica" in text} == {
        "plain",
        "recreate",
        "stateful",
    }
    assert "let the Job finish" in found["job"]
    assert f"any change in Shop {cluster.namespace}/shop" in found["operated"]
    assert "whole number in minAvailable" in found["uncomputed"]
    assert "set surge" not in str(await plan(api, node, surge=True)).lower()
    warnings = (await plan(api, node, disableEviction=True))["warnings"]
    assert {re.split("[/ ]", each)[2] for each in warnings if "Set surge" in each} == {"plain", "frozen"}

    final = await drains.ended(
        api, await drains.start(api, node, podSelector="app=uncomputed", giveUpAfter=0.1), "failed"
    )
    assert (
        final["error"]["type"].endswith("node-blocked") and "cannot be computed" in final["error"]["detail"]
    )


async def test_a_critical_pod_names_the_blocked_pod_that_it_waits_for(cluster, api):
    node, (guarded,) = await node_with_pods(cluster, "db", labels={"app": "db"})
    critical = await cluster.run(manifests.pod("dns", node=node, spec=CRITICAL))
    budget = await cluster.run(manifests.pdb("db", min_available=1))
    expected = [
        (full_name(guarded), [f"PodDisruptionBudget {full_name(budget)}"], False),
        (full_name(critical), [f"Pod {full_name(guarded)}"], False),
    ]

    async def explains_both(document):
        found = (await document).get("blockers", [])
        assert [(each["pod"], each["objects"], each["waitingHelps"]) for each in found] == expected
        return True

    await eventually(lambda: explains_both(plan(api, node)))
    drain = await drains.start(api, node)
    await eventually(lambda: explains_both(drains.current(api, drain)))
    assert await is_untouched(cluster, critical)
    await cluster.delete(budget)
    await drains.ended(api, drain)


async def test_a_plan_promises_no_turn_behind_a_dead_end_and_no_room_on_a_closed_node(cluster, api):
    node, (guarded,) = await node_with_pods(cluster, "db", labels={"app": "db"})
    await cluster.run(manifests.deployment("dns", spec=CRITICAL))
    await cluster.run(manifests.pdb("db", min_available=1))
    other = await cluster.add_node(unschedulable=True)

    async def says_of_the_critical_pod(text):
        blockers = (await plan(api, node, surge=True)).get("blockers", [])
        (found,) = [each for each in blockers if "/dns-" in each["pod"]] or [{}]
        assert text in found.get("message", "") and not found["waitingHelps"], blockers
        return True

    await eventually(lambda: says_of_the_critical_pod("or uncordon one"))
    await api.post(f"/v1/nodes/{other}/uncordon")
    await eventually(lambda: says_of_the_critical_pod(f"goes after {full_name(guarded)}"))


async def test_a_timeout_explains_the_pods_that_were_still_stopping_or_in_line(cluster, serve, clock):
    node, (slow,) = await node_with_pods(
        cluster, "slow", stop_seconds="never", spec={"terminationGracePeriodSeconds": 3000}
    )
    critical = await cluster.run(manifests.pod("dns", node=node, spec=CRITICAL))
    quick = await cluster.run(manifests.pod("quick", node=node, stop_seconds="never"))
    api = await serve(clock=clock)
    drain = await drains.start(api, node, timeout="10m")

    async def is_stopping():
        return not await is_untouched(cluster, slow)

    async def has_seen_it():
        return (await drains.current(api, drain))["progress"]["done"] == 1

    await eventually(is_stopping)
    await drains.let_stop(cluster, quick)
    await eventually(has_seen_it)
    clock.skip(600)
    final = await drains.ended(api, drain, "failed")
    assert [(each["pod"], each["reason"]) for each in final["blockers"]] == [
        (full_name(slow), "Terminating"),
        (full_name(critical), "Terminating"),
    ]


async def test_a_pod_selector_says_how_many_pods_stay_and_other_daemon_sets_are_skipped(cluster, api):
    node, (web,) = await node_with_pods(cluster, "web", labels={"tier": "front"})
    await cluster.run(manifests.job("batch"))
    await cluster.run(manifests.daemonset("agent"))
    await cluster.finished_pod("done", node=node)
    await cluster.run(manifests.crd(f"{cluster.id}.kruise.example", "DaemonSet"))
    owner = await cluster.create(manifests.manifest(f"{cluster.id}.kruise.example/v1", "DaemonSet", "other"))
    daemon = await cluster.run(manifests.pod("other", node=node, owner=owner, labels={"tier": "front"}))
    await drains.until_cached(api, node, 5)

    foreseen = await plan(api, node, podSelector="tier=front")
    final = await drains.drained(api, node, podSelector="tier=front")

    assert final["nodes"][0]["stayingPods"] == 1
    for document in (foreseen, final):
        (warning,) = [each for each in document["warnings"] if "podSelector" in each]
        assert warning.startswith(f"1 pod stays on {node}") and "/batch-" in warning
    assert not await cluster.exists(web) and await is_untouched(cluster, daemon)


async def test_a_pod_that_cannot_be_read_is_named_and_neither_evicted_nor_taken_for_gone(
    cluster, serve, proxy
):
    node, (odd, other) = await node_with_pods(cluster, "odd", "other")
    api = await serve(kubeconfig=proxy.kubeconfig)
    # No present API server stores such a pod, so the proxy garbles it in the watch and in the node's list.
    on_node = {"fieldSelector": f"spec.nodeName={node}"}
    listed = await cluster.request("GET", "/api/v1/pods", query=on_node)
    listed["items"][0]["spec"]["priority"] = "high"
    garbled = proxy.answer(200, listed, path="/pods$", query=on_node)
    assert await proxy.inject({"type": "MODIFIED", "object": listed["items"][0]}, path="/pods$")

    async def blocked():
        foreseen = await plan(api, node)
        return foreseen["verdict"] == "blocked" and foreseen["blockers"]

    (foreseen,) = await eventually(blocked)
    drain = await drains.start(api, node)
    found = await drains.blocker(api, drain, "ClusterUnavailable")
    for each in (foreseen, found):
        assert (each["pod"], each["waitingHelps"]) == (full_name(odd), False)
        assert "spec.priority" in each["message"]
    await cluster.wait_gone(other)
    assert (await drains.current(api, drain))["state"] == "running"
    garbled.remove()
    await cluster.delete(odd, grace=0)
    await drains.ended(api, drain)
    assert drains.evicted(proxy) == ["other"]
