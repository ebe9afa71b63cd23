"""A maintenance beside an autoscaler, an operator, a GitOps tool and people who cordon nodes."""

from app.maintenance.models import MaintenanceRequest
from app.sandbox import manifests
from tests.support import applied, drains
from tests.support.applied import KIND, Kubectl, maintenance
from tests.support.controllers import SwitchoverOperator
from tests.support.records import answer_where
from tests.support.rolls import Pool, Roll, side_by_side
from tests.support.waiting import eventually

REMOVAL = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}


async def acting_beside_a_guarded_pod(api, cluster):
    """The pod came after the drain, and keeps a takeover draining."""
    pool = Pool(cluster)
    (node,) = await pool.add()
    roll = await Roll.start(api, pool)
    await roll.reaches("acting")
    await pool.guarded_pod(node)
    await pool.until_cached(api)
    return pool, node, roll


async def take_over(api, node, **drain):
    request = MaintenanceRequest.model_validate({"nodes": [node], "drain": drain})
    urgent = await api.service.services.maintenances.start(request, "trigger:spot", None, trigger="spot")
    return Roll(api, urgent.id)


async def test_a_roll_gives_way_to_others_and_says_how_it_left_each_node(serve, cluster, tmp_path):
    job = {"namespace": cluster.namespace, "spec": {"containers": [{"name": "a", "image": manifests.IMAGE}]}}
    api = await serve(config={"actions": {"patch": {"job": job}}})
    cluster.adopt(manifests.job("any", namespace=cluster.namespace))

    async def autoscaler_takes_a_node(when):
        pool = Pool(cluster)
        (node,) = await pool.add()
        pod = await pool.pod(node, stop_seconds="never")
        roll = await Roll.start(api, pool, action="patch")
        await eventually(pool.cordoned)
        if when == "draining":
            await cluster.patch(manifests.node(node), {"spec": {"taints": [REMOVAL]}})
            await cluster.delete(pod, grace=0)
            await roll.reaches("queued", waiting="held by an autoscaler")
            await cluster.delete(manifests.node(node))
            assert (await roll.ends("succeeded", "skipped"))["nodes"][0]["action"] is None
            return
        await cluster.delete(pod, grace=0)
        await roll.reaches("acting", waiting="to finish")
        (action,) = await eventually(lambda: cluster.pods_on(node))
        assert action["metadata"]["annotations"] == {
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
            "karpenter.sh/do-not-disrupt": "true",
        }
        await cluster.delete(manifests.node(node))
        final = await roll.ends("failed", "failed")
        assert final["nodes"][0]["message"] == "The node was removed during the action."

    async def someone_else_cordons():
        pool = Pool(cluster)
        (node,) = await pool.add()
        roll = await Roll.start(api, pool)
        await roll.reaches("acting")
        (await api.post(f"/v1/nodes/{node}/cordon")).raise_for_status()
        await roll.release(node)
        final = await roll.ends("succeeded", "succeeded")
        assert final["nodes"][0]["message"] == "It stays cordoned, because admin cordoned it."

        await pool.pod(node, stop_seconds="never")
        roll = await Roll.start(api, pool)
        await roll.where(lambda now: now["nodes"][0]["wasCordoned"])
        await roll.post("cancel")
        final = await roll.ends("cancelled", "skipped")
        assert final["nodes"][0]["message"].endswith("It stays cordoned, as it was beforehand.")
        assert await pool.cordoned() == [node]

    async def a_takeover_ends_after_the_first_turn(ending):
        pool, node, roll = await acting_beside_a_guarded_pod(api, cluster)
        if ending == "failed beforehand":
            await roll.release(node, failed=True)
            await roll.ends("failed", "failed")
            (await api.post("/v1/drains", json={"nodes": [node], "force": True})).raise_for_status()
        urgent = await take_over(api, node, deadline="10m", force=True)
        await urgent.reaches("draining", waiting="the deadline deletes it")
        if ending == "returning":
            await cluster.set_node_ready(node, False)
            await answer_where(api, f"/v1/nodes/{node}", lambda shown: not shown["ready"])
            await roll.release(node)
            await roll.reaches("returning", waiting="not Ready")
        elif ending == "cancelled":
            await roll.post("cancel")
            await roll.ends("cancelled", "skipped")
        elif ending != "failed beforehand":
            await roll.release(node, failed=ending == "failed")
            await roll.ends(ending, ending)
        await urgent.post("cancel")
        message = (await urgent.ends("cancelled", "skipped"))["nodes"][0]["message"]
        stays = ending != "succeeded"
        assert (bool(await pool.cordoned()), "It stays cordoned" in message) == (stays, stays), ending
        if ending == "returning":
            await cluster.set_node_ready(node, True)
            await roll.ends("succeeded", "succeeded")
            assert await pool.cordoned() == []

    async def a_takeover_fails_during_an_action():
        pool = Pool(cluster)
        (node,) = await pool.add()
        roll = await Roll.start(api, pool)
        await roll.reaches("acting")
        await pool.pod(node)  # the borrower's, which a drain without force refuses
        await pool.until_cached(api)
        final = await (await take_over(api, node, deadline="3s")).ends("failed", "failed")
        assert "It stays cordoned" in final["nodes"][0]["message"]
        await roll.release(node)
        assert (await roll.ends("succeeded", "succeeded"))["warnings"] == []
        assert await pool.cordoned() == []

    async def pods_are_left_or_broken():
        pool = Pool(cluster)
        (node,) = await pool.add()
        await cluster.run(manifests.daemonset("agent", spec=pool.confined))
        (agent,) = await cluster.pods_on(node)
        await cluster.set_pod_ready(agent, False)
        await pool.pod(node)

        async def warned():
            plan = await api.post("/v1/maintenances/plan", json={"nodes": [node]})
            return f"{node} would not return" in str(plan.json().get("warnings"))

        await eventually(warned)
        roll = await Roll.start(api, pool, drain={"podSelector": "app=other"})
        assert f"1 pod stays on {node}" in (await roll.reaches("acting"))["warnings"][0]

    async def synced_from_git_beside_an_operator():
        pool, kubectl, name = Pool(cluster), Kubectl(cluster, tmp_path), cluster.unique("m")
        primary, replica = await pool.add(2)
        manifest, roll = maintenance(name, nodes=[primary]), Roll(api, name)

        async def sync():
            await kubectl.ok("apply", "--server-side", "--force-conflicts", manifest=manifest)
            return await cluster.get(KIND, name)

        async with SwitchoverOperator(cluster) as operator:
            await operator.add("db", primary, replica)
            await sync()
            await applied.judged(cluster, name)
            await roll.reaches("draining", waiting="db-1")
            assert (await sync())["metadata"]["finalizers"]
            operator.proceed()
            await roll.release(primary)
        await roll.ends("succeeded", "succeeded")
        record = await sync()
        assert (record["metadata"]["generation"], record["status"]["state"]) == (1, "succeeded")
        assert await pool.cordoned() == []

    await side_by_side(
        autoscaler_takes_a_node("draining"),
        autoscaler_takes_a_node("acting"),
        someone_else_cordons(),
        a_takeover_fails_during_an_action(),
        *map(
            a_takeover_ends_after_the_first_turn,
            ("succeeded", "returning", "failed", "failed beforehand", "cancelled"),
        ),
        pods_are_left_or_broken(),
        synced_from_git_beside_an_operator(),
    )


