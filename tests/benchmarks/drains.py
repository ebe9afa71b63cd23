"""Drains, beside kubectl and the floor. Pods take 1 s to stop and 1 s to become Ready."""

import asyncio
import subprocess

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import floors
from tests.benchmarks.results import Row
from tests.benchmarks.scene import BRIEF_WORK, caretaker, operate, timed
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


async def beside_kubectl(row, set_scene, floor, repeats):
    with Sandbox() as sandbox:
        async with caretaker(sandbox) as api:
            drainers = {
                "caretaker": lambda _, nodes: operate(api, "drains", {"nodes": nodes}),
                "floor": floor,
                "kubectl": lambda _, nodes: kubectl_drain(sandbox, *nodes),
            }
            await compare(row, sandbox, set_scene, drainers, repeats)
    return row


async def full_node(repeats):
    async def set_scene(cluster):
        node = await cluster.add_node()
        await cluster.run(manifests.deployment("web", 110))
        await cluster.add_node()
        return [node]

    row = await beside_kubectl(Row("Drain 110 pods"), set_scene, floors.drain, repeats * BRIEF_WORK)
    row.at_least("times as fast as kubectl", row.ratio("kubectl, seconds", "caretaker, seconds"), 8)
    row.at_most("times the floor", row.ratio("caretaker, seconds", "floor, seconds"), 1.1)
    row.at_most("requests a pod", row.median("caretaker, requests") / 110, 1.3)
    return [row]


async def under_a_budget(repeats):
    async def set_scene(cluster):
        node = await cluster.add_node()
        await cluster.run(manifests.deployment("web", 8))
        await cluster.run(manifests.pdb("web", max_unavailable=1))
        await cluster.add_node()
        return [node]

    row = await beside_kubectl(
        Row("Drain 8 pods under a budget of one"), set_scene, floors.drain_under_budget, repeats
    )
    row.at_least("times as fast as kubectl", row.ratio("kubectl, seconds", "caretaker, seconds"), 3.5)
    row.at_most("times the floor", row.ratio("caretaker, seconds", "floor, seconds"), 1.05)
    row.at_most("refused evictions", max(row.figures["caretaker, refused evictions"]), 2)
    return [row]


async def many_nodes(repeats):
    async def set_scene(cluster):
        nodes = [await cluster.add_node(pods=50) for _ in range(20)]
        await cluster.run(manifests.deployment("web", 1000))
        for _ in range(5):
            await cluster.add_node()
        return nodes

    row = Row("Drain 20 nodes of 50 pods at once")
    with Sandbox() as sandbox:
        async with caretaker(sandbox) as api:
            drainers = {
                "caretaker": lambda _, nodes: operate(
                    api, "drains", {"nodes": nodes, "maxParallelNodes": 20}
                ),
                "floor": floors.drain,
            }
            await compare(row, sandbox, set_scene, drainers, repeats)
    row.at_most("times the floor", row.ratio("caretaker, seconds", "floor, seconds"), 1.5)
    return [row]
