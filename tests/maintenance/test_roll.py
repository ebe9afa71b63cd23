"""A roll's course on a real API server. The scenes of one test share a service, each with its own nodes."""

import asyncio
from datetime import timedelta

from aiohttp import web

from app.drain import retries
from app.maintenance.models import MaintenanceRequest
from app.sandbox import manifests
from tests.support import drains
from tests.support.loopback import https_server
from tests.support.rolls import Pool, Roll, side_by_side
from tests.support.surges import deploy
from tests.support.waiting import eventually

ZONE = "topology.kubernetes.io/zone"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


async def test_nodes_are_lent_returned_and_put_back(api, cluster):
    async def manual_course():
        pool = Pool(cluster)
        a, b, c = await pool.add(3)
        await cluster.run(manifests.daemonset("agent", spec=pool.confined))
        roll = await Roll.start(api, pool)
        await roll.reaches("acting", "queued", "queued", waiting="waits for its release")
        assert (await pool.cordoned(), await pool.tainted()) == ([a], [b, c])
        record = await cluster.get("caretaker.internal/v1/Maintenance", roll.id)
        assert [node["state"] for node in record["status"]["nodes"]] == ["acting", "queued", "queued"]
        assert (await api.post(f"/v1/nodes/{a}/uncordon")).status_code == 409
        assert (await api.post("/v1/drains", json={"nodes": [a]})).status_code == 409
        await pool.set_cordon(a, False)
        await roll.where(lambda now: "is cordoned again" in str(now["warnings"]))

        (agent,) = await cluster.pods_on(a)
        await cluster.set_node_ready(a, False)
        await cluster.set_pod_ready(agent, False)
        await roll.post("pause")
        await roll.release(a)
        await roll.reaches("returning", "queued", "queued", waiting="It is not Ready")
        await cluster.set_node_ready(a, True)
        await roll.reaches("returning", "queued", "queued", waiting=drains.full_name(agent))
        assert await pool.cordoned() == [a]
        await cluster.set_pod_ready(agent, True)
        await roll.reaches("succeeded", "queued", "queued", waiting="paused by admin")
        assert await pool.cordoned() == []

        await roll.post("resume")
        await roll.release(b, failed=True)
        final = await roll.ends("failed", "succeeded", "failed", "skipped")
        assert final["error"]["nodes"] == [b] and "admin released it as failed" in final["error"]["detail"]
        assert final["progress"] == {"total": 3, "done": 2}, "the failure cut the third off"
        assert (await pool.cordoned(), await pool.tainted()) == ([b], [])

        async def told():
            events = await cluster.list("Event", "default", fields=f"involvedObject.name={b}")
            return "MaintenanceFailed" in [event["reason"] for event in events]

        await eventually(told)

    async def order_plan_and_failed_drains():
        pool = Pool(cluster)
        blocked, refused, busy, free = await pool.add(4)
        guarded, _ = await pool.guarded_pod(blocked)
        await pool.pod(refused, empty_dir=True)
        await cluster.run(manifests.job("report", node=busy))
        await pool.until_cached(api)
        spec = {"maxFailures": 2, "drain": {"force": True, "giveUpAfter": "1s", "waitForJobs": False}}

        async def planned():
            plan = (
                await api.post("/v1/maintenances/plan", json={"nodeSelector": pool.selector, **spec})
            ).json()
            order = [(node["name"], node["verdict"]) for node in plan["nodes"]]
            assert order == [(free, "ready"), (busy, "ready"), (blocked, "blocked"), (refused, "refused")]
            return plan

        plan = await eventually(planned)
        assert (plan["verdict"], plan["maxUnavailable"], plan["waitingFor"]) == ("refused", 1, None)
        assert plan["nodes"][2]["blockers"][0]["reason"] == "DisruptionBudget"
        assert (await pool.cordoned(), await pool.tainted()) == ([], [])
        await cluster.delete(manifests.job("report", namespace=cluster.namespace))
        await cluster.wait_gone(*await cluster.pods_on(busy))
        roll = await Roll.start(api, pool, **spec)
        assert await roll.release_all() == [busy, free]
        final = await roll.ends("succeeded", "failed", "failed", "succeeded", "succeeded")
        assert "budget" in final["nodes"][0]["message"].lower() and "refused" in final["nodes"][1]["message"]
        assert "which maxFailures allows" in final["warnings"][-1]
        assert await pool.cordoned() == [] and await drains.is_untouched(cluster, guarded)

    async def called_off(how):
        pool = Pool(cluster)
        lent, returning, draining, _ = await pool.add(4)
        await pool.pod(draining, stop_seconds="never")
        roll = await Roll.start(api, pool, maxUnavailable="75%")
        await roll.reaches("acting", "acting", "draining", "queued")
        await cluster.set_node_ready(returning, False)
        await roll.release(returning)
        drain = (await roll.reaches("acting", "returning", "draining", "queued"))["nodes"][2]["drain"]
        if how == "cancel":
            await roll.post("cancel")
            final = await roll.ends("cancelled", *["skipped"] * 4)
            assert f"{lent} stays cordoned" in final["warnings"][0]
        else:
            record = await cluster.get("caretaker.internal/v1/Maintenance", roll.id)
            await cluster.delete(record)
            await cluster.wait_gone(record)
        assert (await pool.cordoned(), await pool.tainted()) == ([lent], [])
        await drains.ended(api, {"id": drain}, "cancelled")

    async def none_leaves_nodes_cordoned():
        pool = Pool(cluster)
        a, b = await pool.add(2)
        plan = await api.post("/v1/maintenances/plan", json={"nodes": [a, b], "action": "none"})
        assert "waits until one is deleted or uncordoned" in plan.json()["warnings"][0]
        roll = await Roll.start(api, pool, action="none")
        await roll.reaches("succeeded", "queued", waiting=f"used up by {a} (cordoned)")
        assert await drains.metric(api, "caretaker_maintenance_stalled_seconds") > 0
        await cluster.delete(manifests.node(a))
        await roll.ends("succeeded", "succeeded", "succeeded")
        assert await pool.cordoned() == [b]

    await side_by_side(
        manual_course(),
        order_plan_and_failed_drains(),
        called_off("cancel"),
        called_off("delete"),
        none_leaves_nodes_cordoned(),
    )


