"""Seeded random clusters, to hold a plan's verdict against the drain that follows it."""

import asyncio
import random
import time
from dataclasses import dataclass

from app.sandbox import manifests
from tests.support import drains
from tests.support.cluster import Cluster, is_ready
from tests.support.waiting import eventually

PATIENCE = 20  # seconds in which no pod changes; longer than a drain's slowest retry
PATIENCE_TO_SUCCEED = 150  # Kubernetes can hold a budget's charge on a StatefulSet's pod for two minutes


@dataclass
class Workload:
    name: str
    build: object
    cpu: int
    spread: list  # replicas on each node
    unready: list  # how many of those are not Ready


@dataclass
class Layout:
    drained: int  # the first so many nodes
    free_cpu: list
    workloads: list
    budgets: list


@dataclass
class Trial:
    seed: int
    layout: Layout
    plan: dict
    drain: dict
    refused_evictions: int

    @property
    def verdict(self):
        return self.plan["verdict"]

    @property
    def agrees(self):
        succeeded = self.drain["state"] == "succeeded"
        expected = {"ready": succeeded and not self.refused_evictions, "paced": succeeded}
        return (expected | {"blocked": not succeeded})[self.verdict]

    def __str__(self):
        layout = self.layout
        return "\n  ".join(
            [
                f"seed {self.seed}: {self.verdict}, then {self.drain['state']}, {self.refused_evictions} refused",
                f"{layout.drained} drained, free CPUs {layout.free_cpu}",
                *(f"{w.name}: {w.cpu} CPU, {w.spread}, unready {w.unready}" for w in layout.workloads),
                *(str(budget["spec"]) for budget in layout.budgets),
                *sorted({f"plan: {each['message']}" for each in self.plan["blockers"]}),
                *sorted({f"drain: {each['message']}" for each in self.drain["blockers"]}),
            ]
        )


def draw(seed):
    rng = random.Random(seed)
    drained = rng.choice([1, 1, 2])
    nodes = range(drained + rng.choice([1, 2]))
    tight = rng.random() < 0.35
    workloads = []
    for name in "abc"[: rng.randint(1, 3)]:
        spread = [rng.randint(0 if node else 1, 2) for node in nodes]
        sickly = rng.random() < 0.3
        unready = [sum(sickly and rng.random() < 0.4 for _ in range(count)) for count in spread]
        build = rng.choice([manifests.deployment, manifests.deployment, manifests.statefulset])
        workloads.append(Workload(name, build, rng.choice([1, 1, 2]), spread, unready))
    shared = rng.random() < 0.25
    budgets = [
        _draw_budget(rng, each.name, {"app": each.name}, sum(each.spread))
        for each in workloads
        if rng.random() < (0.2 if shared else 0.8)
    ]
    if shared:
        budgets.append(_draw_budget(rng, "all", {"tier": "all"}, sum(sum(w.spread) for w in workloads)))
    return Layout(drained, [rng.randint(0, 2) if tight else 32 for _ in nodes], workloads, budgets)


def _draw_budget(rng, name, selector, replicas):
    limit = rng.choice(
        [
            {"min_available": max(replicas - rng.choice([0, 1, 1, 1, 2, 3]), 0)},
            {"min_available": f"{rng.choice([25, 50, 50, 60, 75, 100])}%"},
            {"max_unavailable": rng.choice([0, 1, 1, 1, 1, 2])},
            {"max_unavailable": f"{rng.choice([0, 10, 25, 25, 50, 100])}%"},
        ]
    )
    policy = rng.choice([None, "IfHealthyBudget", "AlwaysAllow"])
    return manifests.pdb(name, selector, unhealthy_policy=policy, **limit)


async def plan(api, *nodes, **options):
    response = await api.post("/v1/drains/plan", json={"nodes": list(nodes), "force": True, **options})
    assert response.status_code == 200, response.text
    return response.json()


