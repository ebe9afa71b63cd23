"""Whoever may apply a Maintenance gets nothing from it that the API would refuse them."""

import json
from asyncio import gather

import pytest

from app.maintenance import policy
from app.maintenance.store import AUTHOR, MAINTENANCES
from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support import applied, drains
from tests.support.applied import KIND, Kubectl, maintenance
from tests.support.callers import API
from tests.support.problems import problem
from tests.support.waiting import eventually

JOB = {"job": {"spec": {"containers": [{"name": "main", "image": "tool"}]}}}
CONFIG = {"actions": {"reboot": JOB, "wipe": JOB}}
PRIVILEGED = [{"action": "reboot"}, {"drain": {"disableEviction": True}}, {"drain": {"deadline": "1m"}}]
CLAIMS = {"requestedBy": "admin", "trigger": "spot", "pausedBy": "admin", "cancelledBy": "admin"}


def rule(resource, *verbs, group=API, **more):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs), **more}


MAY_APPLY = rule("maintenances", "*", group="caretaker.internal")
MAY_START = rule("maintenances", "create")


class Author(Kubectl):
    @classmethod
    async def new(cls, cluster, folder, *rules):
        name = cluster.unique("author")
        await cluster.create(manifests.manifest("v1", "ServiceAccount", name))
        await cluster.grant(f"system:serviceaccount:{cluster.namespace}:{name}", list(rules))
        token = await cluster.service_account_token(name)
        author = cls(cluster, folder, cluster.sandbox.kubeconfig_for(name, token=token))
        author.headers = {"Authorization": f"Bearer {token}"}
        return author


def forged(name, namespace, node, **spec):
    """It claims, in every place that an author can write, to have come through the API."""
    manifest = maintenance(name, nodes=[node], paused=True, **spec)
    keys = ("requested-by", "trigger", "paused-by", "cancelled-by", "release", "accepted")
    marks = {f"caretaker.internal/{key}": "admin" for key in keys}
    manifest["metadata"] |= {"annotations": marks, "labels": marks}
    return manifest | {"status": CLAIMS | {"installation": namespace, "nodes": [{"name": node, "uid": "x"}]}}


async def until_enforced(cluster, *, enforced=True):
    async def check():
        probe = maintenance("caretaker-policy-probe", nodes=["a"])
        try:
            await cluster.request("POST", f"{MAINTENANCES.collection()}?dryRun=All", probe)
        except ApiError as error:
            return enforced and "is reserved" in str(error)
        return not enforced

    await eventually(check)


@pytest.fixture
async def install_policy(cluster):
    installed = []

    async def install(*objects):
        installed.extend([await cluster.create(each) for each in objects])
        return installed

    yield install
    await gather(*map(cluster.delete, installed))
    await until_enforced(cluster, enforced=False)


