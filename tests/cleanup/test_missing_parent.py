from app.sandbox import manifests
from tests.support.cleanups import clean, items, names, outcomes, preview, reaper_config, reaper_where


def rule(cluster, kind="secrets", *, parent=None, **options):
    return {
        "type": "missingParent",
        "namespaces": [cluster.namespace],
        "kinds": ["configmaps"],
        "parent": {"kind": kind, "nameLabel": "parent", **(parent or {})},
        "minAge": 0,
        **options,
    }


def child(cluster, name, **labels):
    return cluster.create(manifests.config_map(name, labels=labels))


def secret(cluster, name, **metadata):
    return cluster.create(manifests.manifest("v1", "Secret", name, **metadata))


async def test_only_children_of_a_gone_or_terminating_parent_go(cluster, api):
    other = await cluster.add_namespace()
    await secret(cluster, "here")
    await secret(cluster, "there", namespace=other)
    await cluster.delete(await secret(cluster, "leaving", finalizers=["example.com/hold"]))
    for name in ("here", "leaving", "gone"):
        await child(cluster, name, parent=name, place=cluster.namespace)
    await child(cluster, "there", parent="there", place=other)
    await child(cluster, "placeless", parent="here")
    await child(cluster, "empty", parent="", place=other)
    await child(cluster, "unlabelled")

    by_default = rule(cluster)
    del by_default["minAge"]
    assert await outcomes(api, await preview(api, by_default)) == {
        **dict.fromkeys(["leaving", "gone", "there"], "pending"),
        "empty": "kept",
    }
    cluster_scoped = rule(cluster, "Namespace", parent={"nameLabel": "place"})
    await child(cluster, "homeless", place=f"{cluster.id}-never")
    assert await outcomes(api, await preview(api, cluster_scoped)) == {"homeless": "wouldDelete"}
    found = await items(api, await clean(api, rule(cluster, parent={"namespaceLabel": "place"})))

    assert {name: (item["outcome"], item["reason"]) for name, item in found.items()} == {
        **dict.fromkeys(["leaving", "gone"], ("deleted", "ParentMissing")),
        **dict.fromkeys(["empty", "placeless"], ("kept", "Unknown")),
    }
    assert await names(cluster, "ConfigMap") >= {"here", "there", "placeless", "empty", "unlabelled"}
    assert not await names(cluster, "ConfigMap") & {"leaving", "gone"}


async def test_missing_crd_deletes_nothing_says_why_and_resumes_once_installed(cluster, proxy, serve):
    group = f"{cluster.id}.example.com"
    orphan = await child(cluster, "orphan", parent="gone")
    config = reaper_config(rule(cluster, f"widgets.{group}"), every=0.5)
    api = await serve(kubeconfig=proxy.kubeconfig, config=config)

    await reaper_where(api, lambda reaper: f"no kind 'widgets.{group}'" in (reaper["haltReason"] or ""))
    refused = await api.post(
        "/v1/cleanups", json={"rule": rule(cluster, f"widgets.{group}"), "dryRun": False}
    )
    assert refused.is_client_error and f"widgets.{group}" in refused.text
    assert await cluster.exists(orphan) and not proxy.seen(method="DELETE")
    crd = await cluster.run(manifests.crd(group, "Widget"))
    await cluster.wait_gone(orphan)

    await cluster.delete(crd)
    await cluster.wait_gone(crd)
    orphan = await child(cluster, "later", parent="gone")
    await reaper_where(api, lambda reaper: "CRD installed" in (reaper["haltReason"] or ""))
    assert await cluster.exists(orphan)
    await cluster.run(manifests.crd(group, "Widget"))
    await cluster.wait_gone(orphan)


async def test_forbidden_list_of_parents_deletes_nothing_until_it_is_allowed(cluster, proxy, serve):
    orphan = await child(cluster, "orphan", parent="gone")
    parent, cared_for = await secret(cluster, "here"), await child(cluster, "cared-for", parent="here")
    forbidden = proxy.answer(403, method="GET", path="/secrets$")
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster), every="1h"))

    reaper = await reaper_where(api, lambda reaper: "403" in (reaper["haltReason"] or ""))
    assert "secrets" in reaper["haltReason"] and not proxy.seen(method="DELETE")

    forbidden.remove()
    await cluster.wait_gone(orphan)
    assert await cluster.exists(cared_for)
    await cluster.delete(parent)
    await cluster.wait_gone(cared_for)


async def test_one_refused_live_read_spares_its_object_and_stops_no_other(cluster, proxy, serve):
    hidden, plain = await child(cluster, "a", parent="hidden"), await child(cluster, "b", parent="gone")
    forbidden = proxy.answer(403, method="GET", path="/secrets/hidden$")
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster), every="1h"))

    await cluster.wait_gone(plain)
    reaper = await reaper_where(api, lambda reaper: reaper["counts"] == {"failed": 1})
    assert "403" in reaper["candidates"][0]["message"] and not reaper["halted"]
    assert await cluster.exists(hidden)

    forbidden.remove()
    await cluster.wait_gone(hidden)
