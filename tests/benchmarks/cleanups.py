"""Deleting in bulk, and what reapers cost while there is nothing to delete."""

import asyncio
import os

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import floors, probes
from tests.benchmarks.results import Row
from tests.benchmarks.scene import BRIEF_WORK, caretaker, operate, timed
from tests.support.cluster import Cluster

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
QUIET_SECONDS = 130  # longer than a reaper's default period and than any watch


async def expired_config_maps(repeats):
    def through_caretaker(cluster):
        rule = {
            "type": "ttl",
            "kinds": ["configmaps"],
            "namespaces": [cluster.namespace],
            "maxDeletions": 3000,
        }
        return operate(api, "cleanups", {"rule": rule, "dryRun": False})

    async def counting_cpu(name, work):
        servers = [sandbox.pids[program] for program in ("kube-apiserver", "etcd")]
        sides = {"its own": [api.pid if name == "caretaker" else os.getpid()], "the server's": servers}
        before = {side: sum(map(probes.cpu_seconds, pids)) for side, pids in sides.items()}
        await work
        for side, pids in sides.items():
            row.add(f"{name}, {side} CPU seconds", sum(map(probes.cpu_seconds, pids)) - before[side])

    async def measure(name, delete):
        async with Cluster(sandbox) as cluster:
            await cluster.create_all(
                manifests.config_map(f"old-{n}", annotations=EXPIRED) for n in range(3000)
            )
            row.add(f"{name}, seconds", await timed(counting_cpu(name, delete(cluster))))
            assert not await cluster.list("ConfigMap")

    row = Row("Delete 3,000 expired ConfigMaps")
    with Sandbox() as sandbox:
        async with caretaker(sandbox) as api:
            for _ in range(repeats * BRIEF_WORK):
                await measure("caretaker", through_caretaker)
                await measure("floor", floors.delete_config_maps)
    with Sandbox(scheduler=False, controllers=False, kubelets=False) as sandbox:
        for _ in range(repeats * BRIEF_WORK):
            await measure("bare floor", floors.delete_config_maps)
    row.at_most("times the floor", row.ratio("caretaker, seconds", "floor, seconds"), 1.25)
    bare = row.ratio("caretaker, seconds", "bare floor, seconds")
    row.at_most("times the floor with no service and no controllers", bare, 1.6)
    return [row]


async def quiet_reapers(_repeats):
    """One long look instead of several short ones."""
    parent = {"kind": "deploy", "nameLabel": "parent"}
    rules = [
        {"type": "finishedPods", "olderThan": "1h"},
        {"type": "finishedJobs", "olderThan": "1h"},
        {"type": "stuckPods"},
        {"type": "oldReplicaSets"},
        {"type": "idle"},
        {"type": "ttl", "kinds": ["configmaps", "services"]},
        {"type": "ttl", "kinds": ["namespaces", "deploy"], "formats": ["kubeJanitor"]},
        {"type": "missingParent", "kinds": ["configmaps"], "parent": parent},
        {"type": "staleInstance", "instanceIds": ["current"]},
        {"type": "unregisteredApps", "selector": "platform=ours"},
    ]
    reapers = [
        {"name": f"r{n}", "armed": True, "rule": {**rule, "namespaces": ["*"]}}
        for n, rule in enumerate(rules)
    ]
    row = Row("Ten reapers on a quiet cluster")
    with Sandbox() as sandbox:
        async with Cluster(sandbox) as cluster:
            await cluster.add_node()
            await cluster.run(manifests.deployment("web", 200))
            async with caretaker(sandbox, config={"reapers": reapers}) as api:
                mark, before = sandbox.audit_mark(), probes.cpu_seconds(api.pid)
                await asyncio.sleep(QUIET_SECONDS)
                row.add("percent of a core", (probes.cpu_seconds(api.pid) - before) / QUIET_SECONDS * 100)
                requests = sandbox.audit_entries(mark, user="caretaker")
    others = [each for each in requests if each.verb != "watch" and each.resource != "leases"]
    row.add("requests", len(requests))
    row.at_most("requests other than watches and the Lease", len(others), 0)
    row.at_most("percent of a core", row.median("percent of a core"), 1)
    return [row]