async def test_limits_count_what_others_do(api, cluster):
    async def cordoned_beforehand():
        pool = Pool(cluster)
        a, b = await pool.add(2)
        pod = await pool.pod(b)
        await pool.set_cordon(b, True)
        roll = await Roll.start(api, pool)
        await roll.release(b)
        now = await roll.reaches("queued", "succeeded", waiting=f"{b} (cordoned)")
        assert now["nodes"][1]["wasCordoned"] and not await cluster.exists(pod)
        assert await pool.cordoned() == [b]
        await pool.set_cordon(b, False)
        await roll.release(a)
        await roll.ends("succeeded", "succeeded", "succeeded")

    async def two_maintenances():
        pool = Pool(cluster)
        await pool.add(3)
        async with pool.outages() as history:
            rolls = await asyncio.gather(Roll.start(api, pool), Roll.start(api, pool))
            await asyncio.gather(*(roll.release_all() for roll in rolls))
        for roll in rolls:
            await roll.ends("succeeded", *["succeeded"] * 3)
        assert max(map(len, history)) == 1 and await pool.tainted() == await pool.cordoned() == []

    async def control_plane():
        pool = Pool(cluster)
        a, _ = await pool.add(2, labels=CONTROL_PLANE)
        await pool.add()
        roll = await Roll.start(api, pool, maxUnavailable=3)
        await roll.reaches("acting", "queued", "acting", waiting="is a control-plane node")
        await roll.release(a)
        await roll.reaches("succeeded", "acting", "acting")

    async def zones():
        pool = Pool(cluster)
        (late,) = await pool.add(labels={ZONE: "b"})
        first, second = await pool.add(2, labels={ZONE: "a"})
        roll = await Roll.start(api, pool, by=ZONE, maxUnavailable=3)
        await roll.release(first)
        await roll.reaches("queued", "succeeded", "acting", waiting=f"{ZONE}=a")
        await roll.release(second)
        await roll.release(late)
        await roll.ends("succeeded", *["succeeded"] * 3)

    async def autoscaler():
        pool = Pool(cluster)
        first, deleted, replaced, moved, emptying, last = await pool.add(6)
        await pool.pod(emptying, stop_seconds="never")
        roll = await Roll.start(api, pool)
        await roll.reaches("acting", *["queued"] * 5)
        (joining,) = await pool.add(ready=False)
        await cluster.delete(manifests.node(deleted))
        await cluster.delete(manifests.node(replaced))
        await cluster.create(manifests.node(replaced, labels={"pool": pool.name}))
        await cluster.patch(manifests.node(moved), {"metadata": {"labels": {"pool": "another"}}})
        await roll.release(first)
        gone = ["succeeded", "skipped", "skipped", "skipped"]
        await roll.reaches(*gone, "queued", "queued", waiting=f"{joining} (not Ready)")
        await cluster.set_node_ready(joining, True)
        await roll.reaches(*gone, "draining", "queued")
        await cluster.delete(manifests.node(emptying))
        await roll.release(last)
        await roll.ends("succeeded", *gone, "skipped", "succeeded")
        assert await pool.cordoned() == [] and "taints" not in (await cluster.get("Node", moved))["spec"]

    async def held_by_a_drain():
        pool = Pool(cluster)
        a, _ = await pool.add(2)
        await pool.pod(a, stop_seconds="never")
        drain = await drains.start(api, a)
        roll = await Roll.start(api, pool)
        await roll.reaches("queued", "queued", waiting=f"held by {drain['id']}")
        await drains.cancel(api, drain)
        await roll.reaches("draining", "queued")
        own = (await roll.where(lambda now: now["nodes"][0]["drain"]))["nodes"][0]["drain"]
        await drains.current(api, {"id": own}, wait="1s")
        await eventually(lambda: own in api.service.services.drains.store.unfinished)
        await drains.cancel(api, {"id": own})
        final = await roll.ends("failed", "failed", "skipped")
        assert "admin cancelled it" in final["error"]["detail"] and await pool.cordoned() == []

    async def taken_over(state):
        pool = Pool(cluster)
        (a,) = await pool.add()
        if state == "draining":
            await pool.guarded_pod(a)
        roll = await Roll.start(api, pool)
        await roll.reaches(state, waiting=f"{a}: ")
        spec = {"nodes": [a], "action": "none", "drain": {"force": True, "deadline": "3s"}}
        request = MaintenanceRequest.model_validate(spec)
        urgent = await api.service.services.maintenances.start(request, "trigger:spot", None, trigger="spot")
        await Roll(api, urgent.id).ends("succeeded", "succeeded")
        if state == "acting":
            await roll.release(a)
        await roll.ends("succeeded", "skipped" if state == "draining" else "succeeded")
        assert await pool.cordoned() == [a] and await cluster.pods_on(a) == []

    await side_by_side(
        cordoned_beforehand(),
        two_maintenances(),
        control_plane(),
        zones(),
        autoscaler(),
        held_by_a_drain(),
        taken_over("draining"),
        taken_over("acting"),
    )


