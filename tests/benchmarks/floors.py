"""Floors: bare scripts that send the necessary requests and nothing else."""

import asyncio

from app.sandbox import manifests
from app.sandbox.client import ALL_NAMESPACES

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
