"""What a drain does when something changes after it thought a step was over."""

from app.sandbox import manifests
from tests.support import drains


async def test_a_node_uncordoned_after_its_turn_is_drained_again_before_success(cluster, api, eventually):
    first, _ = await drains.node_with_pods(cluster, "quick")
    second, (slow,) = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    drain = await drains.start(api, first, second)

    async def first_is(state):
        return (await drains.current(api, drain))["nodes"][0]["state"] == state

    await eventually(lambda: first_is("succeeded"))
    late = await cluster.run(manifests.pod("late", node=first, stop_seconds="never"))
    await drains.let_stop(cluster, slow)
    await eventually(lambda: first_is("running"))
    # The second node has been confirmed by now, and nothing watches it.
    await cluster.patch(manifests.node(second), {"spec": {"unschedulable": None}})
    await drains.let_stop(cluster, late)

    final = await drains.ended(api, drain)
    assert await drains.is_cordoned(cluster, second)
    assert any(f"{second} was uncordoned" in warning for warning in final["warnings"])


async def test_a_surge_that_lands_on_the_same_node_is_reported_as_returning(cluster, api, eventually):
    node = await cluster.add_node()
    await cluster.run(manifests.deployment("pinned", 1, node=node))

    drain = await drains.start(api, node, surge=True)

    async def both_are_stuck():
        blockers = (await drains.current(api, drain))["blockers"]
        return [(each["reason"], each["waitingHelps"]) for each in blockers] == [("Returning", False)] * 2

    await eventually(both_are_stuck)
    await drains.cancel(api, drain)


async def test_waiting_for_replacements_expects_none_for_a_pod_that_succeeded(cluster, api):
    node = await cluster.add_node()
    await cluster.run(manifests.job("batch", workload_spec={"parallelism": 3, "completions": 3}))
    await cluster.finish((await cluster.pods_on(node))[0])
    await cluster.add_node()

    await drains.drained(api, node, waitForReplacements=True)

    assert not await cluster.pods_on(node)


async def test_an_unreachable_node_is_named_before_the_finalizer_that_waits_for_it(cluster, api):
    node, (pod,) = await drains.node_with_pods(cluster, "held", finalizers=["example.com/tracking"])
    await cluster.set_node_ready(node, False)

    final = await drains.ended(api, await drains.start(api, node, gracePeriodSeconds=1, timeout=3), "failed")

    assert [blocker["reason"] for blocker in final["blockers"]] == ["NodeUnreachable"]
    assert await cluster.exists(pod)
