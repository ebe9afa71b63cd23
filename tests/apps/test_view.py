"""What the app routes answer, who may ask, and what an answer costs."""

import asyncio
import base64
import json

from app.sandbox import manifests
from app.sandbox.manifests import manifest
from tests.support.app_view import APP, VERSION, metric, read, shows
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


def one_of_each_kind(labels):
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1.5Gi"}},
        "storageClassName": "none",
    }
    bodies = {
        ("v1", "Service"): {"spec": {"clusterIP": "None"}},
        ("discovery.k8s.io/v1", "EndpointSlice"): {"addressType": "IPv4", "endpoints": []},
        ("networking.k8s.io/v1", "Ingress"): {"spec": {"defaultBackend": backend}},
        ("v1", "ConfigMap"): {},
        ("v1", "Secret"): {},
        ("autoscaling/v2", "HorizontalPodAutoscaler"): {"spec": {"scaleTargetRef": target, "maxReplicas": 2}},
        ("v1", "PersistentVolumeClaim"): {"spec": claim},
    }
    return [
        *(manifest(*kind, "web", labels=labels, **body) for kind, body in bodies.items()),
        manifests.statefulset("web", 0, labels=labels),
        manifests.deployment("web", labels=labels, requests={"cpu": "0.25", "memory": "1Mi"}),
    ]


async def ids(api, **filters):
    return [app["id"] for app in (await read(api, "/v1/apps", **filters))["items"]]


async def test_apps_are_found_filtered_moved_and_forgotten(cluster, serve):
    tenant, other, node = cluster.namespace, await cluster.add_namespace(), await cluster.add_node()
    base = f"/v1/tenants/{tenant}/apps"

    def of(app_id):
        return {"service_id": app_id, "creater_id": cluster.id, "version": "7"}

    made = {obj["kind"]: await cluster.create(obj) for obj in one_of_each_kind(of("web"))}
    await cluster.create(manifests.config_map("far", namespace=other, labels=of("web")))
    await cluster.create(manifests.config_map("unselected", labels={"service_id": "unselected"}))
    unlabelled = manifests.deployment("inner", labels=of("inner"))
    del unlabelled["metadata"]["labels"]
    await cluster.create(unlabelled)
    labels = {"idLabel": "service_id", "versionLabel": "version", "selector": f"creater_id={cluster.id}"}
    api = await serve(config={"apps": labels})

    one = {"desired": 1, "ready": 1}
    web = await shows(api, tenant, "web", status="running", replicas=one, registered=False, warnings=[])
    assert [each["kind"] for each in web["objects"]] == sorted({*made, "Pod", "ReplicaSet"} - {"Secret"})
    await shows(api, tenant, "inner", status="running", replicas=one)
    (pod,) = (await read(api, f"{base}/web/pods"))["items"]
    assert (pod["app"], pod["version"], pod["node"], pod["ready"]) == ("web", "7", node, True)
    (claim,) = (await read(api, f"{base}/web/claims"))["items"]
    assert (claim["phase"], claim["storageClass"], claim["requestedBytes"]) == ("Pending", "none", 3 << 29)

    assert (await api.put(f"{base}/planned", json={"alias": "Soon"})).json()["alias"] == "Soon"
    assert await ids(api) == ["inner", "planned", "web", "web"]
    assert await ids(api, tenant=other) == ["web"]
    assert await ids(api, tenant=tenant, id=["web", "planned", "web", "absent"]) == ["planned", "web"]
    assert await ids(api, status="undeployed") == ["planned"]
    assert await ids(api, billable=True) == ["inner", "web"]
    assert await ids(api, billable=False) == ["planned", "web"]
    assert await ids(api, billable=False, status="running") == []
    page = await read(api, "/v1/apps", limit=3)
    assert await ids(api, cursor=page["next"]) == ["web"]
    for bad in ({"status": "asleep"}, {"tenant": "No_Such"}, {"id": "a b"}):
        response = await api.get("/v1/apps", params=bad)
        assert response.status_code == 422 and next(iter(bad)) in response.text

    counts = [await metric(api, "apps", status=s) for s in ("running", "closed", "undeployed", "abnormal")]
    assert counts == [2, 1, 1, 0]
    assert await metric(api, "tenant_cpu_request_cores", tenant=tenant, nodes="schedulable") == 0.25
    await cluster.patch(manifests.node(node), {"spec": {"unschedulable": True}})
    await eventually(lambda: metric(api, "tenant_memory_request_bytes", tenant=tenant, nodes="cordoned"))
    assert await metric(api, "tenant_memory_request_bytes", tenant=tenant, nodes="cordoned") == 1 << 20
    assert await metric(api, "tenant_cpu_request_cores", tenant=tenant, nodes="schedulable") == 0

    moved = made["ConfigMap"]
    entry = {"kind": "ConfigMap", "name": "web", "uid": moved["metadata"]["uid"]}
    await cluster.patch(moved, {"metadata": {"labels": {"service_id": "moved"}}})
    await shows(api, tenant, "moved", objects=[entry], status="closed")
    assert entry not in (await read(api, f"{base}/web"))["objects"]
    await cluster.patch(moved, {"metadata": {"labels": {"service_id": "planned"}}})
    await shows(api, tenant, "planned", objects=[entry], status="undeployed")
    await cluster.patch(moved, {"metadata": {"labels": {"service_id": None}}})
    await shows(api, tenant, "planned", objects=[])
    assert [(await api.delete(f"{base}/planned")).status_code for _ in range(2)] == [204, 404]
    assert await ids(api, tenant=tenant) == ["inner", "web"]
    for path in ("moved", "planned", "moved/pods", "moved/claims", "unselected"):
        assert (await api.get(f"{base}/{path}")).status_code == 404