async def test_a_cordon_is_not_handed_back_to_a_maintenance_whose_end_the_cache_has_missed(
    serve, cluster, proxy
):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    pool, node, first = await acting_beside_a_guarded_pod(api, cluster)
    urgent = await take_over(api, node, deadline="10m", force=True)
    drain = (await urgent.reaches("draining", waiting="the deadline deletes it"))["nodes"][0]["drain"]
    await cluster.set_node_ready(node, False)
    await answer_where(api, f"/v1/nodes/{node}", lambda shown: not shown["ready"])
    await first.release(node)
    await first.reaches("returning")

    async def is_stored_as(roll, state):
        return (await cluster.get(KIND, roll.id))["status"]["state"] == state

    # A new list would end the silence.
    proxy.silence(method="GET", path="/maintenances$")
    ending = proxy.hold(
        method="PATCH", path=f"/{first.id}/", where=lambda sent: b'"state":"running"' not in sent.body
    )
    await cluster.set_node_ready(node, True)
    await ending.reached()
    await drains.cancel(api, {"id": drain})
    await eventually(lambda: is_stored_as(urgent, "failed"))
    ending.release()
    await eventually(lambda: is_stored_as(first, "succeeded"))

    assert await pool.cordoned() == []
    proxy.heal()


async def test_a_cordon_that_is_handed_back_as_its_first_holder_ends_is_lifted(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    pool, node, first = await acting_beside_a_guarded_pod(api, cluster)
    urgent = await take_over(api, node, deadline="10m", force=True)
    drain = (await urgent.reaches("draining", waiting="the deadline deletes it"))["nodes"][0]["drain"]
    first_drain = (await first.reaches("acting"))["nodes"][0]["drain"].encode()
    hand_back = proxy.hold(method="PATCH", path=f"/nodes/{node}$", where=lambda s: first_drain in s.body)
    await drains.cancel(api, {"id": drain})
    await hand_back.reached()

    last_look = proxy.hold(method="GET", path="/pods$", query={"fieldSelector": f"spec.nodeName={node}"})
    await first.release(node)
    request = await last_look.reached()
    last_look.release()
    await eventually(lambda: request.status)
    await first.where(lambda now: now["nodes"][0]["state"] != "acting")
    hand_back.release()

    await first.ends("succeeded", "succeeded")
    await urgent.where(lambda now: now["finishedAt"])
    assert await pool.cordoned() == []
