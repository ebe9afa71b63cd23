"""schemathesis against the real service. For a long run, set CONTRACT_EXAMPLES=100 and pass --timeout=0."""

import asyncio
import json
import os
import sys
from collections import Counter
from pathlib import Path

from app.sandbox import manifests
from app.sandbox.processes import ProcessGroup
from tests.support import restores

ROOT = Path(__file__).parents[2]
DOCUMENT = ROOT / "openapi/openapi.json"
LONG_RUN = os.environ.get("CONTRACT_EXAMPLES")
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
)
RBAC = "rbac.authorization.k8s.io"


async def confine_operator(cluster):
    """Every route, but writes only in this test's namespace: the service lends nobody its own rights."""
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    await cluster.create(manifests.manifest(f"{RBAC}/v1", "Role", "all", rules=everything))
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "all"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "operator"}],
    }
    await cluster.create(manifests.manifest(f"{RBAC}/v1", "RoleBinding", "all", **binding))
    await cluster.grant("operator", [everything[0] | {"apiGroups": ["api.caretaker.internal"]}])


async def make_scene(api, cluster, eventually):
    cordoned = await cluster.add_node()
    await cluster.run(manifests.deployment("web", labels={"app.kubernetes.io/instance": "web"}))
    await cluster.finished_pod("done", ago=7200)
    drained = await cluster.add_node(labels={"pool": "old"})

    async def finished(path, body):
        async def start():
            response = await api.post(path, json=body)
            assert response.status_code == 202, response.text  # 404 until the cache has the node
            return response.headers["Location"]

        operation = (await api.get(await eventually(start), params={"wait": "60s"})).json()
        assert operation["state"] == "succeeded", operation
        return operation["id"]

    lease = {"objects": [{"kind": "deploy", "namespace": cluster.namespace, "name": "web"}]}
    for name in ("web", "spare"):
        (await api.put(f"/v1/idle-leases/{name}", json=lease)).raise_for_status()
        (await api.put(f"/v1/tenants/{cluster.namespace}/apps/{name}", json={})).raise_for_status()
    # Its node has been released, so that a repeat of the release succeeds.
    borrowed = await cluster.add_node()
    location = (await api.post("/v1/maintenances", json={"nodes": [borrowed]})).headers["Location"]

    async def released():
        return (await api.post(f"{location}/nodes/{borrowed}/release")).is_success

    await eventually(released)
    await cluster.create(restores.expiring(manifests.config_map("expired")))
    undone = (await restores.delete_expired(api, cluster.namespace, "configmaps"))["id"]
    ids = {
        "restores": await finished("/v1/restores", {"operation": undone}),
        "maintenances": (await api.get(location, params={"wait": "60s"})).json()["id"],
        "drains": await finished("/v1/drains", {"nodes": [drained]}),
        "cleanups": await finished("/v1/cleanups", {"reaper": "finished"}),
        "nodes": cordoned,
        "reapers": "finished",
        "idle-leases": "web",
        "tenants": "web",
    }
    nodes = {"drained": drained, "borrowed": borrowed}
    return {
        "ids": ids,
        **nodes,
        "undone": undone,
        "namespace": cluster.namespace,
        "selector": cluster.selector,
    }


def command(url, token):
    phases = "examples,coverage,fuzzing" if LONG_RUN else "examples,fuzzing"
    return [
        *(str(Path(sys.executable).with_name("schemathesis")), "run", str(DOCUMENT), f"--url={url}"),
        *(f"--header=Authorization: Bearer {token}", f"--checks={','.join(CHECKS)}", f"--phases={phases}"),
        *(f"--max-examples={LONG_RUN or 8}", "--seed=7", "--generation-database=none", "--no-shrink"),
        *("--max-redirects=0", "--request-timeout=60", "--suppress-health-check=all", "--no-color"),
    ]


async def test_generated_requests_get_no_5xx_and_only_documented_answers(
    serve, cluster, sandbox, eventually, tmp_path
):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    api = await serve(config={"reapers": [{"name": "finished", "rule": rule}]})
    await confine_operator(cluster)
    answers = tmp_path / "answers"
    scene = await make_scene(api, cluster, eventually) | {"answers": str(answers)}
    bystander = await cluster.create(manifests.node(cluster.unique("bystander"), labels={"pool": "old"}))
    bystander = await cluster.patch(
        bystander, {"metadata": {"labels": {cluster.selector.split("=")[0]: None}}}
    )
    environment = {
        "PYTHONPATH": str(ROOT),
        "SCHEMATHESIS_HOOKS": "tests.support.contract_hooks",
        "CONTRACT_SCENE": json.dumps(scene),
        "COLUMNS": "160",
    }

    group = ProcessGroup()
    try:
        run = group.start("schemathesis", command(api.url, sandbox.token("operator")), environment)
        api.service.services.streams.end_all()  # as a shutdown does, so that no `wait` or stream stays open
        await asyncio.to_thread(run.wait)
        print(group.log_file("schemathesis").read_text())
        assert run.returncode == 0, "schemathesis found something; its report is in the output"
    finally:
        group.close()

    seen = [line.split() for line in answers.read_text().splitlines()]
    print("Answers by status:", sorted(Counter(status for _, status in seen).items()))
    paths = (await api.get("/openapi.json")).json()["paths"]
    documented = {operation["operationId"] for path in paths.values() for operation in path.values()}
    assert {name for name, status in seen if status.startswith("2")} == documented
    assert "422" in {status for _, status in seen}
    assert not (await cluster.refresh(bystander))["spec"].get("unschedulable")
