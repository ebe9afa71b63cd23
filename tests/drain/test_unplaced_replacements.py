"""A replacement that cannot start is a dead end, and the blocker names what stops it."""

from asyncio import gather

from app.sandbox import manifests
from tests.support import drains
from tests.support.random_clusters import caught_up, plan, until_counted
from tests.support.surges import deploy
from tests.support.waiting import eventually

HOSTNAME = "kubernetes.io/hostname"


async def local_volume(cluster, claim, node):
    """Binds the claim to a new volume on this node, and returns the volume's name."""
    volume, storage = cluster.unique("local"), {"storage": "1Gi"}
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}
    disk = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": storage,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    await cluster.create(manifests.manifest("v1", "PersistentVolume", volume, spec=disk))
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}, "volumeName": volume}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    await cluster.create(
        manifests.manifest("v1", "PersistentVolumeClaim", claim, annotations=bound, spec=spec)
    )
    return volume


async def dead_end(api, node, reason, **options):
    async def found():
        blockers = (await plan(api, node, **options))["blockers"]
        return next(
            (each for each in blockers if (each["reason"], each["waitingHelps"]) == (reason, False)), None
        )

    return await eventually(found)


async def test_a_local_volume_is_named_with_or_without_the_right_to_read_volumes(cluster, serve, proxy):
    first, second, _ = [await cluster.add_node() for _ in range(3)]
    volume = await local_volume(cluster, "data-db-0", first)
    await local_volume(cluster, "data-db-1", second)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    templates = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}]}
    await cluster.run(manifests.statefulset("db", 2, workload_spec=templates))
    await until_counted(cluster, await cluster.create(manifests.pdb("db", max_unavailable=1)))
    proxy.answer(403, path="/persistentvolumes$")
    blind = await serve(kubeconfig=proxy.kubeconfig)
    api = await serve()
    await gather(caught_up(api, cluster), caught_up(blind, cluster))

    both = await plan(api, first, second)
    assert both["verdict"] == "blocked" and f"PersistentVolume {volume}" in both["blockers"][0]["objects"]
    (warning,) = (await plan(api, first))["warnings"]
    assert "would fit on no other node" in warning and volume in warning
    guess = await plan(blind, first, second)
    assert guess["verdict"] == "paced" and "does not model the volume topology" in guess["warnings"][0]
    status = (await blind.get("/v1/status")).json()
    assert [each["name"] for each in status["disabledFeatures"]] == ["volumeAffinity"]
    assert "persistentvolumes" not in [each["kind"] for each in status["caches"]]
    assert (await api.get("/v1/status")).json()["disabledFeatures"] == []

    await drains.drained(blind, first)
    drain = await drains.start(blind, second)
    by_scheduler = await drains.blocker(blind, drain, "NoCapacity")
    by_affinity = await dead_end(api, second, "NoCapacity")
    assert "The scheduler says" in by_scheduler["message"] and "uncordon" in by_affinity["message"]
    for blocker in (by_scheduler, by_affinity):
        assert not blocker["waitingHelps"]
        assert volume in blocker["message"] and f"PersistentVolume {volume}" in blocker["objects"]

    await api.post(f"/v1/nodes/{first}/uncordon")
    await drains.ended(api, drain)


async def test_what_the_model_cannot_see_is_taken_from_the_cluster(cluster, api):
    apart = {"topologyKey": "pool", "labelSelector": {"matchLabels": {"app": "apart"}}}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    repelled, stuck = await gather(
        deploy(cluster, "apart", budget=1, spec={"affinity": rule}),
        deploy(cluster, "stuck", 2, budget=1, kind=manifests.statefulset),
    )
    drain = await drains.start(api, repelled.node, surge=True)
    blocker = await drains.blocker(api, drain, "NoCapacity")
    assert not blocker["waitingHelps"] and "anti-affinity" in blocker["message"]
    await drains.cancel(api, drain)

    # A StatefulSet's pod is replaced only once it is gone.
    pod = await cluster.get("Pod", "stuck-0")
    await cluster.patch(pod, {"metadata": {"finalizers": ["example.com/backup"]}})
    await cluster.delete(pod, grace=0)
    blocker = await dead_end(api, stuck.node, "DisruptionBudget")
    assert f"Pod {drains.full_name(pod)}" in blocker["objects"]


async def test_a_quota_that_stops_the_replacement_is_quoted(cluster, api):
    single, pair = await gather(deploy(cluster, "single", budget=1), deploy(cluster, "pair", 2, budget=1))
    full = {"pods": "1"}
    quota = await cluster.create(manifests.manifest("v1", "ResourceQuota", "small", spec={"hard": full}))
    await cluster.patch_status(quota, {"hard": full, "used": full})  # the sandbox has no quota controller

    for app, options in ((single, {"surge": True}), (pair, {})):
        drain = await drains.start(api, app.node, **options)

        async def quoted(drain=drain):
            blocker = await drains.blocker(api, drain, "ReplacementNotReady")
            return "exceeded quota" in blocker["message"] and not blocker["waitingHelps"]

        await eventually(quoted)
        await drains.cancel(api, drain)
    assert await single.count() == 1
