"""A reaper that gives notice, and a team's policies."""

import asyncio
import time

from tests.chaos.features.stream import Stream
from tests.chaos.scene import (
    DUE,
    EXPECTS,
    EXPIRED,
    GARBAGE,
    KEEP,
    NOT_BEFORE,
    PROTECTED,
    QUOTA,
    annotation,
    status_of,
)
from tests.support.policies import TTL, account, may, policy

WARN_BEFORE = 3
PER_HOUR = 3
LIMITED_AT_ONCE = 5  # a full hour must stay full through the handovers that follow


class Notices(Stream):
    async def prepare(self):
        self._namespace = await self.cluster.add_namespace("warned")

    def config(self):
        rule = {**TTL, "namespaces": [self._namespace], "warnBefore": WARN_BEFORE}
        return {"reapers": [{"name": "warning", "armed": True, "every": "5s", "rule": rule}]}

    async def round(self, number, chance):
        cluster, observer = self.cluster, self.observer

        async def add(stem, annotations=None):
            annotations = EXPIRED | _waits_from_now() | (annotations or {})
            return await cluster.add_config_map(
                self._namespace, f"warned-{number}-{stem}", GARBAGE, annotations
            )

        def seen(obj):
            return observer.find("ConfigMap", obj["metadata"]["name"])

        plain, forged = await add("plain"), await add("forged", {DUE: "2001-01-01T00:00:00Z"})
        stripped, reprieved = await add("stripped"), await add("reprieved")
        name = reprieved["metadata"]["name"]
        await observer.until(
            lambda: ((now := seen(reprieved)) and annotation(now, DUE)) or name in self.webhook.noticed
        )
        await asyncio.sleep(chance.uniform(0, WARN_BEFORE))
        await cluster.patch_if_there(stripped, {"metadata": {"annotations": {DUE: None} | _waits_from_now()}})
        await cluster.patch_if_there(reprieved, {"metadata": {"labels": PROTECTED, "annotations": KEEP}})
        await observer.until(lambda: not any(map(seen, (plain, forged, stripped))))
        # A message names only its first objects, so one round's must not run into the next one's.
        await observer.until(lambda: plain["metadata"]["name"] in self.webhook.noticed)


def _waits_from_now():
    return {NOT_BEFORE: str(time.time() + WARN_BEFORE)}


class Policies(Stream):
    async def prepare(self):
        self._team, self._neighbour = [
            await self.cluster.add_namespace(stem) for stem in ("team", "neighbour")
        ]
        await account(self.cluster, "janitor", may("list delete", "configmaps"), namespace=self._team)
        await account(self.cluster, "reader", may("list", "configmaps"), namespace=self._team)
        self._limited = []

    async def round(self, number, chance):
        if not self._limited:
            await self._apply("armed", "Armed")
            await self._apply("unarmed", "NotArmed", armed=False)
            await self._apply("forbidden", "AccountForbidden", account="reader")
        team, name = self._team, f"limited-{number}"
        self._limited.append(await self._apply(name, "Armed", {"maxDeletionsPerHour": PER_HOUR}))
        if len(self._limited) > LIMITED_AT_ONCE:
            await self.cluster.delete(self._limited.pop(0))

        async def add(namespace, stem, selected_by, labels, annotations=None):
            labels, annotations = {"policy": selected_by, **labels}, EXPIRED | (annotations or {})
            await self.cluster.add_config_map(namespace, f"policy-{number}-{stem}", labels, annotations)

        await add(team, "kept", "armed", PROTECTED, KEEP)
        await add(self._neighbour, "outside", "armed", PROTECTED)
        for idle in ("unarmed", "forbidden"):
            await add(team, idle, idle, PROTECTED)
        for count in range(PER_HOUR + 2):  # one by one, so that the limit is met in several steps
            await add(team, f"garbage-{count}", "armed", GARBAGE)
            await add(team, f"limited-{count}", name, {QUOTA: f"{name}.{PER_HOUR}"})
            await asyncio.sleep(chance.uniform(0.2, 1.2))
        await self.observer.until(
            lambda: (
                "reached maxDeletionsPerHour"
                in str(status_of(self.observer.find("ReaperPolicy", name) or {}))
            )
        )

    async def _apply(self, name, expects, rule=None, *, armed=True, **spec):
        rule = {**TTL, "selector": f"policy={name}", **(rule or {})}
        manifest = policy(name, rule, namespace=self._team, armed=armed, every="10s", **spec)
        manifest["metadata"]["labels"] = {EXPECTS: expects}
        return await self.cluster.create(manifest)
