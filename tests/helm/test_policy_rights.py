"""Policies under the rights and roles that the chart renders."""

from asyncio import gather

import yaml

from app.sandbox import manifests
from app.sandbox.client import AdminClient
from tests.helm.chart import ROOT, rights, variables
from tests.support.cleanups import ended
from tests.support.policies import (
    EXPIRED,
    RBAC,
    TTL,
    account,
    headers_of,
    may,
    policy,
    ready_for,
    status_where,
    until_admission_is_in_force,
    until_allowed,
)


async def test_team_runs_the_example_and_is_told_which_value_is_missing(cluster, release):
    here, sandbox = cluster.namespace, cluster.sandbox
    everything = may("get list patch delete", "configmaps", "secrets", "limitranges")
    await gather(
        release.apply("install", {"policies": {"kinds": ["jobs", "cm"]}}),
        account(cluster, "team", everything, may("impersonate", "serviceaccounts")),
    )
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "caretaker-team"},
        "subjects": [{"kind": "ServiceAccount", "name": "team", "namespace": here}],
    }
    await cluster.create(manifests.manifest(f"{RBAC}/v1", "RoleBinding", "caretaker", **binding))
    await until_allowed(cluster, "team", may("create", "reaperpolicies.caretaker.internal"), here)
    text = (
        (ROOT / "examples/policies/old-runs.yaml").read_text().replace("namespace: ci", f"namespace: {here}")
    )
    *_, example = [await cluster.create(each) for each in yaml.safe_load_all(text)]
    old = await cluster.create(manifests.config_map("old", annotations=EXPIRED))
    api, _ = await gather(release.serve(), until_admission_is_in_force(cluster))

    orphans = {"type": "missingParent", "kinds": ["cm"], "parent": {"kind": "limits", "nameLabel": "of"}}
    refused = [
        ("KindNotAllowed", "policies.kinds", TTL | {"kinds": ["secrets"]}),
        ("ServiceForbidden", "policies.patchKinds", TTL | {"warnBefore": "1h"}),
        ("ServiceForbidden", "policies.readKinds", orphans),
    ]
    token = await cluster.service_account_token("team")
    async with AdminClient(sandbox.server, sandbox.ca_file, token, namespace=here) as team:
        armed = await team.create(policy("maps", TTL, account="team", armed=True))
        for n, (reason, value, rule) in enumerate(refused):
            applied = await team.create(policy(f"p{n}", rule, account="team"))
            assert value in await ready_for(team, applied, reason)
    await ready_for(cluster, example, "NotArmed")
    await status_where(cluster, armed, lambda status: status["totals"]["deleted"] == 1)
    assert not await cluster.exists(old)
    headers = await headers_of(cluster, "team")
    accepted = await api.post("/v1/cleanups", json={"reaper": f"{here}.maps"}, headers=headers)
    assert (await ended(api, accepted))["state"] == "succeeded"
    assert (await api.get(f"/v1/reapers?namespace={here}", headers=headers)).is_success
    await release.assert_rights_sufficed()


def test_default_values_add_no_right_to_change_anything_but_a_status(helm):
    on, off = (helm.render({"policies": {"enabled": enabled}}) for enabled in (True, False))
    added = rights(on["ClusterRole", "caretaker"]) - rights(off["ClusterRole", "caretaker"])

    assert {right for right in added if right[0] not in ("get", "list", "watch")} == {
        ("patch", "reaperpolicies/status.caretaker.internal"),
        ("patch", "clusterreaperpolicies/status.caretaker.internal"),
    }
    assert policy_kinds(on) == "pods,jobs.batch,replicasets.apps"
    assert policy_kinds(off) == "none"
    assert not [name for _, name in rights(on["ClusterRole", "caretaker-team"]) if "history" in name]


def test_policies_may_delete_what_cleanups_may_unless_their_kinds_are_given(helm):
    cleanups = {"cleanups": {"rules": ["finishedJobs"], "kinds": ["cm"]}}
    assert policy_kinds(helm.render(cleanups)) == "configmaps,jobs.batch"
    assert policy_kinds(helm.render(cleanups | {"policies": {"kinds": []}})) == "none"


def policy_kinds(objects):
    return variables(objects["Deployment", "caretaker"])["CARETAKER_POLICY_KINDS"]
