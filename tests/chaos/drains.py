"""One pool's endless stream of drains."""

import asyncio
import itertools

from app.sandbox import manifests
from tests.chaos.ledger import Order
from tests.chaos.scene import COUNT_SET_BY, POOL, SIZE, label, must_leave
from tests.support.drains import name_of


async def keep_draining(pool, cluster, caller, observer, ledger, chance, stopping, *, is_alone=False):
    for round_number in itertools.count(chance.randrange(12)):
        if stopping.is_set():
            return
        pods = observer.present("Pod")
        nodes = chance.sample(pool.nodes, len(pool.nodes))
        nodes.sort(key=lambda node: not any(must_leave(pod, node) for pod in pods))
        nodes = nodes[: min(chance.choice((1, 1, 2, 3)), len(nodes) - 1)]
        body = {
            "surge": pool.surge,
            "uncordonOnFailure": chance.random() < 0.6,
            "maxParallelNodes": chance.choice((1, 2)),
        }
        endings = {"succeeded"}
        if not pool.surge and round_number % 3 == 0:
            nodes[-1], body["timeout"], endings = pool.pinned, "2s", {"failed"}
        elif pool.surge and round_number % 6 == 0:
            body["timeout"], endings = "1s", {"succeeded", "failed"}  # runs out in mid-surge
        cancels = round_number % 4 == 1
        foreign = frozenset(nodes[:1] if chance.random() < 0.2 else ())
        for node in foreign:
            await cluster.patch(manifests.node(node), {"spec": {"unschedulable": True}})

        order = Order(endings | ({"cancelled"} if cancels else set()), pool.name, foreign)
        drain = await caller.submit("/v1/drains", {"nodes": nodes, **body}, order)
        ledger.work["drains beside another"] += any(
            other.pool == pool.name and other is not order and not other.reported
            for other in ledger.orders.values()
        )
        if cancels:
            await asyncio.sleep(chance.uniform(0, 0.8))
            await caller.send("POST", f"/v1/drains/{drain}/cancel")
        state = (await caller.ending(drain))["state"]
        ledger.work[f"drains {state}"] += 1
        ledger.work["drains of several nodes"] += len(nodes) > 1
        await cluster.put_back(nodes)
        if is_alone:  # or this could lower the count in another drain's surge
            await _reclaim_counts(pool, cluster, observer)


async def _reclaim_counts(pool, cluster, observer):
    """The first release takes a count from its owner. Once nobody owns it, the server no longer notes who sets it."""
    for deployment in observer.present("Deployment"):
        owners = set(deployment["metadata"][COUNT_SET_BY])
        if label(deployment, POOL) == pool.name and owners <= {"caretaker"}:
            claim = manifests.manifest("apps/v1", "Deployment", name_of(deployment))
            await cluster.request(
                "PATCH",
                await cluster.path_of(deployment),
                {**claim, "spec": {"replicas": int(label(deployment, SIZE))}},
                content_type="application/apply-patch+yaml",
                query={"fieldManager": "owner", "force": "true"},
            )
