"""A roll, one node at a time, beside the waits that nothing can shorten."""

import asyncio
import base64
import secrets

from aiohttp import web

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks.results import Row
from tests.benchmarks.scene import caretaker, timed
from tests.support.cluster import Cluster
from tests.support.loopback import https_server
from tests.support.rolls import Pool

STOP, REBOOT, START = 1.0, 1.0, 1.0  # a node's pods stop, it reboots, and its DaemonSet's pod starts
PODS_A_NODE = 3


async def hundred_nodes(_repeats, nodes=100):
    """It runs once, since each node repeats the measurement."""
    row = Row(f"Roll {nodes} nodes, one at a time")
    with Sandbox(start_seconds=START, stop_seconds=STOP) as sandbox:
        async with Cluster(sandbox) as cluster, asyncio.TaskGroup() as machines:
            pool, rebooted = Pool(cluster), []
            await pool.add(nodes)
            for node in pool.nodes:
                await cluster.patch_status(manifests.node(node), {"nodeInfo": {"bootID": "old"}})
            await cluster.create_all(
                manifests.pod(f"{node}-{n}", node=node) for node in pool.nodes for n in range(PODS_A_NODE)
            )
            await cluster.run(manifests.daemonset("agent"))

            async def go_down(node):
                await cluster.set_node_ready(node, False)
                (agent,) = await cluster.pods_on(node)
                await cluster.delete(agent, grace=0)

            async def reboot(node):
                await asyncio.gather(go_down(node), asyncio.sleep(REBOOT))
                status = {"nodeInfo": {"bootID": "new"}, "conditions": manifests.node_conditions(True)}
                await cluster.patch_status(manifests.node(node), status)

            async def on_webhook(request):
                rebooted.append((await request.json())["data"]["node"]["name"])
                machines.create_task(reboot(rebooted[-1]))
                return web.Response()

            async with https_server(sandbox, on_webhook) as url:
                webhook = {"url": url, "caFile": str(sandbox.ca_file), "secretEnv": "WEBHOOK_SECRET"}
                config = {"actions": {"reboot": {"webhook": webhook, "until": "rebooted"}}}
                env = {"WEBHOOK_SECRET": base64.b64encode(secrets.token_bytes(32)).decode()}
                async with caretaker(sandbox, config=config, env=env) as api:
                    mark = sandbox.audit_mark()
                    row.add("caretaker, seconds", await timed(_roll(api, pool)))
                    row.add("requests a node", len(sandbox.audit_entries(mark, user="caretaker")) / nodes)
            assert rebooted == pool.nodes and await pool.cordoned() == []
    row.add("unavoidable waits, seconds", nodes * (STOP + REBOOT + START))
    row.at_most(
        "times the unavoidable waits", row.ratio("caretaker, seconds", "unavoidable waits, seconds"), 1.1
    )
    return [row]


async def _roll(api, pool):
    body = {"nodeSelector": pool.selector, "action": "reboot", "drain": {"force": True}}
    accepted = await api.post("/v1/maintenances", json=body)
    assert accepted.status_code == 202, accepted.text
    maintenance = accepted.json()
    while not maintenance["finishedAt"]:
        maintenance = (await api.get(accepted.headers["location"], params={"wait": "60s"})).json()
    assert maintenance["state"] == "succeeded", maintenance
