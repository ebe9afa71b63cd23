"""schemathesis against the real service: single requests, then sequences that follow the document's links.

For a long run, set CONTRACT_EXAMPLES=100 and CONTRACT_SEED to any number, and pass --timeout=0.
"""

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
SEED = os.environ.get("CONTRACT_SEED", "7")
# Hypothesis begins with its simplest scenario, which takes each link twice before it repeats anything else.
# That tour needs valid requests. With three steps for each route, it would take each link three times, and end early.
TOUR = """
[phases.stateful]
max-steps = {steps}
link-calibration = false
inference.algorithms = []
generation.mode = "positive"
generation.max-examples = 1
"""
# Hypothesis gives up when a live service answers the same steps differently. With a time to fill, it starts again.
WANDER = f"max-time = {LONG_RUN}\nphases.stateful.max-steps = 50"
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
    for name in ("kept", "spare"):
        (await api.put(f"/v1/idle-leases/{name}", json=lease)).raise_for_status()
    for name in ("web", "spare"):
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
        "idle-leases": "kept",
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


def operations(document):
    return {each["operationId"]: each for path in document["paths"].values() for each in path.values()}


def links(operation):
    answer = next(answer for status, answer in operation["responses"].items() if status.startswith("2"))
    return answer.setdefault("links", {})


def link_targets(document):
    return {link["operationId"] for each in operations(document).values() for link in links(each).values()}


def connected(document):
    """The stateful phase leaves out what has no link, so here getStatus joins all that needs no earlier answer."""
    named = operations(document)
    for name in sorted(named.keys() - link_targets(document) - {"getStatus"}):
        links(named["getStatus"])[name] = {"operationId": name}
    # A scenario may begin with any of these, as the seed has it.
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if (method == "post" or "{" not in path) and links(operation) and path != "/v1/status":
                links(operation)["getStatus"] = {"operationId": "getStatus"}
    return document


def command(url, token, folder, phases, settings):
    document, config = folder / "openapi.json", folder / "schemathesis.toml"
    document.write_text(json.dumps(connected(json.loads(DOCUMENT.read_text()))))
    config.write_text(f"generation.max-examples = {LONG_RUN or 8}\n{settings}")
    return [
        *(str(Path(sys.executable).with_name("schemathesis")), f"--config-file={config}"),
        *("run", str(document), f"--url={url}"),
        *(f"--header=Authorization: Bearer {token}", f"--checks={','.join(CHECKS)}", f"--phases={phases}"),
        *(f"--seed={SEED}", "--generation-database=none", "--no-shrink"),
        *("--max-redirects=0", "--request-timeout=60", "--suppress-health-check=all", "--no-color"),
    ]


def test_a_link_leads_to_every_route_that_has_a_parameter_in_its_path():
    document = json.loads(DOCUMENT.read_text())
    paths = {path: methods for path, methods in document["paths"].items() if "{" in path}
    assert link_targets(document) == operations({"paths": paths}).keys()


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

    documented = operations((await api.get("/openapi.json")).json()).keys()
    runs = [("examples,fuzzing,stateful", TOUR.format(steps=3 * len(documented) - 1))]
    runs += [("coverage", ""), ("stateful", WANDER)] if LONG_RUN else []
    api.service.services.streams.end_all()  # as a shutdown does, so that no `wait` or stream stays open
    group = ProcessGroup()
    try:
        for number, (phases, settings) in enumerate(runs):
            arguments = command(api.url, sandbox.token("operator"), tmp_path, phases, settings)
            run = group.start(f"schemathesis-{number}", arguments, environment)
            await asyncio.to_thread(run.wait)
            print(group.log_file(f"schemathesis-{number}").read_text())
            assert run.returncode == 0, "schemathesis found something; its report is in the output"
    finally:
        group.close()

    seen = [line.split() for line in answers.read_text().splitlines()]
    print("Answers:", sorted(Counter((how, status) for _, status, how in seen).items()))
    assert {name for name, status, _ in seen if status.startswith("2")} == documented
    assert "422" in {status for _, status, _ in seen}
    steps = {(name, status) for name, status, how in seen if how == "step"}
    assert {name for name, _ in steps} == documented
    # A step that needs an id follows a link from a 2xx. A 409 found its object too, in a state that forbids it.
    assert {name for name, status in steps if status.startswith("2") or status == "409"} == documented
    assert not (await cluster.refresh(bystander))["spec"].get("unschedulable")
