"""Drains of several nodes: turns, the soft taint, and nodes that are set aside."""

import asyncio
import json

from app.drain.cordon import DRAINING
from app.sandbox import manifests
from tests.support import drains
from tests.support.drains import evicted, is_cordoned, name_of, node_with_pods

THEIRS = {"key": "example.com/spot", "value": "yes", "effect": "PreferNoSchedule"}


async def taints(cluster):
    nodes = await cluster.list("Node", labels=cluster.selector)
    return {name_of(node): node["spec"]["taints"] for node in nodes if node["spec"].get("taints")}


async def tainted(cluster):
    return {name for name, found in (await taints(cluster)).items() if DRAINING in json.dumps(found)}


async def blocked_node(cluster, name):
    node, _ = await node_with_pods(cluster, name, labels={"app": name})
    return node, await cluster.run(manifests.pdb(name, min_available=1))


async def test_ten_nodes_of_twenty_move_each_pod_once_and_three_nodes_at_a_time(cluster, serve, proxy):
    going = [await cluster.add_node(taints=[THEIRS]) for _ in range(10)]
    workloads = await cluster.create_all(
        manifests.deployment(f"app-{n}", 10, stop_seconds=0.3) for n in range(3)
    )
    await asyncio.gather(*map(cluster.wait_ready, workloads))
    staying = [await cluster.add_node(taints=[THEIRS]) for _ in range(10)]
    original = {name_of(pod) for pod in await cluster.list("Pod")}
    api = await serve(kubeconfig=proxy.kubeconfig)

    leaving, gone, most_at_once = {}, set(), 0
    async with cluster.watch("Pod") as events:
        drain = await drains.start(api, *going, force=False, maxParallelNodes=3)
        async for change, pod in events:
            if change == "DELETED":
                leaving.pop(name_of(pod), None)
                gone.add(name_of(pod))
            elif "deletionTimestamp" in pod["metadata"]:
                leaving[name_of(pod)] = pod["spec"]["nodeName"]
            most_at_once = max(most_at_once, len(set(leaving.values())))
            if gone >= original:
                break
    await drains.ended(api, drain)

    assert 1 < most_at_once <= 3
    assert sorted(evicted(proxy)) == sorted(original)
    await asyncio.gather(*map(cluster.wait_ready, workloads))
    assert {pod["spec"]["nodeName"] for pod in await cluster.list("Pod")} <= set(staying)
    assert await taints(cluster) == {node: [THEIRS] for node in going + staying}


async def test_no_taint_outlasts_a_cancel_a_timeout_or_a_restart(cluster, serve, eventually):
    api = await serve(lease_duration=4)
    slow, (pod,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    later = await cluster.add_node(taints=[THEIRS])

    async def begun():
        return await is_cordoned(cluster, slow) and await tainted(cluster) == {slow, later}

    drain = await drains.start(api, slow, later)
    await eventually(begun)
    assert not await is_cordoned(cluster, later)
    await drains.cancel(api, drain)
    assert await taints(cluster) == {later: [THEIRS]}

    await drains.ended(api, await drains.start(api, slow, later, timeout=1.5), "failed")
    assert await taints(cluster) == {later: [THEIRS]}

    drain = await drains.start(api, slow, later)
    await eventually(begun)
    await api.stop()
    await drains.let_stop(cluster, pod)
    await drains.ended(await serve(), drain)
    assert await taints(cluster) == {later: [THEIRS]}


async def test_blocked_nodes_are_set_aside_and_get_one_more_turn(cluster, serve, eventually):
    hopeless, _ = await blocked_node(cluster, "hopeless")
    helped, budget = await blocked_node(cluster, "helped")
    slow = [await node_with_pods(cluster, name, stop_seconds="never") for name in ("a", "b", "c")]
    api = await serve()
    drain = await drains.start(
        api, hopeless, helped, *(node for node, _ in slow), maxParallelNodes=2, giveUpAfter=2
    )

    async def went_on():
        states = [node["state"] for node in (await drains.current(api, drain))["nodes"]]
        return states == ["queued", "queued", "running", "running", "queued"]

    await eventually(went_on)
    await cluster.delete(budget)
    for _, (pod,) in slow:
        await drains.let_stop(cluster, pod)
    final = await drains.ended(api, drain, "failed")
    assert [node["state"] for node in final["nodes"]] == ["failed", *["succeeded"] * 4]
    assert [bool(node["error"]) for node in final["nodes"]] == [True, *[False] * 4]
    assert final["nodes"][0]["error"].endswith("node-blocked")
    assert final["error"]["nodes"] == [hopeless] and hopeless in final["error"]["detail"]
    assert [(each["node"], each["waitingHelps"]) for each in final["blockers"]] == [(hopeless, False)]
    assert await taints(cluster) == {}


async def test_a_second_turn_ends_at_its_timeout_and_a_restart_gives_no_third(
    cluster, serve, clock, eventually
):
    (first, _), (second, _) = await blocked_node(cluster, "a"), await blocked_node(cluster, "b")
    api = await serve(clock=clock)
    drain = await drains.start(api, first, second, timeout="1h")

    async def is_in_second_turn():
        clock.skip(1)
        nodes = (await drains.current(api, drain))["nodes"]
        return nodes[0]["state"] == "running" and nodes[1]["error"] and nodes[0]["startedAt"]

    began = await eventually(is_in_second_turn)
    await api.stop()
    api = await serve(clock=clock)

    async def has_ended():
        clock.skip(200)
        return (await drains.current(api, drain))["finishedAt"]

    await eventually(has_ended)
    nodes = (await drains.ended(api, drain, "failed"))["nodes"]
    assert all(node["error"].endswith("drain-timed-out") for node in nodes)
    assert nodes[0]["startedAt"] == began


async def test_a_deleted_node_fails_unless_it_was_drained_first(cluster, api, eventually):
    done = await cluster.add_node()
    slow, (pod,) = await node_with_pods(cluster, "slow", stop_seconds="never")
    drain = await drains.start(api, done, slow)
    await eventually(lambda: is_cordoned(cluster, slow))
    await cluster.delete(manifests.node(done))
    await drains.let_stop(cluster, pod)
    assert f"{done} was deleted after it was drained." in (await drains.ended(api, drain))["warnings"]

    running, _ = await node_with_pods(cluster, "stuck", stop_seconds="never")
    queued, last = await cluster.add_node(), await cluster.add_node()
    drain = await drains.start(api, running, queued, last)
    await eventually(lambda: is_cordoned(cluster, running))
    for node in (queued, running):
        await cluster.delete(manifests.node(node))
    final = await drains.ended(api, drain, "failed")
    assert final["error"]["nodes"] == [running, queued]
    assert all(node["error"].endswith("node-gone") for node in final["nodes"][:2])
    assert await is_cordoned(cluster, last) and await taints(cluster) == {}
