"""A database whose operator holds a closed budget over the primary, and moves that role off a cordoned node."""

import asyncio

from app.sandbox import manifests
from tests.chaos.features.stream import Stream
from tests.chaos.ledger import Order
from tests.chaos.scene import FATE, FOREIGN_TAINT, POOL, PROTECTED, is_cordoned, label
from tests.support.cluster import is_ready

GIVE_UP_AFTER = 1  # the operator takes longer, so a drain that took its budget for a dead end would fail


class Operator(Stream):
    async def prepare(self):
        cluster, labels = self.cluster, {POOL: "database"}
        for _ in range(3):
            await cluster.add_node("database", labels=labels, taints=[FOREIGN_TAINT])
        group = f"{cluster.id}.example.com"
        await cluster.run(manifests.crd(group, "Database"))
        owner = await cluster.create(manifests.manifest(f"{group}/v1", "Database", "db"))
        apart = [{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "kubernetes.io/hostname"}]
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
        await cluster.run(manifests.statefulset("db", 2, spec={"nodeSelector": labels, "affinity": affinity}))
        await self._set_labels("db-0", PROTECTED)  # the label that marks the primary
        await cluster.run(manifests.pdb("db", {"app": "db", **PROTECTED}, min_available=1, owner=owner))
        self._primary, self._replica = "db-0", "db-1"

    async def round(self, number, chance):
        observer = self.observer

        def is_primary():
            pod = observer.find("Pod", self._primary)
            return label(pod, FATE) and pod

        node = (await observer.until(is_primary))["spec"]["nodeName"]
        await observer.until(lambda: (pod := observer.find("Pod", self._replica)) and is_ready(pod))
        body = {"nodes": [node], "giveUpAfter": GIVE_UP_AFTER}
        drain = await self.caller.submit("/v1/drains", body, Order({"succeeded"}, "database"))
        await observer.until(lambda: is_cordoned(observer.find("Node", node)))
        await asyncio.sleep(GIVE_UP_AFTER + chance.uniform(0.5, 2))
        # In this order, so that the budget never has a pod to spare.
        await self._set_labels(self._primary, {FATE: None})
        await self._set_labels(self._replica, PROTECTED)
        self._primary, self._replica = self._replica, self._primary
        await self.caller.ending(drain)
        self.ledger.work["switchovers"] += 1
        await self.cluster.put_back([node])

    async def _set_labels(self, pod, labels):
        await self.cluster.patch_if_there(manifests.pod(pod), {"metadata": {"labels": labels}})
