"""What a thousand policies cost, and whether one team's load reaches the others."""

import asyncio
import itertools
import re
import statistics
import time
from collections import Counter

from app.sandbox import manifests
from app.sandbox.client import ALL_NAMESPACES, AdminClient
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import probes
from tests.benchmarks.cleanups import QUIET_SECONDS
from tests.benchmarks.results import Row
from tests.benchmarks.scene import caretaker
from tests.support.cluster import Cluster
from tests.support.policies import EXPIRED, RBAC, TTL, may, policy
from tests.support.waiting import eventually

IN_EACH = 10
POLICY_KIND = "caretaker.internal/v1/ReaperPolicy"
NOT_YET = {"caretaker.internal/ttl": "1000d"}


async def metric(api, pattern):
    return float(re.search(f"{pattern} (.*)", (await api.get("/metrics")).text)[1])


async def add_teams(cluster, count):
    teams = [await cluster.add_namespace() for _ in range(count)]
    await cluster.create_all(
        manifests.manifest("v1", "ServiceAccount", "janitor", namespace=at) for at in teams
    )
    rules = [may("list delete", "configmaps")]
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": cluster.unique("janitors")}
    everyone = [{"kind": "Group", "name": "system:serviceaccounts"}]
    await cluster.create(manifests.manifest(f"{RBAC}/v1", "ClusterRole", role["name"], rules=rules))
    await cluster.create(
        manifests.manifest(f"{RBAC}/v1", "ClusterRoleBinding", role["name"], roleRef=role, subjects=everyone)
    )
    return teams


async def seconds_to_delete(cluster, namespace):
    async def once():
        await asyncio.sleep(0.5)
        old = manifests.config_map(
            cluster.unique("old"), namespace=namespace, labels={"for": "0"}, annotations=EXPIRED
        )
        old, started = await cluster.create(old), time.perf_counter()
        while await cluster.exists(old):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return time.perf_counter() - started

    return statistics.median([await once() for _ in range(7)])


async def churn(cluster, namespace):
    """Changes one object of a namespace until it is cancelled."""
    changing = await cluster.create(
        manifests.config_map(cluster.unique("busy"), namespace=namespace, annotations=NOT_YET)
    )
    for n in itertools.count():
        await cluster.patch(changing, {"data": {"n": str(n)}})
        await asyncio.sleep(0.02)


async def thousand(scale):
    count = max(int(100 * scale), 3)
    row, passes = (
        Row(f"{count * IN_EACH:,} policies in {count} namespaces"),
        r"reaper_pass_duration_seconds_count\S*",
    )
    with Sandbox() as sandbox:
        cluster = await Cluster(sandbox).__aenter__()  # the sandbox goes as a whole, which is quicker
        async with caretaker(sandbox) as api:
            busy, quiet, *_ = teams = await add_teams(cluster, count)
            memory, mark, started = probes.memory_bytes(api.pid), sandbox.audit_mark(), time.perf_counter()
            await cluster.create_all(
                policy(
                    f"p{n}",
                    TTL | ({} if at == busy else {"selector": f"for={n}"}),
                    namespace=at,
                    armed=True,
                    every="2m",
                )
                for at in teams
                for n in range(IN_EACH)
            )

            async def all_have_a_status():
                await asyncio.sleep(1)
                return all("status" in each for each in await cluster.list(POLICY_KIND, ALL_NAMESPACES))

            await eventually(all_have_a_status, timeout=300)
            row.add("seconds until all have a status", time.perf_counter() - started)
            row.add("kB for each", (probes.memory_bytes(api.pid) - memory) / count / IN_EACH / 1000)
            requests = sandbox.audit_entries(mark, user="caretaker")
            lists = sum(each.resource == "configmaps" and each.verb == "list" for each in requests)
            writes = sum(each.resource == "reaperpolicies" and each.verb == "patch" for each in requests)

            mark, cpu, seconds = (
                sandbox.audit_mark(),
                probes.cpu_seconds(api.pid),
                QUIET_SECONDS * min(scale, 1),
            )
            await asyncio.sleep(seconds)
            row.add("percent of a core, when quiet", (probes.cpu_seconds(api.pid) - cpu) / seconds * 100)
            requests = sandbox.audit_entries(mark, user="caretaker")
            others = [each for each in requests if each.verb != "watch" and each.resource != "leases"]
            for request, times in Counter(f"{each.verb} {each.uri[:45]}" for each in others).most_common(5):
                row.add(request, times)

            before = await metric(api, passes)
            await cluster.create(manifests.config_map("one", namespace=busy, annotations=NOT_YET))
            await asyncio.sleep(1)
            woken = await metric(api, passes) - before

            row.add("seconds to delete, alone", await seconds_to_delete(cluster, quiet))
            await cluster.create_all(
                manifests.config_map(f"m{n}", namespace=busy, annotations=NOT_YET)
                for n in range(int(5000 * scale))
            )
            load = asyncio.create_task(churn(cluster, busy))
            await asyncio.sleep(30 * min(scale, 1))  # the team uses up what a quiet minute has saved
            cpu, started = probes.cpu_seconds(api.pid), time.perf_counter()
            row.add("seconds to delete, beside a busy team", await seconds_to_delete(cluster, quiet))
            share = (probes.cpu_seconds(api.pid) - cpu) / (time.perf_counter() - started)
            row.add("percent of a core, with that team busy", share * 100)
            load.cancel()
        await AdminClient.__aexit__(cluster)
    row.at_most("lists of ConfigMaps while they start", lists, 1)
    row.at_most("writes of a status for each", writes / count / IN_EACH, 1)
    row.at_most("requests when quiet, other than watches and the Lease", len(others), 0)
    row.at_most("passes for one change in one namespace", woken, IN_EACH)
    row.at_most(
        "seconds to delete, beside a busy team", row.median("seconds to delete, beside a busy team"), 1
    )
    return [row]