async def until_counted(cluster, budget):
    """Waits until the budget's status agrees with its pods."""
    wanted = budget["spec"]["selector"]["matchLabels"].items()

    async def counted():
        pods = [p for p in await cluster.list("Pod") if wanted <= p["metadata"].get("labels", {}).items()]
        status = (await cluster.refresh(budget))["status"]
        return status.get("observedGeneration") and status["currentHealthy"] == sum(map(is_ready, pods))

    await eventually(counted)


async def caught_up(api, cluster):
    """Watches keep order, so a service that sees a new node, pod and budget has seen all earlier ones."""
    node, name = await cluster.add_node("marker", pods=0), cluster.unique("marker")
    await cluster.run(manifests.pod(name, node=node, labels={"app": name}))
    await cluster.create(manifests.pdb(name, min_available=1))

    async def seen():
        return (await plan(api, node))["verdict"] == "blocked"

    await eventually(seen)


async def build(cluster, layout):
    """Fills one node at a time, which leaves the scheduler no choice. Returns the nodes to drain."""
    nodes, objects = [], {}
    for index, free in enumerate(layout.free_cpu):
        used = sum(each.cpu * each.spread[index] for each in layout.workloads)
        nodes.append(await cluster.add_node(cpu=str(used + free)))
        for each in layout.workloads:
            replicas = sum(each.spread[: index + 1])
            if index:
                await cluster.patch(objects[each.name], {"spec": {"replicas": replicas}})
            else:
                options = {"labels": {"tier": "all"}, "requests": {"cpu": str(each.cpu)}}
                objects[each.name] = await cluster.create(each.build(each.name, replicas, **options))
        for obj in objects.values():
            await cluster.wait_ready(obj)
        await cluster.patch(manifests.node(nodes[-1]), {"spec": {"unschedulable": True}})
    for index, node in enumerate(nodes):
        await cluster.patch(manifests.node(node), {"spec": {"unschedulable": None}})
        pods = await cluster.pods_on(node)
        for each in layout.workloads:
            own = [pod for pod in pods if pod["metadata"]["labels"]["app"] == each.name]
            for pod in own[: each.unready[index]]:
                await cluster.set_pod_ready(pod, False)
    for budget in layout.budgets:
        await until_counted(cluster, await cluster.create(budget))
    return nodes[: layout.drained]


async def _follow(api, cluster, drain, patience):
    """The drain as it ends, or as it stands once its pods have stopped changing."""
    before, changed_at = None, time.monotonic()
    while True:
        state = (await api.get(f"/v1/drains/{drain['id']}", params={"wait": "1s"})).json()
        if state.get("finishedAt"):
            return state
        pods = {(pod["metadata"]["uid"], is_ready(pod)) for pod in await cluster.list("Pod")}
        if pods != before:
            before, changed_at = pods, time.monotonic()
        elif time.monotonic() - changed_at > patience:
            await api.post(f"/v1/drains/{drain['id']}/cancel")  # it may have just ended by itself
            final = (await api.get(f"/v1/drains/{drain['id']}", params={"wait": "45s"})).json()
            return state if final["state"] == "cancelled" else final


async def trial(sandbox, api, seed, patience_if_blocked):
    layout = draw(seed)
    async with Cluster(sandbox) as cluster:
        nodes = await build(cluster, layout)
        await caught_up(api, cluster)
        forecast, mark = await plan(api, *nodes), sandbox.audit_mark()
        patience = patience_if_blocked if forecast["verdict"] == "blocked" else PATIENCE_TO_SUCCEED
        drain = await _follow(api, cluster, await drains.start(api, *nodes), patience)
        refused = sum(
            (each.subresource, each.namespace) == ("eviction", cluster.namespace) and each.code in (429, 500)
            for each in await asyncio.to_thread(sandbox.audit_entries, mark)
        )
        return Trial(seed, layout, forecast, drain, refused)


async def trials(sandbox, api, seeds, *, at_once, patience_if_blocked=PATIENCE):
    slots = asyncio.Semaphore(at_once)

    async def one(seed):
        async with slots:
            return await trial(sandbox, api, seed, patience_if_blocked)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(one(seed)) for seed in seeds]
    return [task.result() for task in tasks]
