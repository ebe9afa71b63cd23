"""A volume outlasts its claim for as long as the undo does, and no longer."""

from app.sandbox import manifests
from tests.support import restores
from tests.support.cleanups import clean
from tests.support.restores import add_volume, bound, claim, expiring, items, outcomes, restore, volume_is


async def test_each_volume_gets_its_policy_back_at_the_right_time(serve, cluster, proxy, clock):
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    owner = await cluster.create(expiring(manifests.config_map("owner")))
    slow = await cluster.create(expiring(manifests.config_map("slow", finalizers=["example.com/slow"])))
    owners = {"owned": owner, "doomed": slow}
    volumes = {
        name: await add_volume(cluster, name, policy="Retain" if name == "precious" else "Delete")
        for name in ("owned", "doomed", "precious", "refused", "replaced", "redeclared", "lost", "freed")
    }
    for name in volumes:
        new = claim(cluster, name, owner=owners.get(name))
        await cluster.create(new if name in owners else expiring(new))
    claims = {name: await bound(cluster, name) for name in volumes}
    proxy.answer(403, method="DELETE", path="persistentvolumeclaims/refused")

    cleanup = await clean(api, restores.ttl(cluster.namespace, "configmaps", "pvc"))
    assert cleanup["counts"] == {"deleted": 6, "stuck": 1, "failed": 1}
    await volume_is(cluster, volumes["precious"], "Released", "Retain")
    for name in ("owned", "replaced", "redeclared", "lost", "freed"):
        await volume_is(cluster, volumes[name], "Released", "Retain", marked=True)
    for name in ("doomed", "refused"):
        await volume_is(cluster, volumes[name], "Bound", "Retain", marked=True)

    # One deletion did not happen. The other still may, when its owner's finalizer lets go.
    clock.skip(301)
    await volume_is(cluster, volumes["refused"], "Bound", "Delete")
    await cluster.patch(slow, {"metadata": {"finalizers": None}})
    await volume_is(cluster, volumes["doomed"], "Released", "Retain", marked=True)

    # An operator makes one claim anew, and a GitOps tool another that names its volume.
    await cluster.create(claim(cluster, "replaced"))
    redeclared = claim(cluster, "redeclared")
    redeclared["spec"]["volumeName"] = volumes["redeclared"]["metadata"]["name"]
    await cluster.create(redeclared)
    await cluster.patch(volumes["freed"], {"spec": {"claimRef": {"uid": None}}})  # as people do by hand
    await cluster.delete(volumes["lost"])
    await cluster.wait_gone(volumes["lost"])
    result = await restore(api, operation=cleanup["id"])
    listed = {name.partition("/")[2]: item for name, item in (await items(api, result)).items()}
    assert outcomes(listed) == dict.fromkeys(
        ("owner", "slow", "owned", "doomed", "precious", "lost", "freed"), "restored"
    ) | dict.fromkeys(("replaced", "redeclared"), "exists")
    assert "without its data" in listed["lost"]["message"]
    assert "volumeName" not in (await cluster.refresh(claims["lost"]))["spec"]
    assert volumes["replaced"]["metadata"]["name"] in listed["replaced"]["message"]
    assert len(result["warnings"]) == 2
    for name in ("owned", "doomed", "precious", "redeclared", "freed"):
        volume = await volume_is(
            cluster, volumes[name], "Bound", "Retain" if name == "precious" else "Delete"
        )
        assert volume["spec"]["claimRef"]["uid"] == (await cluster.refresh(claims[name]))["metadata"]["uid"]
    (reference,) = (await bound(cluster, "owned"))["metadata"]["ownerReferences"]
    assert reference["uid"] == listed["owner"]["restoredUid"]

    await volume_is(cluster, volumes["replaced"], "Released", "Retain", marked=True)
    clock.skip(2 * 86400)
    await volume_is(cluster, volumes["replaced"], "Released", "Delete")
    late = await items(api, await restore(api, operation=cleanup["id"], dry_run=True))
    assert set(outcomes(late).values()) == {"failed"}


async def test_a_claim_stays_while_its_volume_cannot_be_kept(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    await add_volume(cluster, "data")
    await cluster.create(expiring(claim(cluster, "data")))
    data = await bound(cluster, "data")
    proxy.answer(403, method="PATCH", path="/persistentvolumes/")  # as an admission policy would

    assert (await clean(api, restores.ttl(cluster.namespace, "pvc")))["counts"] == {"failed": 1}
    assert "deletionTimestamp" not in (await cluster.refresh(data))["metadata"]
