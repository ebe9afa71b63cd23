"""The cache at 15,000 and 150,000 pods: memory, time to sync, pod changes and reads."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import signal
import subprocess
import sys
import time

import httpx
import msgspec

from app.common.tasks import for_each
from app.sandbox import flags
from app.sandbox.control_plane import Sandbox
from app.sandbox.processes import ProcessGroup, free_ports
from tests.benchmarks import floors, population, probes
from tests.benchmarks.results import Row
from tests.benchmarks.scene import services
from tests.support.cluster import Cluster
from tests.support.waiting import eventually

MEDIUM, LARGE = 15_000, 150_000
MIB = 1 << 20
PEER = [sys.executable, "-m", "tests.benchmarks.peers"]
SILENCE = 90  # the default of CARETAKER_WATCH_SILENCE
CHANGES = 5000
# The kinds that the population has, all of which the service caches.
LISTS = ("/api/v1/pods", "/api/v1/nodes", "/apis/apps/v1/deployments", "/apis/apps/v1/replicasets")


async def synced(api, pods):
    async def check():
        with contextlib.suppress(httpx.TransportError):
            if (await api.get("/readyz")).is_success:
                caches = {cache["kind"]: cache for cache in (await api.get("/v1/status")).json()["caches"]}
                return all(cache["fresh"] for cache in caches.values()) and caches["pods"]["count"] == pods
        return False

    while not await check():  # noqa: ASYNC110
        await asyncio.sleep(0.1)


async def listening(url):
    async def connects():
        with contextlib.suppress(OSError):
            async with probes.Connection(url):
                return True

    await eventually(connects)


@contextlib.asynccontextmanager
async def watching_health(row, name, api):
    await listening(api.url)
    stop = asyncio.Event()
    slowest = asyncio.create_task(probes.slowest_answer(api.url, stop))
    yield
    stop.set()
    row.add(name, await slowest * 1000)


async def start(row, started, pods):
    began = time.perf_counter()
    # So that it still leads after it was frozen for a backlog of changes.
    api = await started.spawn(ready=False, lease_duration=SILENCE)
    async with watching_health(row, f"{pods} pods: slowest /healthz during the sync, ms", api):
        await synced(api, pods)
    row.add(f"{pods} pods: start and sync, seconds", time.perf_counter() - began)
    await asyncio.sleep(3)  # the leader's first look at every pod
    row.add(f"{pods} pods: resident, MiB", probes.memory_bytes(api.pid) / MIB)
    row.add(f"{pods} pods: CPU until then, seconds", probes.cpu_seconds(api.pid))
    return api


async def scheduler_memory(sandbox):
    """Its resident memory once it has stopped working."""
    with contextlib.closing(ProcessGroup()) as group:
        command = [
            str(sandbox.binary("kube-scheduler")),
            *flags.scheduler(sandbox.kubeconfig_for("sandbox-scheduler")),
        ]
        pid, used = group.start("scheduler", command, {}).pid, -1
        while (now := probes.cpu_seconds(pid)) > used + 0.05:
            used = now
            await asyncio.sleep(3)
        return probes.memory_bytes(pid)


async def measure_reads(row, api, token, pods):
    apps, nodes = range(0, pods // population.REPLICAS, 7), range(0, pods // population.PODS_A_NODE, 7)
    reads = {
        "one app": [
            (f"/v1/tenants/{population.tenant(app)}/apps/{population.app_name(app)}", None)
            for app in apps[:200]
        ],
        "one tenant's totals": [
            (f"/v1/tenants/{population.tenant(app)}/resources", None) for app in apps[:200]
        ],
        "one node's plan": [
            ("/v1/drains/plan", json.dumps({"nodes": [population.node_name(n)]})) for n in nodes[:70]
        ],
    }
    for name, requests in reads.items():
        await probes.requests_a_second(api.url, token, itertools.cycle(requests), 0.7)  # the access checks
        row.add(
            f"{pods} pods: {name}, a second",
            await probes.requests_a_second(api.url, token, itertools.cycle(requests)),
        )


async def measure_empty_route(row):
    with contextlib.closing(ProcessGroup()) as group:
        (port,) = free_ports(1)
        group.start("empty", [*PEER, "empty-route", str(port)], {**os.environ, "PYTHONPATH": os.getcwd()})
        await listening(url := f"http://127.0.0.1:{port}")
        for seconds in (0.7, 2):
            rate = await probes.requests_a_second(url, "", itertools.repeat(("/", None)), seconds)
        row.add("an empty FastAPI route, a second", rate)


async def change_pods(client, ready):
    """Real status updates, as fast as the API server takes them."""

    async def change(number):
        metadata = {
            "name": population.pod_name(number),
            "namespace": population.tenant(number // population.REPLICAS),
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        await client.patch_status(pod, status, "application/strategic-merge-patch+json")

    await for_each(range(CHANGES), change, at_once=32)


async def shows_last_change(api, ready):
    last = (CHANGES - 1) // population.REPLICAS
    seen = await api.get(f"/v1/tenants/{population.tenant(last)}/apps/{population.app_name(last)}/pods")
    return {pod["ready"] for pod in seen.raise_for_status().json()["items"]} == {ready}


@contextlib.contextmanager
def frozen(*replicas):
    for api in replicas:
        os.kill(api.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for api in replicas:
            os.kill(api.pid, signal.SIGCONT)


async def assert_pod_lists(api, count):
    metrics = (await api.get("/metrics")).text
    assert f'caretaker_cache_lists_total{{kind="pods"}} {count}.0' in metrics, (
        f"Expected {count} full lists of pods, so this try measured other work. The log:\n{api.output()}"
    )


async def measure_changes(row, leader, standby, client):
    """This API server makes only a few hundred changes a second, but sends a backlog at a large cluster's pace."""
    replicas = {"the leader": leader, "a standby": standby}
    for pace, ready, waiting in (("trickle", False, ()), ("backlog", True, (leader, standby))):
        with frozen(*waiting):
            before = {role: probes.cpu_seconds(api.pid) for role, api in replicas.items()}
            started = time.perf_counter()
            await change_pods(client, ready)
        row.add("changes that the API server makes a second", CHANGES / (time.perf_counter() - started))
        await asyncio.sleep(1)
        for role, api in replicas.items():
            await eventually(functools.partial(shows_last_change, api, ready))
            used = probes.cpu_seconds(api.pid) - before[role]
            row.add(f"{pace}: changes for each second of CPU on {role}", CHANGES / used)
    for api in replicas.values():  # a new list would have spared it the events
        await assert_pod_lists(api, 1)
    assert (await leader.get("/v1/status")).json()["leader"]


