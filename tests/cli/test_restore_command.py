"""The whole way of an undo, with only the rights that the chart grants."""

import asyncio
from contextlib import suppress

import pytest

from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.helm.chart import Helm
from tests.support import restores
from tests.support.callers import API, Caller
from tests.support.cleanups import ended, preview, reaper_config
from tests.support.problems import problem
from tests.support.restores import RBAC, add_volume, bound, volume_is


async def with_the_charts_rights(cluster, tmp_path, values):
    """A kubeconfig of a new account, which has the chart's two roles."""
    sandbox, name = cluster.sandbox, cluster.unique("service")
    helm = Helm(sandbox.binary("helm"), sandbox.kubeconfig, tmp_path)
    rendered = await asyncio.to_thread(helm.render, values)
    for (kind, _), obj in rendered.items():
        if kind == "CustomResourceDefinition":
            with suppress(ApiError):  # another test's service has made it
                await cluster.request("POST", await cluster.path(kind), obj)
    await cluster.create(manifests.manifest("v1", "ServiceAccount", name))
    user, home = f"system:serviceaccount:{cluster.namespace}:{name}", cluster.service_namespace
    with suppress(ApiError):
        await cluster.create(manifests.namespace(home))
    binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": user}]}
    rules = rendered["Role", "caretaker"]["rules"]
    await cluster.create(manifests.manifest(RBAC, "Role", name, namespace=home, rules=rules))
    await cluster.create(manifests.manifest(RBAC, "RoleBinding", name, namespace=home, **binding))
    await cluster.grant(user, rendered["ClusterRole", "caretaker"]["rules"])
    return sandbox.kubeconfig_for(name, token=await cluster.service_account_token(name))


async def test_a_reaped_namespace_comes_back_working_after_a_restart(
    serve, cluster, caretaker, tmp_path, eventually
):
    await cluster.add_node()
    await cluster.run(manifests.crd(f"{cluster.id}.example.com", "Widget"))
    shop = await cluster.add_namespace("shop")
    volume = await add_volume(cluster, "data-db-0", shop)
    storage = {
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": restores.claim_spec(cluster)}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    widget = manifests.manifest(
        f"{cluster.id}.example.com/v1", "Widget", "w", namespace=shop, spec={"size": 3}
    )
    objects = await cluster.create_all(
        [
            manifests.deployment("web", 2, namespace=shop),
            manifests.statefulset("db", namespace=shop, workload_spec=storage),
            restores.service("web", shop),
            restores.service("db", shop, clusterIP="None"),
            *(restores.secret(name, namespace=shop) for name in ("database", "api-key")),
            restores.role("reader", "pods", "get", namespace=shop),
            widget,
        ]
    )
    workloads = await asyncio.gather(*map(cluster.wait_ready, objects[:2]))
    config = reaper_config(restores.ttl(shop, "namespaces"))
    values = {"config": config, "restores": {"impersonate": True}, "cleanups": {"readGroups": ["*"]}}
    kubeconfig = await with_the_charts_rights(cluster, tmp_path, values)

    api = await serve(kubeconfig=kubeconfig, config=config)
    namespace = await cluster.patch(
        manifests.namespace(shop), {"metadata": {"annotations": restores.EXPIRED}}
    )
    await volume_is(cluster, volume, "Released", "Retain", marked=True)
    await api.stop()
    await cluster.wait_gone(namespace)
    api = await serve(kubeconfig=kubeconfig, config=config)

    async def is_in_the_history():
        return (await api.get("/v1/history")).json()["items"]

    await eventually(is_in_the_history)
    # A ServiceAccount has a UID and extra fields to impersonate. This one may create nothing.
    onlooker = await Caller.new(cluster)
    for verb, resource in (("create", "restores"), ("list", "history")):
        await onlooker.allow(verb, f"{resource}.{API}")
    request = {"reaper": "reaper", "since": "2020-01-01T00:00:00Z"}
    refused = await ended(api, await api.post("/v1/restores", json=request, headers=onlooker.headers))
    assert refused["counts"] == {"failed": 10}
    assert {item["name"] for item in (await restores.items(api, refused)).values()} == {shop, None}

    done = await caretaker("restore", f"ns/{shop}", api=api, typed="y\n")
    assert "wouldRestore" in done.stdout and "Restore 10 objects?" in done.stdout
    assert restores.ENCODED not in done.stdout

    for old in objects:
        new = await cluster.refresh(old)
        assert new["metadata"]["uid"] != old["metadata"]["uid"]
        assert [new.get(part) for part in ("spec", "data", "rules")] == [
            old.get(part) for part in ("spec", "data", "rules")
        ]
    _, database = await asyncio.gather(*map(cluster.wait_ready, workloads))
    claim = await bound(cluster, "data-db-0", shop)
    assert claim["spec"]["volumeName"] == volume["metadata"]["name"]
    assert [owner["uid"] for owner in claim["metadata"]["ownerReferences"]] == [database["metadata"]["uid"]]
    volume = await volume_is(cluster, volume, "Bound", "Delete")
    assert volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"]
    assert (await api.get("/v1/status")).json()["disabledFeatures"] == []
    assert (await cluster.get("Namespace", shop))["status"]["phase"] == "Active"


