"""Rules and fields that have machinery of their own, when a policy runs them."""

import json
from asyncio import gather

from app.sandbox import manifests
from tests.support.policies import EXPIRED, TTL, account, cluster_policy, may, policy, ready_for, status_where
from tests.support.waiting import eventually

DUE = "caretaker.internal/due"


async def test_expression_unused_notices_undo_and_namespace_selector_work_in_policies(cluster, serve, clock):
    here, there = cluster.namespace, await cluster.add_namespace(labels={"stage": "preview"})

    def config_map(name, namespace=here, **options):
        return cluster.create(
            manifests.config_map(name, namespace=namespace, labels={"for": name}, **options)
        )

    volume = {"spec": {"volumes": [{"name": "v", "configMap": {"name": "used"}}]}}
    api, _, _, warned, selected, *going = await gather(
        serve(clock=clock),
        account(cluster, "janitor", may("list delete patch", "configmaps"), may("get", "*.*")),
        account(cluster, "unable", may("list delete", "configmaps")),
        config_map("warned", annotations=EXPIRED),
        config_map("selected", there, annotations=EXPIRED),
        config_map("done", data={"state": "done"}),
        config_map("unused"),
    )
    staying = await gather(
        config_map("done", there, data={"state": "done"}),
        config_map("unused", there),
        config_map("used"),
        config_map("selected", annotations=EXPIRED),
        cluster.create(manifests.pod("user", **volume)),
    )
    where = "object.?data.?state.orValue('') == 'done'"
    expression = {"type": "expression", "kinds": ["cm"], "where": where, "olderThan": 0}
    unused = {"type": "unused", "kinds": ["configmaps"], "selector": "for in (used,unused)", "minAge": 0}
    warning = TTL | {"selector": "for=warned", "warnBefore": "1h", "maxDeletionsPerHour": 5, "undoFor": "1d"}
    labelled = TTL | {"namespaces": [here, there], "namespaceSelector": "stage=preview"}
    *deleting, unable, broken = await gather(
        cluster.create(policy("expression", expression, armed=True)),
        cluster.create(policy("unused", unused | {"warnBefore": 0}, armed=True)),
        cluster.create(policy("warning", warning, armed=True)),
        cluster.create(cluster_policy(cluster.unique("labelled"), labelled, armed=True)),
        cluster.create(policy("unable", warning, account="unable", armed=True)),
        cluster.create(policy("broken", expression | {"where": "object.data."})),
    )

    async def is_marked():
        return DUE in (await cluster.refresh(warned))["metadata"]["annotations"]

    await gather(cluster.wait_gone(selected, *going), eventually(is_marked))
    assert "may not patch configmaps" in await ready_for(cluster, unable, "AccountForbidden")
    assert "spec.rule.where" in await ready_for(cluster, broken, "InvalidSpec")
    await status_where(
        cluster, deleting[2], lambda status: any("dueAt" in each for each in status["candidates"])
    )
    clock.skip(3700)
    await cluster.wait_gone(warned)
    statuses = [await status_where(cluster, each, lambda s: s["totals"]["deleted"] == 1) for each in deleting]

    async def can_be_undone():
        entries = (await api.get("/v1/history", params={"reaper": f"{here}.warning"})).json()["items"]
        return [(each["name"], bool(each["undoUntil"])) for each in entries] == [("warned", True)]

    await eventually(can_be_undone)
    assert there not in json.dumps(statuses[:3])
    assert all(await gather(*map(cluster.exists, staying)))


async def test_service_without_the_rights_for_policies_says_so_and_runs_its_reapers(cluster, serve, proxy):
    proxy.answer(403, path="reaperpolicies")
    old = await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    reaper = {"name": "maps", "armed": True, "rule": TTL | {"namespaces": [cluster.namespace]}}
    api = await serve(kubeconfig=proxy.kubeconfig, config={"reapers": [reaper]})

    await cluster.wait_gone(old)
    off = {each["name"]: each["reason"] for each in (await api.get("/v1/status")).json()["disabledFeatures"]}
    assert "policies.enabled" in off["policies"]
