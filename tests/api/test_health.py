import json
import ssl

import httpx
from prometheus_client.parser import text_string_to_metric_families

from app import __version__
from app.sandbox import manifests
from tests.support.problems import problem


async def scrape(api):
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    return [sample for family in families for sample in family.samples]


def values(samples, name, **labels):
    return [s.value for s in samples if s.name == f"caretaker_{name}" and labels.items() <= s.labels.items()]


async def test_health_and_status_through_an_outage(serve, proxy, cluster, eventually):
    node = await cluster.add_node()
    outage = proxy.drop()
    api = await serve(kubeconfig=proxy.kubeconfig, ready=False, auth_cache_ttl="1h")
    assert (await api.get("/healthz")).status_code == 200
    assert "not fresh" in problem(await api.get("/readyz"), 503, "cluster-unavailable")
    problem(await api.get("/v1/nodes"), 503, "cluster-unavailable")
    outage.remove()
    await api.wait_ready()

    async def status_with(fresh):
        status = (await api.get("/v1/status")).json()
        return (
            status["leader"] >= fresh and all(each["fresh"] == fresh for each in status["caches"]) and status
        )

    status = await eventually(lambda: status_with(fresh=True))
    assert (status["version"], status["cluster"], status["readOnly"]) == (__version__, proxy.url, False)
    assert {
        "kind": "nodes",
        "count": len(await cluster.list("Node")),
        "fresh": True,
        "reason": None,
    } in status["caches"]
    assert (await api.get(f"/v1/nodes/{node}")).status_code == 200

    proxy.drop()
    proxy.drop_watches()
    await eventually(lambda: status_with(fresh=False))
    assert "not fresh" in problem(await api.get(f"/v1/nodes/{node}"), 503, "cluster-unavailable")
    assert set(values(await scrape(api), "cache_fresh")) == {0}
    assert [(await api.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]


async def test_metrics_start_at_zero_and_a_drain_is_counted_and_audited(serve, cluster, capsys, eventually):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    await cluster.finished_pod("candidate", ago=7200)
    api = await serve(config={"reapers": [{"name": "tidy", "rule": rule}]})

    async def after_a_pass():
        samples = await scrape(api)
        return values(samples, "objects_deleted_total") and samples

    before = await eventually(after_a_pass)
    for name in (
        "operations_total",
        "evictions_total",
        "drain_blocked_pods",
        "objects_deleted_total",
        "operation_duration_seconds_count",
    ):
        assert set(values(before, name)) == {0}, name
    for name in (
        "reaper_last_success_timestamp_seconds",
        "reaper_pass_duration_seconds_count",
        "cache_objects",
        "cache_fresh",
        "leader",
        "kube_request_duration_seconds_count",
    ):
        assert values(before, name), name

    node = await cluster.add_node()
    pod = await cluster.run(manifests.pod("leaving", node=node))
    drain = (await api.post("/v1/drains", json={"nodes": [node], "force": True, "reason": "upgrade"})).json()
    await api.get(f"/v1/drains/{drain['id']}", params={"wait": 60})
    await api.get(f"/{node}")

    async def counted():
        samples = await scrape(api)
        return values(samples, "operations_total", kind="drain", state="succeeded") == [1] and samples

    after = await eventually(counted)
    assert values(after, "evictions_total", result="evicted") == values(after, "leader") == [1]
    assert values(after, "http_request_duration_seconds_count", route="/v1/drains/{id}", code="200") == [1]
    labels = str([sample.labels for sample in after])
    assert not [name for name in (node, drain["id"], "leaving") if name in labels]

    lines = [
        json.loads(line)
        for line in capsys.readouterr().out.splitlines()
        if line.startswith('{"event":"audit"')
    ]
    assert [(line["action"], line["outcome"]) for line in lines] == [
        ("cordon", "cordoned"),
        ("evict", "evicted"),
    ]
    expected = {
        "requestedBy": "admin",
        "operation": drain["id"],
        "uid": pod["metadata"]["uid"],
        "reason": "upgrade",
    }
    assert expected.items() <= lines[1].items()


async def test_tls_is_served_from_the_given_files(serve, sandbox):
    api = await serve(tls_cert_file=sandbox.ca_file, tls_key_file=sandbox.key_file)
    assert api.url.startswith("https://")
    trust = ssl.create_default_context(cafile=sandbox.ca_file)
    async with httpx.AsyncClient(verify=trust, trust_env=False) as client:
        assert (await client.get(f"{api.url}/healthz")).status_code == 200