async def test_without_its_rights_the_service_names_the_chart_values(serve, cluster, tmp_path):
    values = {
        "cleanups": {"kinds": ["pvc"]},
        "restores": {"keepVolumes": False},
    }
    api = await serve(kubeconfig=await with_the_charts_rights(cluster, tmp_path, values))
    volume = await add_volume(cluster, "data")
    await cluster.create(restores.expiring(restores.claim(cluster, "data")))
    await bound(cluster, "data")

    warnings = (await preview(api, restores.ttl(cluster.namespace, "pvc")))["warnings"]
    assert [each for each in warnings if "will be lost" in each and "restores.keepVolumes" in each]
    cleanup = await restores.delete_expired(api, cluster.namespace, "pvc")
    await volume_is(cluster, volume, "Released", "Delete")
    refused = await api.post("/v1/restores", json={"operation": cleanup["id"]})
    assert "restores.impersonate" in problem(refused, 409, "restores-off")
    off = (await api.get("/v1/status")).json()["disabledFeatures"]
    assert {each["name"] for each in off} == {"restores", "keepVolumes"}

    # The narrow grant that the guide shows.
    named = {"users": ["admin"], "groups": ["system:masters", "system:authenticated"]}
    rules = [
        {"apiGroups": [""], "resources": [kind], "resourceNames": names} for kind, names in named.items()
    ]
    rules.append({"apiGroups": ["authentication.k8s.io"], "resources": ["*"]})
    (account,) = await cluster.list("ServiceAccount")
    user = f"system:serviceaccount:{cluster.namespace}:{account['metadata']['name']}"
    await cluster.grant(user, [rule | {"verbs": ["impersonate"]} for rule in rules])
    result = await restores.restore(api, operation=cleanup["id"])
    assert (result["counts"], "is lost" in result["warnings"][0]) == ({"restored": 1}, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "exactly one"),
        (["cm/a", "--operation=cleanup-1"], "exactly one"),
        (["web"], "is not KIND/NAME"),
        (["--reaper=a"], "needs --since"),
        (["--reaper=a", "--since=yesterday"], "neither a duration"),
        (["cm/a", "--since=2h"], "goes only with"),
    ],
)
def test_a_bad_command_line_sends_nothing(scripted, arguments, cause):
    result = scripted.run("restore", *arguments)
    assert (result.exit_code, cause in result.output, scripted.requests) == (2, True, [])


def test_a_name_that_was_deleted_in_two_namespaces_is_not_guessed(scripted):
    scripted.answers.append((200, {"items": [{"namespace": "a"}, {"namespace": "b"}], "next": None}))
    result = scripted.run("restore", "deploy", "web", "--apply")
    assert (result.exit_code, "a, b. Choose one with -n" in result.output, len(scripted.requests)) == (
        1,
        True,
        1,
    )
