"""A roll around its configured actions, against refusals, and over the node that its own leader runs on."""

from app.sandbox import manifests
from tests.support.rolls import Pool, Roll, side_by_side
from tests.support.waiting import eventually


async def test_action_starts_only_on_an_empty_node_and_is_never_undercut(serve, cluster, proxy, clock):
    job = {
        "namespace": cluster.namespace,
        "spec": {"containers": [{"name": "main", "image": manifests.IMAGE}]},
    }
    config = {"actions": {"patch": {"job": job}, "retire": {"job": job, "until": "nodeGone"}}}
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, clock=clock, pod_name="leader")
    cluster.adopt(manifests.job("any", namespace=cluster.namespace))

    async def action_pod(node):
        async def running():
            pods = await cluster.pods_on(node)
            return [
                p for p in pods if p["status"]["phase"] == "Running" and "ownerReferences" in p["metadata"]
            ]

        (pod,) = await eventually(running)
        return pod

    async def pod_arrives_at_the_last_moment():
        pool = Pool(cluster)
        (node,) = await pool.add()
        proxy.before(
            lambda _: pool.pod(node),
            times=1,
            method="POST",
            path="/jobs",
            where=lambda r: node in str(r.json()),
        )
        roll = await Roll.start(api, pool, action="patch")
        pod = await action_pod(node)
        assert len(await cluster.pods_on(node)) == 1
        await cluster.finish(pod)
        final = await roll.ends("succeeded", "succeeded")
        assert final["nodes"][0]["attempt"] == 2 and await pool.cordoned() == []

    async def action_fails():
        pool = Pool(cluster)
        first, second, _ = await pool.add(3)
        roll = await Roll.start(api, pool, action="patch", maxUnavailable=2)
        other = await action_pod(second)
        await cluster.finish(await action_pod(first), phase="Failed")
        await roll.reaches("failed", "acting", "queued", waiting="than maxFailures allows")
        await cluster.finish(other)
        await roll.ends("failed", "failed", "succeeded", "skipped")
        assert (await pool.cordoned(), await pool.tainted()) == ([first], [])

    async def cancelled_during_the_action():
        pool = Pool(cluster)
        (node,) = await pool.add()
        roll = await Roll.start(api, pool, action="patch")
        pod = await action_pod(node)
        await roll.post("cancel")
        await roll.ends("cancelled", "skipped")
        assert await pool.cordoned() == [node] and await cluster.get(
            "Job", pod["metadata"]["labels"]["job-name"]
        )

    async def node_is_replaced_by_its_action():
        pool = Pool(cluster)
        first, second = await pool.add(2)
        roll = await Roll.start(api, pool, action="retire")
        await action_pod(first)
        await roll.post("pause")
        await cluster.delete(manifests.node(first))
        await cluster.create(manifests.node(first, ready=False, labels={"pool": pool.name}))
        await pool.until_cached(api)
        await roll.post("resume")
        await roll.where(lambda now: f"used up by {first}" in (now["waitingFor"] or ""))
        await cluster.set_node_ready(first, True)
        await action_pod(second)
        await cluster.delete(manifests.node(second))
        await roll.ends("succeeded", "succeeded", "succeeded")

    await side_by_side(
        pod_arrives_at_the_last_moment(),
        action_fails(),
        cancelled_during_the_action(),
        node_is_replaced_by_its_action(),
    )

    # A policy refuses every taint, and one node's cordon.
    pool = Pool(cluster)
    guarded, free = await pool.add(2)
    proxy.answer(
        403, method="PATCH", path=f"/nodes/{pool.name}", where=lambda r: b"PreferNoSchedule" in r.body
    )
    refusals = proxy.answer(
        403, method="PATCH", path=f"/nodes/{guarded}", where=lambda r: b"unschedulable" in r.body
    )
    roll = await Roll.start(api, pool, maxFailures=1)
    await refusals.reached(2)
    clock.skip(30)
    await roll.release(free)
    final = await roll.ends("succeeded", "failed", "succeeded")
    assert "could not cordon it" in final["nodes"][0]["message"] and "move twice" in final["warnings"][0]

    # The roll evicts its own leader.
    pool = Pool(cluster)
    (node,) = await pool.add()
    own = await cluster.run(manifests.pod("leader", namespace=api.namespace, node=node, stop_seconds="never"))
    roll = await Roll.start(api, pool, action="patch")

    async def is_evicted():
        return "deletionTimestamp" in (await cluster.refresh(own))["metadata"]

    await eventually(is_evicted)
    await api.stop()
    await cluster.delete(own, grace=0)
    roll.api = await serve(config=config, pod_name="successor")
    await cluster.finish(await action_pod(node))
    final = await roll.ends("succeeded", "succeeded")
    assert final["nodes"][0]["attempt"] == 1 and await pool.cordoned() == []
