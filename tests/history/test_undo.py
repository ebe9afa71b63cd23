"""What is saved before a deletion, and what happens when it cannot be."""

import asyncio
import base64
import contextlib
import os
import random
import secrets
from datetime import datetime, timedelta

import httpx
from typer.testing import CliRunner

from app.cli.main import cli
from app.sandbox import manifests
from tests.support import aws
from tests.support.callers import API, Caller
from tests.support.cleanups import clean, ended, names, outcomes, preview, reaper_config, reaper_where, submit
from tests.support.history import copies, key
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
KEEP = {"metadata": {"annotations": {"caretaker.internal/keep": "true"}}}


def ttl(namespace, *kinds, **fields):
    return {"type": "ttl", "kinds": list(kinds), "namespaces": [namespace], "undoFor": "7d", **fields}


def secret(name, data, **metadata):
    return manifests.manifest("v1", "Secret", name, data={"key": base64.b64encode(data).decode()}, **metadata)


async def entries(api, path="", **query):
    answer = await api.get(f"/v1/history{path}", params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()["items"]


async def saved(api, **wanted):
    return await copies(api.service.services.history, **wanted)


def described(objects):
    return {f"{each['kind']}/{each['metadata']['name']}" for each in objects}


async def test_what_goes_along_is_saved_and_any_replica_tells_of_it_without_showing_a_secret(
    cluster, serve, capfd
):
    password, node = secrets.token_hex(8).encode(), await cluster.add_node()
    doomed = await cluster.add_namespace(annotations=EXPIRED)
    container = {"name": "main", "image": "web", "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}}}
    await cluster.run(manifests.deployment("web", 2, namespace=doomed, spec={"containers": [container]}))
    await cluster.create(secret("login", password, namespace=doomed))
    await cluster.create(
        manifests.manifest("rbac.authorization.k8s.io/v1", "Role", "reader", namespace=doomed)
    )
    owner = await cluster.create(manifests.config_map("owner", annotations=EXPIRED))
    child = await cluster.create(manifests.manifest("v1", "ServiceAccount", "child", owner=owner))
    large = random.Random(1).randbytes(1_040_000)  # more than one Secret of the store can hold
    await cluster.create(secret("grandchild", large, owner=child))
    await cluster.create(manifests.config_map("unpromised", annotations=EXPIRED, labels={"undo": "no"}))
    leader = await serve()
    await clean(leader, ttl(cluster.namespace, "cm", selector="undo=no", undoFor=0))
    follower = await serve()

    cleanup = await clean(leader, ttl(cluster.namespace, "cm"))
    await submit(leader, "/v1/cleanups", json={"rule": ttl(doomed, "namespaces"), "dryRun": False})
    (namespace,) = await eventually(lambda: entries(follower, namespace=doomed))
    await ended(leader, await submit(leader, "/v1/drains", json={"nodes": [await cluster.add_node()]}))
    (drain,) = await eventually(lambda: entries(follower, kind="nodes"))

    objects = await saved(follower)
    assert described(objects["owner"]) == {"ConfigMap/owner", "ServiceAccount/child", "Secret/grandchild"}
    assert [
        base64.b64decode(each["data"]["key"]) for each in objects["owner"] if each["kind"] == "Secret"
    ] == [large]
    assert described(objects[doomed]) - {"ServiceAccount/default"} == {
        f"Namespace/{doomed}",
        "Deployment/web",
        "Secret/login",
        "Role/reader",
    }
    assert namespace["freed"] == {"cpu": 0.5, "memory": 128 << 20, "storage": 0}
    assert (drain["action"], drain["restorable"], drain["node"] != node) == ("drain", False, True)
    (entry,) = await entries(follower, operation=cleanup["id"], kind="cm", since="1h")
    assert (entry["uid"], entry["restorable"], entry["savedAlong"]) == (owner["metadata"]["uid"], True, 2)
    assert "no undoFor" in (await entries(follower, name="unpromised"))[0]["whyNotRestorable"]
    totals = await entries(follower, "/totals", groupBy="namespace")
    assert {(each["namespace"], each["deleted"], each["drained"]) for each in totals} == {
        (cluster.namespace, 2, 0),
        (doomed, 1, 0),
        (None, 0, 1),
    }
    first = (await follower.get("/v1/history", params={"limit": 3})).json()
    assert first["items"] + await entries(follower, cursor=first["next"]) == await entries(follower)
    for bad in ({"since": "yesterday"}, {"since": "2026"}, {"cursor": "x"}, {"name": ""}):
        assert (await follower.get("/v1/history", params=bad)).status_code == 422

    team = await Caller.new(cluster)
    await team.allow("list", f"history.{API}", namespace=cluster.namespace)
    for path in ("/v1/history", "/v1/history/totals"):
        for query, status in [
            ({"namespace": cluster.namespace}, 200),
            ({"namespace": doomed}, 403),
            ({}, 403),
        ]:
            assert (await follower.get(path, params=query, headers=team.headers)).status_code == status

    routes = (
        "/v1/history",
        "/v1/history/totals",
        "/v1/cleanups",
        f"/v1/cleanups/{cleanup['id']}/items",
        "/metrics",
    )
    shown = [(await leader.get(path)).text for path in routes]
    records = await cluster.list("caretaker.internal/v1/Cleanup", leader.namespace)
    metadata = [each["metadata"] for each in await cluster.list("Secret", leader.namespace)]
    everything = f"{shown} {records} {metadata} {capfd.readouterr()}"
    assert "Expired" in everything
    assert not any(text.decode() in everything for text in (password, base64.b64encode(password)))

    env = {"CARETAKER_URL": follower.url, "CARETAKER_TOKEN": cluster.sandbox.token()}
    listed = await asyncio.to_thread(CliRunner().invoke, cli, ["history", "cm/owner"], env=env)
    summed = await asyncio.to_thread(CliRunner().invoke, cli, ["history", "--by", "namespace"], env=env)
    row = listed.stdout.splitlines()[1].split()
    assert [row[0], *row[2:]] == [
        entry["id"],
        "delete",
        cluster.namespace,
        "ConfigMap/owner",
        "admin",
        "7d",
        "Expired",
    ]
    assert [doomed, "1", "0", "0.5", "128Mi", "0"] in [
        line.split()[1:] for line in summed.stdout.splitlines()
    ]


async def test_the_saved_version_is_the_deleted_one_and_only_what_went_has_an_entry(cluster, serve, proxy):
    made = {
        name: await cluster.create(manifests.config_map(name, {"v": "1"}, annotations=EXPIRED))
        for name in ("changed", "spared", "refused", "unanswered", "theirs", "plain")
    }
    proxy.before(
        lambda _: cluster.patch(made["changed"], {"data": {"v": "2"}}),
        method="DELETE",
        path="/changed$",
        times=1,
    )
    proxy.before(lambda _: cluster.patch(made["spared"], KEEP), method="DELETE", path="/spared$", times=1)
    proxy.before(lambda _: cluster.delete(made["theirs"]), method="DELETE", path="/theirs$", times=1)
    proxy.answer(403, method="DELETE", path="/refused$")
    proxy.drop(after_forwarding=True, method="DELETE", path="/unanswered$")
    api = await serve(kubeconfig=proxy.kubeconfig)

    await clean(api, ttl(cluster.namespace, "cm"))
    await cluster.delete(made["refused"])
    await eventually(lambda: entries(api, name="unanswered"))

    assert {name: objects[0]["data"]["v"] for name, objects in (await saved(api)).items()} == {
        "changed": "2",
        "unanswered": "1",
        "plain": "1",
    }


async def test_a_reaper_halts_while_it_cannot_save_and_never_deletes_the_store(cluster, serve, proxy, clock):
    async def add(name, size):
        data = {"noise": random.Random(name).randbytes(size).hex()}
        return await cluster.create(manifests.config_map(name, data, annotations=EXPIRED))

    first = await add("first", 100_000)
    down = proxy.answer(503, path="/secrets", where=lambda request: request.method in ("POST", "PUT"))
    config = reaper_config(ttl(f"{cluster.namespace}*", "cm")) | {"history": {"maxBytes": "200Ki"}}
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, clock=clock)
    await reaper_where(api, lambda reaper: "cannot write the history's Secrets" in str(reaper["haltReason"]))
    follower = await serve(config=config)
    await reaper_where(follower, lambda reaper: "cannot write the history's" in str(reaper["haltReason"]))
    assert await cluster.exists(first)

    down.remove()
    await cluster.wait_gone(first)
    second = await add("second", 100_000)
    await reaper_where(api, lambda reaper: "store is full" in str(reaper["haltReason"]))
    assert await cluster.exists(second)

    stored = await cluster.list("Secret", api.namespace)
    for each in stored:
        await cluster.patch(each, {"metadata": {"annotations": EXPIRED}})
    assert set(
        (await outcomes(api, await clean(api, ttl(api.namespace, "secrets", undoFor=0)))).values()
    ) == {"kept"}
    assert (await saved(api))["first"][0]["data"] == first["data"]

    clock.skip(9 * 86400)
    await cluster.wait_gone(second)
    for replica in (api, follower):
        await reaper_where(replica, lambda reaper: not reaper["halted"])


async def test_a_kind_that_cannot_be_read_holds_up_an_owner_and_is_named(cluster, serve, proxy):
    owner = await cluster.create(manifests.config_map("owner", annotations=EXPIRED))
    await cluster.create(manifests.manifest("v1", "ServiceAccount", "child", owner=owner))
    for kind in ("roles", "limitranges"):
        proxy.answer(403, method="GET", path=f"/{kind}$")
    config = reaper_config(ttl(cluster.namespace, "cm")) | {"history": {"skipKinds": ["limitranges"]}}
    api = await serve(kubeconfig=proxy.kubeconfig, config=config)

    cause = "may not list roles.rbac.authorization.k8s.io. Grant"
    await reaper_where(api, lambda reaper: cause in str(reaper["haltReason"]))
    assert cause in str((await preview(api, ttl(cluster.namespace, "cm")))["warnings"])
    assert await cluster.exists(owner)

    # All that a custom resource owns may be of such a kind.
    group = f"{cluster.id}.example.com"
    await cluster.run(manifests.crd(group, "Widget"))
    await cluster.create(manifests.manifest(f"{group}/v1", "Widget", "owner", annotations=EXPIRED))
    assert cause in str((await preview(api, ttl(cluster.namespace, f"widgets.{group}")))["warnings"])


async def test_without_the_right_to_its_store_the_service_deletes_only_what_promises_no_undo(
    cluster, serve, proxy
):
    message = 'secrets is forbidden: User "caretaker" cannot list resource "secrets"'
    proxy.answer(403, {"kind": "Status", "message": message}, path=f"/{cluster.service_namespace}/secrets")
    for name in ("promised", "plain"):
        await cluster.create(manifests.config_map(name, annotations=EXPIRED, labels={"name": name}))
    config = reaper_config(ttl(cluster.namespace, "cm", selector="name=promised"))
    api = await serve(kubeconfig=proxy.kubeconfig, config=config)

    await reaper_where(api, lambda reaper: message in str(reaper["haltReason"]))
    await clean(api, ttl(cluster.namespace, "cm", selector="name=plain", undoFor=0))

    assert await names(cluster, "ConfigMap") - {"kube-root-ca.crt"} == {"promised"}
    disabled = (await api.get("/v1/status")).json()["disabledFeatures"]
    assert [message in each["reason"] for each in disabled if each["name"] == "history"] == [True]
    assert (await api.get("/v1/history")).json()["type"] == "urn:caretaker:problem:history-off"


async def test_s3_holds_the_history_encrypted_and_nothing_goes_while_the_bucket_is_missing(
    cluster, serve, monkeypatch
):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**aws.ENVIRONMENT, "HISTORY_KEYS": key(1)}.items():
        monkeypatch.setenv(name, value)
    login = await cluster.create(secret("login", b"hunter2", annotations=EXPIRED))
    with aws.moto_server() as url:
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as s3:

            async def listening():
                with contextlib.suppress(httpx.TransportError):
                    return (await s3.get("/moto-api/")).is_success

            await eventually(listening, timeout=90)
            history = {"store": "s3://archive/prod", "endpoint": url, "region": aws.REGION}
            config = reaper_config(ttl(cluster.namespace, "secrets")) | {"history": history}
            api = await serve(config=config)
            await reaper_where(
                api, lambda reaper: "cannot list s3://archive/prod" in str(reaper["haltReason"])
            )
            assert await cluster.exists(login)
            assert (await api.get("/v1/history")).status_code == 503

            (await s3.put("/archive")).raise_for_status()
            await cluster.wait_gone(login)
            await api.stop()
            api = await serve(config={"history": history})

            assert (await saved(api, reaper="reaper"))["login"][0]["data"] == login["data"]
            assert await cluster.list("Secret", api.namespace) == []
            assert "<Key>prod/saved/" in (await s3.get("/archive")).text
            await api.stop()


