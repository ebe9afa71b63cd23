"""Maintenances that a caller starts or applies, and those that triggers start."""

import asyncio
from datetime import UTC, datetime

from app.sandbox import manifests, pod_status
from tests.chaos.features.stream import Stream
from tests.chaos.ledger import Order
from tests.chaos.scene import ENDINGS, EPISODE, MOST_OUT, POOL, add_pool, annotation, label, status_of
from tests.support.cluster import RECORDS

ACTION = "caretaker.internal/action"


class Rolls(Stream):
    name, stateful = "rolled", True

    async def prepare(self):
        self._pool = await add_pool(self.cluster, self.name, surge=True, stateful=self.stateful, size=3)

    def config(self):
        pod = {"containers": [{"name": "main", "image": manifests.IMAGE}]}
        job = {"namespace": self.cluster.namespace, "spec": pod}
        return {"actions": {"job": {"job": job}, "hook": {"webhook": self.webhook.config}}}

    async def round(self, number, chance):
        action, cancels = ("manual", "job", "hook")[number % 3], number % 4 == 1
        applied = action == "manual" and number % 2 == 1
        spec = {"nodeSelector": f"{POOL}={self.name}", "maxUnavailable": chance.choice((1, 2))}
        spec |= {"action": action, "drain": {"surge": True}}
        order = Order(
            {"succeeded", "cancelled"} if cancels else {"succeeded"}, deletes_record=applied and cancels
        )
        if applied:
            name = f"maintenance-{self.name}-{number}"
            self.ledger.orders[name] = order
            await self.cluster.create(_manifest(name, spec=spec))
        else:
            name = await self.caller.submit("/v1/maintenances", spec, order)
        await self.observer.until(
            lambda: _nodes(
                self.observer.find("Maintenance", name), "draining", "acting", "returning", *ENDINGS
            )
        )

        async with asyncio.TaskGroup() as group:
            jobs = group.create_task(self._finish_jobs())
            if cancels:
                await asyncio.sleep(chance.uniform(0, 4))
            if order.deletes_record:
                await self.cluster.delete(_manifest(name))
                await self.observer.until(lambda: not self.observer.find("Maintenance", name))
                state = "cancelled"
            else:
                await (self._post(name, "cancel") if cancels else self._see_through(name, action, chance))
                state = (await self.caller.ending(name))["state"]
            jobs.cancel()
        self.ledger.work[f"maintenances {state}"] += 1
        await self.cluster.put_back(self._pool.nodes)

    async def _see_through(self, name, action, chance):
        if chance.random() < 0.3:
            await self._post(name, "pause")
            await asyncio.sleep(1)
            await self._post(name, "resume")
        released = set()
        while action == "manual":
            now = self.observer.find("Maintenance", name)
            if now["status"]["state"] in ENDINGS:
                return
            await asyncio.sleep(0.3)
            for node in set(_nodes(now, "acting")) - released:
                released.add(node)
                await self._post(name, f"nodes/{node}/release")

    async def _post(self, name, path):
        await self.caller.send("POST", f"/v1/maintenances/{name}/{path}")

    async def _finish_jobs(self):
        """No container runs, so the pod of an action ends when it is told to."""
        while True:
            await asyncio.sleep(0.5)
            for pod in self.observer.present("Pod"):
                if label(pod, ACTION) and pod["status"]["phase"] == "Running":
                    status = pod_status.finished({"main": manifests.IMAGE}, "Succeeded", datetime.now(UTC))
                    pod = {"apiVersion": "v1", "kind": "Pod", **pod}
                    await self.cluster.patch_if_there(pod, {"status": status}, "/status")


class StatelessRolls(Rolls):
    """It goes on while a StatefulSet's budget, stale after a restart of the API server, holds up the other."""

    name, stateful = "patched", False

    def config(self):
        return {}


class Triggers(Stream):
    async def prepare(self):
        options = {"surge": False, "size": 3, "node_labels": {MOST_OUT: "1"}}
        self._pool = await add_pool(self.cluster, "troubled", **options)

    def config(self):
        # The deadline is never reached, since it would then override the budgets.
        armed = {"faulty": {"action": "hook"}, "doomed": {"action": "none", "drain": {"deadline": "1h"}}}
        triggers = [
            {
                "name": name,
                "armed": True,
                "when": {"label": f"trouble={name}"},
                "clearFor": "1s",
                "maintenance": what,
            }
            for name, what in armed.items()
        ]
        return {"triggers": [*triggers, {"name": "unarmed", "when": {"label": "trouble"}}]}

    async def round(self, number, chance):
        """Two faulty nodes take turns. Their trouble lasts beyond their maintenances, and must start no more."""
        trigger, count = ("faulty", 2) if number % 2 else ("doomed", 1)
        nodes, observer = chance.sample(self._pool.nodes, count), self.observer
        earlier = {each["metadata"]["name"] for each in observer.present("Maintenance")}

        def done():
            new = (
                each for each in observer.present("Maintenance") if each["metadata"]["name"] not in earlier
            )
            ended = (each for each in new if status_of(each).get("state") in ENDINGS)
            return set(nodes) <= {node for each in ended for node in _nodes(each, *ENDINGS, "skipped")}

        await self._label(nodes, {"trouble": trigger, EPISODE: str(number)})
        await observer.until(done)
        await asyncio.sleep(chance.uniform(0, 2))
        await self._label(nodes, {"trouble": None})
        await self.cluster.put_back(nodes)
        note = f"trigger.caretaker.internal/{trigger}"
        await observer.until(lambda: not any(annotation(observer.find("Node", node), note) for node in nodes))
        self.ledger.work["trigger episodes"] += count

    async def _label(self, nodes, labels):
        for node in nodes:
            await self.cluster.patch(manifests.node(node), {"metadata": {"labels": labels}})


def _manifest(name, **body):
    return manifests.manifest(RECORDS, "Maintenance", name, **body)


def _nodes(maintenance, *states):
    return [node["name"] for node in status_of(maintenance or {}).get("nodes", []) if node["state"] in states]
