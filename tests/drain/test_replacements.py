"""`waitForReplacements`: one pod of an owner at a time, with no budget to enforce it."""

from asyncio import gather

from app.sandbox import manifests
from tests.support import drains
from tests.support.surges import deploy, fewest_ready


async def test_three_replicas_on_one_node_never_fall_below_two_ready(cluster, serve, proxy):
    web, db, both, unpaced = apps = await gather(
        deploy(cluster, "web", 3),
        deploy(cluster, "db", 3, kind=manifests.statefulset),
        deploy(cluster, "both", 2),
        deploy(cluster, "unpaced", 3, start_seconds=1),
    )
    api = await serve(kubeconfig=proxy.kubeconfig)
    async with fewest_ready(cluster) as fewest:
        await gather(
            drains.drained(api, web.node, waitForReplacements=True),
            drains.drained(api, db.node, waitForReplacements=True),
            drains.drained(api, both.node, waitForReplacements=True, surge=True),
            drains.drained(api, unpaced.node),
        )
        await gather(*(app.assert_as_before() for app in apps))
    assert fewest.pop("unpaced") < 2  # so the watcher can see a dip
    assert fewest == {"web": 2, "db": 2, "both": 1}
    assert proxy.seen(path="/scale$") == []  # taking turns is enough for two replicas
    assert [await cluster.pods_on(app.node) for app in apps] == [[]] * len(apps)


async def test_a_replacement_that_does_not_become_ready_is_named(cluster, serve, proxy, eventually):
    app = await deploy(cluster, "web", 2, manual=True, spare=False)
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, app.node, waitForReplacements=True)
    await drains.blocker(api, drain, "NoCapacity")
    await app.add_node()
    replacement = await app.newcomer()
    await cluster.set_pod_ready(replacement, False)

    async def hopeless():
        blocker = await drains.blocker(api, drain, "ReplacementNotReady")
        return not blocker["waitingHelps"] and blocker

    blocker = await eventually(hopeless)
    assert blocker["objects"] == [
        f"Deployment {cluster.namespace}/web",
        f"Pod {drains.full_name(replacement)}",
    ]
    assert len(drains.evicted(proxy)) == 1
    await cluster.set_pod_ready(replacement, True)
    await drains.ended(api, drain)
    assert len(drains.evicted(proxy)) == 2


async def test_a_jobs_pod_that_exits_cleanly_when_evicted_is_still_waited_for(
    cluster, serve, proxy, eventually
):
    node = await cluster.add_node()
    sizes = {"parallelism": 2, "completions": 2}
    await cluster.run(manifests.job("batch", workload_spec=sizes, stop_seconds="never"))
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, node, waitForReplacements=True)
    (name,) = await eventually(lambda: drains.evicted(proxy))

    async def counted_as_failed():
        return (await cluster.get("Job", "batch"))["status"].get("failed")

    await eventually(counted_as_failed)
    await cluster.finish(await cluster.get("Pod", name))
    await drains.blocker(api, drain, "NoCapacity")  # of the replacement, which the Job makes after a pause
    assert drains.evicted(proxy) == [name]
