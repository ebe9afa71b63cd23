"""An acknowledged touch always beats the reaper."""

import asyncio
import random
import time
from datetime import datetime

from app.sandbox import manifests
from tests.support import records
from tests.support.cleanups import reaper_config
from tests.support.clock import SkippingClock
from tests.support.cluster import RECORDS
from tests.support.idle import idle_rule, register, states_become, touch
from tests.support.waiting import eventually


async def two_replicas(cluster, proxy, serve):
    """The first leads, and only it goes through the proxy."""
    config = reaper_config(idle_rule(cluster))
    leader = await serve(kubeconfig=proxy.kubeconfig, config=config)
    await register(leader, "probe", probe := await cluster.create(manifests.config_map("probe")))
    await cluster.wait_gone(probe)
    return leader, await serve(config=config)


def deleted_at(proxy, name):
    return proxy.seen(method="DELETE", path=f"/configmaps/{name}$")[0].at


async def test_whichever_of_claim_and_touch_is_stored_first_wins(cluster, proxy, serve):
    _, other = await two_replicas(cluster, proxy, serve)
    objects = {
        name: await cluster.create(manifests.config_map(name)) for name in ("touched", "joined", "claimed")
    }
    acknowledged = {}

    async def touch_first(_):
        assert await touch(other, "touched") == []
        acknowledged["touched"] = time.monotonic()

    async def join_first(_):
        await register(other, "second", objects["joined"])
        acknowledged["joined"] = time.monotonic()

    async def come_too_late(_):
        assert await touch(other, "claimed") == ["claimed"]
        await register(other, "late", objects["claimed"], status=409)

    hooks = [
        proxy.before(touch_first, method="PATCH", path="/idleleases/touched$", times=1),
        proxy.before(join_first, method="PATCH", path="/idleleases/joined$", times=1),
        proxy.before(come_too_late, method="DELETE", path="/configmaps/claimed$", times=1),
    ]
    for name, obj in objects.items():
        await register(other, name, obj)

    await cluster.wait_gone(*objects.values())
    assert [hook.hits for hook in hooks] == [1, 1, 1] and hooks[0].requests[0].status == 409
    for name in ("touched", "joined"):
        assert deleted_at(proxy, name) - acknowledged[name] >= 1
    await states_become(other, {})


async def test_write_that_arrives_after_the_claim_is_not_acknowledged(cluster, proxy, serve):
    web = await cluster.create(manifests.config_map("web"))
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(idle_rule(cluster)))
    claim = proxy.hold(method="PATCH", path="/idleleases/a$")
    delete = proxy.hold(method="DELETE", path="/configmaps/web$")
    await register(api, "a", web)
    await claim.reached()
    writes = [proxy.hold(method="PUT", path="/idleleases/a$"), proxy.hold(method="POST", path="/idleleases$")]
    racing = asyncio.gather(touch(api, "a"), register(api, "b", web, status=409))
    for write in writes:
        await write.reached()

    claim.release()
    await delete.reached()
    for write in writes:
        write.release()

    assert (await racing)[0] == ["a"]
    await states_become(api, {"a": "reaping"})


async def test_claim_that_a_silent_watch_hides_still_refuses_a_new_lease(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    claimed, reaped, free = [
        await cluster.create(manifests.config_map(name)) for name in ("claimed", "reaped", "free")
    ]
    await register(api, "first", claimed, idleAfter="1h")
    await states_become(api, {"first": "active"})
    await eventually(lambda: proxy.silence_watches(path="/idleleases$"))
    # The check of the cache would end the silence.
    proxy.hold(path="/idleleases$", where=lambda sent: "Metadata" in sent.headers.get("Accept", ""))
    await records.edit(cluster, "IdleLease", "first", status={"claimedAt": manifests.timestamp()})
    proxy.before(
        lambda _: cluster.delete(reaped), path="/idleleases$", where=lambda sent: b"reaped" in sent.body
    )

    await asyncio.gather(
        register(api, "late", claimed, status=409),
        register(api, "too-late", reaped, status=409),
        register(api, "welcome", free),
    )

    assert set(await records.all_stored(cluster, "IdleLease")) == {"first", "welcome"}


async def test_write_that_cannot_be_checked_is_taken_back(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    old, new = [await cluster.create(manifests.config_map(name)) for name in ("old", "new")]
    await register(api, "changed", old, idleAfter="1h")
    before = (await records.all_stored(cluster, "IdleLease"))["changed"]["spec"]
    await eventually(lambda: proxy.silence_watches(path="/idleleases$"))
    proxy.answer(500, method="GET", path="/idleleases$", watch=False)

    await asyncio.gather(*(register(api, name, new, status=503) for name in ("changed", "added")))

    stored = await records.all_stored(cluster, "IdleLease")
    assert {name: lease["spec"] for name, lease in stored.items()} == {"changed": before}


async def test_touch_is_stored_though_each_write_takes_longer_than_its_margin(cluster, proxy, serve):
    clock = SkippingClock()
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock, lease_duration="1h")
    await register(api, "a", await cluster.create(manifests.config_map("web")), idleAfter=100)
    clock.skip(50)

    async def take_long(_):
        clock.skip(30)

    writes = proxy.before(take_long, method="PUT", path="/idleleases/a$")
    assert await touch(api, "a") == []

    stored = await cluster.get(f"{RECORDS}/IdleLease", "a", api.namespace)
    assert 100 <= clock.seconds_until(datetime.fromisoformat(stored["status"]["expiresAt"])) <= 155
    assert writes.hits == 2


async def test_nothing_is_reaped_within_idle_after_of_an_acknowledged_touch(cluster, proxy, serve):
    replicas = await two_replicas(cluster, proxy, serve)

    async def use(name):
        chance = random.Random(name)
        obj = await cluster.create(manifests.config_map(name))
        last = time.monotonic()
        await register(chance.choice(replicas), name, obj)
        for _ in range(4):
            await asyncio.sleep(chance.choice([0.3, chance.uniform(1.1, 1.4)]))  # around the expiry
            sent = time.monotonic()
            if [] in await asyncio.gather(*(touch(replica, name) for replica in replicas)):
                last = sent
        await cluster.wait_gone(obj)
        assert deleted_at(proxy, name) - last >= 1

    await asyncio.gather(*(use(f"fn-{number}") for number in range(12)))
    await states_become(replicas[1], {})
