"""Neither a deletion's undo nor a restore depends on one process."""

from app.sandbox import manifests
from tests.support import restores
from tests.support.cleanups import ended, names, submit
from tests.support.restores import expiring, items, outcomes


async def test_leaders_are_lost_in_the_cleanup_and_in_its_restore(spawn, serve, cluster, proxy, eventually):
    everything = {f"map-{number:02}" for number in range(40)}
    await cluster.create_all(expiring(manifests.config_map(name, {"name": name})) for name in everything)
    settings = {"kubeconfig": proxy.kubeconfig, "lease_duration": 4}
    first = await spawn(**settings)
    # Some deletes never arrive, and some arrive but are never answered.
    unsent = proxy.silence(method="DELETE", path="/configmaps/map-3")
    unanswered = proxy.drop(after_forwarding=True, method="DELETE", path="/configmaps/map-1")
    rule = restores.ttl(cluster.namespace, "configmaps")
    accepted = await submit(first, "/v1/cleanups", json={"rule": rule, "dryRun": False})
    await unsent.reached()
    await unanswered.reached()
    await first.kill()
    proxy.heal()

    second = await serve(**settings)
    cleanup = await ended(second, accepted)
    assert await names(cluster, "ConfigMap") == set()
    taken = await cluster.create(manifests.config_map("map-15", {"name": "another"}))
    # The leader never learns that it has created these.
    proxy.drop(after_forwarding=True, method="POST", path="/configmaps", where=lambda r: b"map-1" in r.body)
    accepted = await submit(second, "/v1/restores", json={"operation": cleanup["id"], "dryRun": False})
    await eventually(lambda: cluster.exists(manifests.config_map("map-10")))
    await second.stop()
    proxy.heal()
    assert (await cluster.list("caretaker.internal/v1/Restore", second.namespace))[0]["status"][
        "state"
    ] == "running"

    third = await serve(**settings)
    result = await ended(third, accepted)
    expected = {f"ConfigMap/{name}": "exists" if name == "map-15" else "restored" for name in everything}
    assert (result["state"], outcomes(await items(third, result))) == ("succeeded", expected)
    assert await cluster.refresh(taken) == taken
    assert {each["data"]["name"] for each in await cluster.list("ConfigMap")} == everything ^ {
        "map-15",
        "another",
    }
