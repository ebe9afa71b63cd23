"""A policy from `kubectl apply` to its deletion."""

import json
from asyncio import gather

from app.cleanup.policies.admission import REVIEWED, admission_binding
from app.cleanup.policies.models import POLICIES
from app.sandbox import manifests
from app.sandbox.client import AdminClient
from tests.support.cleanups import names, reaper_where
from tests.support.policies import (
    EXPIRED,
    TTL,
    account,
    cluster_policy,
    conditions,
    may,
    policy,
    ready_for,
    refusal,
    status_where,
    until_admission_is_in_force,
)
from tests.support.problems import problem
from tests.support.records import API_VERSION
from tests.support.waiting import eventually


async def test_policy_starts_changes_pauses_and_stops_and_a_restart_writes_nothing(cluster, serve, sandbox):
    here, there = cluster.namespace, await cluster.add_namespace()
    api, name = await serve(), f"{here}.old"
    old = await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    foreign = await cluster.create(manifests.config_map("old", namespace=there, annotations=EXPIRED))
    applied = await cluster.create(policy("old", TTL))
    wide = await cluster.create(cluster_policy(cluster.unique("wide"), TTL | {"namespaces": [there]}))
    assert "no ServiceAccount janitor" in await ready_for(cluster, applied, "AccountMissing")
    await account(cluster, "janitor", may("list delete", "configmaps"))

    await gather(ready_for(cluster, applied, "NotArmed"), ready_for(cluster, wide, "NotArmed"))
    status = await status_where(cluster, applied, lambda status: status["counts"])
    assert [(each["name"], each["outcome"]) for each in status["candidates"]] == [("old", "wouldDelete")]
    assert conditions(status)["Halted"]["status"] == "False"
    listed = {each["name"]: each["policy"] for each in (await api.get("/v1/reapers")).json()["items"]}
    assert listed == {
        name: {"kind": "ReaperPolicy", "namespace": here, "name": "old"},
        wide["metadata"]["name"]: {
            "kind": "ClusterReaperPolicy",
            "namespace": None,
            "name": wide["metadata"]["name"],
        },
    }
    metrics = (await api.get("/metrics")).text
    assert 'caretaker_policies{kind="ReaperPolicy",state="running"} 1' in metrics and name not in metrics

    (await api.post(f"/v1/reapers/{name}/pause")).raise_for_status()
    await cluster.patch(applied, {"spec": {"armed": True}})
    assert "paused it" in await ready_for(cluster, applied, "Paused")
    await api.stop()
    mark = sandbox.audit_mark()
    api = await serve()
    await reaper_where(api, lambda reaper: reaper.get("armed") and reaper["lastSuccessAt"], name)
    await cluster.patch(wide, {"spec": {"armed": True}})
    await status_where(cluster, wide, lambda status: status["totals"]["deleted"] == 1)
    requests = sandbox.audit_entries(mark, user="caretaker")
    assert [each.uri for each in requests if each.resource == "reaperpolicies" and each.verb == "patch"] == []
    assert await cluster.exists(old) and not await cluster.exists(foreign)

    (await api.post(f"/v1/reapers/{name}/resume")).raise_for_status()
    await status_where(cluster, applied, lambda status: status["totals"]["deleted"] == 1)
    assert not await cluster.exists(old)
    stored = (await cluster.refresh(applied))["metadata"]
    assert stored["generation"] == 2 and not stored.keys() & {"annotations", "labels", "finalizers"}

    await cluster.delete(applied)
    await eventually(lambda: _has_no_record(cluster, api, name))
    problem(await api.get(f"/v1/reapers/{name}"), 404, "not-found")


