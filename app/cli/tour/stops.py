"""The tour itself. Each stop goes through the HTTP API, and is checked against the cluster afterwards."""

import asyncio
import uuid

from app.cli import reports
from app.cli.client import Client, operation_path
from app.cli.errors import CommandError, Json, describe_problem
from app.cli.follow import watch
from app.cli.output import Output
from app.cli.plan import show_plan
from app.cli.tour import scene
from app.sandbox.client import ALL_NAMESPACES, AdminClient


async def show_forecast(client: Client, output: Output) -> Json:
    node = scene.TOUR_NODE
    output.say(
        f"\nAsk what a drain of {node} would do. {scene.SINGLE_REPLICA} has one replica, and a budget.",
        "bold",
    )
    output.say(f"$ caretaker drain {node} --dry-run", "cyan")
    for _ in range(50):  # the plan comes from the cache, which may trail the scene for a moment
        plan = await client.post("/v1/drains/plan", {"nodes": [node]})
        stuck = [each["pod"] for each in plan["blockers"] if not each["waitingHelps"]]
        if as_staged := len(stuck) == 1 and scene.SINGLE_REPLICA in stuck[0]:
            break
        await asyncio.sleep(0.1)
    show_plan(output, plan)
    _expect(as_staged, f"only {scene.SINGLE_REPLICA} should block the plan, and {stuck} do")
    return plan


async def show_drain(client: Client, cluster: AdminClient, output: Output) -> Json:
    node, single = scene.TOUR_NODE, scene.SINGLE_REPLICA
    request = {"nodes": [node], "reason": "demo tour", "surge": True}
    output.say(
        f"\nDrain it with surge: {single} starts elsewhere first, and web moves one pod at a time.", "bold"
    )
    output.say(f"$ caretaker drain {node} --surge", "cyan")
    drain = await _run(client, output, "/v1/drains", request)

    _expect((await cluster.get("Node", node))["spec"].get("unschedulable", False), f"{node} is not cordoned")
    pods = await cluster.list("Pod", ALL_NAMESPACES, fields=f"spec.nodeName={node}")
    left = [pod["metadata"]["labels"]["app"] for pod in pods]
    _expect(left == ["log-agent"], f"{node} should hold only its DaemonSet pod, and holds {left}")
    replicas = (await cluster.get("Deployment", single))["spec"]["replicas"]
    _expect(replicas == 1, f"{single} should be back at one replica, and has {replicas}")
    await scene.wait_until_healthy(cluster)
    output.say(
        f"Checked: {node} is cordoned, only its DaemonSet pod is left, {single} is back at one replica, "
        "and every replica is Ready.",
        "green",
    )
    return drain


async def show_cleanup(client: Client, cluster: AdminClient, output: Output) -> Json:
    namespace = scene.CI_NAMESPACE
    rule = {"type": "finishedPods", "namespaces": [namespace], "olderThan": "1h"}
    output.say("\nClean up pods that finished over an hour ago: preview, then apply.", "bold")
    output.say(f"$ caretaker cleanup finishedPods -n {namespace} --older-than 1h", "cyan")
    preview = await _run(client, output, "/v1/cleanups", {"rule": rule})
    path = operation_path(preview["id"])
    reports.show_items(output, preview, await client.get_all(f"{path}/items"), client.clock.now())
    _expect(len(await cluster.list("Pod", namespace)) == len(scene.OLD_PODS) + 1, "the preview deleted a pod")

    output.say(f"$ caretaker cleanup --apply-preview {preview['id']}", "cyan")
    cleanup = await _run(client, output, f"{path}/apply", None)
    left = [pod["metadata"]["name"] for pod in await cluster.list("Pod", namespace)]
    _expect(left == [scene.RECENT_POD], f"{namespace} should hold only {scene.RECENT_POD}, and holds {left}")
    output.say(
        f"Checked: they are gone, and {scene.RECENT_POD}, which finished minutes ago, is kept.", "green"
    )
    return cleanup


async def show_undo(client: Client, cluster: AdminClient, output: Output) -> Json:
    namespace, name = scene.PREVIEW_NAMESPACE, scene.EXPIRED_APP
    app = await scene.add_expired_app(cluster)
    await scene.wait_until_running(cluster, app)
    rule = {"type": "ttl", "namespaces": [namespace], "kinds": ["deployments"], "undoFor": "7d"}
    output.say(f"\nDelete {name}, whose time is up, and then take that back.", "bold")
    flags = "--set 'kinds=[deployments]' --set undoFor=7d --apply"
    output.say(f"$ caretaker cleanup ttl -n {namespace} {flags}", "cyan")
    cleanup = await _run(client, output, "/v1/cleanups", {"rule": rule, "dryRun": False})
    _expect(not await cluster.exists(app), f"{name} was not deleted")

    output.say(f"$ caretaker restore --operation {cleanup['id']} --apply", "cyan")
    restore = await _run(client, output, "/v1/restores", {"operation": cleanup["id"], "dryRun": False})
    items = await client.get_all(f"{operation_path(restore['id'])}/items")
    reports.show_items(output, restore, items, client.clock.now())
    _expect((await cluster.refresh(app))["spec"] == app["spec"], f"{name} came back with another spec")
    await scene.wait_until_running(cluster, app)
    output.say(f"Checked: {name} was gone, and is back with every replica Ready.", "green")
    return restore


async def _run(client: Client, output: Output, path: str, body: Json | None) -> Json:
    operation = await watch(client, output, await client.post(path, body, key=str(uuid.uuid4())))
    cause = describe_problem(operation["error"]) if operation["error"] else operation["state"]
    _expect(operation["state"] == "succeeded", f"{operation['id']} did not succeed: {cause}")
    return operation


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CommandError(f"The tour failed: {otherwise}")
