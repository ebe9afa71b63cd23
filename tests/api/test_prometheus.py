"""The chart's alert rules and dashboard, in a real Prometheus that scrapes the service."""

import json
import re
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from app.sandbox import manifests
from app.sandbox.processes import ProcessGroup, free_ports

ROOT = Path(__file__).parents[2]
FILES = ROOT / "helm/caretaker/files"
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]
}
QUERIES = [
    target["expr"].replace("$__rate_interval", "1m")
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]


@pytest.fixture
async def start_prometheus(sandbox):
    """Gives a function that starts it on one target, and returns one that asks its API."""
    group, address = ProcessGroup(), f"127.0.0.1:{free_ports(1)[0]}"
    client = httpx.AsyncClient(base_url=f"http://{address}/api/v1", trust_env=False, timeout=30)

    async def ask(path, **parameters):
        group.check_alive()
        try:
            response = await client.get(path, params=parameters)
        except httpx.ConnectError as error:
            raise AssertionError("Prometheus is not listening") from error
        assert response.status_code == 200, f"{parameters}: {response.text}"
        return response.json()["data"]

    def start(url):
        scrape = {"job_name": "caretaker", "static_configs": [{"targets": [url.removeprefix("http://")]}]}
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [str(FILES / "alerts.yaml")],
            "scrape_configs": [scrape],
        }
        (group.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        group.start("prometheus", [str(sandbox.binary("prometheus")), f"--web.listen-address={address}"], {})
        return ask

    async with client:
        yield start
    group.close()


def selectors(query):
    """For each metric in a query, a selector of the series that have every label the query uses."""
    grouped_by = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
    bare = re.sub(r"\b(?:by|on) \(.*?\)|\[.*?\]|\b(?:and|or|unless)\b", "", query)
    for name, matchers in re.findall(r"\b([a-z_]\w*)\b(?! *\()(\{.*?\})?", bare):
        labels = [*grouped_by, *re.findall(r'(\w+)[=!~]+"', matchers)]
        yield name + "{" + ",".join(f'{label}!=""' for label in labels) + "}"


async def test_alerts_and_dashboard_work_on_what_the_service_exposes(
    serve, cluster, start_prometheus, eventually, receivers
):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    reapers = [{"name": "working", "rule": rule}, {"name": "halted", "rule": rule | {"maxDeletions": 0}}]
    await cluster.finished_pod("done", ago=7200)
    node = await cluster.add_node()
    await cluster.run(manifests.deployment("web"))
    await cluster.run(manifests.pdb("web", min_available=1))
    triggers = [{"name": "quiet", "when": {"taint": "absent"}}]
    notify = [receivers.webhook("quiet", "restoreFailed")]
    api = await serve(config={"reapers": reapers, "triggers": triggers, "notify": notify})
    ask = start_prometheus(api.url)
    drain = (await api.post("/v1/drains", json={"nodes": [node]})).raise_for_status().json()

    async def active_alerts(expected):
        (group,) = (await ask("/rules"))["groups"] or [{"rules": []}]
        assert {each["name"]: each["health"] for each in group["rules"]} == dict.fromkeys(ALERTS, "ok")
        active = {each["name"]: each["alerts"] for each in group["rules"] if each["alerts"]}
        assert set(active) == expected
        return {name: alert["annotations"]["summary"] for name, (alert, *_) in active.items()}

    expected = {"CaretakerDrainBlocked", "CaretakerWorkloadsUndrainable", "CaretakerReaperHalted"}
    summaries = await eventually(lambda: active_alerts(expected))
    assert "DisruptionBudget" in summaries["CaretakerDrainBlocked"]
    assert "reaper halted" in summaries["CaretakerReaperHalted"]

    # The series of deletions appear with the first candidate of a cleanup that may delete.
    (await api.post("/v1/cleanups", json={"rule": rule, "dryRun": False})).raise_for_status()
    (await api.post(f"/v1/drains/{drain['id']}/cancel")).raise_for_status()
    for query in [*ALERTS.values(), *QUERIES]:
        await ask("/query", query=query)
        named = list(selectors(query))
        assert named, query
        for selector in named:
            if selector.startswith("process_") and sys.platform != "linux":
                continue  # the client library reads these from /proc

            async def exists(selector=selector):
                return (await ask("/query", query=selector))["result"]

            await eventually(exists, message=f"a series for {selector}")

    await api.stop()

    async def leader_is_missed():
        return "CaretakerNoLeader" in [
            each["labels"]["alertname"] for each in (await ask("/alerts"))["alerts"]
        ]

    await eventually(leader_is_missed)


def test_the_runbook_has_an_entry_for_each_alert():
    _, *sections = re.split("^## ", (ROOT / "docs/running/runbook.md").read_text(), flags=re.M)
    entries = dict(section.split("\n", 1) for section in sections)
    assert list(entries) == list(ALERTS)
    for name, text in entries.items():
        assert re.findall(r"^\*\*(.+?)\.\*\*", text, re.M) == ["Meaning", "Look at", "Do"], name