async def test_a_leader_that_has_not_seen_a_policy_yet_keeps_its_pause(cluster, serve, proxy):
    leader = await serve(kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await eventually(lambda: proxy.silence_watches(path="/reaperpolicies$"))
    standby, name = await serve(), f"{cluster.namespace}.old"
    await cluster.create(policy("old", TTL))

    async def is_paused():
        return (await standby.post(f"/v1/reapers/{name}/pause")).is_success

    await eventually(is_paused)
    # Once this record has gone, the sweep has looked at the earlier one too.
    orphan = manifests.manifest(API_VERSION, "Reaper", "zz.gone", namespace=leader.namespace, spec={})
    await cluster.wait_gone(await cluster.create(orphan))
    assert not await _has_no_record(cluster, leader, name)


async def _has_no_record(cluster, api, name):
    return name not in await names(cluster, "caretaker.internal/v1/Reaper", api.namespace)


async def test_mistakes_and_stronger_accounts_are_refused_when_applied_and_the_rest_in_ready(cluster, serve):
    here, taken = cluster.namespace, cluster.unique("taken")
    await serve(
        config={"reapers": [{"name": taken, "rule": TTL | {"namespaces": ["none"]}}]},
        policy_kinds="configmaps,pods",
        max_policies_per_namespace=6,
    )
    await until_admission_is_in_force(cluster)
    orphans = {"type": "missingParent", "kinds": ["cm"], "parent": {"kind": "pods", "nameLabel": "of"}}
    for expected, manifest in [
        ("spec.rule.selectr: unknown key", policy("p", TTL | {"selectr": "a=b"})),
        ("spec.rule.selector: it has no value", policy("p", TTL | {"selector": None})),
        ("spec.rule.olderThan: unknown key", policy("p", TTL | {"olderThan": "1h"})),
        ("spec.rule.namespaces: unknown key", policy("p", TTL | {"namespaces": ["*"]})),
        ("spec.rule.namespaceSelector: unknown key", policy("p", TTL | {"namespaceSelector": "a=b"})),
        ("spec.selector: unknown key", policy("p", TTL, selector="a=b")),
        (
            "parent.namespaceLable",
            policy("p", orphans | {"parent": orphans["parent"] | {"namespaceLable": "in"}}),
        ),
        ("finishedJobs needs olderThan", policy("p", {"type": "finishedJobs"})),
        ("spec.rule.olderThan", policy("p", {"type": "finishedJobs", "olderThan": "soon"})),
        ("Unsupported value", policy("p", {"type": "orphanInstances"})),
        ("Unsupported value", cluster_policy("p", {"type": "terminatedNodes"})),
        ("ttl needs namespaces", cluster_policy("p", TTL)),
        ("metadata.name", policy("a.b", TTL)),
    ]:
        assert expected in (await refusal(cluster, manifest) or ""), expected

    await account(cluster, "janitor", may("list delete", "configmaps"))
    await account(
        cluster,
        "author",
        may("create patch", "reaperpolicies.caretaker.internal"),
        may("impersonate", "serviceaccounts", resourceNames=["weak"]),
    )
    await cluster.grant(
        f"system:serviceaccount:{here}:author", [may("create", "clusterreaperpolicies.caretaker.internal")]
    )
    strong = await cluster.create(policy("a-strong", TTL))
    sandbox, token, everywhere = (
        cluster.sandbox,
        await cluster.service_account_token("author"),
        TTL | {"namespaces": ["*"]},
    )
    async with AdminClient(sandbox.server, sandbox.ca_file, token, namespace=here) as author:
        assert await refusal(author, policy("p", TTL, account="weak")) is None
        own = cluster_policy("p", everywhere, serviceAccountName="weak", serviceAccountNamespace=here)
        assert await refusal(author, own) is None
        for manifest in (
            policy("p", TTL),
            cluster_policy("p", everywhere),
            cluster_policy("p", everywhere, serviceAccountNamespace=here),
            cluster_policy("p", everywhere, serviceAccountName="weak"),
        ):
            assert "may not impersonate" in (await refusal(author, manifest) or "")
        await author.patch(strong, {"metadata": {"labels": {"team": "ci"}}})
        (refused,) = await gather(author.patch(strong, {"spec": {"armed": True}}), return_exceptions=True)
        assert "may not impersonate the ServiceAccount janitor" in str(refused)

    rows = [
        ("InvalidSpec", "spec.rule.selector", policy("b", TTL | {"selector": "a in b"})),
        (
            "InvalidSpec",
            "at most 16384 bytes",
            policy("c", TTL | {"kinds": ["a" * 317] * 50, "selector": "a," * 400 + "a"}),
        ),
        ("UnknownKind", "nothings", policy("d", TTL | {"kinds": ["nothings"]})),
        ("KindNotAllowed", "policies.kinds", policy("e", TTL | {"kinds": ["secrets"]})),
        ("AccountForbidden", f"delete pods in namespace {here}", policy("f", TTL | {"kinds": ["pods"]})),
        ("TooMany", "oldest 6", policy("g", TTL)),
        ("NameTaken", "configuration file", cluster_policy(taken, TTL | {"namespaces": [here]})),
    ]
    applied = [await cluster.create(manifest) for *_, manifest in rows]
    for (reason, text, _), each in zip(rows, applied, strict=True):
        assert text in await ready_for(cluster, each, reason), json.dumps(each["spec"])[:200]
    await ready_for(cluster, strong, "NotArmed")
    await cluster.delete(applied[0])
    await ready_for(cluster, applied[5], "NotArmed")


async def test_no_policy_runs_while_nothing_checks_its_author_or_another_installation_has_it(
    cluster, serve, proxy, clock
):
    missing = {"kind": "Status", "reason": "NotFound", "details": {"name": "absent"}}
    path = "/validatingadmissionpolicybindings/reaperpolicies"
    gone = proxy.answer(404, method="GET", path=path, body=missing)
    await account(cluster, "janitor", may("list delete", "configmaps"))
    old = await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    theirs, ours = [await cluster.create(policy(name, TTL, armed=True)) for name in ("theirs", "ours")]

    assert "policies.admissionPolicy" in await ready_for(cluster, ours, "AuthorUnchecked")
    assert await cluster.exists(old)
    await cluster.patch_status(theirs, {"installation": "another"})

    # The binding returns, and is younger than the policy, which may therefore be anybody's.
    def restore(**annotations):
        metadata = {"uid": "new", "creationTimestamp": "2100-01-01T00:00:00Z", "annotations": annotations}
        binding = admission_binding(POLICIES) | {"metadata": metadata}
        return proxy.answer(200, method="GET", path=path, body=binding)

    unreviewed = restore(**{REVIEWED: "an-earlier-one"})
    gone.remove()
    clock.skip(61)
    await status_where(cluster, ours, lambda status: f"{REVIEWED}=new" in json.dumps(status))
    assert await cluster.exists(old)
    restore(**{REVIEWED: "new"})
    unreviewed.remove()
    clock.skip(61)
    await cluster.wait_gone(old)
    assert [each["policy"]["name"] for each in (await api.get("/v1/reapers")).json()["items"]] == ["ours"]
