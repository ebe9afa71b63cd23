"""What is protected protects its owners and its Namespace, whatever the kinds in between."""

import socket

from app.cleanup.limits import Sightings, TimeShare
from app.cleanup.pipeline import Pipeline
from app.cleanup.protection import KEEP
from app.cleanup.rules.missing_parent import MissingParent
from app.sandbox import manifests
from tests.support.cleanups import apply, clean, items, outcomes, preview, reaper_config, reaper_where
from tests.support.idle import idle_rule, register

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
KEPT = {KEEP: "true"}


def ttl(kind, *namespaces):
    return {"type": "ttl", "kinds": [kind], "namespaces": list(namespaces)}


def account(name, **metadata):
    """Of a kind that the service does not watch."""
    return manifests.manifest("v1", "ServiceAccount", name, **metadata)


def claim(name, **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    return manifests.manifest("v1", "PersistentVolumeClaim", name, spec=spec, **metadata)


async def test_lists_are_tried_unless_the_review_of_own_rights_rules_them_out(cluster, proxy, serve):
    owner = await cluster.create(manifests.config_map("owner", annotations=EXPIRED))
    await cluster.create(account("precious", owner=owner, annotations=KEPT))
    api = await serve(kubeconfig=proxy.kubeconfig)
    lists = {"verbs": ["list"], "apiGroups": [""], "resources": ["serviceaccounts"]}
    complete = {"incomplete": False, "resourceRules": []}
    for code, status, tried in (
        (201, complete | {"resourceRules": [lists]}, True),
        (201, complete | {"resourceRules": [lists | {"resourceNames": ["other"]}]}, False),
        (201, complete | {"resourceRules": [lists | {"apiGroups": ["apps"]}]}, False),
        (201, complete | {"incomplete": True}, True),
        (201, complete | {"evaluationError": "a role is missing"}, True),
        (403, complete, True),
    ):
        review = proxy.answer(code, {"status": status}, path="/selfsubjectrulesreviews$")
        before = len(proxy.seen(path="/serviceaccounts$"))
        previewed = await preview(api, ttl("cm", cluster.namespace))
        review.remove()
        assert (len(proxy.seen(path="/serviceaccounts$")) > before) == tried, status
        assert await outcomes(api, previewed) == {"owner": "kept" if tried else "wouldDelete"}, status
        assert ("serviceaccounts" in str(previewed["warnings"])) != tried, status


async def test_a_namespace_stays_for_what_its_crd_would_take_along_elsewhere(cluster, proxy, serve):
    group = f"{cluster.id}.example.com"

    async def define(kind, owner, *, namespaced=True, **metadata):
        crd = manifests.crd(group, kind, namespaced=namespaced)
        crd["metadata"]["ownerReferences"] = [manifests.owner_reference(owner)]
        await cluster.run(crd)
        return await cluster.create(manifests.manifest(f"{group}/v1", kind, "one", **metadata))

    names = [await cluster.add_namespace(annotations=EXPIRED) for _ in range(5)]
    marked, owning, nested, plain, bare = names
    owners = {name: await cluster.get("Namespace", name) for name in names}
    guarded = [
        await define("Marked", owners[marked], annotations=KEPT),
        await cluster.create(
            account("precious", owner=await define("Owning", owners[owning]), annotations=KEPT)
        ),
        # Kubernetes' own Events are never listed, but these only share their plural.
        await define("Event", await define("Outer", owners[nested], namespaced=False), annotations=KEPT),
    ]
    await cluster.create(claim("data", owner=await define("Plain", owners[plain])))
    api = await serve(kubeconfig=proxy.kubeconfig)

    previewed = await preview(api, ttl("ns", plain))
    assert previewed["counts"] == {"wouldDelete": 1}
    assert "1 PersistentVolumeClaim would go" in str(previewed["warnings"])

    listed = await items(api, await clean(api, ttl("ns", marked, owning, nested)))
    for name, cause in ((marked, "Marked one"), (owning, "ServiceAccount precious"), (nested, "Event one")):
        assert listed[name]["outcome"] == "kept"
        assert f"{cause} would go with it" in listed[name]["message"]

    # The kind can still be listed in the due namespaces, but its objects are not there.
    proxy.answer(500, method="GET", path="/v1/markeds$", times=None)
    listed = await items(api, await clean(api, ttl("ns", marked, bare)))
    assert (listed[marked]["outcome"], listed[marked]["reason"]) == ("kept", "Unknown")
    assert f"markeds.{group} might go too" in listed[marked]["message"]
    assert listed[bare]["outcome"] == "deleted"
    assert all([await cluster.exists(each) for each in guarded])


async def test_a_namespace_stays_for_what_it_holds_and_its_claims_are_counted(cluster, proxy, serve):
    kept, helm, late, doomed, excluded = [await cluster.add_namespace(annotations=EXPIRED) for _ in range(5)]
    await cluster.create(claim("data", namespace=kept, annotations=KEPT))
    await cluster.create(account("chart", namespace=helm, annotations={"helm.sh/resource-policy": "keep"}))
    for name in "ab":
        await cluster.create(claim(name, namespace=doomed))
    proxy.answer(403, method="GET", path="/limitranges$")
    api = await serve(kubeconfig=proxy.kubeconfig)

    previewed = await preview(api, ttl("ns", f"{cluster.id}-*", f"!{excluded}"))

    assert await outcomes(api, previewed) == {
        kept: "kept",
        helm: "kept",
        late: "wouldDelete",
        doomed: "wouldDelete",
    }
    assert "PersistentVolumeClaim data" in (await items(api, previewed))[kept]["message"]
    claims, forbidden = previewed["warnings"]
    assert claims.startswith("2 PersistentVolumeClaims") and forbidden.endswith(": limitranges")

    previewed = await preview(api, ttl("ns", late))
    proxy.silence_watches(path="/persistentvolumeclaims$")
    await cluster.create(claim("unheard-of", namespace=late, annotations=KEPT))
    assert await outcomes(api, await apply(api, previewed)) == {late: "kept"}
    assert not proxy.seen(method="DELETE", path="^/api/v1/namespaces/[^/]+$")


async def test_every_rule_spares_an_owner_at_any_depth(cluster, api):
    labels = {"parent": "gone"}
    kept = await cluster.finished_pod("kept", ago=7200, annotations=EXPIRED, labels=labels)
    free = await cluster.finished_pod("free", ago=7200, annotations=EXPIRED, labels=labels)
    between = await cluster.create(account("between", owner=kept))
    between = await cluster.create(manifests.config_map("further", owner=between))
    await cluster.create(manifests.manifest("v1", "Secret", "key", owner=between, annotations=KEPT))
    await cluster.create(account("lapsed", owner=free, annotations={KEEP: "2020-01-01"}))
    parent = {"kind": "cm", "nameLabel": "parent"}

    for rule in (
        {"type": "ttl", "kinds": ["pods"]},
        {"type": "finishedPods", "olderThan": "1h"},
        {"type": "missingParent", "kinds": ["pods"], "parent": parent, "minAge": 0},
    ):
        rule["namespaces"] = [cluster.namespace]
        assert await outcomes(api, await preview(api, rule)) == {"kept": "kept", "free": "wouldDelete"}

    # An owned object that protects nothing is not held in memory, since a cluster may have one for each pod.
    await cluster.create(manifests.manifest("v1", "LimitRange", "leaf", owner=free, spec={"limits": []}))
    dependencies = api.service.services.cleanups._dependencies
    async with Pipeline(MissingParent.model_validate(rule), dependencies, Sightings()).opened() as pipeline:
        await pipeline.survey()
        held = {record.name for store in pipeline.target.graph.others for record in store}
    assert "between" in held and "leaf" not in held

    found = await items(api, await clean(api, rule))
    assert found["kept"]["reason"] == "Protected" and "Secret key" in found["kept"]["message"]
    assert await cluster.exists(kept) and not await cluster.exists(free)


async def test_a_list_that_fails_halts_the_reaper_until_it_works(cluster, proxy, serve):
    expired = await cluster.create(manifests.config_map("expired", annotations=EXPIRED))
    fault = proxy.answer(500, method="GET", path="/serviceaccounts$")
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(ttl("cm", cluster.namespace)))

    await reaper_where(api, lambda reaper: "serviceaccounts" in (reaper["haltReason"] or ""))

    assert await cluster.exists(expired)
    fault.remove()
    await cluster.wait_gone(expired)