async def measure_relist(row, api, pods):
    """A process that was frozen past its watches' deadline lists everything again."""
    with frozen(api):
        await asyncio.sleep(SILENCE + 2)
    async with watching_health(row, f"{pods} pods: slowest /healthz during a relist, ms", api):
        await asyncio.sleep(1)
        await synced(api, pods)
    await assert_pod_lists(api, 2)
    row.add(f"{pods} pods: peak with a relist, MiB", probes.memory_bytes(api.pid, "VmHWM") / MIB)


async def measure(repeats, sizes):
    cache, changes, reads = Row("Cache production-sized pods"), Row("Pod changes"), Row("Reads")
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        async with Cluster(sandbox) as home, services(home) as started, sandbox.client() as client:
            crowd = population.Population(sandbox)
            await crowd.prepare(client)
            cache.add("a pod's JSON, kB", len(msgspec.json.encode(crowd.sample)) / 1000)
            await (await started.spawn()).stop()  # installs the CRDs
            for _ in range(repeats):
                await (await start(cache, started, 0)).stop()
            empty_scheduler = await scheduler_memory(sandbox)
            for pods in sizes:
                await crowd.grow_to(pods)
                await floors.download(sandbox, LISTS)  # the API server fills its own cache meanwhile
                for repeat in range(repeats):
                    cache.add(f"{pods} pods: bare download, seconds", await floors.download(sandbox, LISTS))
                    api = await start(cache, started, pods)
                    await measure_reads(reads, api, sandbox.token(), pods)
                    await measure_empty_route(reads)
                    if pods == MEDIUM:
                        standby = await started.spawn(ready=False)
                        await synced(standby, pods)
                        await measure_changes(changes, api, standby, client)
                        await standby.stop()
                    elif repeat == 0:
                        await measure_relist(cache, api, pods)
                    await api.stop()
                if pods == MEDIUM:
                    cache.add(
                        "kube-scheduler, kB a pod",
                        (await scheduler_memory(sandbox) - empty_scheduler) / pods / 1000,
                    )
                    output = await asyncio.to_thread(
                        subprocess.check_output, [*PEER, "models", sandbox.kubeconfig]
                    )
                    cache.add("the client library's models, kB a pod", json.loads(output)["bytes"] / 1000)
                    cache.add("the client library's models, seconds", json.loads(output)["seconds"])
    judge(cache, changes, reads, sizes)
    return [cache, changes, reads]


def judge(cache, changes, reads, sizes):
    def beyond_empty(pods, figure):
        return cache.median(f"{pods} pods: {figure}") - cache.median(f"0 pods: {figure}")

    cache.add("caretaker, kB a pod", beyond_empty(MEDIUM, "resident, MiB") * MIB / MEDIUM / 1000)
    cache.at_most("idle MiB", cache.median("0 pods: resident, MiB"), 90)
    for pods in sizes:
        cache.at_most(f"{pods} pods: kB a pod", beyond_empty(pods, "resident, MiB") * MIB / pods / 1000, 4)
        download = cache.median(f"{pods} pods: bare download, seconds")
        cache.at_most(
            f"{pods} pods: sync, times the download",
            beyond_empty(pods, "start and sync, seconds") / download,
            1.5,
        )
        for name in ("one app", "one tenant's totals"):
            share = reads.ratio(f"{pods} pods: {name}, a second", "an empty FastAPI route, a second")
            reads.at_least(f"{pods} pods: {name}, of the empty route's rate", share, 0.5)
    for role in ("the leader", "a standby"):
        name = f"backlog: changes for each second of CPU on {role}"
        changes.at_least(name, changes.median(name), 10_000)
    if LARGE in sizes:
        cache.at_most(
            "peak MiB, a relist included", cache.median(f"{LARGE} pods: peak with a relist, MiB"), 400
        )
        waits = [
            max(values) for name, values in cache.figures.items() if name.startswith(f"{LARGE} pods: slowest")
        ]
        cache.at_most("slowest /healthz, ms", max(waits), 250)
        for figure in (
            "resident, MiB",
            "start and sync, seconds",
        ):  # linear is ten; a quarter more allows for noise
            cache.at_most(
                f"growth for ten times the pods: {figure}",
                beyond_empty(LARGE, figure) / beyond_empty(MEDIUM, figure),
                12.5,
            )
        for name in ("one app", "one tenant's totals", "one node's plan"):
            growth = reads.ratio(f"{MEDIUM} pods: {name}, a second", f"{LARGE} pods: {name}, a second")
            reads.at_most(f"{name}, times its cost at {MEDIUM} pods", growth, 1.5)


async def medium(repeats):
    return await measure(repeats, [MEDIUM])


async def large(repeats):
    return await measure(repeats, [MEDIUM, LARGE])
