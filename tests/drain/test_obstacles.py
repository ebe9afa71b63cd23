"""What holds a drain up is named, and outlasted."""

import pytest

from app.common.times import format_time, utcnow
from app.drain.node.budget_gate import PROBE_EVERY
from app.sandbox import manifests
from tests.support import drains
from tests.support.drains import EVICTIONS, evicted, full_name, is_untouched, node_with_pods


@pytest.fixture
async def api(serve, proxy):
    return await serve(kubeconfig=proxy.kubeconfig)


async def test_a_budget_paces_evictions_and_few_are_refused(cluster, api, proxy):
    node = await cluster.add_node()
    await cluster.run(manifests.deployment("web", 4, start_seconds=0.3))
    await cluster.run(manifests.pdb("web", min_available=3))
    await cluster.add_node()
    await drains.drained(api, node, force=False)
    assert await cluster.pods_on(node) == []
    statuses = [request.status for request in proxy.seen(**EVICTIONS)]
    assert len(statuses) <= 6, statuses  # the cache may lag behind the server


async def test_a_closed_budget_is_waited_for_and_only_what_it_allows_is_sent(cluster, api, proxy, eventually):
    node, _ = await node_with_pods(cluster, "a", "b", "c", labels={"app": "db"})
    budget = await cluster.run(manifests.pdb("db", min_available=3))
    drain = await drains.start(api, node)
    blocker = await drains.blocker(api, drain, "DisruptionBudget")
    assert (blocker["objects"], blocker["waitingHelps"]) == (
        [f"PodDisruptionBudget {full_name(budget)}"],
        False,
    )
    assert await drains.metric(api, "caretaker_drain_blocked_pods", reason="DisruptionBudget") == 3
    assert len(evicted(proxy)) == 1  # for the budget, not for each of its pods

    await cluster.patch(budget, {"spec": {"minAvailable": 2}})

    async def one_has_gone():
        return (await drains.current(api, drain))["progress"]["done"] == 1

    await eventually(one_has_gone)
    assert len(evicted(proxy)) == 2
    await cluster.delete(budget)
    await drains.ended(api, drain)
    assert await drains.metric(api, "caretaker_drain_blocked_pods", reason="DisruptionBudget") == 0


async def test_a_budget_that_still_counts_a_ready_pod_as_evicted_is_explained(cluster, api):
    node = await cluster.add_node()
    await cluster.run(manifests.statefulset("db", 2))
    budget = await cluster.run(manifests.pdb("db", min_available=1))
    await cluster.add_node()
    charged = {"disruptedPods": {"db-0": format_time(utcnow())}, "disruptionsAllowed": 0}
    await cluster.patch_status(budget, charged)
    drain = await drains.start(api, node)
    blocker = await drains.blocker(api, drain, "DisruptionBudget")
    assert "still counts db-0 as evicted, and normally corrects that" in blocker["message"]
    assert blocker["waitingHelps"]

    await cluster.patch_status(budget, {"disruptedPods": None})
    await drains.ended(api, drain)


async def test_the_slow_timer_finds_an_opening_that_the_cache_missed(
    cluster, serve, proxy, clock, eventually
):
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    node, (pod,) = await node_with_pods(cluster, "db", labels={"app": "db"})
    budget = await cluster.run(manifests.pdb("db", min_available=1))
    drain = await drains.start(api, node)
    await drains.blocker(api, drain, "DisruptionBudget")
    await eventually(lambda: [request.status for request in proxy.seen(**EVICTIONS)] == [429])
    assert proxy.silence_watches(path="/poddisruptionbudgets$")
    await cluster.delete(budget)
    clock.skip(PROBE_EVERY)
    await drains.ended(api, drain)
    assert not await cluster.exists(pod)


async def test_two_budgets_on_one_pod_are_both_named(cluster, api):
    node, (pod,) = await node_with_pods(cluster, "db", labels={"app": "db"})
    budgets = [await cluster.run(manifests.pdb(name, {"app": "db"}, min_available=0)) for name in "ab"]
    drain = await drains.start(api, node)
    blocker = await drains.blocker(api, drain, "MultipleDisruptionBudgets")
    assert blocker["objects"] == [f"PodDisruptionBudget {full_name(budget)}" for budget in budgets]
    assert (blocker["pod"], blocker["waitingHelps"]) == (full_name(pod), False)
    await cluster.delete(budgets[0])
    await drains.ended(api, drain)


