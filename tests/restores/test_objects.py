"""What comes back, beside whatever others have made in the meantime."""

import json

from app.sandbox import manifests
from tests.support import restores
from tests.support.cleanups import clean, ended, names, submit
from tests.support.problems import problem
from tests.support.restores import delete_expired, expiring, items, outcomes, restore, service

APPLY = "application/apply-patch+yaml"


async def apply_as_flux(cluster, obj):
    path = await cluster.path_of(obj)
    return await cluster.request("PATCH", path, obj, query={"fieldManager": "flux"}, content_type=APPLY)


def owner_uids(obj):
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", [])]


async def test_a_cleanup_is_undone_beside_a_tool_that_has_made_some_of_it_again(api, cluster, eventually):
    create = cluster.create
    parent, remade, outsider = [
        await create(manifests.config_map(name, {"from": "before"}, annotations=marks))
        for name, marks in (("parent", restores.EXPIRED), ("remade", restores.EXPIRED), ("outsider", None))
    ]

    def owned_by(owner, obj):
        obj["metadata"]["ownerReferences"] = [manifests.owner_reference(owner, controller=False)]
        return obj

    free, moved, ported = [
        await create(expiring(each))
        for each in (service("free"), service("moved"), service("ported", type="NodePort"))
    ]
    done = await create(expiring(manifests.job("done", workload_spec={"completions": 0, "parallelism": 0})))
    await eventually(lambda: has_condition(cluster, done))
    deleted = [
        parent,
        free,
        moved,
        ported,
        await create(owned_by(parent, manifests.config_map("child"))),
        await create(owned_by(parent, restores.secret("password"))),
        await create(owned_by(remade, manifests.config_map("adopted"))),
        await create(owned_by(outsider, expiring(manifests.config_map("orphan")))),
        await create(expiring(manifests.job("waiting", workload_spec={"suspend": True}))),
        await apply_as_flux(cluster, expiring(manifests.config_map("applied", {"a": "1", "b": "2"}))),
        await cluster.finished_pod("ran", annotations=restores.EXPIRED),
    ]
    cleanup = await delete_expired(api, cluster.namespace, "configmaps", "services", "jobs", "pods")
    await cluster.delete(outsider)
    await cluster.wait_gone(*deleted)
    remade = await create(manifests.config_map("remade", {"from": "git"}))
    await create(
        service(
            "squatter", type="NodePort", clusterIP=moved["spec"]["clusterIP"], ports=ported["spec"]["ports"]
        )
    )
    expected = {"ConfigMap/remade": "exists", "Job/done": "skipped", "Pod/ran": "skipped"}
    coming = {f"{obj['kind']}/{obj['metadata']['name']}" for obj in deleted} - expected.keys()

    preview = await ended(api, await submit(api, "/v1/restores", json={"operation": cleanup["id"]}))
    assert outcomes(await items(api, preview)) == expected | dict.fromkeys(coming, "wouldRestore")
    assert await names(cluster, "ConfigMap") == {"remade"}
    entries = (await api.get("/v1/history", params={"operation": cleanup["id"]})).json()["items"]
    assert {each["name"] for each in entries if not each["restorable"]} == {"done", "ran"}

    result = await restore(api, operation=cleanup["id"])
    listed = await items(api, result)
    assert outcomes(listed) == expected | dict.fromkeys(coming, "restored")
    assert (result["state"], result["progress"]) == ("succeeded", {"total": 13, "done": 13})
    assert await cluster.refresh(remade) == remade
    assert await names(cluster, "Job") == {"waiting"}
    assert await names(cluster, "Pod") == set()
    new_parent = listed["ConfigMap/parent"]["restoredUid"]
    assert owner_uids(await cluster.get("ConfigMap", "child")) == [new_parent]
    assert owner_uids(await cluster.get("Secret", "password")) == [new_parent]
    assert owner_uids(await cluster.get("ConfigMap", "adopted")) == [remade["metadata"]["uid"]]
    assert owner_uids(await cluster.get("ConfigMap", "orphan")) == []
    assert "without that reference" in listed["ConfigMap/orphan"]["message"]

    def addresses(obj):
        return obj["spec"]["clusterIP"], obj["spec"]["ports"][0].get("nodePort")

    assert addresses(await cluster.refresh(free)) == addresses(free)
    assert addresses(await cluster.refresh(moved))[0] != addresses(moved)[0]
    address, port = addresses(await cluster.refresh(ported))
    assert (address == addresses(ported)[0], port == addresses(ported)[1]) == (True, False)
    changed = await apply_as_flux(cluster, manifests.config_map("applied", {"a": "3"}))
    assert changed["data"] == {"a": "3"}

    # The rule still matches, and must not take it straight back.
    assert "deleted" not in (await clean(api, restores.ttl(cluster.namespace, "services")))["counts"]
    again = await restore(api, operation=cleanup["id"])
    assert again["counts"] == {"exists": 11, "skipped": 2}
    newest_first = (await api.get("/v1/restores")).json()["items"]
    assert [each["id"] for each in newest_first] == [again["id"], result["id"], preview["id"]]
    stream = await api.get(f"/v1/restores/{result['id']}/events")
    assert json.loads(stream.text.removeprefix("data: ")) == result
    for request in ({"operation": "cleanup-unknown"}, {"entries": ["0" * 16]}):
        assert "history has no" in problem(await api.post("/v1/restores", json=request), 404, "not-found")


