"""Endless garbage for cleanups and reapers, each piece beside look-alikes that must stay."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta

from app.sandbox import manifests, pod_status
from tests.chaos.ledger import Order
from tests.chaos.replicas import SETTINGS
from tests.chaos.scene import EXPIRED, EXPIRES, FATE, GARBAGE, KEEP, PROTECTED


class Litter:
    async def prepare(self, cluster):
        self._cluster = cluster
        self._swept, self._reaped, self._outside = [
            await cluster.add_namespace(stem) for stem in ("swept", "reaped", "outside")
        ]
        return self

    def config(self):
        ttl = {"type": "ttl", "kinds": ["configmaps"]}
        parent = {"kind": "serviceaccounts", "nameLabel": "parent"}
        rules = {
            "expired": ttl,
            "finished": {"type": "finishedPods", "olderThan": "1m"},
            "orphans": {"type": "missingParent", "kinds": ["configmaps"], "parent": parent, "minAge": 0},
        }
        armed = [
            {"name": name, "armed": True, "every": "5s", "rule": {**rule, "namespaces": [self._reaped]}}
            for name, rule in rules.items()
        ]
        return {"reapers": [*armed, {"name": "unarmed", "rule": {**ttl, "namespaces": [self._outside]}}]}

    async def keep_cleaning(self, caller, ledger, stopping):
        for batch in itertools.count():
            if stopping.is_set():
                return
            garbage = await self._expired_batch(self._swept, f"swept-{batch}")
            rule = {"type": "ttl", "kinds": ["configmaps"], "namespaces": [self._swept]}
            body = {"rule": {**rule, "selector": f"batch=swept-{batch}"}}
            await self._cluster.add_config_map(self._swept, f"unselected-{batch}", PROTECTED, EXPIRED)
            if ledger.whole and ledger.work["replicas upgraded"] < 2:
                # The first release trusts a watch until it has been silent for this long.
                await asyncio.sleep(SETTINGS["watch_silence"] + 1)
            while not await self._clean(caller, ledger, body, garbage, previewed=batch % 2):
                ledger.work["cleanups failed, and sent again"] += 1
            await asyncio.sleep(1)

    async def _clean(self, caller, ledger, body, garbage, *, previewed):
        """A cleanup may fail, by its manual, when its evidence stays unknown or a delete fails five times."""
        endings, path = {"succeeded", "failed"}, "/v1/cleanups"
        if previewed:
            before = await self._remaining(garbage)
            preview = await caller.ending(await caller.submit(path, body, Order(endings)))
            if await self._remaining(garbage) != before:
                ledger.violations.append(f"the preview {preview['id']} deleted something")
            if preview["state"] == "failed":
                return False
            path, body = f"{path}/{preview['id']}/apply", None
        else:
            body = {**body, "dryRun": False}
        cleanup = await caller.ending(await caller.submit(path, body, Order(endings, garbage=garbage)))
        ledger.work["cleanups succeeded"] += cleanup["state"] == "succeeded"
        return cleanup["state"] == "succeeded"

    async def _remaining(self, garbage):
        listed = await self._cluster.list("ConfigMap", self._swept, labels=f"{FATE}=garbage")
        return garbage & {obj["metadata"]["name"] for obj in listed}

    async def keep_littering(self, stopping):
        for batch in itertools.count():
            if stopping.is_set():
                return
            name = f"reaped-{batch}"
            await self._expired_batch(self._reaped, name)
            await self._finished_pod(name, GARBAGE, None)
            await self._finished_pod(f"{name}-kept", PROTECTED, KEEP)
            # A cache that is behind shows this child without its parent.
            await self._cluster.create(
                manifests.manifest("v1", "ServiceAccount", name, namespace=self._reaped)
            )
            await self._cluster.add_config_map(self._reaped, f"{name}-child", {**PROTECTED, "parent": name})
            await self._cluster.add_config_map(
                self._reaped, f"{name}-orphan", {**GARBAGE, "parent": "nobody"}
            )
            await self._reprieve(f"{name}-reprieved")

    async def _reprieve(self, name):
        """Protects an object shortly before it falls due, which a cache that is behind does not show."""
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
        obj = await self._cluster.add_config_map(
            self._reaped, name, GARBAGE, {EXPIRES: manifests.timestamp(due)}
        )
        await asyncio.sleep((due - datetime.now(UTC)).total_seconds() - 0.1)
        await self._cluster.patch_if_there(obj, {"metadata": {"labels": PROTECTED, "annotations": KEEP}})

    async def _expired_batch(self, namespace, batch):
        labels, garbage = {"batch": batch}, [f"{batch}-{number}" for number in range(3)]
        for name in garbage:
            await self._cluster.add_config_map(namespace, name, labels | GARBAGE, EXPIRED)
        await self._cluster.add_config_map(namespace, f"{batch}-kept", labels | PROTECTED, EXPIRED | KEEP)
        await self._cluster.add_config_map(
            namespace, f"{batch}-early", labels | PROTECTED, {EXPIRES: "2999-01-01"}
        )
        await self._cluster.add_config_map(self._outside, batch, labels | PROTECTED, EXPIRED)
        return frozenset(garbage)

    async def _finished_pod(self, name, labels, annotations):
        metadata = {"namespace": self._reaped, "labels": labels, "annotations": annotations}
        pod = manifests.pod(name, node="departed", manual=True, spec={"restartPolicy": "Never"}, **metadata)
        await self._cluster.create(pod)
        ended = datetime.now(UTC) - timedelta(hours=1)
        status = pod_status.finished({"main": manifests.IMAGE}, "Succeeded", ended)
        await self._cluster.patch_if_there(pod, {"status": status}, "/status")
