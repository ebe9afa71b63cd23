"""A restore while the owners of its objects are still going, or are being replaced."""

from app.sandbox import manifests
from tests.support.cleanups import ended, submit
from tests.support.restores import delete_expired, expiring, items, outcomes, restore, secret
from tests.support.waiting import eventually


async def test_what_is_two_owners_below_one_that_is_still_going_is_waited_for(serve, cluster):
    top = await cluster.create(expiring(manifests.config_map("top", finalizers=["example.com/hold"])))
    middle = await cluster.create(manifests.config_map("middle", owner=top))
    await cluster.create(secret("password", owner=middle))
    api = await serve()
    cleanup = await delete_expired(api, cluster.namespace, "configmaps")
    accepted = await submit(api, "/v1/restores", json={"operation": cleanup["id"], "dryRun": False})

    async def waits():
        return (await api.get(accepted.headers["location"])).json()["waitingFor"]

    await eventually(waits)
    await cluster.patch(top, {"metadata": {"finalizers": None}})

    restored = await items(api, await ended(api, accepted))
    assert outcomes(restored) == dict.fromkeys(
        ["ConfigMap/top", "ConfigMap/middle", "Secret/password"], "restored"
    )
    (owner,) = (await cluster.get("Secret", "password"))["metadata"]["ownerReferences"]
    assert owner["uid"] == (await cluster.refresh(middle))["metadata"]["uid"]


async def test_what_came_ahead_of_its_owner_is_not_given_to_one_that_was_replaced_since(
    serve, cluster, proxy
):
    # A workload comes in a later stage than a Secret, and what else it owns later still.
    owner = await cluster.create(expiring(manifests.deployment("owner", 0)))
    owned = [await cluster.create(each("owned", owner=owner)) for each in (secret, manifests.config_map)]
    api = await serve(kubeconfig=proxy.kubeconfig)
    cleanup = await delete_expired(api, cluster.namespace, "deployments")
    await cluster.wait_gone(*owned)

    async def replace_owner(_):
        await cluster.delete(await cluster.get("Deployment", "owner"))
        await cluster.create(manifests.deployment("owner", 0))

    replaced = proxy.before(replace_owner, method="POST", path=f"/{cluster.namespace}/configmaps$", times=1)
    await restore(api, operation=cleanup["id"])

    assert replaced.hits == 1
    (reference,) = (await cluster.get("Secret", "owned"))["metadata"]["ownerReferences"]
    assert reference["uid"] == (await cluster.get("Deployment", "owner"))["metadata"]["uid"]
