"""The blocker report of 5,000 nodes and 150,000 pods, with a budget for each of the 15,000 Deployments."""

import asyncio
import time

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks import population, scale
from tests.benchmarks.results import Row
from tests.benchmarks.scene import services
from tests.support.cluster import Cluster

ANSWER, HEALTH = "the whole report, seconds", "slowest /healthz meanwhile, ms"


def is_stuck(app):
    return app % 49 == 0


def budget_of(app):
    """2% never allow a disruption. Another 2% allow none for now, so their replacements must be placed."""
    replicas, name = population.REPLICAS, population.app_name(app)
    desired = replicas if is_stuck(app) else replicas - 1
    healthy = replicas - 1 if app % 49 == 1 else replicas
    selector = {"app.kubernetes.io/instance": name}
    status = {
        "observedGeneration": 1,
        "expectedPods": replicas,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": healthy - desired,
    }
    return manifests.pdb(name, selector, min_available=desired, namespace=population.tenant(app)), status


async def add_budgets(client, apps):
    numbers = iter(range(apps))

    async def add():
        for budget, status in map(budget_of, numbers):
            await client.patch_status(await client.create(budget), status)

    await asyncio.gather(*(add() for _ in range(16)))


async def ask(api, **query):
    items = []
    while True:
        page = (await api.get("/v1/blockers", params=query)).raise_for_status().json()
        items += page["items"]
        if not page["next"]:
            return items
        query["cursor"] = page["next"]


async def report(repeats, share):
    pods = max(300, round(scale.LARGE * share / 300) * 300)
    apps, row = pods // population.REPLICAS, Row(f"Blocker report of {pods} pods")
    with Sandbox(scheduler=False, controllers=False, kubelets=False, audit=False) as sandbox:
        async with Cluster(sandbox) as home, services(home) as started, sandbox.client() as client:
            crowd = population.Population(sandbox)
            await crowd.prepare(client)
            await crowd.grow_to(pods)
            await add_budgets(client, apps)
            api = await started.spawn(ready=False)
            await scale.synced(api, pods)
            await asyncio.sleep(5)  # the leader's first look at every pod
            for _ in range(repeats):
                async with scale.watching_health(row, HEALTH, api):
                    began = time.perf_counter()
                    items = await ask(api)
                    row.add(ANSWER, time.perf_counter() - began)
                began = time.perf_counter()
                assert len(await ask(api, tenant=population.tenant(0))) == 1
                row.add("one tenant's, ms", (time.perf_counter() - began) * 1000)
                assert len(items) == sum(map(is_stuck, range(apps)))
    row.add("items", len(items))
    row.at_most(ANSWER, row.median(ANSWER), 2)
    row.at_most(HEALTH, max(row.figures[HEALTH]), 250)
    return [row]
