"""The course of a drain: checks, order, identity, confirmation, cancel, crash and records."""

import functools
import json
from collections import Counter

from app.sandbox import manifests
from tests.support import drains
from tests.support.drains import EVICTIONS, evicted, full_name, is_cordoned, is_untouched, node_with_pods

CRITICAL = {"priorityClassName": "system-node-critical"}


async def test_a_pod_that_arrives_with_the_cordon_is_checked_before_any_eviction(cluster, serve, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node, (pod,) = await node_with_pods(cluster, "web")
    cordon = proxy.hold(method="PATCH", path=f"/nodes/{node}$")
    drain = await drains.start(api, node)
    await cordon.reached()
    proxy.silence_watches(path="/pods$")
    late = await cluster.create(manifests.pod("late", node=node, empty_dir=True))
    cordon.release()
    final = await drains.ended(api, drain, "failed")
    assert [(each["pod"], each["reason"]) for each in final["blockers"]] == [
        (full_name(late), "LocalStorage")
    ]
    assert await is_untouched(cluster, pod)


async def test_ordinary_pods_go_together_then_critical_ones_then_our_own(cluster, serve, proxy, eventually):
    api = await serve(kubeconfig=proxy.kubeconfig, pod_name="self")
    node, ordinary = await node_with_pods(cluster, "a", "b", stop_seconds="never")
    critical, stopping, own = [
        await cluster.run(manifests.pod(name, node=node, stop_seconds="never", **options))
        for name, options in [
            ("critical", {"spec": CRITICAL}),
            ("stopping", {"spec": CRITICAL}),
            ("self", {"namespace": api.namespace}),
        ]
    ]
    await cluster.delete(stopping, grace=600)
    drain = await drains.start(api, node, gracePeriodSeconds=60)
    sent = []
    for group in (ordinary, [critical, stopping], [own]):
        sent += map(drains.name_of, group)
        await eventually(lambda sent=sent: len(evicted(proxy)) >= len(sent))
        for pod in group:
            assert sorted(evicted(proxy)) == sorted(sent)
            await drains.let_stop(cluster, pod)
    await drains.ended(api, drain)


async def test_a_stateful_set_pod_replaced_under_its_name_is_left_alone(cluster, serve, proxy, eventually):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node = await cluster.add_node()
    await cluster.run(manifests.statefulset("db"))
    await cluster.add_node()
    original = await cluster.get("Pod", "db-0")
    eviction = proxy.hold(**EVICTIONS)
    drain = await drains.start(api, node, force=False)
    request = await eviction.reached()
    proxy.silence_watches(path="/pods$")  # so only the precondition protects the replacement
    await cluster.delete(original, grace=0)

    async def replaced():
        return [pod for pod in await cluster.list("Pod") if pod["spec"].get("nodeName", node) != node]

    (replacement,) = await eventually(replaced)
    eviction.release()
    await drains.ended(api, drain)
    assert (request.status, evicted(proxy)) == (409, ["db-0"])
    assert await is_untouched(cluster, replacement)


async def test_success_is_confirmed_live(cluster, serve, proxy, eventually):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node = await cluster.add_node()
    on_node = {"path": "/pods$", "query": {"fieldSelector": f"spec.nodeName={node}"}}
    confirmation = proxy.hold(where=lambda _: len(proxy.seen(**on_node)) == 2, **on_node)
    drain = await drains.start(api, node)
    await confirmation.reached()
    proxy.silence_watches(path="/pods$")
    unseen = await cluster.create(manifests.pod("unseen", node=node))
    confirmation.release()
    await cluster.wait_gone(unseen)
    proxy.heal()
    await drains.ended(api, drain)
    assert evicted(proxy) == ["unseen"]


async def test_a_node_that_is_uncordoned_meanwhile_is_cordoned_again(cluster, api, eventually):
    node, (pod,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    drain = await drains.start(api, node)
    await eventually(lambda: is_cordoned(cluster, node))
    await cluster.patch(manifests.node(node), {"spec": {"unschedulable": None}})
    await drains.let_stop(cluster, pod)
    final = await drains.ended(api, drain)
    assert await is_cordoned(cluster, node)
    assert any("cordoned again" in warning for warning in final["warnings"])


async def test_cancel_puts_unfinished_nodes_back_as_they_were_found(cluster, serve, proxy, eventually):
    api = await serve(kubeconfig=proxy.kubeconfig)
    done = await cluster.add_node()
    ours, foreign, by_hand, queued = [
        (await node_with_pods(cluster, name, stop_seconds="never"))[0] for name in "abcd"
    ]
    await cluster.patch(manifests.node(foreign), {"spec": {"unschedulable": True}})
    await api.post(f"/v1/nodes/{by_hand}/cordon")
    nodes = (done, ours, foreign, by_hand, queued)
    drain = await drains.start(api, *nodes, maxParallelNodes=3)
    await eventually(lambda: len(evicted(proxy)) == 3)
    final = await drains.cancel(api, drain)
    assert [each["state"] for each in final["nodes"]] == ["succeeded", *["cancelled"] * 4]
    assert [await is_cordoned(cluster, node) for node in nodes] == [True, False, True, True, False]
    assert sorted(evicted(proxy)) == ["a", "b", "c"]


async def test_start_end_and_failure_are_events_on_the_node(cluster, api, eventually):
    stuck, _ = await node_with_pods(cluster, "stuck", stop_seconds="never")
    empty = await cluster.add_node()
    await drains.drained(api, empty, reason="kernel")
    await drains.ended(api, await drains.start(api, stuck, timeout=2, reason="kernel"), "failed")

    async def both_events(node):
        events = await cluster.list("Event", "default", fields=f"involvedObject.name={node}")
        return len(events) >= 2 and events

    for node, ending in [(empty, "DrainSucceeded"), (stuck, "DrainFailed")]:
        events = await eventually(functools.partial(both_events, node))
        assert {event["reason"] for event in events} == {"DrainStarted", ending}
        assert all("kernel" in event["message"] for event in events)
        assert await is_cordoned(cluster, node)
        assert (await api.get(f"/v1/nodes/{node}")).json()["cordonReason"] == "kernel"


async def test_a_drain_outlives_sigkill(cluster, spawn, serve):
    first = await spawn(lease_duration=4)
    node, (early,) = await node_with_pods(cluster, "early")
    held = await cluster.run(manifests.pod("held", node=node, labels={"app": "held"}))
    budget = await cluster.run(manifests.pdb("held", min_available=1))
    await drains.until_cached(first, node, 2)
    drain = await drains.start(first, node)
    await cluster.wait_gone(early)
    await drains.blocker(first, drain, "DisruptionBudget")
    await first.kill()
    await cluster.delete(budget)
    assert await is_untouched(cluster, held)

    final = await drains.ended(await serve(), drain)
    assert (final["progress"], final["blockers"]) == ({"total": 2, "done": 2}, [])
    assert await cluster.pods_on(node) == []
    assert await is_cordoned(cluster, node)


async def test_each_pod_costs_one_request_one_audit_line_and_one_count(sandbox, cluster, api, capsys):
    node, pods = await node_with_pods(cluster, *(f"web-{n}" for n in range(40)), stop_seconds=1)
    mark = sandbox.audit_mark()
    drain = await drains.drained(api, node, reason="kernel")
    assert await cluster.pods_on(node) == []

    requests = Counter(
        (entry.verb, entry.subresource or entry.resource)
        for entry in sandbox.audit_entries(mark, user="caretaker")
        if entry.resource in ("pods", "nodes", "poddisruptionbudgets", "daemonsets") and entry.verb != "watch"
    )
    assert requests.pop(("create", "eviction")) == len(pods)
    assert requests.total() <= 6, requests  # two lists, the cordon, and reads of the node

    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"event":"audit"' in line]
    assert [(line["action"], line["name"]) for line in lines[:1]] == [("cordon", node)]
    assert sorted((line["uid"], line["outcome"]) for line in lines[1:]) == sorted(
        (pod["metadata"]["uid"], "evicted") for pod in pods
    )
    assert {(line["requestedBy"], line["operation"], line["reason"]) for line in lines} == {
        ("admin", drain["id"], "kernel")
    }
    assert await drains.metric(api, "caretaker_evictions_total", result="evicted") == len(pods)
    assert await drains.metric(api, "caretaker_evictions_total", result="failed") == 0
