"""Loads that come from the cluster or the configuration. Each function's docstring is its row's title."""

import asyncio
import base64
import contextlib
import json
import resource
import time
from collections import Counter

import msgspec

from app.common.tasks import for_each
from app.sandbox import manifests
from tests.benchmarks import population, probes
from tests.benchmarks.limits.trial import MIB, MOST_MEMORY
from tests.support.proxy import FaultProxy
from tests.support.raw_http import request
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
CLEANUP = "caretaker.internal/v1/Cleanup"
RETENTION_MIB = 64  # the default of CARETAKER_RETENTION_BYTES


def _rule(namespace, kind):
    return {"type": "ttl", "kinds": [kind], "namespaces": [namespace], "maxDeletions": 10_000}


async def _ended(api, location):
    operation = {"finishedAt": None}
    while operation["finishedAt"] is None:
        operation = (await api.get(location, params={"wait": "60s"})).raise_for_status().json()
    return operation


async def _preview(api, rule):
    accepted = await api.post("/v1/cleanups", json={"rule": rule})
    return await _ended(api, accepted.raise_for_status().headers["Location"])


async def _expired_config_maps(trial):
    """Two rows share these, since they take a while to make. Returns a rule that matches them."""
    cluster, namespace = trial.cluster, "expired"
    if not await cluster.exists(manifests.namespace(namespace)):
        await cluster.create(manifests.namespace(namespace))
        names = (f"build-cache-{n:05}" for n in range(trial.scaled(10_000)))
        config_maps = (manifests.config_map(name, namespace=namespace, annotations=EXPIRED) for name in names)
        await for_each(config_maps, cluster.create, at_once=16)
    return _rule(namespace, "configmaps")


async def aliases(trial):
    """A configuration of 500 bytes with a nested alias as a key"""
    lines = ["x-0: &a0 [a, a, a, a, a, a, a, a, a]"]
    lines += [f"x-{n}: &a{n} [{','.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    path = trial.sandbox.ca_file.with_name("aliases.yaml")
    path.write_text("\n".join([*lines, "? *a9", ": 1", ""]))
    api, peak = await trial.services.spawn(ready=False, config=path), 0
    resource.prlimit(api.pid, resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))  # spares the machine on a miss
    ending = asyncio.create_task(api.wait())
    while not (await asyncio.wait([ending], timeout=0.01))[0]:
        with contextlib.suppress(OSError, TypeError):  # it has just ended
            peak = max(peak, probes.memory_bytes(api.pid, "VmHWM"))
    # It must not start, so it has neither a probe nor a Lease.
    trial.row.at_most("peak memory, MiB", peak / MIB, MOST_MEMORY)
    refused = ending.result() == 1 and "aliases expanded" in api.output()
    trial.row.at_least("refusals that name the cause", refused, 1)


async def throttled_watch(trial):
    """The watch of pods gets 429, five times"""
    pods = {"path": "/pods$", "watch": True}
    async with FaultProxy(trial.sandbox) as proxy, trial.service(kubeconfig=proxy.kubeconfig):
        await eventually(lambda: proxy.watches(**pods))
        lists = await trial.metric("caretaker_cache_lists_total", kind="pods")
        for _ in range(trial.scaled(5)):
            await asyncio.sleep(1)  # a watch cut at once counts as a failure too, and doubles each wait
            throttled = proxy.answer(429, "Too many requests", headers={"Retry-After": "1"}, times=1, **pods)
            proxy.drop_watches(**pods)
            await throttled.reached()
            await eventually(lambda: proxy.watches(**pods))
        more = await trial.metric("caretaker_cache_lists_total", kind="pods") - lists
        trial.row.at_most("further lists of pods", more, 0)


async def secrets(trial):
    """600 Secrets of 128 kB, as kubectl apply makes them"""
    cluster, count = trial.cluster, trial.scaled(600)
    data = {"value": base64.b64encode(b"s" * 128_000).decode()}
    annotations = EXPIRED | {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"data": data})}
    made = (
        manifests.manifest("v1", "Secret", f"s-{n}", annotations=annotations, data=data) for n in range(count)
    )
    await for_each(made, cluster.create, at_once=8)
    async with trial.service() as api:
        preview = await _preview(api, _rule(cluster.namespace, "secrets"))
        trial.row.at_least("Secrets in the preview", preview["progress"]["total"], count)


async def previews(trial):
    """99 previews of 10,000 objects, all at once"""
    rule = await _expired_config_maps(trial)
    async with trial.service() as api:
        began = time.monotonic()
        ended = await asyncio.gather(*(_preview(api, rule) for _ in range(trial.scaled(99))))
        trial.row.add("seconds until all have ended", time.monotonic() - began)
        trial.expect("previews", Counter(each["state"] for each in ended), "succeeded")
        items = request(f"/v1/cleanups/{ended[-1]['id']}/items?limit=10000", token=trial.token)
        trial.expect("reads of all items", await trial.ask_all([items] * trial.scaled(40), 40), 200, 429)


async def retained(trial):
    """The service starts with 1,000 such previews stored"""
    cluster, home = trial.cluster, trial.services.namespace
    first = await trial.services.spawn()
    record = await cluster.get(
        CLEANUP, (await _preview(first, await _expired_config_maps(trial)))["id"], home
    )
    await first.stop()
    count = trial.scaled(1000)
    copies = (
        record | {"metadata": {"name": f"cleanup-{n:012}", "namespace": home}} for n in range(count - 1)
    )
    await for_each(copies, cluster.create, at_once=4)
    trial.row.add("stored before, MiB", count * len(msgspec.json.encode(record)) / MIB)
    collection = await cluster.path(CLEANUP, namespace=home)

    async def stored_mib():
        """Stops counting past the target, so that looking costs little while much is left."""
        size, query = 0, {"limit": "50"}
        while size <= RETENTION_MIB * MIB:
            page = await cluster.request("GET", collection, query=query)
            written = [item.get(key) for item in page["items"] for key in ("spec", "status", "attachment")]
            size += sum(len(msgspec.json.encode(part)) for part in written)
            if not (token := page["metadata"].get("continue")):
                break
            query["continue"] = token
        return size / MIB

    async with trial.service():
        began = time.monotonic()
        while (size := await stored_mib()) > RETENTION_MIB and time.monotonic() - began < 150:  # noqa: ASYNC110
            await asyncio.sleep(5)
        trial.row.add("seconds until it is within its cap", time.monotonic() - began)
        trial.row.at_most("stored afterwards, MiB", size, RETENTION_MIB)


async def plans(trial):
    """100 plans at once, each for 100 nodes with 3,000 pods, among 6,000 pods"""
    crowd, nodes = population.Population(trial.sandbox), trial.scaled(100)
    async with trial.sandbox.client() as client:
        await crowd.prepare(client)
    await crowd.grow_to(2 * nodes * population.PODS_A_NODE)
    body = json.dumps({"nodes": [population.node_name(n) for n in range(nodes)]}).encode()
    async with trial.service():
        requests = [request("/v1/drains/plan", body, trial.token)] * trial.scaled(100)
        trial.expect("plans", await trial.ask_all(requests, 100), 200, 429)