async def test_windows_alerts_and_the_time_to_return(serve, cluster, clock, sandbox):
    firing, answers = ["NodeDown"], []

    async def prometheus(_):
        result = [{"metric": {"alertname": name}} for name in firing]
        answers.append(result)
        return web.json_response({"status": "success", "data": {"result": result}})

    async with https_server(sandbox, prometheus) as url:
        api = await serve(clock=clock, config={"prometheus": {"url": url, "caFile": str(sandbox.ca_file)}})
        pool = Pool(cluster)
        lent, slow, _ = await pool.add(3)
        pod, budget = await pool.guarded_pod(slow)
        await cluster.delete(budget)
        await cluster.patch(pod, {"metadata": {"annotations": {manifests.STOP_SECONDS: "never"}}})
        opens, closes = (clock.now() + timedelta(minutes=minutes) for minutes in (10, 40))
        window = {"from": f"{opens:%H:%M}", "to": f"{closes:%H:%M}"}
        spec = {"maxUnavailable": 2, "maxFailures": 1, "returnTimeout": "5m", "pauseWhileAlerts": "Node.*"}
        roll = await Roll.start(api, pool, windows=[window], **spec)
        await roll.reaches(*["queued"] * 3, waiting=f"The next opens at {opens:%Y-%m-%dT%H:%M}:00Z")
        assert await pool.tainted() == []
        clock.skip(15 * 60)
        await roll.reaches(*["queued"] * 3, waiting="Alerts are firing: NodeDown")
        firing.clear()
        await eventually(lambda: answers[-1] == [] or clock.skip(15))
        await roll.reaches("acting", "draining", "queued")

        clock.skip(30 * 60)
        now = await roll.reaches("acting", "queued", "queued", waiting="No window is open")
        assert await pool.cordoned() == [lent]
        await drains.ended(api, {"id": now["nodes"][1]["drain"]}, "cancelled")
        await cluster.set_node_ready(lent, False)
        await roll.release(lent)
        await roll.reaches("returning", "queued", "queued", waiting="It is not Ready")
        clock.skip(5 * 60)
        now = await roll.reaches("failed", "queued", "queued")
        assert "did not return within 5m" in now["nodes"][0]["message"]

        async def untainted():
            return await pool.tainted() == []

        await eventually(untainted)
        await cluster.delete(pod, grace=0)
        clock.skip(24 * 3600 - 35 * 60)
        await roll.release_all()
        final = await roll.ends("succeeded", "failed", "succeeded", "succeeded")
        assert final["nodes"][1]["attempt"] == 2 and await pool.cordoned() == [lent]


