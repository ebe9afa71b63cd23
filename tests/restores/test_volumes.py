"""A volume outlasts its claim for as long as the undo does, and no longer."""

import json

from app.sandbox import manifests
from tests.support import restores
from tests.support.cleanups import clean, submit
from tests.support.restores import (
    RETAINED,
    add_volume,
    bound,
    claim,
    expiring,
    items,
    outcomes,
    restore,
    volume_is,
)
from tests.support.waiting import eventually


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


async def test_a_volume_is_kept_while_a_namespace_may_still_take_its_claim_through_a_crd(
    serve, cluster, clock
):
    slow = await cluster.create(expiring(manifests.namespace(cluster.unique("slow"))))
    slow = await cluster.patch(slow, {"metadata": {"finalizers": ["example.com/slow"]}})
    group, volumes = f"{cluster.id}.example.com", {}
    for kind, owners in (("Doomed", [manifests.owner_reference(slow)]), ("Spared", [])):
        definition, name = manifests.crd(group, kind), kind.lower()
        definition["metadata"]["ownerReferences"] = owners
        await cluster.run(definition)
        owner = await cluster.create(manifests.manifest(f"{group}/v1", kind, "db"))
        volumes[name] = await add_volume(cluster, name)
        await cluster.create(claim(cluster, name, owner=owner))
        await bound(cluster, name)
    api = await serve(clock=clock)
    rule = restores.ttl(slow["metadata"]["name"], "namespaces")
    await submit(api, "/v1/cleanups", json={"rule": rule, "dryRun": False})

    async def is_terminating():
        return "deletionTimestamp" in (await cluster.refresh(slow))["metadata"]

    await eventually(is_terminating)
    doomed = await volume_is(cluster, volumes["doomed"], "Bound", "Retain", marked=True)

    # The other gets such a mark too, and later, so its return shows that both have been looked at.
    spared = await bound(cluster, "spared")
    mark = json.loads(doomed["metadata"]["annotations"][RETAINED]) | {"claim": spared["metadata"]["uid"]}
    clock.skip(301)
    await cluster.patch(
        volumes["spared"],
        {
            "metadata": {"labels": {RETAINED: "true"}, "annotations": {RETAINED: json.dumps(mark)}},
            "spec": {"persistentVolumeReclaimPolicy": "Retain"},
        },
    )
    await volume_is(cluster, volumes["spared"], "Bound", "Delete")
    assert (await cluster.refresh(doomed))["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    await cluster.patch(slow, {"metadata": {"finalizers": None}})


async def test_a_claim_stays_while_its_volume_cannot_be_kept(serve, cluster, proxy):
    api = await serve(kubeconfig=proxy.kubeconfig)
    await add_volume(cluster, "data")
    await cluster.create(expiring(claim(cluster, "data")))
    data = await bound(cluster, "data")
    proxy.answer(403, method="PATCH", path="/persistentvolumes/")  # as an admission policy would

    assert (await clean(api, restores.ttl(cluster.namespace, "pvc")))["counts"] == {"failed": 1}
    assert "deletionTimestamp" not in (await cluster.refresh(data))["metadata"]
