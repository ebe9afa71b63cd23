"""A restore in a cluster whose garbage collector does not come."""

from functools import partial

import pytest

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.support.cleanups import ended, submit
from tests.support.restores import delete_expired, expiring, items, outcomes


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        yield sandbox


@pytest.mark.parametrize("is_interrupted", [False, True])
async def test_an_owned_object_that_was_never_deleted_gets_its_restored_owner(
    serve, cluster, proxy, clock, eventually, is_interrupted
):
    owner = await cluster.create(expiring(manifests.config_map("owner")))
    owned = await cluster.create(manifests.config_map("owned", owner=owner))
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    cleanup = await delete_expired(api, cluster.namespace, "configmaps")
    namesake = manifests.config_map("owner")
    namesake["metadata"]["finalizers"] = ["example.com/hold"]
    namesake = await cluster.create(namesake)
    await cluster.request("DELETE", await cluster.path_of(namesake))
    accepted = await submit(api, "/v1/restores", json={"operation": cleanup["id"], "dryRun": False})

    async def waits_for(name):
        why = (await api.get(accepted.headers["location"])).json()["waitingFor"]
        return f"{name} is still being deleted" in (why or "")

    await eventually(partial(waits_for, "owner"))
    clock.skip(21)  # the wait for the owner is no part of the time that the collector gets
    await cluster.patch(namesake, {"metadata": {"finalizers": None}})
    await eventually(partial(waits_for, "owned"))
    assert await cluster.refresh(owned) == owned
    creations = {"method": "POST", "path": f"/namespaces/{cluster.namespace}/configmaps$"}
    earlier = []

    def time_is_up(_):
        earlier[:] = proxy.seen(**creations)
        clock.skip(21)
        return True

    if is_interrupted:
        proxy.drop(**creations, where=time_is_up, times=1)
    else:
        time_is_up(None)

    restore = await ended(api, accepted)
    assert len(proxy.seen(**creations)) - len(earlier) <= 1, "the wait began again"
    assert outcomes(await items(api, restore)) == {"ConfigMap/owner": "restored", "ConfigMap/owned": "exists"}
    new_owner, adopted = [(await cluster.refresh(each))["metadata"] for each in (owner, owned)]
    assert adopted["uid"] == owned["metadata"]["uid"]
    assert [each["uid"] for each in adopted["ownerReferences"]] == [new_owner["uid"]]
