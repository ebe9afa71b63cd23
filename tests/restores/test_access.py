"""A restore gives a caller nothing that they could not have had."""

import json

from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support import restores
from tests.support.callers import API, Caller
from tests.support.cleanups import clean, names
from tests.support.cluster import TEST_LABEL
from tests.support.problems import problem
from tests.support.restores import delete_expired, expiring, items, outcomes

ADMISSION = "admissionregistration.k8s.io/v1"


async def team_of(cluster, namespace, *more):
    team = await Caller.new(cluster)
    rights = [(verb, f"restores.{API}") for verb in ("create", "get", "list", "update")]
    for verb, resource in (*rights, ("list", f"history.{API}"), *more):
        await team.allow(verb, resource, namespace=namespace)
    return team


async def restore_as(api, team, namespace, **request):
    accepted = await api.post(
        "/v1/restores", params={"namespace": namespace}, json=request, headers=team.headers
    )
    assert accepted.status_code == 202, accepted.text
    result = (await api.get(accepted.headers["location"], params={"wait": 80}, headers=team.headers)).json()
    return result, await items(api, result, headers=team.headers)


async def refuse_and_quote(cluster, eventually):
    """An admission policy whose message holds the data of whatever is called `quoted`."""
    name = cluster.unique("policy")
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["secrets", "configmaps"],
    }
    spec = {
        "matchConstraints": {
            "resourceRules": [rule],
            "namespaceSelector": {"matchLabels": {TEST_LABEL: cluster.id}},
        },
        "validations": [
            {
                "expression": "object.metadata.name != 'quoted'",
                "messageExpression": "'weak: ' + string(object.data.password)",
            }
        ],
    }
    await cluster.create(manifests.manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec))
    binding = {"policyName": name, "validationActions": ["Deny"]}
    await cluster.create(
        manifests.manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding)
    )

    async def quotes():
        try:
            await cluster.request(
                "POST", await cluster.path("Secret"), restores.secret("quoted"), query={"dryRun": "All"}
            )
        except ApiError as error:
            return "weak: " in error.body
        return False

    await eventually(quotes)


async def test_a_team_gets_back_what_it_could_have_made_and_read(api, cluster, eventually, capfd):
    here = cluster.namespace
    owner = await cluster.create(expiring(manifests.config_map("settings")))
    unknown = restores.service("unknown-to-the-team")
    unknown["metadata"]["ownerReferences"] = [manifests.owner_reference(owner, controller=False)]
    others = [
        manifests.config_map("quoted", {"password": "in-the-open"}),
        *map(restores.secret, ("own", "unread", "quoted")),
        restores.role("modest", "configmaps", "get"),
        restores.role("mighty", "secrets", "list"),
    ]
    deleted = await cluster.create_all([unknown, *map(expiring, others)])
    cleanup = await delete_expired(api, here, "configmaps", "secrets", "roles")
    await cluster.wait_gone(*deleted)
    creating = [("create", kind) for kind in ("configmaps", "secrets", "roles.rbac.authorization.k8s.io")]
    team = await team_of(cluster, here, *creating, ("get", "configmaps"))
    for name in ("own", "quoted"):
        await team.allow("get", "secrets", namespace=here, name=name)
    await refuse_and_quote(cluster, eventually)
    refused = ("Service/None", "ConfigMap/quoted", "Secret/unread", "Secret/quoted", "Role/mighty")
    allowed = ("ConfigMap/settings", "Secret/own", "Role/modest")

    for dry_run, outcome in ((True, "wouldRestore"), (False, "restored")):
        result, listed = await restore_as(api, team, here, operation=cleanup["id"], dryRun=dry_run)
        assert outcomes(listed) == dict.fromkeys(refused, "failed") | dict.fromkeys(allowed, outcome)
        assert "may not get this Secret" in listed["Secret/unread"]["message"]
        assert "status 403" in listed["Role/mighty"]["message"]
        assert "in-the-open" in listed["ConfigMap/quoted"]["message"]
        assert "in-the-open" not in json.dumps([result, await items(api, result)])
        records = await cluster.list("caretaker.internal/v1/Restore", api.namespace)
        shown = json.dumps([result, listed, records]) + "".join(capfd.readouterr())
        token = team.headers["Authorization"].split()[1]
        for hidden in (restores.PASSWORD, restores.ENCODED, "unknown-to-the-team", token):
            assert hidden not in shown
    assert result["error"]["type"].endswith("items-not-restored")
    assert "caller" not in result
    assert await names(cluster, "Role") & {"modest", "mighty"} == {"modest"}
    assert [each["data"] for each in await cluster.list("Secret")] == [{"password": restores.ENCODED}]

    # Its rights end at its namespace.
    elsewhere = await cluster.add_namespace()
    await cluster.create(expiring(manifests.config_map("theirs", namespace=elsewhere)))
    theirs = await restores.restore(
        api, operation=(await delete_expired(api, elsewhere, "cm"))["id"], dry_run=True
    )
    request = {"entries": [(await items(api, theirs))["ConfigMap/theirs"]["entry"]]}
    for query, status, code in (
        ({}, 403, "forbidden"),
        ({"namespace": elsewhere}, 403, "forbidden"),
        ({"namespace": here}, 404, "not-found"),
    ):
        problem(
            await api.post("/v1/restores", params=query, json=request, headers=team.headers), status, code
        )
    for path in (
        "",
        f"/{theirs['id']}",
        f"/{theirs['id']}/items?namespace={here}",
        f"/{theirs['id']}/events",
    ):
        assert (await api.get(f"/v1/restores{path}", headers=team.headers)).status_code in (403, 422)
    own = (await api.get("/v1/restores", params={"namespace": here}, headers=team.headers)).json()["items"]
    assert [each["namespace"] for each in own] == [here, here]
    assert (await api.post(f"/v1/restores/{result['id']}/cancel", headers=team.headers)).is_success