async def test_a_broken_conversion_webhook_keeps_only_the_namespaces_that_need_it(cluster, api, eventually):
    group = f"{cluster.id}.example.com"
    crd = await cluster.run(manifests.crd(group, "Widget"))
    spaces = [await cluster.add_namespace() for _ in range(4)]  # enough for a list of the whole cluster
    for space in spaces:
        await cluster.create(manifests.config_map(space, namespace=space, annotations=EXPIRED))
    await cluster.create(manifests.manifest(f"{group}/v1", "Widget", "odd", namespace=spaces[0]))
    [old] = crd["spec"]["versions"]
    rule = ttl("cm", *spaces)

    async def doubted():
        previewed = await preview(api, rule)
        return previewed["warnings"] and previewed

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": url}}
        versions = [old, old | {"name": "v2", "storage": False}]
        conversion = {"strategy": "Webhook", "webhook": webhook}
        await cluster.patch(crd, {"spec": {"versions": versions, "conversion": conversion}})
        warning = (await eventually(doubted))["warnings"][0]
        found = await items(api, await clean(api, rule))

    assert warning.startswith(f"Nothing is deleted in {spaces[0]}, because protected widgets.{group}")
    assert [found[space]["outcome"] for space in spaces] == ["kept", "deleted", "deleted", "deleted"]
    assert found[spaces[0]]["reason"] == "Unknown" and "conversion webhook" in found[spaces[0]]["message"]