async def test_a_tenants_routes_need_a_right_in_that_namespace(cluster, api, sandbox):
    own, other = cluster.namespace, await cluster.add_namespace()
    rules = [{"apiGroups": ["api.caretaker.internal"], "resources": ["apps"], "verbs": ["*"]}]
    await cluster.create(manifest(f"{RBAC}/v1", "Role", "apps", rules=rules))
    role = {"apiGroup": RBAC, "kind": "Role", "name": "apps"}
    subjects = [{"apiGroup": RBAC, "kind": "User", "name": "viewer"}]
    await cluster.create(manifest(f"{RBAC}/v1", "RoleBinding", "apps", roleRef=role, subjects=subjects))

    async def granted():
        attributes = {"group": "api.caretaker.internal", "resource": "apps", "verb": "get", "namespace": own}
        review = {"spec": {"user": "viewer", "resourceAttributes": attributes}}
        answer = await cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"]

    await eventually(granted)
    headers = {"Authorization": f"Bearer {sandbox.token('viewer')}"}

    async def code(method, path):
        async with api.stream(
            method, path, headers=headers, json={} if method == "PUT" else None
        ) as response:
            return response.status_code

    for tenant in (own, other):
        app = f"/v1/tenants/{tenant}/apps/web"
        calls = [("PUT", app), *(("GET", path) for path in reads(tenant)), ("DELETE", app)]
        expected = [200] * (len(calls) - 1) + [204] if tenant == own else [403] * len(calls)
        assert [await code(*call) for call in calls] == expected
    for path in ("/v1/apps", "/v1/volume-types", f"/v1/apps?tenant={own}&tenant={other}"):
        assert await code("GET", path) == 403


def reads(tenant):
    app = f"/v1/tenants/{tenant}/apps/web"
    return [
        f"/v1/apps?tenant={tenant}",
        app,
        *(f"{app}/{part}" for part in ("pods", "claims", "incidents", "scaling-records")),
        f"/v1/tenants/{tenant}/resources",
        f"/v1/tenants/{tenant}/pod-events",
    ]