async def test_the_policy_asks_an_author_what_the_api_asks(serve, cluster, install_policy, tmp_path):
    api, node = await serve(config=CONFIG), await cluster.add_node()
    installed = await install_policy(policy.policy(), policy.binding())
    status_right = rule("maintenances/status", "*", group="caretaker.internal")
    more = rule("actions", "use", resourceNames=["reboot"]), rule("drains/override", "create")
    stranger, plain, trusted = await gather(
        Author.new(cluster, tmp_path, MAY_APPLY),
        Author.new(cluster, tmp_path, MAY_APPLY, MAY_START, status_right),
        Author.new(cluster, tmp_path, MAY_APPLY, rule("maintenances", "*"), *more),
    )
    await gather(applied.until_in_force(*installed), until_enforced(cluster))

    for author, fields, right in [
        (stranger, {}, f"create maintenances.{API}"),
        (plain, PRIVILEGED[0], f"use actions.{API} reboot"),
        (plain, PRIVILEGED[1], f"create drains.{API}/override"),
        (plain, PRIVILEGED[2], f"create drains.{API}/override"),
        (trusted, {"action": "wipe"}, f"use actions.{API} wipe"),
    ]:
        spec = {"nodes": [node], **fields}
        detail = problem(
            await api.post("/v1/maintenances", json=spec, headers=author.headers), 403, "forbidden"
        )
        manifest = maintenance(cluster.unique("m"), **spec)
        assert right in detail and detail in await author.refused("apply", "--server-side", manifest=manifest)
    squatter = maintenance("maintenance-0123456789ab", nodes=[node])
    assert "metadata.name" in await trusted.refused("create", manifest=squatter)
    assert await cluster.list(KIND) == []

    own, name = forged(cluster.unique("m"), api.namespace, node), cluster.unique("m")
    await plain.ok("apply", manifest=own)
    await trusted.ok("apply", manifest=forged(name, api.namespace, node, **PRIVILEGED[0] | PRIVILEGED[2]))
    for each in (drains.name_of(own), name):
        status = await applied.status_where(cluster, each, lambda status: status["state"] == "running")
        assert {key: status[key] for key in CLAIMS if key in status} == {"requestedBy": AUTHOR}
    await plain.ok("apply", manifest=own)  # it changes nothing, so it needs no further right

    def patch(change, *flags):
        return "patch", "maintenance", name, "--type=merge", f"--patch={json.dumps(change)}", *flags

    gone = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "0"}
    for author, command, named in [
        (plain, patch({"spec": {"paused": False}}), f"update maintenances.{API}"),
        (plain, patch({"metadata": {"ownerReferences": [gone]}}), f"update maintenances.{API}"),
        (plain, ("delete", "maintenance", name), f"update maintenances.{API}"),
        (plain, patch({"status": {"cancelledBy": "x"}}, "--subresource=status"), "Only Caretaker writes"),
        (trusted, patch({"metadata": {"finalizers": None}}), "finalizer"),
        (trusted, patch({"spec": {"action": "wipe"}}), "spec.action: Invalid value"),
    ]:
        assert named in await author.refused(*command)
    for route in ("resume", "cancel", f"nodes/{node}/release"):
        problem(await api.post(f"/v1/maintenances/{name}/{route}", headers=plain.headers), 403, "forbidden")
    await trusted.ok("delete", "maintenance", name)
    assert not await drains.is_cordoned(cluster, node)


async def test_what_no_policy_checked_is_run_only_if_it_needs_the_plain_right(
    serve, cluster, install_policy, clock, tmp_path
):
    api, node = await serve(config=CONFIG, clock=clock), await cluster.add_node()
    author = await Author.new(cluster, tmp_path, MAY_APPLY)

    async def apply(*specs, name=None):
        items = [forged(name or cluster.unique("m"), api.namespace, node, **spec) for spec in specs]
        await author.ok("apply", manifest={"apiVersion": "v1", "kind": "List", "items": items})
        return [drains.name_of(each) for each in items]

    async def assert_refused(name, why):
        status = await applied.judged(cluster, name)
        assert (status["state"], status["error"]["type"]) == (
            "failed",
            "urn:caretaker:problem:author-unchecked",
        )
        assert why in status["conditions"][0]["message"] and "nodes" not in status

    plain, *privileged = await apply({}, *PRIVILEGED)
    assert applied.conditions(await applied.judged(cluster, plain))["Accepted"]
    for name in privileged:
        await assert_refused(name, f"ValidatingAdmissionPolicy {policy.NAME} is missing")
    change = "--type=merge", '--patch={"spec": {"action": "reboot"}}'
    assert "only paused may change" in await author.refused("patch", "maintenance", plain, *change)

    # A name like the service's own does not pass for a request that the API has checked.
    (lookalike,) = await apply(PRIVILEGED[0], name="maintenance-0123456789ab")
    problem(await api.get(f"/v1/maintenances/{lookalike}"), 404, "not-found")
    clock.skip(400)
    assert "no request for it" in (await applied.judged(cluster, lookalike))["error"]["detail"]

    (installed,) = await install_policy(policy.policy())
    await applied.until_in_force(installed)
    await assert_refused(*await apply(PRIVILEGED[0]), f"Binding {policy.NAME} is missing")

    # The service first sees this one when the policy is in force, but it was made before.
    await api.stop()
    (early,) = await apply(PRIVILEGED[0])
    _, binding = await install_policy(policy.binding())
    await until_enforced(cluster)
    await serve(config=CONFIG)
    await assert_refused(early, "was not yet in force when it was made")

    await cluster.patch(binding, {"spec": {"validationActions": ["Audit"]}})
    await until_enforced(cluster, enforced=False)
    await assert_refused(*await apply(PRIVILEGED[0]), "is not the one that comes with this release")
    assert not await drains.is_cordoned(cluster, node)
    assert await cluster.list("Job", api.namespace) == []
