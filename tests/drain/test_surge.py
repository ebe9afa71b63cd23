"""`surge`: a replacement comes up first, and the Deployment is then as it was."""

import json
from asyncio import gather

from app.sandbox import manifests
from tests.support import drains
from tests.support.surges import deploy, fewest_ready


async def test_deployments_move_without_a_gap_and_every_scale_is_audited(cluster, serve, capsys):
    apps = await gather(
        deploy(cluster, "guarded", budget=1),
        deploy(cluster, "bare"),
        deploy(cluster, "scaled", budget=1, bounds=(1, 1)),
        deploy(cluster, "pair", 2, budget=2, bounds=(1, 5)),
        deploy(cluster, "percent", budget="60%"),
        deploy(cluster, "roomy", 2, budget=1),
    )
    api = await serve()
    async with fewest_ready(cluster) as fewest:
        finals = await gather(*(drains.drained(api, app.node, surge=True) for app in apps))
        await gather(*(app.assert_as_before() for app in apps))
    assert fewest == {"guarded": 1, "bare": 1, "scaled": 1, "pair": 2, "percent": 1, "roomy": 1}
    assert [final["surges"] for final in finals] == [[]] * len(apps)
    assert [await cluster.pods_on(app.node) for app in apps] == [[]] * len(apps)

    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"action":"scale"' in line]

    def scales(name):
        keys = ("replicas", "minReplicas", "maxReplicas")
        return [{key: line[key] for key in keys if key in line} for line in lines if line["name"] == name]

    assert scales("guarded") == scales("bare") == [{"replicas": 2}, {"replicas": 1}]
    assert scales("percent") == [{"replicas": 3}, {"replicas": 1}]  # 60% of 2 is still both
    assert scales("roomy") == []
    # The autoscaler may be the first to move the count.
    assert [each for each in scales("scaled") if "replicas" not in each] == [
        {"minReplicas": 2, "maxReplicas": 2},
        {"minReplicas": 1, "maxReplicas": 1},
    ]
    assert {
        (line["requestedBy"], line["operation"], line["uid"]) for line in lines if line["name"] == "bare"
    } == {("admin", finals[1]["id"], apps[1].workload["metadata"]["uid"])}


async def test_what_must_not_or_cannot_be_surged_is_not_and_the_drain_says_why(cluster, serve, proxy):
    # Bound by hand, as the sandbox provisions no volumes.
    volume, storage = cluster.unique("volume"), {"storage": "1Gi"}
    disk = {"accessModes": ["ReadWriteOnce"], "capacity": storage, "hostPath": {"path": "/data"}}
    await cluster.create(manifests.manifest("v1", "PersistentVolume", volume, spec=disk))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}, "volumeName": volume}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    await cluster.create(
        manifests.manifest("v1", "PersistentVolumeClaim", "data", annotations=bound, spec=claim)
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    recreate = {"strategy": {"type": "Recreate"}}
    unguarded, *apps = await gather(
        deploy(cluster, "unguarded", workload_spec=recreate),
        deploy(cluster, "recreate", budget=1, workload_spec=recreate),
        deploy(cluster, "writer", budget=1, spec={"volumes": volumes}),
        deploy(cluster, "whole", budget="100%"),
    )
    api = await serve(kubeconfig=proxy.kubeconfig)
    for app, why in zip(apps, ("Recreate", "ReadWriteOnce", "would not open"), strict=True):
        drain = await drains.start(api, app.node, surge=True)
        assert not (await drains.blocker(api, drain, "DisruptionBudget"))["waitingHelps"]
        final = await drains.cancel(api, drain)
        assert any(f"{app.name} is not surged" in each and why in each for each in final["warnings"]), final
    final = await drains.drained(api, unguarded.node, surge=True)
    assert any("is not surged" in each and "Recreate" in each for each in final["warnings"])
    assert proxy.seen(path="/scale$") == []


async def test_no_room_for_the_extra_pod_is_named_and_a_new_node_ends_the_wait(cluster, serve):
    apps = await gather(
        deploy(cluster, "guarded", budget=1, spare=False), deploy(cluster, "bare", spare=False)
    )
    api = await serve()

    async def move(app):
        drain = await drains.start(api, app.node, surge=True)
        blocker = await drains.blocker(api, drain, "NoCapacity")
        assert not blocker["waitingHelps"]
        assert any(each.endswith(f"/{app.name}") for each in blocker["objects"])
        await app.add_node()
        await drains.ended(api, drain)
        await app.assert_as_before()

    async with fewest_ready(cluster) as fewest:
        await gather(*map(move, apps))
    assert fewest == {"guarded": 1, "bare": 1}


async def test_someone_elses_count_and_bounds_stand(cluster, serve, eventually):
    grown, undone = await gather(
        deploy(cluster, "grown", budget=1, bounds=(1, 5), manual=True),
        deploy(cluster, "undone", budget=1, manual=True),
    )
    api = await serve()
    first, second = [await drains.start(api, app.node, surge=True) for app in (grown, undone)]
    extra, _ = await gather(grown.newcomer(), undone.newcomer())

    await cluster.patch(grown.autoscaler, {"spec": {"maxReplicas": 9}})
    await cluster.patch(grown.workload, {"spec": {"replicas": 3}})
    await cluster.set_pod_ready(extra, True)
    await drains.ended(api, first)
    assert await grown.count() == 3
    assert (await cluster.refresh(grown.autoscaler))["spec"] == grown.autoscaler["spec"] | {"maxReplicas": 9}

    await cluster.patch(undone.workload, {"spec": {"replicas": 1}})

    async def gave_way():
        return "their count stands" in (await drains.blocker(api, second, "ReplacementNotReady"))["message"]

    await eventually(gave_way)
    assert await undone.count() == 1
    assert any("theirs stands" in each for each in (await drains.cancel(api, second))["warnings"])


async def test_a_deployment_that_cannot_be_scaled_is_reported_and_holds_up_no_other(cluster, serve, proxy):
    locked = await deploy(cluster, "locked", budget=1, spare=False)
    await cluster.run(manifests.deployment("open", spec={"nodeSelector": {"pool": "locked"}}))
    (pod,) = await cluster.list("Pod", labels="app=open")
    await locked.add_node()
    refusal = proxy.answer(403, **locked.scaling(2))
    api = await serve(kubeconfig=proxy.kubeconfig)
    async with fewest_ready(cluster) as fewest:
        drain = await drains.start(api, locked.node, surge=True)
        await drains.blocker(api, drain, "Forbidden")
        await cluster.wait_gone(pod)
        refusal.remove()
        await drains.ended(api, drain)
    assert fewest == {"locked": 1, "open": 1}
    assert [each["spec"]["replicas"] for each in await cluster.list("Deployment")] == [1, 1]
