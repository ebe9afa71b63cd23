"""Drains, beside kubectl and the floor. Pods take 1 s to stop and 1 s to become Ready."""

import asyncio
import subprocess

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import floors
from tests.benchmarks.results import Row
from tests.benchmarks.scene import caretaker, operate, timed
from tests.support.cluster import Cluster


async def kubectl_drain(sandbox, node):
    command = [sandbox.binary("kubectl"), "--kubeconfig", sandbox.kubeconfig_for("kubectl")]
    command += ["--cache-dir", sandbox.folder / "kubectl-cache", "drain", node, "--ignore-daemonsets"]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)


async def compare(row, sandbox, set_scene, drainers, repeats):
    """Gives each drainer the same fresh scene in turn, and checks the nodes afterwards."""
    for _ in range(repeats):
        for name, drain in drainers.items():
            async with Cluster(sandbox) as cluster:
                nodes = await set_scene(cluster)
                mark = sandbox.audit_mark()
                row.add(f"{name}, seconds", await timed(drain(cluster, nodes)))
                requests = sandbox.audit_entries(mark, user=name)
                assert not any([await cluster.pods_on(node) for node in nodes])
                if name != "floor":
                    row.add(f"{name}, requests", len(requests))
                    refused = [
                        each for each in requests if each.subresource == "eviction" and each.code == 429
                    ]
                    row.add(f"{name}, refused evictions", len(refused))


async def full_node(repeats):
    async def set_scene(cluster):
        node = await cluster.add_node()
        await cluster.run(manifests.deployment("web", 110))
        await cluster.add_node()
        return [node]

    row = Row("Drain 110 pods")
    with Sandbox() as sandbox:
        async with caretaker(sandbox) as api:
            drainers = {
                "caretaker": lambda _, nodes: operate(api, "drains", {"nodes": nodes}),
                "floor": floors.drain,
                "kubectl": lambda _, nodes: kubectl_drain(sandbox, *nodes),
            }
            await compare(row, sandbox, set_scene, drainers, repeats)
    row.at_least("times as fast as kubectl", row.ratio("kubectl, seconds", "caretaker, seconds"), 8)
    row.at_most("times the floor", row.ratio("caretaker, seconds", "floor, seconds"), 1.4)
    row.at_most("requests a pod", row.median("caretaker, requests") / 110, 1.3)
    return [row]
