"""What happens between the decision to delete and the delete."""

import asyncio

import pytest

from app.sandbox import manifests
from tests.support.cleanups import clean, ended, outcomes, preview, reaper_config, reaper_where, submit
from tests.support.idle import idle_rule, register, states_become, touch


async def test_the_last_checks_follow_the_wait_for_a_slot(cluster, proxy, serve, eventually):
    expired = {"caretaker.internal/ttl": "0s"}
    await cluster.create(manifests.config_map("blocker", annotations=expired))
    owner = await cluster.create(manifests.config_map("owner", labels={"owns": "pod"}, annotations=expired))
    child = await cluster.create(manifests.config_map("child", labels={"parent": "late"}))
    api = await serve(kubeconfig=proxy.kubeconfig, max_in_flight=2)  # which leaves one slot for deletes
    scope = {"namespaces": [cluster.namespace], "kinds": ["cm"]}
    parent = {"kind": "secrets", "nameLabel": "parent"}

    async def start(**rule):
        return await submit(api, "/v1/cleanups", json={"rule": scope | rule, "dryRun": False})

    async def have_chosen():
        found = [await outcomes(api, each.json()) for each in (waiting, owning)]
        return found == [{"child": "pending"}, {"owner": "pending"}]

    async def sees_the_pod():
        previewed = await preview(api, scope | {"type": "ttl", "selector": "owns"})
        return await outcomes(api, previewed) == {"owner": "kept"}

    slot = proxy.hold(method="DELETE", path="/configmaps/blocker$")
    await start(type="ttl", selector="!owns")
    await slot.reached()
    waiting = await start(type="missingParent", parent=parent, minAge=0)
    owning = await start(type="ttl", selector="owns")
    await eventually(have_chosen)
    await cluster.create(manifests.pod("kept", owner=owner, annotations={"caretaker.internal/keep": "true"}))
    await eventually(sees_the_pod)
    proxy.silence_watches(path="/secrets$")
    await cluster.create(manifests.manifest("v1", "Secret", "late"))
    assert not proxy.seen(method="GET", path="/secrets/late$")
    slot.release()

    assert await outcomes(api, await ended(api, waiting)) == {"child": "kept"}
    assert await outcomes(api, await ended(api, owning)) == {"owner": "kept"}
    assert await cluster.exists(child)
    assert await cluster.exists(owner)


async def test_a_reaper_leaves_alone_what_a_running_cleanup_has_taken(cluster, proxy, serve):
    for name in "abc":
        await cluster.finished_pod(name, ago=7200)
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h", "maxDeletions": 2}
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule))
    previewed = await preview(api, rule)
    held = proxy.hold(method="DELETE", path="/pods/[bc]$")

    applying = await api.post(f"/v1/cleanups/{previewed['id']}/apply")

    # With one pod gone, the other two are within the reaper's limit.
    reaper = await reaper_where(api, lambda r: not r["halted"] and r["counts"] == {"pending": 2})
    assert applying.json()["id"] in reaper["candidates"][0]["message"]
    held.release()
    assert (await ended(api, applying))["counts"] == {"deleted": 3}
    assert len(proxy.seen(method="DELETE", path="/pods/")) == 3


async def test_a_cancel_and_a_pause_release_only_their_own_idle_leases(cluster, proxy, serve):
    elsewhere = await cluster.add_namespace()
    reapers = reaper_config(idle_rule(cluster, namespaces=[elsewhere]))
    api = await serve(kubeconfig=proxy.kubeconfig, config=reapers)
    deletes = proxy.hold(method="DELETE", path="/configmaps/")
    await register(api, "cleaned", await cluster.create(manifests.config_map("a")))
    await register(api, "reaped", await cluster.create(manifests.config_map("b", namespace=elsewhere)))
    await states_become(api, {"cleaned": "idle", "reaped": "reaping"})
    both = idle_rule(cluster, namespaces=[cluster.namespace, elsewhere])
    cleanup = await api.post("/v1/cleanups", json={"rule": both, "dryRun": False})
    await asyncio.gather(deletes.reached(3), states_become(api, {"cleaned": "reaping", "reaped": "reaping"}))

    await api.post(f"{cleanup.headers['location']}/cancel")

    assert (await ended(api, cleanup))["state"] == "cancelled"
    await states_become(api, {"cleaned": "idle", "reaped": "reaping"})
    await api.post("/v1/reapers/reaper/pause")
    await states_become(api, {"cleaned": "idle", "reaped": "idle"})
    assert await touch(api, "cleaned", "reaped") == []


async def test_a_forbidden_list_excuses_only_its_own_namespace_from_the_comparison(cluster, proxy, serve):
    rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": ["a-closed-one", cluster.namespace]}
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule, armed=False))
    await reaper_where(api, lambda view: view["lastSuccessAt"])
    proxy.answer(403, method="GET", path="/a-closed-one/configmaps$", times=None)
    assert proxy.silence_watches(path="/configmaps$")
    await cluster.create(manifests.config_map("late", annotations={"caretaker.internal/ttl": "0s"}))

    assert await outcomes(api, await clean(api, rule)) == {"late": "deleted"}
    assert proxy.seen(method="GET", path="/a-closed-one/configmaps$")


@pytest.mark.parametrize("suffix", ["", "*"], ids=["named", "glob"])
async def test_a_cleanup_sees_what_a_silent_watch_has_not_shown(cluster, proxy, serve, suffix):
    rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": [cluster.namespace + suffix]}
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule, armed=False))
    await reaper_where(api, lambda view: view["lastSuccessAt"])
    assert proxy.silence_watches(path="/configmaps$")
    late = await cluster.create(manifests.config_map("late", annotations={"caretaker.internal/ttl": "0s"}))

    cleanup = await clean(api, rule)

    assert await outcomes(api, cleanup) == {"late": "deleted"}
    await cluster.wait_gone(late)