async def test_a_namespace_comes_back_with_the_namespace_and_the_crd_that_it_owned(serve, cluster, proxy):
    top = await cluster.create(expiring(manifests.namespace(cluster.unique("top"))))
    here, group = top["metadata"]["name"], f"{cluster.id}.example.com"
    below = await cluster.add_namespace("below", owner=top)
    definition = manifests.crd(group, "Widget")
    definition["metadata"]["ownerReferences"] = [manifests.owner_reference(top)]
    definition = await cluster.run(definition)
    settings = {"imagePullSecrets": [{"name": "registry"}], "annotations": {"example.com/role": "web"}}
    contents = await cluster.create_all(
        [
            manifests.manifest(f"{group}/v1", "Widget", "elsewhere", spec={"size": 2}),
            manifests.manifest(f"{group}/v1", "Widget", "own", namespace=here, spec={"size": 3}),
            manifests.config_map("settings", {"a": "1"}, namespace=below),
            manifests.manifest("v1", "ServiceAccount", "default", namespace=here, **settings),
        ]
    )
    api = await serve(kubeconfig=proxy.kubeconfig)

    # It comes after the lists of what goes along, while the Namespace is being saved.
    stranger = manifests.manifest(f"{group}/v1", "Widget", "stranger", namespace=cluster.namespace)
    proxy.before(lambda _: cluster.create(stranger), method="GET", path=f"/{below}/widgets$", times=1)
    refused = await clean(api, restores.ttl(here, "namespaces"))
    (item,) = (await api.get(f"/v1/cleanups/{refused['id']}/items")).json()["items"]
    assert f"Widget {cluster.namespace}/stranger would go without a copy" in item["message"]
    await cluster.delete(stranger)
    cleanup = await delete_expired(api, here, "namespaces")
    await cluster.wait_gone(definition, manifests.namespace(below))

    assert (await restore(api, operation=cleanup["id"], dry_run=True))["counts"] == {"wouldRestore": 7}
    request = {"operation": cleanup["id"], "dryRun": True}
    confined = await ended(api, await submit(api, f"/v1/restores?namespace={here}", json=request))
    assert confined["counts"] == {"wouldRestore": 5}
    assert len([each for each in confined["warnings"] if "other namespaces" in each]) == 1
    # Kubernetes' own controller, which the sandbox does not run, always makes this account first.
    blank = manifests.manifest("v1", "ServiceAccount", "default", namespace=here)
    proxy.before(lambda _: cluster.create(blank), method="POST", path="/serviceaccounts$", times=1)
    assert (await restore(api, operation=cleanup["id"]))["counts"] == {"restored": 7}
    parts = ("spec", "data", "imagePullSecrets")
    for old in contents:
        new = await cluster.refresh(old)
        assert [new.get(part) for part in parts] == [old.get(part) for part in parts]
    assert new["metadata"]["annotations"] == settings["annotations"]
    new_top = [(await cluster.refresh(top))["metadata"]["uid"]]
    assert owner_uids(await cluster.refresh(definition)) == new_top
    assert owner_uids(await cluster.get("Namespace", below)) == new_top


async def has_condition(cluster, job):
    return (await cluster.refresh(job))["status"].get("conditions")


async def test_a_restore_waits_for_the_old_object_and_can_be_cancelled(serve, cluster, clock, eventually):
    api = await serve(clock=clock)
    held = await cluster.create(expiring(manifests.config_map("held", finalizers=["example.com/slow"])))
    await cluster.create(expiring(manifests.config_map("plain")))
    cleanup = await delete_expired(api, cluster.namespace, "configmaps")
    request = {"operation": cleanup["id"], "dryRun": False}

    async def waiting():
        accepted = await submit(api, "/v1/restores", json=request)

        async def says_why():
            return "still being deleted" in (
                (await api.get(accepted.headers["location"])).json()["waitingFor"] or ""
            )

        await eventually(says_why)
        return accepted

    first = await waiting()
    await api.post(f"{first.headers['location']}/cancel")
    cancelled = await ended(api, first)
    assert (cancelled["state"], cancelled["counts"]) == ("cancelled", {"restored": 1, "pending": 1})

    second = await waiting()
    clock.skip(121)
    assert "still being deleted" in (await ended(api, second))["error"]["detail"]

    third = await waiting()
    await cluster.patch(held, {"metadata": {"finalizers": None}})
    assert (await ended(api, third))["counts"] == {"restored": 1, "exists": 1}