@pytest.mark.parametrize("code", [500, 409])
async def test_a_denying_webhook_is_named_and_outlasted(cluster, api, webhook, code):
    node, (denied, other) = await node_with_pods(cluster, "denied", "other")
    webhook.deny(code, "the broker is rolling", pods=["denied"])
    drain = await drains.start(api, node)
    blocker = await drains.blocker(api, drain, "AdmissionWebhook")
    assert (blocker["pod"], blocker["objects"]) == (full_name(denied), [webhook.name])
    assert "the broker is rolling" in blocker["message"]
    await cluster.wait_gone(other)
    assert await is_untouched(cluster, denied)
    webhook.allow()
    assert (await drains.ended(api, drain))["blockers"] == []
    assert await drains.metric(api, "caretaker_evictions_total", result="denied") >= 1


async def test_a_pod_in_a_terminating_namespace_is_waited_for(cluster, api, proxy):
    namespace = await cluster.add_namespace()
    node, (pod,) = await node_with_pods(cluster, "doomed", namespace=namespace)
    eviction = proxy.hold(**EVICTIONS)
    drain = await drains.start(api, node)
    request = await eviction.reached()
    await cluster.delete(manifests.namespace(namespace))
    eviction.release()
    await drains.ended(api, drain)
    assert request.status == 403
    assert not await cluster.exists(pod)


async def test_passing_faults_do_not_fail_a_drain(cluster, api, proxy):
    node, _ = await node_with_pods(cluster, "failing", "throttled", "dropped", "unanswered")
    throttling = proxy.answer(
        429, "Too many requests", headers={"Retry-After": "1"}, path="throttled/eviction"
    )
    faults = [
        proxy.answer(503, times=1, method="PATCH", path=f"/nodes/{node}$"),
        proxy.answer(500, times=1, query={"fieldSelector": f"spec.nodeName={node}"}),
        proxy.answer(502, "Bad gateway", times=2, path="failing/eviction"),
        proxy.drop(times=2, path="dropped/eviction"),
        proxy.drop(times=1, after_forwarding=True, path="unanswered/eviction"),
    ]
    drain = await drains.start(api, node)
    assert (await drains.blocker(api, drain, "Throttled"))["waitingHelps"]
    throttling.remove()
    await drains.ended(api, drain)
    assert await cluster.pods_on(node) == []
    assert all(fault.hits for fault in faults)
    first, second, *_ = proxy.seen(path="throttled/eviction")
    assert second.at - first.at >= 1


async def test_a_finalizer_is_named_and_never_removed(cluster, api):
    node, (pod,) = await node_with_pods(cluster, "held", finalizers=["example.com/backup"])
    drain = await drains.start(api, node)
    assert (await drains.blocker(api, drain, "Finalizer"))["objects"] == ["example.com/backup"]
    assert await cluster.exists(pod)
    await cluster.patch(pod, {"metadata": {"finalizers": None}})
    await drains.ended(api, drain)


async def test_a_timeout_keeps_to_the_clock_while_requests_hang(cluster, serve, proxy):
    discovery = proxy.hold(path="^/api$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    node, _ = await node_with_pods(cluster, "hanging")
    guarded = await cluster.run(manifests.pod("db", node=node, labels={"app": "db"}))
    await cluster.run(manifests.pdb("db", min_available=1))
    eviction = proxy.hold(**EVICTIONS)
    final = await drains.ended(api, await drains.start(api, node, timeout=5), "failed")
    assert discovery.hits and eviction.hits
    assert 4 <= drains.seconds_taken(final) < 20  # a request alone may take 35 s
    assert final["error"]["type"].endswith("drain-timed-out")
    assert [(each["pod"], each["reason"]) for each in final["blockers"]] == [
        (full_name(guarded), "DisruptionBudget")
    ]
