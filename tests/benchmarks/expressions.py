"""What an expression reaper holds for each object, and what it costs to start and to keep running."""

import asyncio
import time
from pathlib import Path

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import probes
from tests.benchmarks.results import Row
from tests.benchmarks.scene import services
from tests.support.cleanups import reaper_config
from tests.support.cluster import Cluster

OBJECTS = 50_000
NAMESPACES = 20
QUIET_SECONDS = 305  # long enough for one pass


def run(number, namespace):
    """About 5 kB. Every one matches and waits, which is the most work for a pass."""
    data = {f"step-{step}": f"{number}:{step} ".ljust(220, "x") for step in range(18)}
    data |= {"phase": "Succeeded", "end": f"2024-01-01T00:{number // 60 % 60:02}:{number % 60:02}Z"}
    labels = {"pipeline": f"pipeline-{number % 50}"}
    return manifests.config_map(f"run-{number}", data, namespace=namespace, labels=labels)


def total(probe, pid):
    """Of the service and its workers."""
    children = " ".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children"))
    return sum(probe(each) for each in (pid, *children.split()))


async def reaper(_repeats, scale=1):
    row, most = (
        Row(f"An expression reaper over {int(OBJECTS * scale):,} objects of 5 kB"),
        int(OBJECTS * scale),
    )
    sizes, made, memory, cpu = (100, most // 10, most), 0, [], []
    with Sandbox() as sandbox:
        # The objects go with the sandbox, because deleting them would take minutes.
        async with Cluster(sandbox) as cluster, sandbox.client() as client:
            namespaces = [f"team-{number}" for number in range(NAMESPACES)]
            await client.create_all(map(manifests.namespace, namespaces))
            rule = {
                "type": "expression",
                "namespaces": namespaces,
                "kinds": ["configmaps"],
                "selector": "pipeline",
                "where": "object.data.phase in ['Succeeded', 'Failed']",
                "ageFrom": "timestamp(object.data.end)",
                "olderThan": "5000w",
                "keepLast": 3,
                "groupBy": "object.metadata.labels.pipeline",
            }
            # Without the app view, the cache's own records are the reaper's too.
            config = reaper_config(rule, armed=False) | {"apps": {"enabled": False}}
            for size in sizes:
                await client.create_all(run(n, namespaces[n % NAMESPACES]) for n in range(made, size))
                made = size
                async with services(cluster) as started:
                    api = await started.spawn(config=config)
                    began, stop = time.perf_counter(), asyncio.Event()
                    health = asyncio.create_task(probes.slowest_answer(api.url, stop))
                    while not (view := (await api.get("/v1/reapers/reaper")).json())["lastSuccessAt"]:  # noqa: ASYNC110
                        await asyncio.sleep(0.2)
                    stop.set()
                    assert view["counts"].get("pending", 0) >= size - 300 and "kept" not in view["counts"], (
                        view
                    )
                    row.add(f"{size}: first pass, seconds", time.perf_counter() - began)
                    row.add(f"{size}: slowest /healthz meanwhile, ms", await health * 1000)
                    cpu.append(total(probes.cpu_seconds, api.pid))
                    if size == most:
                        await asyncio.sleep(QUIET_SECONDS)
                        spent = total(probes.cpu_seconds, api.pid) - cpu[-1]
                        row.add("percent of a core when quiet", spent / QUIET_SECONDS * 100)
                    memory.append(total(probes.memory_bytes, api.pid))
                    row.add(f"{size}: CPU until the first pass, seconds", cpu[-1])
                    row.add(f"{size}: resident with the worker, MiB", memory[-1] / 2**20)
    row.at_most("bytes for each object", (memory[2] - memory[0]) / (most - sizes[0]), 1000)
    row.at_most("percent of a core when quiet", row.median("percent of a core when quiet"), 1)
    row.at_most("times the CPU, for ten times the objects", cpu[2] / cpu[1], 10)
    row.at_most("times the memory, for ten times the objects", memory[2] / memory[1], 10)
    return [row]
