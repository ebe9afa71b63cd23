"""Two healthy processes: either answers, one executes, and an orderly stop hands over."""

import asyncio
import json
import time

from app.sandbox import manifests
from tests.support import drains
from tests.support.app_view import APP, read, shows
from tests.support.cleanups import reaper_config, reaper_where
from tests.support.replicas import LEASE, leads, replicas, roles, work_since
from tests.support.waiting import eventually

ROUNDS = 20


async def test_either_replica_serves_and_sigterm_hands_over(sandbox, cluster, spawn):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    # A lease that outlasts every wait here, so only a release can explain a hand-over.
    # The last scene gives only the leader a pod, and a standby outside a pod must be told to succeed it.
    settings = {"config": reaper_config(rule), "lease_duration": 120, "take_lease": True}
    async with replicas(sandbox, spawn, **settings) as add:
        leader, standby = await roles(*await asyncio.gather(add(), add()))
        started = time.monotonic()  # until now, either may have tried to create the namespace and the CRDs
        await both_follow_a_drain_and_the_standby_cancels_it(cluster, leader, standby)
        await both_show_the_same_reapers_and_apps(cluster, leader, standby)
        assert [method for method, _ in work_since(standby.proxy, started)] == ["POST", "PATCH"]
        assert all("/drains" in path for _, path in work_since(standby.proxy, started))
        third, _ = await asyncio.gather(add(), requests_sent_to_both_give_one_drain(cluster, leader, standby))
        await workers_stop_before_the_lease_is_released(cluster, leader, standby)
        await the_leaders_own_node_is_drained(cluster, *await roles(standby, third))


async def events(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


async def agree(apis, path, **params):
    async def same():
        first, second = [await read(api, path, **params) for api in apis]
        assert first == second
        return first

    return await eventually(same, message=f"the same {path}")


async def both_follow_a_drain_and_the_standby_cancels_it(cluster, leader, standby):
    node, _ = await drains.node_with_pods(cluster, "stays", stop_seconds="never")
    drain = await drains.start(standby, node)
    path = f"/v1/drains/{drain['id']}"
    async with leader.stream("GET", f"{path}/events") as one, standby.stream("GET", f"{path}/events") as two:
        await eventually(lambda: drains.evicted(leader.proxy))
        for each in (path, "/v1/drains", f"/v1/nodes/{node}"):
            await agree((leader, standby), each)
        assert (await read(standby, f"/v1/nodes/{node}"))["drain"] == drain["id"]
        final = await drains.cancel(standby, drain)
        assert [each async for each in events(one)][-1] == [each async for each in events(two)][-1] == final
    assert not await drains.is_cordoned(cluster, node)


async def both_show_the_same_reapers_and_apps(cluster, *apis):
    tenant = cluster.namespace
    path = f"/v1/tenants/{tenant}/pod-events?app=web"
    async with apis[0].stream("GET", path) as one, apis[1].stream("GET", path) as two:
        await cluster.run(manifests.deployment("web", labels={APP: "web"}))
        first, second = [await anext(events(response)) for response in (one, two)]
        assert first == second and first["type"] == "added"
    await shows(apis[1], tenant, "web", id="web")
    await agree(apis, f"/v1/tenants/{tenant}/apps/web")
    assert (await agree(apis, "/v1/apps", tenant=tenant))["items"]

    await cluster.finished_pod("recent")
    await cluster.wait_gone(await cluster.finished_pod("old", ago=7200))

    def settled(reaper):
        return reaper["totals"]["deleted"] == 1 and [c["name"] for c in reaper["candidates"]] == ["recent"]

    first, second = [await reaper_where(api, settled) for api in apis]
    for own_clock in ("lastPassAt", "lastPassSeconds", "lastSuccessAt", "nextPassAt"):
        del first[own_clock], second[own_clock]
    assert first == second


async def requests_sent_to_both_give_one_drain(cluster, *apis):
    async def race(number, headers):
        node, _ = await drains.node_with_pods(cluster, f"slow-{number}", stop_seconds="never")
        for api in apis:
            await drains.until_cached(api, node, 1)
        body = {"nodes": [node], "force": True}
        answers = await asyncio.gather(*(api.post("/v1/drains", json=body, headers=headers) for api in apis))
        assert sorted(each.status_code for each in answers) == [202, 202 if headers else 409]
        (accepted,) = {each.json()["id"] for each in answers if each.status_code == 202}
        assert all(accepted in each.text for each in answers)
        return accepted

    async def stored():
        records = await cluster.list("caretaker.internal/v1/Drain", cluster.service_namespace)
        return set(map(drains.name_of, records))

    before, accepted = await stored(), set()
    for number in range(ROUNDS):
        keyed = {"Idempotency-Key": f"round-{number}"}
        winners = await asyncio.gather(race(2 * number, keyed), race(2 * number + 1, {}))
        accepted |= {*winners}
        # Round by round, because cancelling them all at once can overload a busy machine's API server.
        await asyncio.gather(*(drains.cancel(apis[1], {"id": each}) for each in winners))
    assert await stored() - before == accepted


async def workers_stop_before_the_lease_is_released(cluster, leader, standby):
    node, (pod,) = await drains.node_with_pods(cluster, "in-flight")
    held = leader.proxy.hold(**drains.EVICTIONS)
    drain = await drains.start(standby, node)
    await held.reached()

    async def worker_has_stopped(_):
        audited = [line["outcome"] for line in leader.logs() if line.get("name") == "in-flight"]
        assert audited == ["interrupted"]

    release = leader.proxy.before(worker_has_stopped, where=lambda r: r.json()[-1]["value"] == "", **LEASE)
    assert await leader.terminate() == 0
    assert not work_since(leader.proxy, (await release.reached()).at)
    await drains.ended(standby, drain)
    assert not await cluster.exists(pod)


async def the_leaders_own_node_is_drained(cluster, leader, standby):
    node, (other,) = await drains.node_with_pods(cluster, "neighbour", stop_seconds="never")
    options = {"node": node, "namespace": leader.namespace, "stop_seconds": "never"}
    own = await cluster.run(manifests.pod(leader.pod_name, **options))
    drain = await drains.start(leader, node)

    async def waits_for_the_neighbour():
        state = await drains.current(standby, drain)
        return "neighbour" in drains.evicted(leader.proxy) and state["state"] == "running"

    async def terminating():
        return not await drains.is_untouched(cluster, own)

    await eventually(waits_for_the_neighbour)
    assert not await terminating()
    await drains.let_stop(cluster, other)
    await eventually(terminating)
    assert await leader.terminate() == 0
    await cluster.delete(own, grace=0)
    await drains.ended(standby, drain)
    assert await leads(standby)
    assert await drains.is_cordoned(cluster, node) and not await cluster.pods_on(node)
