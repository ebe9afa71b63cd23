"""A team can neither delete nor learn of what is outside its namespace, or beyond its account's rights."""

import json
from asyncio import gather

from app.operations.store import MOST_UNFINISHED_OF_A_TEAM
from app.sandbox import manifests
from tests.support.callers import API
from tests.support.cleanups import ended, reaper_where
from tests.support.policies import (
    EXPIRED,
    KEPT,
    TTL,
    account,
    conditions,
    headers_of,
    may,
    policy,
    ready_for,
    status_where,
    until_allowed,
)
from tests.support.problems import problem

ROUTES = may("get list create update", f"cleanups.{API}", f"reapers.{API}")
HIDDEN = "confidential"  # in the name of everything that the team must not learn of


def orphans(kind, **parent):
    return {"type": "missingParent", "kinds": ["cm"], "parent": {"kind": kind, "nameLabel": "of", **parent}}


LEAVING = [
    ("namespaces are cluster-scoped", TTL | {"kinds": ["namespaces"]}),
    ("nodes are cluster-scoped", TTL | {"kinds": ["nodes"]}),
    ("get pods cluster-wide", orphans("pods", namespaceLabel="in")),
    ("get nodes cluster-wide", orphans("nodes")),
    ("idleleases", {"type": "idle"}),
]


async def scene(cluster):
    """Expired ConfigMaps whose dependents the team may not see. Returns the one that goes, and all that stay."""
    there = await cluster.add_namespace(HIDDEN)
    plain, guarded, named = [
        await cluster.create(manifests.config_map(name, annotations=EXPIRED))
        for name in ("plain", "guarded", "named")
    ]
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    of = {each["metadata"]["name"]: {"owner": each} for each in (plain, guarded, named)}
    staying = await gather(
        cluster.create(manifests.config_map(HIDDEN, namespace=there, annotations=EXPIRED)),
        cluster.create(manifests.manifest("v1", "Secret", HIDDEN, annotations=KEPT, **of["guarded"])),
        cluster.create(manifests.manifest("v1", "Secret", f"{HIDDEN}-old", annotations=EXPIRED)),
        cluster.create(manifests.pod("visible", annotations=KEPT, **of["named"])),
    )
    await cluster.create(
        manifests.manifest("v1", "PersistentVolumeClaim", HIDDEN, spec=storage, **of["plain"])
    )
    costly = {"requests": {"cpu": "7"}, "node": f"{cluster.id}-departed", "manual": True}
    await cluster.create(manifests.pod("goes-along", **costly, **of["plain"]))
    # It claims an owner in another namespace. The finalizer keeps it from Kubernetes' garbage collector.
    stranger = {"annotations": KEPT, "finalizers": ["example.com/stay"], **of["plain"]}
    await cluster.create(manifests.config_map(f"{HIDDEN}-child", namespace=there, **stranger))
    return there, plain, [guarded, named, *staying]


def assert_tells_nothing(*answers):
    text = json.dumps(answers)
    assert HIDDEN not in text and "Secret" not in text and "PersistentVolumeClaim" not in text, text