async def test_an_unavailable_api_is_named_and_stops_nothing(cluster, proxy, serve, eventually):
    group = f"{cluster.id}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": cluster.namespace, "name": "missing"}
    await cluster.create(
        manifests.manifest("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec)
    )
    spaces = [await cluster.add_namespace() for _ in range(4)]
    for space in spaces:
        await cluster.create(manifests.config_map(space, namespace=space, annotations=EXPIRED))
    api = await serve(kubeconfig=proxy.kubeconfig)

    async def warnings():
        return (await preview(api, ttl("cm", *spaces)))["warnings"]

    [warning] = await eventually(warnings)
    assert warning.startswith("These APIs are unavailable") and warning.endswith(f"{group}/v1")
    assert (await clean(api, ttl("cm", *spaces)))["counts"] == {"deleted": 4}
    assert not proxy.seen(path="/clusterroles$")  # an object in a namespace cannot own one


async def test_an_old_copy_of_keep_does_not_keep_a_namespace(cluster, api, eventually):
    space = await cluster.add_namespace(annotations=EXPIRED)
    web = manifests.deployment("web", 0, namespace=space)
    web["metadata"]["annotations"] = KEPT
    web = await cluster.run(web)
    await cluster.patch(web, {"metadata": {"annotations": {KEEP: None}}})
    [replica_set] = await cluster.list("apps/v1/ReplicaSet", space)
    assert KEEP in replica_set["metadata"]["annotations"]

    async def is_due():
        return (await preview(api, ttl("ns", space)))["counts"] == {"wouldDelete": 1}

    async def is_going():
        return "deletionTimestamp" in (await cluster.refresh(manifests.namespace(space)))["metadata"]

    await eventually(is_due)
    await api.post("/v1/cleanups", json={"rule": ttl("ns", space), "dryRun": False})
    await eventually(is_going)


def test_lists_that_follow_each_other_take_a_tenth_of_the_time_and_rare_ones_cost_no_rest():
    share, now, rests = TimeShare(), 0.0, []
    for _ in range(100):
        share.spend(now, now + 2)
        rests.append(share.rest(now + 2))
        now += 2 + rests[-1]
    assert rests[:3] == [0, 0, 0] and rests[-1] == 18
    share.spend(now + 60, now + 62)
    assert share.rest(now + 62) == 0


async def test_an_idle_owner_stays_while_an_exempt_object_cannot_be_listed(cluster, proxy, serve):
    owner = await cluster.create(manifests.deployment("idle", 0))
    exempt = await cluster.create(manifests.config_map("exempt", owner=owner))
    proxy.answer(403, method="GET", path="/configmaps$")
    config = reaper_config(idle_rule(cluster)) | {"apps": {"enabled": False}}
    api = await serve(kubeconfig=proxy.kubeconfig, config=config)
    await register(api, "exempt", exempt, exempt=True)
    await register(api, "idle", owner)

    reaper = await reaper_where(api, lambda reaper: reaper["counts"] == {"kept": 1})

    assert reaper["candidates"][0]["reason"] == "Unknown" and "exempt" in reaper["candidates"][0]["message"]
    assert await cluster.exists(owner)


async def test_a_controller_revisions_copy_of_a_marker_is_not_its_own(cluster, api, eventually):
    stateful = manifests.statefulset("db", 0)
    stateful["metadata"]["annotations"] = EXPIRED
    await cluster.create(stateful)
    [revision] = await eventually(lambda: cluster.list("apps/v1/ControllerRevision"))
    assert EXPIRED.items() <= revision["metadata"]["annotations"].items()

    assert not await items(api, await preview(api, ttl("controllerrevisions", cluster.namespace)))


async def test_what_is_listed_as_staying_says_that_its_owner_can_take_it_along(cluster, serve):
    later, garbled = {"caretaker.internal/ttl": "7d"}, {"caretaker.internal/ttl": "6M"}
    parent = await cluster.create(manifests.config_map("parent", annotations=EXPIRED))
    held = await cluster.create(manifests.config_map("held", annotations=EXPIRED | KEPT))
    for name, owner, annotations in (
        ("later", parent, later),
        ("garbled", parent, garbled),
        ("due", parent, EXPIRED),
        ("safe", held, later),
    ):
        await cluster.create(manifests.config_map(name, owner=owner, annotations=annotations))
    api = await serve()

    previewed = await preview(api, ttl("cm", cluster.namespace))

    told = {
        name: item["outcome"]
        for name, item in (await items(api, previewed)).items()
        if item["message"].endswith(". Deleting the ConfigMap parent can take it along.")
    }
    assert told == {"later": "pending", "garbled": "kept"}
    (warning,) = [each for each in previewed["warnings"] if "owner or Namespace" in each]
    assert warning.startswith("2 objects listed as kept or pending") and KEEP in warning
