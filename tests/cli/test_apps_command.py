import asyncio
import json

from typer.testing import CliRunner

from app.cli.main import cli
from app.sandbox import manifests


async def test_apps_are_listed_by_filter_and_one_is_shown_in_detail(cluster, api, eventually):
    tenant = cluster.namespace
    env = {"CARETAKER_URL": api.url, "CARETAKER_TOKEN": api.headers["Authorization"].removeprefix("Bearer ")}

    async def run(*args, status=0):
        result = await asyncio.to_thread(CliRunner().invoke, cli, ["apps", *args], env=env)
        assert result.exit_code == status, result.output
        return result

    async def ids(*flags):
        return [app["id"] for app in json.loads((await run("-n", tenant, "-ojson", *flags)).stdout)["items"]]

    async def crash_is_recorded():
        return (await api.get(f"/v1/tenants/{tenant}/apps/web/incidents")).json().get("items")

    await api.put(f"/v1/tenants/{tenant}/apps/planned", json={"alias": "Next year"})
    labels = {"app.kubernetes.io/instance": "web"}
    pod = await cluster.create(manifests.pod("web-0", manual=True, node=f"{cluster.id}-none", labels=labels))
    container = pod["spec"]["containers"][0]
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": manifests.timestamp()}}
    status = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False}
    status |= {"restartCount": 1, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": killed}
    await cluster.patch_status(pod, {"phase": "Running", "containerStatuses": [status]})
    await eventually(crash_is_recorded)

    assert f"{tenant} planned undeployed 0/0 no yes Next year" in " ".join((await run()).stdout.split())
    assert await ids("--id", "web,planned,other") == ["planned", "web"]
    assert await ids("--billable") == await ids("--status", "abnormal") == ["web"]
    assert await ids("--no-billable") == await ids("--billable=false") == ["planned"]
    detail = json.loads((await run(f"{tenant}/web", "-ojson")).stdout)
    assert [incident["reason"] for incident in detail["incidents"]] == ["OOMKilled"]
    shown = " ".join((await run(f"{tenant}/web")).stdout.split())
    assert detail["message"] in shown and "Pod web-0" in shown and "OOMKilled 137 1" in shown
    assert "no app other" in (await run(f"{tenant}/other", status=1)).stderr
    assert "running" in (await run("--status", "runing", status=1)).stderr
    assert "TENANT/ID" in (await run("web", status=2)).stderr
