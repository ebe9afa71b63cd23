"""Floors: bare scripts that send the necessary requests and nothing else."""

import asyncio
import re
import time

from app.sandbox import manifests
from app.sandbox.client import ALL_NAMESPACES, open_session

IN_FLIGHT = 32


async def evict(client, pod):
    metadata = {key: pod["metadata"][key] for key in ("name", "namespace")}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    await client.request("POST", f"{await client.path_of(pod)}/eviction", eviction)


async def drain(client, nodes):
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def evict_in_turn(pod):
        async with slots:
            await evict(client, pod)

    async def drain_one(node):
        await client.patch(manifests.node(node), {"spec": {"unschedulable": True}})
        waiting = 0
        async with (
            client.watch("Pod", ALL_NAMESPACES, fields=f"spec.nodeName={node}") as events,
            asyncio.TaskGroup() as group,
        ):
            async for change, pod in events:
                if change == "ADDED":
                    waiting += 1
                    group.create_task(evict_in_turn(pod))
                elif change == "DELETED" and not (waiting := waiting - 1):
                    return

    await asyncio.gather(*map(drain_one, nodes))


async def drain_under_budget(client, nodes):
    """Evicts the next pod each time the budget opens."""
    (node,) = nodes
    await client.patch(manifests.node(node), {"spec": {"unschedulable": True}})
    on_node = f"spec.nodeName={node}"
    async with (
        client.watch("Pod", fields=on_node) as pod_events,
        client.watch("PodDisruptionBudget") as budget_events,
    ):
        pods = await client.list("Pod", fields=on_node)
        waiting = len(pods)
        async for _, budget in budget_events:
            if budget["status"]["disruptionsAllowed"]:
                await evict(client, pods.pop())
            if not pods:
                break
        async for change, _ in pod_events:
            if change == "DELETED" and not (waiting := waiting - 1):
                return


async def delete_config_maps(client):
    listed = iter(await client.list("ConfigMap"))

    async def work():
        for config_map in listed:
            await client.delete(config_map)

    await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))


async def download(sandbox, paths=("/api/v1/pods",)):
    """The seconds that it takes to fetch these lists side by side, in pages, uncompressed and undecoded."""

    async def fetch(path):
        query = {"limit": "500"}
        while query:
            async with session.get(path, params=query, raise_for_status=True) as response:
                token = re.search(rb'"continue":"([^"]+)"', (await response.read())[:1000])
            query = token and {"limit": "500", "continue": token[1].decode()}

    started = time.perf_counter()
    async with open_session(sandbox.server, sandbox.ca_file, sandbox.token()) as session:
        await asyncio.gather(*map(fetch, paths))
    return time.perf_counter() - started
