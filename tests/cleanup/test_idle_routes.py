"""Registering, reading, touching and deleting idle leases."""

import asyncio
import time
from datetime import datetime

from app.sandbox import manifests
from tests.support.idle import LEASES, idle_rule, reference, register, states, touch


async def test_lease_is_stored_listed_touched_replaced_and_deleted(cluster, serve):
    web = await cluster.create(manifests.config_map("web"))
    api = await serve()
    began = time.time()
    body = {"objects": [reference(web) | {"kind": "cm"}], "address": "fn.invalid:8888"}
    lease = (await api.put(f"{LEASES}/a", json=body)).json()

    assert lease["objects"] == [reference(web) | {"uid": web["metadata"]["uid"]}]
    assert (lease["idleAfter"], lease["action"], lease["state"]) == (120, "delete", "active")
    assert began + 120 <= datetime.fromisoformat(lease["expiresAt"]).timestamp() <= time.time() + 150
    assert (await api.get(f"{LEASES}/a")).json() == lease
    await register(api, "b", web, address="http://other.invalid", idleAfter="1h")
    page = (await api.get(LEASES, params={"limit": 1})).json()
    rest = (await api.get(LEASES, params={"cursor": page["next"]})).json()
    assert [each["name"] for each in page["items"] + rest["items"]] == ["a", "b"]

    addresses = ["fn.invalid:8888", "http://fn.invalid:8888", "other.invalid", "http://fn.invalid:1"]
    assert await touch(api, "a", "missing", addresses=addresses) == ["missing", "http://fn.invalid:1"]
    assert await touch(api) == []
    assert (await register(api, "a", web))["expiresAt"] >= lease["expiresAt"]  # a promise outlasts new terms
    assert await touch(api, addresses=addresses[:1]) == addresses[:1]

    assert (await api.delete(f"{LEASES}/a")).status_code == 204
    assert (await api.get(f"{LEASES}/a")).status_code == (await api.delete(f"{LEASES}/a")).status_code == 404
    assert await touch(api, "a") == ["a"] and await cluster.exists(web)

    await api.stop()
    api = await serve(read_only=True)
    await register(api, "c", web, status=403)
    assert (await api.delete(f"{LEASES}/b")).status_code == 403
    assert await touch(api, "b") == []


async def test_bad_lease_is_refused_with_its_cause(cluster, api):
    web = await cluster.create(manifests.config_map("web"))
    dying = await cluster.create(manifests.config_map("dying", finalizers=["example.com/hold"]))
    await cluster.delete(dying)
    for status, cause, terms in [
        (404, "absent", {"objects": [reference(web) | {"name": "absent"}]}),
        (409, "being deleted", {"objects": [reference(dying)]}),
        (422, "gizmos", {"objects": [reference(web) | {"kind": "gizmos"}]}),
        (422, "namespace", {"objects": [{"kind": "cm", "name": "web"}]}),
        (422, "cluster-scoped", {"objects": [{"kind": "node", "name": "web"}]}),
        (422, "objects", {"objects": []}),
        (422, "idleAfter", {"idleAfter": 0}),
        (422, "Deployment", {"action": "scale"}),
        (422, "minReplicas", {"minReplicas": 1}),
    ]:
        assert cause in (await register(api, "a", web, status=status, **terms))["detail"]
    assert await states(api) == {}


async def test_caller_needs_its_own_rights_over_what_it_names(cluster, sandbox, api):
    mine, theirs = [await cluster.create(manifests.config_map(name)) for name in ("mine", "theirs")]
    web = await cluster.create(manifests.deployment("web", 0))
    ours = {"apiGroups": ["api.caretaker.internal"], "resources": ["idleleases", "cleanups"]}
    await cluster.grant(
        "operator",
        [
            ours | {"verbs": ["update", "create"]},
            {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["mine"], "verbs": ["delete"]},
            {"apiGroups": ["apps"], "resources": ["deployments/scale"], "verbs": ["patch"]},
        ],
    )
    operator = {"headers": {"Authorization": f"Bearer {sandbox.token('operator')}"}}

    assert (await register(api, "a", mine, **operator))["registeredBy"] == "operator"
    await register(api, "b", web, action="scale", **operator)
    for cause, objects, terms in [
        ("delete configmaps", [mine, theirs], {}),
        ("delete deployments", [web], {}),
        ("get configmaps", [web, theirs], {"action": "scale"}),
        ("get configmaps", [mine], {"environment": reference(theirs)}),
    ]:
        assert cause in (await register(api, "c", *objects, status=403, **terms, **operator))["detail"]
    assert (await api.delete(f"{LEASES}/a", **operator)).status_code == 403
    assert (await api.post("/v1/cleanups", json={"rule": idle_rule(cluster)}, **operator)).status_code == 403
    assert set(await states(api)) == {"a", "b"}


async def test_thousand_touches_cause_a_handful_of_writes(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig)
    await register(api, "a", await cluster.create(manifests.config_map("web")), idleAfter="2m")
    (stored,) = await cluster.list("caretaker.internal/v1/IdleLease", api.namespace)
    await cluster.patch(stored, {"status": {"expiresAt": manifests.timestamp()}})

    async def burst():
        for _ in range(100):
            assert await touch(api, "a") == []

    await asyncio.gather(*(burst() for _ in range(10)))

    assert 1 <= len(proxy.seen(path="/idleleases/a$", where=lambda request: request.method != "GET")) <= 5
