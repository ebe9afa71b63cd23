"""A leader that is frozen, cut off or killed, and a Lease that is deleted."""

import asyncio
import os
import signal
import time

import pytest

from app.kube.errors import WriteRefused
from app.sandbox import manifests
from tests.support import drains, records
from tests.support.kube import kube_client
from tests.support.problems import problem
from tests.support.replicas import LEASE, Gate, leads, replicas, roles, work_since
from tests.support.waiting import eventually

DURATION = 3
PODS = 12


async def test_the_standby_finishes_what_a_frozen_cut_off_or_killed_leader_began(sandbox, cluster, spawn):
    async with replicas(sandbox, spawn, lease_duration=DURATION) as add:
        pair = await asyncio.gather(add(), add())
        for fault in (frozen, cut_off, killed):
            pods = [cluster.unique("pod") for _ in range(PODS)]
            node, _ = await drains.node_with_pods(cluster, *pods)
            for api in pair:
                await drains.until_cached(api, node, len(pods))
            leader, standby = await roles(*pair)
            drain = await stall_in_mid_drain(leader, standby, node)
            await fault(leader, standby)
            await drains.ended(standby, drain)
            assert await drains.is_cordoned(cluster, node) and not await cluster.pods_on(node)


async def stall_in_mid_drain(leader, standby, node):
    """Leaves one eviction unanswered, and the others waiting for their connections."""

    async def shut(_):
        leader.gate.shut()

    async def hang(_):
        await asyncio.Future()

    async def stalled():  # on a loaded machine, a late renewal can end the term first
        return leader.gate.waiting >= PODS - 1 or await leads(standby)

    leader.proxy.before(shut, method="PATCH", path=f"/nodes/{node}$")
    leader.proxy.before(hang, times=1, **drains.EVICTIONS)
    leader.proxy.drop(**drains.EVICTIONS)  # which uses up the idle connections
    drain = await drains.start(standby, node)
    await eventually(stalled)
    return drain


async def frozen(leader, standby):
    os.kill(leader.pid, signal.SIGSTOP)
    try:
        await roles(standby)
        replaced = time.monotonic()
        mend(leader)
    finally:
        os.kill(leader.pid, signal.SIGCONT)
    await writes_nothing_more(leader, replaced)


async def cut_off(leader, standby):
    leader.proxy.silence()
    await roles(standby)
    replaced = time.monotonic()
    assert not await leads_by_metric(leader)
    mend(leader)
    await writes_nothing_more(leader, replaced)


async def killed(leader, _):
    await leader.kill()


def mend(leader):
    leader.proxy.heal()
    leader.gate.open()


async def leads_by_metric(api):
    """Needs no access review, and so no API server."""
    return await drains.metric(api, "caretaker_leader")


async def writes_nothing_more(leader, replaced):
    def stands_by():  # it reads the Lease only once its workers have stopped
        return leader.proxy.seen(method="GET", path=LEASE["path"], where=lambda r: r.at > replaced)

    await eventually(stands_by)
    assert not await leads(leader)
    assert not work_since(leader.proxy, replaced)


async def test_a_write_that_waited_for_its_connection_is_checked_again(sandbox, cluster, proxy):
    allowed = True

    def fence():
        if not allowed:
            raise WriteRefused("too late")

    kept = await cluster.create(manifests.config_map("kept"))
    async with Gate(proxy) as gate, kube_client(sandbox.kubeconfig_for("caretaker", gate.url)) as client:
        gate.shut()
        path, uid = await cluster.path_of(kept), kept["metadata"]["uid"]
        write = asyncio.create_task(client.fenced(fence).delete(path, uid))
        await eventually(lambda: gate.waiting)
        allowed = False
        gate.open()
        with pytest.raises(WriteRefused):
            await write
    assert not proxy.requests and await cluster.exists(kept)


async def test_nobody_replaces_a_deleted_lease_while_its_holder_may_be_working(cluster, serve):
    first = await serve(lease_duration=DURATION)
    await roles(first)
    standby = await serve(lease_duration=DURATION)
    deleted_at = time.monotonic()
    await cluster.delete(await cluster.get("Lease", "caretaker", first.namespace))
    newcomer = await serve(lease_duration=DURATION)  # it has never seen the Lease
    apis = (first, standby, newcomer)

    async def replaced():
        leaders = sum(api.service.services.leadership.leading for api in apis)
        if leaders > 1:
            pytest.fail("two leaders at once")
        return "caretaker" in map(drains.name_of, await cluster.list("Lease", first.namespace))

    await eventually(replaced)
    assert time.monotonic() - deleted_at >= DURATION
    leader, *_ = await roles(*apis)
    await drains.drained(leader, await cluster.add_node())


async def test_a_lease_that_was_taken_unanswered_is_released_too(cluster, serve, proxy):
    first = await serve()
    await roles(first)
    second = await serve(kubeconfig=proxy.kubeconfig)
    proxy.drop(after_forwarding=True, times=1, **LEASE)
    reads = proxy.hold(method="GET", path=LEASE["path"], where=lambda _: proxy.seen(**LEASE))
    await first.stop()
    await reads.reached()
    await second.stop()
    assert not (await cluster.get("Lease", "caretaker", second.namespace))["spec"]["holderIdentity"]


async def test_a_replica_whose_watch_lags_still_refuses_a_second_drain_of_a_node(cluster, serve, proxy):
    leader = await serve()
    await roles(leader)
    lagging = await serve(kubeconfig=proxy.kubeconfig)
    node, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    await eventually(lambda: proxy.silence_watches(path="/drains$"))
    first = await drains.start(leader, node)
    await eventually(lambda: drains.is_cordoned(cluster, node))

    uncordon = await lagging.post(f"/v1/nodes/{node}/uncordon")
    assert uncordon.status_code in (409, 503), uncordon.text
    refusal = await lagging.post("/v1/drains", json={"nodes": [node], "force": True})
    problem(refusal, 409, "node-held")
    assert first["id"] in refusal.text
    assert list(await records.all_stored(cluster, "Drain")) == [first["id"]]
