"""Whole commands in local mode, start-up included, beside kubectl. Pods take 1 s to stop."""

import asyncio
import os
import subprocess
import sys
import time
from datetime import UTC, datetime

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import population
from tests.benchmarks.drains import compare, kubectl_drain
from tests.benchmarks.results import Row
from tests.support.waiting import eventually

LARGE = 15_000


def command(sandbox, *arguments):
    """With compiled modules, as pip leaves an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(sandbox.folder / "bytecode")
    return {
        "args": [sys.executable, "-c", "from app.__main__ import plugin; plugin()", *arguments],
        "env": environment,
    }


def drain(sandbox, node, *flags):
    return command(sandbox, "drain", node, "--kubeconfig", sandbox.kubeconfig_for("caretaker"), *flags)


async def run(started, check=True):
    await asyncio.to_thread(subprocess.run, **started, check=check, capture_output=True)


async def beside_kubectl(repeats, scale=1):
    rows = [Row("kubectl caretaker --help")]
    with Sandbox() as sandbox:
        await run(drain(sandbox, "none"), check=False)  # compiles the modules
        for _ in range(5 * repeats):
            began = time.perf_counter()
            await run(command(sandbox, "--help"))
            rows[0].figures["seconds"].append(time.perf_counter() - began)
        rows[0].at_most("seconds", rows[0].median("seconds"), 0.3)
        drainers = {
            "caretaker": lambda _, nodes: run(drain(sandbox, *nodes)),
            "kubectl": lambda _, nodes: kubectl_drain(sandbox, *nodes),
        }
        for pods, times in ((max(1, round(30 * scale)), 2), (max(1, round(110 * scale)), 6)):

            async def set_scene(cluster, pods=pods):
                node = await cluster.add_node()
                await cluster.run(manifests.deployment("web", pods))
                await cluster.add_node()
                return [node]

            rows.append(row := Row(f"Drain {pods} pods, as a whole command"))
            await compare(row, sandbox, set_scene, drainers, repeats)
            row.at_least(
                "times as fast as kubectl", row.ratio("kubectl, seconds", "caretaker, seconds"), times
            )
    return rows


async def first_eviction(repeats, scale=1):
    """Nothing runs the pods of this cluster, so each drain is stopped after its first eviction."""
    pods = max(1, round(LARGE * scale / 300)) * 300
    row = Row(f"From the command's start to its first eviction, among {pods} pods")
    with Sandbox(scheduler=False, controllers=False, kubelets=False) as sandbox:
        people = population.Population(sandbox)
        async with sandbox.client() as client:
            await people.prepare(client)
        await people.grow_to(pods)
        await run(
            drain(sandbox, population.node_name(0), "--dry-run"), check=False
        )  # compiles, and warms the server
        nodes = map(population.node_name, range(pods // population.PODS_A_NODE))
        for _ in range(repeats):
            for name, flags in (("seconds", ()), ("with --surge, seconds", ("--surge",))):
                row.add(name, await _until_first_eviction(sandbox, drain(sandbox, next(nodes), *flags)))
    for name in ("seconds", "with --surge, seconds"):
        row.at_most(name, row.median(name), 2)
    return [row]


async def _until_first_eviction(sandbox, started):
    mark, began = sandbox.audit_mark(), datetime.now(UTC)
    process = await asyncio.create_subprocess_exec(
        *started["args"], env=started["env"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        evictions = await eventually(
            lambda: [each for each in sandbox.audit_entries(mark) if each.subresource == "eviction"]
        )
    finally:
        process.terminate()
        await process.wait()
    return (min(datetime.fromisoformat(each.received) for each in evictions) - began).total_seconds()
