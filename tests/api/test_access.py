import re

from app.api.factory import describe_app
from app.sandbox import manifests
from tests.support.problems import problem

GROUP = "api.caretaker.internal"
ROUTES = [
    (method.upper(), re.sub(r"\{\w+\}", "absent", path), operation["x-right"])
    for path, operations in describe_app().openapi()["paths"].items()
    for method, operation in operations.items()
    if path.startswith("/v1") and path != "/v1/caller"  # it needs no right
]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def rule(resource, *verbs):
    return {"apiGroups": [GROUP], "resources": [resource], "verbs": list(verbs)}


async def user_with(cluster, *rules):
    """A new user each time, so that no grant or cached answer reaches another test."""
    name = cluster.unique("user")
    await cluster.create(manifests.manifest("v1", "ServiceAccount", name))
    user = f"system:serviceaccount:{cluster.namespace}:{name}"
    await cluster.grant(user, list(rules))
    return bearer(await cluster.service_account_token(name))


async def test_every_route_needs_a_token_a_right_and_an_answer(serve, proxy, sandbox):
    api = await serve(kubeconfig=proxy.kubeconfig, auth_cache_ttl="1h")
    del api.headers["Authorization"]
    assert len(ROUTES) > 20
    for method, path, right in ROUTES:
        for headers in ({}, bearer("wrong"), {"Authorization": f"Basic {sandbox.token()}"}):
            response = await api.request(method, path, headers=headers, content=b"{")
            problem(response, 401, "unauthenticated")
            assert response.headers["WWW-Authenticate"] == "Bearer"
        detail = problem(
            await api.request(method, path, headers=bearer(sandbox.token("nobody"))), 403, "forbidden"
        )
        assert f"nobody may not {right['verb']} {right['resource']}.{GROUP}" in detail
    for review in ("subjectaccessreviews", "tokenreviews"):
        failing = proxy.answer(500, path=review)
        token = sandbox.token("admin" if review == "subjectaccessreviews" else "kubectl")
        for method, path, _ in ROUTES:
            problem(await api.request(method, path, headers=bearer(token)), 503, "cluster-unavailable")
        failing.remove()
    proxy.requests.clear()
    for _ in range(3):
        assert (await api.get("/v1/status", headers=bearer(sandbox.token("kubectl")))).status_code == 200
    assert len(proxy.seen(path="reviews")) == 2


async def test_rbac_verbs_decide_what_a_caller_may_do(api, cluster, eventually):
    viewer = await user_with(cluster, rule("*", "get", "list"))
    for method, path, _ in ROUTES:
        async with api.stream(method, path, headers=viewer) as response:  # pod events never end
            assert (response.status_code != 403) == (method == "GET" or path.endswith("/plan")), path

    tenant_reader = cluster.unique("user")
    await cluster.create(manifests.manifest("v1", "ServiceAccount", tenant_reader))
    rbac = "rbac.authorization.k8s.io"
    await cluster.create(
        manifests.manifest(f"{rbac}/v1", "Role", "apps", rules=[rule("apps", "get", "list")])
    )
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "apps"},
        "subjects": [{"kind": "ServiceAccount", "name": tenant_reader, "namespace": cluster.namespace}],
    }
    await cluster.create(manifests.manifest(f"{rbac}/v1", "RoleBinding", "apps", **binding))
    local = bearer(await cluster.service_account_token(tenant_reader))

    async def reads_its_own_tenant():
        return (await api.get(f"/v1/apps?tenant={cluster.namespace}", headers=local)).is_success

    await eventually(reads_its_own_tenant)
    for path in ("/v1/apps", "/v1/apps?tenant=default", "/v1/tenants/default/resources"):
        problem(await api.get(path, headers=local), 403, "forbidden")

    operator = await user_with(cluster, rule("drains", "create"), rule("cleanups", "create"))
    body = {"nodes": [await cluster.add_node()]}
    bypass = {**body, "disableEviction": True}
    assert "/override" in problem(
        await api.post("/v1/drains", json=bypass, headers=operator), 403, "forbidden"
    )
    cleanup = {"rule": {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}}
    assert "delete pods" in problem(
        await api.post("/v1/cleanups", json=cleanup, headers=operator), 403, "forbidden"
    )
    started = await api.post("/v1/drains", json=body, headers=operator)
    assert started.json()["requestedBy"].startswith("system:serviceaccount:")
    problem(await api.post(f"{started.headers['Location']}/cancel", headers=operator), 403, "forbidden")

    overrider = await user_with(cluster, rule("drains", "create"), rule("drains/override", "create"))
    bypass["nodes"] = [await cluster.add_node()]
    assert (await api.post("/v1/drains", json=bypass, headers=overrider)).status_code == 202


async def test_without_tokens_only_loopback_names_are_served(serve):
    api = await serve(auth="none")
    del api.headers["Authorization"]
    for host in ("localhost:8080", "127.0.0.1", "[::1]:8080"):
        assert (await api.get("/v1/status", headers={"Host": host})).status_code == 200
    for headers in (
        {"Host": "example.com"},
        {"Host": "localhost.example.com"},
        {"Host": "["},
        {"Origin": "https://example.com"},
        {"Origin": "null"},
    ):
        problem(await api.get("/v1/status", headers=headers), 403, "forbidden")


async def test_read_only_mode_plans_and_previews_and_changes_nothing(serve, cluster):
    api = await serve(read_only=True)
    node, pod = await cluster.add_node(), await cluster.finished_pod("done", ago=7200)
    finished = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    assert (await api.post("/v1/drains/plan", json={"nodes": [node]})).status_code == 200
    preview = (await api.post("/v1/cleanups", json={"rule": finished})).headers["Location"]
    assert (await api.get(preview, params={"wait": 60})).json()["state"] == "succeeded"
    writes = {
        "/v1/drains": {"nodes": [node]},
        f"/v1/nodes/{node}/cordon": None,
        f"/v1/nodes/{node}/uncordon": None,
        "/v1/cleanups": {"rule": finished, "dryRun": False},
        f"{preview}/apply": None,
    }
    for path, body in writes.items():
        problem(await api.post(path, json=body), 403, "read-only")
    assert await cluster.exists(pod)
    assert "unschedulable" not in (await cluster.get("Node", node))["spec"]