async def test_the_next_owner_of_a_namespaces_name_gets_nothing_of_the_last(api, cluster, eventually):
    name = await cluster.add_namespace()
    old = await cluster.create(expiring(restores.secret("password", namespace=name)))
    cleanup = await delete_expired(api, name, "secrets")

    async def made_anew():
        """Times have whole seconds, and only a test can replace a namespace within one."""
        await cluster.delete(manifests.namespace(name))
        await cluster.request("PUT", f"/api/v1/namespaces/{name}/finalize", manifests.namespace(name))
        new = await cluster.create(manifests.namespace(name))
        return new["metadata"]["creationTimestamp"] > old["metadata"]["creationTimestamp"]

    await eventually(made_anew)
    newcomer = await team_of(cluster, name, ("create", "secrets"), ("get", "secrets"))
    _, listed = await restore_as(api, newcomer, name, operation=cleanup["id"], dryRun=False)
    assert "namespace that it was in has been deleted" in listed["Secret/password"]["message"]
    assert await cluster.list("Secret", name) == []

    preview = await restores.restore(api, operation=cleanup["id"], dry_run=True)
    assert preview["counts"] == {"wouldRestore": 1}
    assert "made anew" in preview["warnings"][0]


async def test_the_service_lends_its_own_rights_only_where_it_checks_no_tokens(serve, cluster):
    api = await serve()
    for name in ("saved", "unsaved"):
        await cluster.create(expiring(manifests.config_map(name, labels={"name": name})))
    for_good = await clean(api, restores.ttl(cluster.namespace, "cm", selector="name=unsaved", undoFor=0))
    cleanup = await delete_expired(api, cluster.namespace, "cm")
    assert "no undoFor" in (await restores.restore(api, operation=for_good["id"]))["error"]["detail"]
    request = {"operation": cleanup["id"], "dryRun": False}
    spec = {"request": request, "dryRun": False, "requestedBy": "admin"}
    await cluster.create(
        manifests.manifest(
            "caretaker.internal/v1", "Restore", "restore-a", namespace=api.namespace, spec=spec
        )
    )
    nameless = (await api.get("/v1/restores/restore-a", params={"wait": 60})).json()
    assert "names no caller" in nameless["error"]["detail"]
    await api.stop()

    api = await serve(auth="none", read_only=True)
    problem(await api.post("/v1/restores", json=request), 403, "read-only")
    preview = await restores.restore(api, operation=cleanup["id"], dry_run=True)
    assert preview["counts"] == {"wouldRestore": 1}
    assert await names(cluster, "ConfigMap") == set()


async def test_the_services_own_rights_are_asked_for_again_only_when_someone_looks(
    serve, proxy, clock, eventually
):
    def asked():
        return len(proxy.seen(method="POST", path="/selfsubjectaccessreviews$"))

    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    await eventually(lambda: asked() == 2)
    clock.skip(61)
    assert (await api.get("/v1/history")).is_success
    assert asked() == 2

    await api.get("/v1/status")

    await eventually(lambda: asked() == 4)
