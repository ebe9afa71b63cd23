"""Drains that can finish only because another controller acts, and how long they wait for it."""

from app.drain.forecast.operators import OPERATOR_ACTS_WITHIN
from app.drain.node.loop import OPERATOR_GOES_FIRST_FOR
from app.sandbox import manifests
from tests.support import drains
from tests.support.controllers import MigratingOperator, NodeAutoscaler, SwitchoverOperator
from tests.support.drains import is_untouched, name_of
from tests.support.waiting import eventually


async def a_moment_later(api, drain):
    """The drain after it has looked again and stored what it saw, unless it ends first."""
    return (await api.get(f"/v1/drains/{drain['id']}", params={"wait": "1500ms"})).json()


def states(drain):
    return [node["state"] for node in drain["nodes"]]


async def paced_plan(api, *nodes):
    async def paced():
        plan = (await api.post("/v1/drains/plan", json={"nodes": nodes})).json()
        assert plan.get("verdict") == "paced", plan
        return plan

    return await eventually(paced)


async def test_every_pod_of_an_operator_is_asked_at_once_and_its_migration_awaited(cluster, serve, clock):
    first, second, spare = [await cluster.add_node() for _ in range(3)]
    async with MigratingOperator(cluster) as operator:
        for name, node in [("a", first), ("b", first), ("c", second)]:
            await operator.add(name, node)
        api = await serve(clock=clock)
        drain = await drains.start(api, first, second, force=False, timeout="10m", giveUpAfter="5s")
        await eventually(lambda: len(dict(operator.webhook.reviews)) == 2, timeout=10)
        clock.skip(30)
        waiting = await a_moment_later(api, drain)
        assert states(waiting) == ["running", "queued"]
        assert [(each["waitingHelps"], each["objects"][-1]) for each in waiting["blockers"]] == [
            (True, f"Machine {cluster.namespace}/{name}") for name in "ab"
        ]
        operator.proceed()
        await drains.ended(api, drain)
    assert set(operator.migrations) == {"a", "b", "c"}
    assert len(await cluster.pods_on(spare)) == len(await cluster.list("Pod")) == 3


async def test_an_operator_that_acts_on_the_cordon_is_named_and_awaited(cluster, serve, clock):
    primary, replica, empty = [await cluster.add_node() for _ in range(3)]
    async with SwitchoverOperator(cluster) as operator:
        await operator.add("db", primary, replica)
        api = await serve(clock=clock)
        (foreseen,) = (await paced_plan(api, primary, empty))["blockers"]
        assert foreseen["waitingHelps"] and f"Database {cluster.namespace}/db" in foreseen["objects"]
        assert "surge" not in foreseen["message"]

        drain = await drains.start(api, primary, empty, force=False)
        await drains.blocker(api, drain, "DisruptionBudget")
        clock.skip(OPERATOR_ACTS_WITHIN - 100)
        waiting = await a_moment_later(api, drain)
        assert states(waiting) == ["running", "queued"] and waiting["blockers"][0]["waitingHelps"]
        operator.proceed()
        await drains.ended(api, drain)
    (left,) = await cluster.list("Pod")
    assert (name_of(left), left["metadata"]["labels"]["role"]) == ("db-2", "primary")


async def test_an_operator_that_does_nothing_delays_critical_pods_briefly_and_becomes_a_dead_end(
    cluster, serve, clock
):
    node, replica = await cluster.add_node(), await cluster.add_node()
    critical = await cluster.run(
        manifests.pod("dns", node=node, spec={"priorityClassName": "system-cluster-critical"})
    )
    async with SwitchoverOperator(cluster) as operator:
        await operator.add("db", node, replica)
        api = await serve(clock=clock)
        drain = await drains.start(api, node, giveUpAfter="1m")
        await drains.blocker(api, drain, "DisruptionBudget")
        assert await is_untouched(cluster, critical)
        clock.skip(OPERATOR_GOES_FIRST_FOR)

        async def blocked_alone(helps):
            found = (await drains.current(api, drain))["blockers"]
            return [each["waitingHelps"] for each in found] == [helps]

        await cluster.wait_gone(critical)
        await a_moment_later(api, drain)
        await eventually(lambda: blocked_alone(helps=True))
        clock.skip(OPERATOR_ACTS_WITHIN)
        await eventually(lambda: blocked_alone(helps=False))
        clock.skip(60)
        error = (await drains.ended(api, drain, "failed"))["error"]
    assert error["type"].endswith("node-blocked") and "has not let this pod go in 10m" in error["detail"]


async def test_a_second_turn_lasts_until_an_autoscaler_adds_a_node(cluster, serve, clock):
    full = await cluster.add_node()
    web = await cluster.run(manifests.deployment("web", 2, requests={"cpu": "2"}))
    await cluster.run(manifests.pdb("web", min_available=1))
    small = await cluster.add_node(cpu="1")
    api = await serve(clock=clock)
    async with NodeAutoscaler(cluster) as autoscaler:
        drain = await drains.start(api, full, small, force=False)
        await drains.blocker(api, drain, "NoCapacity")

        async def has_second_turn():
            clock.skip(1)
            return states(await drains.current(api, drain)) == ["running", "succeeded"]

        await eventually(has_second_turn)
        clock.skip(300)
        assert states(await a_moment_later(api, drain)) == ["running", "succeeded"]
        autoscaler.proceed()
        await drains.ended(api, drain)
    await cluster.wait_ready(web)
    assert {pod["spec"]["nodeName"] for pod in await cluster.list("Pod")} <= set(autoscaler.added)


async def test_a_node_that_is_removed_as_soon_as_it_is_empty_is_drained(cluster, serve, proxy):
    node, (pod,) = await drains.node_with_pods(cluster, "web", stop_seconds="never")
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, node)
    await eventually(lambda: drains.evicted(proxy))
    confirmation = proxy.hold(method="GET", path=f"/nodes/{node}$", times=1)
    await drains.let_stop(cluster, pod)
    await confirmation.reached()
    await cluster.delete(manifests.node(node))
    confirmation.release()
    assert f"{node} was deleted after it was drained." in (await drains.ended(api, drain))["warnings"]


async def test_a_replacement_behind_a_readiness_gate_is_starting(cluster, serve, clock):
    node = await cluster.add_node()
    gates = {"readinessGates": [{"conditionType": "example.com/registered"}]}
    await cluster.run(manifests.deployment("web", 2, spec=gates))
    await cluster.run(manifests.pdb("web", min_available=1))
    replica_set = (await cluster.list("ReplicaSet"))[0]
    api = await serve(clock=clock)
    going, _ = await cluster.pods_on(node)
    await cluster.patch(manifests.node(node), {"spec": {"unschedulable": True}})
    await cluster.delete(going, grace=0)

    async def replacement():
        return await cluster.list("Pod", fields="spec.nodeName=")

    (gated,) = await eventually(replacement)
    await cluster.patch(gated, {"metadata": {"annotations": {manifests.MANUAL: "true"}}})
    spare = await cluster.add_node()
    await eventually(lambda: cluster.pods_on(spare))
    await cluster.set_pod_ready(gated, False)
    await drains.until_cached(api, spare, 1)
    drain = await drains.start(api, node, force=False, giveUpAfter="1s")
    await drains.blocker(api, drain, "DisruptionBudget")
    clock.skip(25)
    assert [each["waitingHelps"] for each in (await a_moment_later(api, drain))["blockers"]] == [True]
    await cluster.set_pod_ready(gated, True)
    await drains.ended(api, drain)
    await cluster.wait_ready(replica_set)
