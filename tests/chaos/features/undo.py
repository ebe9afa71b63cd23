"""Deletions by a cleanup or a reaper, each undone as soon as its caller could ask."""

import asyncio

from tests.chaos.features.stream import Stream
from tests.chaos.ledger import Order
from tests.chaos.scene import EXPIRED, FATE, GARBAGE, PROTECTED, label
from tests.support import restores

# By their manuals, both may fail when a request fails five times. They are then sent again.
MAY_END = {"succeeded", "failed"}


class Undo(Stream):
    async def prepare(self):
        self._namespace = await self.cluster.add_namespace("undone")

    def config(self):
        rule = restores.ttl(self._namespace, "configmaps", selector="by=reaper")
        return {"reapers": [{"name": "undoable", "armed": True, "every": "5s", "rule": rule}]}

    async def round(self, number, chance):
        cluster, batch = self.cluster, f"undone-{number}"
        labels = {"batch": batch, "by": "reaper" if number % 3 == 0 else "cleanup"}

        async def add(stem, fate, annotations=None, **more):
            name = f"{batch}-{stem}"
            return await cluster.add_config_map(self._namespace, name, fate, annotations, **more)

        undone = labels | {FATE: "undone"}
        owner = await add("owner", undone, data={"batch": batch})
        await add("owned", undone, data={"batch": batch}, owner=owner)
        await cluster.patch_if_there(owner, {"metadata": {"annotations": EXPIRED}})
        await add("plain", undone, EXPIRED, data={"batch": batch})
        await add("taken", labels | GARBAGE, EXPIRED, data={"age": "old"})
        volume = await self._add_volume(batch, labels) if number % 3 == 1 else None
        doomed = {f"{batch}-{stem}" for stem in ("owner", "plain", "taken")}
        requests = await (self._reaped(doomed) if labels["by"] == "reaper" else self._cleaned(batch, doomed))
        await add("taken", PROTECTED, data={"age": "new"})

        for request, deleted in requests:
            back = deleted | ({f"{batch}-owned"} if f"{batch}-owner" in deleted else set())
            state = None
            while state != "succeeded":
                order = Order(MAY_END, brings_back=frozenset(back))
                restore = await self.caller.submit("/v1/restores", {**request, "dryRun": False}, order)
                state = (await self.caller.ending(restore))["state"]
                self.ledger.work[f"restores {state}"] += 1
        if volume:
            await self.observer.until(lambda: self._is_bound_again(volume))
            self.ledger.work["volumes bound again"] += 1

    async def _cleaned(self, batch, doomed):
        """Returns a request for each cleanup that deleted something, with the names that it deleted."""
        kinds = "configmaps", "persistentvolumeclaims"
        body = {"rule": restores.ttl(self._namespace, *kinds, selector=f"batch={batch}"), "dryRun": False}
        requests = []
        while doomed:  # a replica that is behind may not have seen them all
            cleanup = await self.caller.ending(await self.caller.submit("/v1/cleanups", body, Order(MAY_END)))
            listed = await self.cluster.list("ConfigMap", self._namespace, labels=f"batch={batch}")
            deleted = doomed - {obj["metadata"]["name"] for obj in listed}
            if deleted or cleanup["counts"].get("deleted"):
                requests.append(({"operation": cleanup["id"]}, deleted))
            doomed = doomed - deleted
        return requests

    async def _reaped(self, doomed):
        query = {"namespace": self._namespace, "reaper": "undoable", "limit": 20}
        while True:
            await asyncio.sleep(1)
            page = await self.caller.send("GET", "/v1/history", params=query)
            entries = [entry for entry in page["items"] if entry["name"] in doomed]
            if {entry["name"] for entry in entries} == doomed:
                break
        if len(entries) > len(doomed):
            self.ledger.violations.append(f"the history has a deletion twice: {entries}")
        return [({"entries": [entry["id"] for entry in entries]}, doomed)]

    async def _add_volume(self, batch, labels):
        name = (await restores.add_volume(self.cluster, batch, self._namespace))["metadata"]["name"]
        claim = restores.claim(self.cluster, batch, namespace=self._namespace, labels=labels)
        claim["spec"]["volumeName"] = name
        claim = await self.cluster.create(claim)
        while (await self.cluster.refresh(claim))["status"]["phase"] != "Bound":  # noqa: ASYNC110
            await asyncio.sleep(0.3)
        await self.cluster.patch(claim, {"metadata": {"annotations": EXPIRED}})
        return name

    def _is_bound_again(self, name):
        volume = self.observer.find("PersistentVolume", name)
        return volume["status"]["phase"] == "Bound" and not label(volume, restores.RETAINED)