async def test_live_state_decides_when_the_cache_or_the_drain_is_out_of_date(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    pool = Pool(cluster)
    a, b, c = await pool.add(3)
    late = manifests.pod("late", node=a)

    async def bind_a_pod(_):
        await cluster.run(late)

    proxy.before(
        bind_a_pod, times=1, method="PATCH", path="/drains/", where=lambda r: b"finishedAt" in r.body
    )
    roll = await Roll.start(api, pool)
    now = await roll.reaches("acting", "queued", "queued")
    assert await cluster.pods_on(a) == [] and "has pods again" in now["warnings"][0]

    await roll.post("pause")
    await roll.release(a)
    await roll.reaches("succeeded", "queued", "queued")
    await pool.until_cached(api)
    async with pool.outages() as history:
        assert proxy.silence_watches(path="/nodes$")
        await cluster.set_node_ready(c, False)
        await roll.post("resume")
        await roll.reaches("succeeded", "draining", "queued", waiting="the cache of nodes is behind")
        proxy.drop_watches(path="/nodes$")
        await roll.reaches("succeeded", "queued", "draining")
    assert not any(b in out for out in history)

    await roll.reaches("succeeded", "queued", "acting")
    await api.stop()
    await cluster.set_node_ready(c, True)
    reader = await serve(read_only=True)
    await cluster.delete(await cluster.get("caretaker.internal/v1/Maintenance", roll.id))
    await eventually(lambda: reader.service.services.leadership.leading)
    await Roll(reader, roll.id).reaches("succeeded", "queued", "acting")
    await reader.stop()
    assert (await pool.cordoned(), await pool.tainted()) == ([c], [b])
    await serve()
    await cluster.wait_gone(manifests.manifest("caretaker.internal/v1", "Maintenance", roll.id))
    assert (await pool.cordoned(), await pool.tainted()) == ([c], [])


async def test_a_pause_that_the_leaders_watch_has_missed_still_holds_the_next_node(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    pool = Pool(cluster)
    a, b = await pool.add(2)
    roll = await Roll.start(api, pool)
    await roll.reaches("acting", "queued")
    await cluster.set_node_ready(a, False)
    await roll.release(a)
    await roll.reaches("returning", "queued", waiting="It is not Ready")

    async with pool.outages() as history:
        assert proxy.silence_watches(path="/maintenances$")
        record = await cluster.get("caretaker.internal/v1/Maintenance", roll.id)
        await cluster.patch(record, {"spec": {"paused": True}})
        await cluster.set_node_ready(a, True)
        await roll.reaches("succeeded", "queued", waiting="paused")
    assert not any(b in out for out in history)


async def test_nodes_that_the_cache_lacks_are_selected_and_not_skipped(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    pool = Pool(cluster)
    await pool.add()
    await pool.until_cached(api)
    assert proxy.silence_watches(path="/nodes$")
    await pool.add()

    started = await api.post(
        "/v1/maintenances", json={"nodeSelector": f"\f{pool.selector}", "action": "none", "maxUnavailable": 2}
    )

    await Roll(api, started.json()["id"]).ends("succeeded", "succeeded", "succeeded")


async def test_a_surge_that_a_drain_has_to_leave_is_a_warning_of_the_maintenance(
    serve, cluster, proxy, monkeypatch
):
    monkeypatch.setattr(retries, "REFUSED_FOR", 0.2)
    app = await deploy(cluster, "web", start_seconds=0.05)
    proxy.answer(403, **app.scaling(1))
    api = await serve(kubeconfig=proxy.kubeconfig)
    roll = await Roll.start(api, Pool(cluster), nodes=[app.node], drain={"surge": True})
    await eventually(lambda: proxy.seen(**app.scaling(1)))

    await roll.post("cancel")

    assert "web is left surged" in (await roll.ends("cancelled", "skipped"))["warnings"][0]
