"""A restore does not depend on one process."""

from app.sandbox import manifests
from tests.support import restores
from tests.support.cleanups import ended, names, submit
from tests.support.restores import expiring, items, outcomes


async def test_the_next_leader_finishes_a_restore_whose_answers_were_lost(serve, cluster, proxy, eventually):
    everything = {f"map-{number:02}" for number in range(40)}
    await cluster.create_all(expiring(manifests.config_map(name, {"name": name})) for name in everything)
    settings = {"kubeconfig": proxy.kubeconfig, "lease_duration": 4}
    first = await serve(**settings)
    cleanup = await restores.delete_expired(first, cluster.namespace, "configmaps")
    assert await names(cluster, "ConfigMap") == set()
    taken = await cluster.create(manifests.config_map("map-15", {"name": "another"}))
    # The leader never learns that it has created these.
    proxy.drop(after_forwarding=True, method="POST", path="/configmaps", where=lambda r: b"map-1" in r.body)
    accepted = await submit(first, "/v1/restores", json={"operation": cleanup["id"], "dryRun": False})
    await eventually(lambda: cluster.exists(manifests.config_map("map-10")))
    await first.stop()
    proxy.heal()
    assert (await cluster.list("caretaker.internal/v1/Restore", first.namespace))[0]["status"][
        "state"
    ] == "running"

    second = await serve(**settings)
    result = await ended(second, accepted)
    expected = {f"ConfigMap/{name}": "exists" if name == "map-15" else "restored" for name in everything}
    assert (result["state"], outcomes(await items(second, result))) == ("succeeded", expected)
    assert await cluster.refresh(taken) == taken
    assert {each["data"]["name"] for each in await cluster.list("ConfigMap")} == everything ^ {
        "map-15",
        "another",
    }


async def test_an_object_that_is_back_and_fills_its_quota_is_not_taken_for_refused(serve, cluster, proxy):
    await cluster.create(restores.expiring(restores.secret("password")))
    api = await serve(kubeconfig=proxy.kubeconfig)
    cleanup = await restores.delete_expired(api, cluster.namespace, "secrets")
    hard = {"secrets": "1"}
    quota = await cluster.create(manifests.manifest("v1", "ResourceQuota", "few", spec={"hard": hard}))
    await cluster.patch_status(quota, {"hard": hard, "used": {"secrets": "0"}})
    creation = {"method": "POST", "path": f"/namespaces/{cluster.namespace}/secrets$"}
    proxy.drop(after_forwarding=True, times=1, **creation)

    restored = await restores.restore(api, operation=cleanup["id"])

    assert proxy.seen(**creation)[-1].status == 403
    assert restores.outcomes(await restores.items(api, restored)) == {"Secret/password": "restored"}