async def test_reads_cost_no_request_and_a_secret_leaves_no_trace(cluster, serve, spawn, sandbox, tmp_path):
    tenant, values = cluster.namespace, [cluster.unique("password") for _ in range(2)]

    async def apply(value):
        secret = manifest(
            "v1", "Secret", "key", namespace=tenant, labels={APP: "web"}, stringData={"k": value}
        )
        options = ["--kubeconfig", sandbox.kubeconfig_for("kubectl"), "--cache-dir", tmp_path / "kubectl"]
        kubectl = await asyncio.create_subprocess_exec(
            sandbox.binary("kubectl"),
            *options,
            "apply",
            "--validate=false",
            "-f-",
            stdin=asyncio.subprocess.PIPE,
        )
        await kubectl.communicate(json.dumps(secret).encode())
        stored = await cluster.refresh(secret)
        assert value in str(stored["metadata"]["annotations"])
        return stored

    await apply(values[0])  # this one arrives in a list, and the next in a watch
    await cluster.create(manifests.pod("web", node="absent", labels={APP: "web", VERSION: "1"}))
    # The process shows the real log, and leads under another name. The other one shows its cache.
    config = {"apps": {"includeSecrets": True}}
    process = await spawn(config=config, log_level="debug", kubeconfig=sandbox.kubeconfig_for("admin"))
    await eventually(lambda: cluster.list("Lease", process.namespace))
    api = await serve(config=config, pod_name="follower")
    version = (await apply(values[1]))["metadata"]["resourceVersion"]
    stores = api.service.services.cache.by_name()
    await eventually(lambda: [r for r in stores["secrets"][0] if r.resource_version == version])
    await eventually(lambda: all(store.fresh for group in stores.values() for store in group))
    objects = (await shows(api, tenant, "web"))["objects"]
    assert ("Secret", "key") in [(each["kind"], each["name"]) for each in objects]

    mark, texts = sandbox.audit_mark(), []
    for path in [*reads(tenant), "/v1/apps", "/v1/volume-types", "/metrics"] * 3:
        async with api.stream("GET", path) as response:
            assert response.status_code == 200, path
            texts += [] if path.endswith("pod-events") else [(await response.aread()).decode()]
    assert (await api.get(f"/v1/tenants/{tenant}/apps/absent")).status_code == 404
    await api.put(f"/v1/tenants/{tenant}/apps/last", json={})  # a write, which the audit log must show

    def until_the_write():
        entries = sandbox.audit_entries(mark, user="caretaker")
        ends = [n for n, each in enumerate(entries) if each.resource == "registeredapps" and each.name]
        return ends and entries[: ends[0] + 1]

    *during, _ = await eventually(until_the_write)
    expected = ("leases", "tokenreviews", "subjectaccessreviews")
    assert [each for each in during if each.verb != "watch" and each.resource not in expected] == []

    records = repr([list(store) for group in stores.values() for store in group])
    texts.append(str(await shows(process, tenant, "web", objects=objects)))
    await process.terminate()
    log = process.output()
    assert "'key'" in records and '"level"' in log
    for value in values:
        for spelling in (value, base64.b64encode(value.encode()).decode()):
            assert not [text for text in (*texts, records, log) if spelling in text]


async def test_missing_storage_classes_are_created_and_all_are_volume_types(cluster, serve):
    old, new = cluster.unique("class"), cluster.unique("class")
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    await cluster.create(
        manifest("storage.k8s.io/v1", "StorageClass", old, annotations=default, provisioner="a.test/old")
    )
    cluster.adopt(manifest("storage.k8s.io/v1", "StorageClass", new))
    wanted = {
        "provisioner": "a.test/new",
        "reclaimPolicy": "Retain",
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": True,
        "parameters": {"disk_type": "ssd"},
        "mountOptions": ["noatime"],
    }
    api = await serve(config={"apps": {"ensureStorageClasses": [{"name": n, **wanted} for n in (old, new)]}})
    fields = ("name", "provisioner", "reclaimPolicy", "bindingMode", "allowExpansion", "default")

    async def listed():
        items = (await read(api, "/v1/volume-types"))["items"]
        assert [tuple(map(each.get, fields)) for each in items if each["name"] in (old, new)] == [
            (old, "a.test/old", "Delete", "Immediate", False, True),
            (new, "a.test/new", "Retain", "WaitForFirstConsumer", True, False),
        ]
        return True

    await eventually(listed)
    stored = await cluster.get("StorageClass", new)
    assert {name: stored[name] for name in wanted} == wanted