async def test_policy_keeps_within_its_namespace_and_its_accounts_rights(cluster, serve, proxy, clock):
    here = cluster.namespace
    _, plain, staying = await scene(cluster)
    rights = may("delete list", "configmaps")
    binding, _, _, api = await gather(
        account(cluster, "janitor", rights, may("list", "pods")),
        account(cluster, "blind", may("delete", "secrets")),
        account(cluster, "mighty", may("*", "*.*"), everywhere=True),
        serve(kubeconfig=proxy.kubeconfig, clock=clock),
    )
    broken = {"kind": "Status", "message": f"unable to transform key /registry/limitranges/{HIDDEN}/x"}
    proxy.answer(500, method="GET", path="^/api/v1/limitranges", body=broken)
    applied = await cluster.create(policy("maps", TTL))
    blind = await cluster.create(policy("blind", TTL | {"kinds": ["secrets"]}, account="blind", armed=True))
    unwatched = await cluster.create(policy("unwatched", TTL | {"kinds": ["limits"]}, account="mighty"))
    leaving = [
        await cluster.create(policy(f"leaves-{n}", rule, account="mighty", armed=True))
        for n, (_, rule) in enumerate(LEAVING)
    ]

    status = await status_where(cluster, applied, lambda status: status["counts"])
    assert status["counts"] == {"wouldDelete": 1, "kept": 2}
    messages = {each["name"]: each["message"] for each in status["candidates"]}
    assert "protected object would go with it" in messages["guarded"] and "Pod visible" in messages["named"]
    assert status["candidates"][0]["freed"] == {"cpu": 7, "memory": 0, "storage": 0}  # of the pod alone
    assert f"may not list secrets in namespace {here}" in await ready_for(cluster, blind, "AccountForbidden")
    for each, (why, _) in zip(leaving, LEAVING, strict=True):
        halted = conditions(await status_where(cluster, each))
        assert halted["Ready"]["status"] == "False" and why in halted["Ready"]["message"]
    stale = await status_where(
        cluster, unwatched, lambda s: "limitranges" in conditions(s)["Halted"]["message"]
    )
    assert_tells_nothing(status, stale, (await api.get("/v1/reapers", params={"namespace": here})).json())

    # An undo needs the claim and the history's store. The account may see neither, and the server's error names them.
    faults = {
        "cannot be saved": proxy.answer(
            500, where=lambda r: HIDDEN in r.query.get("fieldSelector", ""), body=broken
        ),
        "no copy can be saved": proxy.answer(
            500, method="POST", path=f"/{api.namespace}/secrets", body=broken
        ),
    }
    await cluster.patch(applied, {"spec": {"armed": True, "rule": {"undoFor": "1h"}}})
    for why, fault in faults.items():
        assert_tells_nothing(await status_where(cluster, applied, lambda status, why=why: why in str(status)))
        fault.remove()
        clock.skip(10)
    await cluster.wait_gone(plain)
    await cluster.delete(binding)
    await until_allowed(cluster, "janitor", rights, here, allowed=False)
    staying.append(await cluster.create(manifests.config_map("after-the-revocation", annotations=EXPIRED)))
    assert f"may not delete configmaps in namespace {here}" in await ready_for(
        cluster, applied, "AccountForbidden"
    )
    reaper = await reaper_where(api, lambda reaper: reaper["halted"], f"{here}.maps")
    assert reaper["candidates"] == [] == (await status_where(cluster, applied))["candidates"]
    assert all(await gather(*map(cluster.exists, staying)))