async def test_a_second_rule_does_not_shorten_the_undo_of_a_delete_that_is_on_its_way(cluster, serve, proxy):
    elsewhere = await cluster.add_namespace()
    for namespace, name in ((cluster.namespace, "shared"), (elsewhere, "other")):
        await cluster.create(manifests.config_map(name, namespace=namespace, annotations=EXPIRED))
    api = await serve(kubeconfig=proxy.kubeconfig)
    delete = {"method": "DELETE", "path": "/configmaps/shared$"}
    first_delete = proxy.hold(times=1, **delete)

    def start(**fields):
        return submit(
            api, "/v1/cleanups", json={"rule": ttl(cluster.namespace, "cm", **fields), "dryRun": False}
        )

    first = await start()
    await first_delete.reached()
    second_delete = proxy.hold(**delete)
    second = await start(undoFor="1h")
    await clean(api, ttl(elsewhere, "cm"))  # by its end, the second has got as far as it can
    first_delete.release()
    await ended(api, first)
    second_delete.release()
    await ended(api, second)

    (entry,) = await entries(api, name="shared")
    kept_for = datetime.fromisoformat(entry["undoUntil"]) - datetime.fromisoformat(entry["time"])
    assert kept_for == timedelta(days=7)


async def test_a_delete_that_lands_during_the_next_save_leaves_the_whole_copy(cluster, serve, proxy):
    name = await cluster.add_namespace(annotations=EXPIRED)
    content = await cluster.create(secret("content", b"x", namespace=name))
    api = await serve(kubeconfig=proxy.kubeconfig)
    lost = proxy.drop(method="DELETE", path=f"/namespaces/{name}$", times=1)

    async def land(_):
        await cluster.delete(manifests.namespace(name))
        await cluster.delete(content)

    def is_in_the_second_save(_):
        return (
            lost.hits
            and proxy.seen(method="GET", path=f"/namespaces/{name}/services$")[-1].at > lost.requests[0].at
        )

    landing = proxy.before(land, path=f"/namespaces/{name}/secrets$", where=is_in_the_second_save, times=1)
    await clean(api, ttl(name, "ns"))

    await eventually(lambda: entries(api, name=name))
    assert landing.hits and "Secret/content" in described((await saved(api))[name])