async def test_team_previews_applies_and_reads_only_its_own_over_http(cluster, serve, proxy):
    here = cluster.namespace
    there, plain, staying = await scene(cluster)
    configured = {"name": HIDDEN, "rule": TTL | {"namespaces": [here]}}
    api, *_ = await gather(
        serve(kubeconfig=proxy.kubeconfig, config={"reapers": [configured]}),
        account(cluster, "team", ROUTES, may("list delete", "configmaps"), may("delete", "secrets")),
        account(cluster, "mighty", ROUTES, may("*", "*.*")),
        account(cluster, "neighbour", ROUTES, may("list delete", "configmaps"), namespace=there),
    )
    team, mighty = await headers_of(cluster, "team"), await headers_of(cluster, "mighty")
    neighbour = await headers_of(cluster, "neighbour", there)
    await cluster.create(policy("maps", TTL, account="team"))
    await cluster.create(policy("secrets", TTL | {"kinds": ["secrets"]}, account="mighty"))
    await status_where(
        cluster, await cluster.create(policy("maps", TTL, account="neighbour", namespace=there))
    )

    async def send(rule, headers=team, **fields):
        body = {"rule": {"namespaces": [here], **rule}, **fields}
        return await api.post("/v1/cleanups", json=body, headers=headers)

    async def get(path, **query):
        return await api.get(path, params=query, headers=team)

    preview, by_name, theirs, admins = [
        await ended(api, accepted)
        for accepted in (
            await send(TTL),
            await api.post("/v1/cleanups", json={"reaper": f"{here}.maps"}, headers=team),
            await send(TTL | {"namespaces": [there]}, neighbour),
            await send(TTL, {}),
        )
    ]
    own = f"/v1/cleanups/{preview['id']}"
    assert (
        preview["counts"] == by_name["counts"] == {"wouldDelete": 1, "kept": 2}
        and preview["namespace"] == here
    )
    answers = [
        (await get(path)).raise_for_status().json()
        for path in (own, f"{own}/items", f"/v1/reapers/{here}.maps")
    ]
    assert [item["freed"] for item in answers[1]["items"]] == [None] * 3
    listed = (await get("/v1/cleanups", namespace=here)).json()
    assert {each["id"] for each in listed["items"]} == {preview["id"], by_name["id"]}
    assert_tells_nothing(*answers, listed, (await get(f"{own}/events")).raise_for_status().text)
    reapers = (await get("/v1/reapers", namespace=here)).json()["items"]
    assert [each["name"] for each in reapers] == [f"{here}.maps", f"{here}.secrets"]
    assert (await api.post(f"/v1/reapers/{here}.maps/pause", headers=team)).json()["paused"]
    assert HIDDEN not in problem(await get(f"/v1/reapers/{here}.absent"), 404, "not-found")

    # What exists elsewhere gets the same answer as what does not exist.
    for method, path in [
        ("GET", ""),
        ("GET", "/items"),
        ("GET", "/events"),
        ("POST", "/apply"),
        ("POST", "/cancel"),
    ]:
        ids = (theirs["id"], admins["id"], "cleanup-absent")
        refusals = [await api.request(method, f"/v1/cleanups/{each}{path}", headers=team) for each in ids]
        assert len({problem(each, 403, "forbidden") for each in refusals}) == 1
    refusals = [
        await get(f"/v1/reapers/{name}") for name in (f"{there}.maps", f"{there}.absent", HIDDEN, "absent")
    ]
    assert len({problem(each, 403, "forbidden") for each in refusals}) == 1
    for refused in (
        await get("/v1/cleanups"),
        await get("/v1/reapers", namespace=""),
        await get("/v1/cleanups", namespace=there),
        await get("/v1/reapers", namespace=there),
        await api.post(f"/v1/reapers/{there}.maps/pause", headers=team),
        await api.post("/v1/cleanups", json={"reaper": HIDDEN}, headers=team),
        await api.post("/v1/cleanups", json={"reaper": f"{there}.maps"}, headers=team),
        await api.post("/v1/cleanups", json={"reaper": f"{here}.secrets"}, headers=team),
        await send(TTL | {"kinds": ["secrets"]}),
        *[await send(TTL | {"namespaces": each}, mighty) for each in ([there], [here, there], [f"{here}*"])],
        await send(TTL | {"namespaceSelector": "a"}, mighty),
        await send({"type": "unregisteredApps", "selector": "a"}, mighty),
    ):
        assert HIDDEN not in problem(refused, 403, "forbidden").replace(there, "")
    for why, rule in LEAVING:
        refused = await send(rule, mighty, dryRun=False)
        assert refused.status_code in (403, 422) and why in refused.text

    applied = await ended(api, await api.post(f"{own}/apply", headers=team))
    assert applied["counts"] == {"deleted": 1} and applied["namespace"] == here
    assert not await cluster.exists(plain) and all(await gather(*map(cluster.exists, staying)))

    # A team whose deletes hang uses up only its own places.
    await cluster.create_all(manifests.config_map(f"m{n}", annotations=EXPIRED) for n in range(60))
    hanging = proxy.hold(method="DELETE", path=f"/{here}/configmaps/")
    burst = await gather(*(send(TTL, dryRun=False) for _ in range(MOST_UNFINISHED_OF_A_TEAM + 2)))
    assert sorted(each.status_code for each in burst) == [202] * MOST_UNFINISHED_OF_A_TEAM + [429] * 2
    await hanging.reached()
    cleaned = await ended(api, await send(TTL | {"namespaces": [there]}, neighbour, dryRun=False))
    assert cleaned["counts"] == {"deleted": 1} and hanging.hits <= 8
    hanging.release()
