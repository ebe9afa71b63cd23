"""Stand-ins for other projects' controllers. They act only through the sandbox's real API server.

Each notices its cue at once, and does its slow part only after `proceed()`. So a test can move the
service's clock for as long as the real thing would take.
"""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress

from app.sandbox import manifests
from tests.support.cluster import is_ready
from tests.support.drains import is_cordoned, name_of
from tests.support.webhook import EvictionWebhook


class _Controller:
    def __init__(self, cluster):
        self.cued = False
        self._cluster = cluster
        self._proceeding = False
        self._stack = AsyncExitStack()

    def proceed(self):
        self._proceeding = True

    async def __aenter__(self):
        await self._install()
        self._task = asyncio.create_task(self._run(), name=type(self).__name__)
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        async with self._stack:
            with suppress(asyncio.CancelledError):
                await self._task

    async def _install(self):
        """Creates what the controller needs in the cluster."""

    async def _run(self):
        while True:
            await self._reconcile()
            await asyncio.sleep(0.1)

    def _may_act(self):
        self.cued = True
        return self._proceeding


class _Operator(_Controller):
    kind = ""

    async def _install(self):
        self._group = f"{self._cluster.id}.example.com"
        await self._cluster.run(manifests.crd(self._group, self.kind))

    async def _create_resource(self, name):
        return await self._cluster.create(manifests.manifest(f"{self._group}/v1", self.kind, name))


class MigratingOperator(_Operator):
    """Like KubeVirt: a machine's budget is closed, and an attempt to evict its pod starts a migration."""

    kind = "Machine"

    async def _install(self):
        await super()._install()
        self.migrations = []
        self._machines = {}  # each resource and its budget, by the name of its present pod
        self._numbers = itertools.count(1)
        self.webhook = await self._stack.enter_async_context(EvictionWebhook(self._cluster))
        self.webhook.deny(429, "the eviction has started a migration", pods=self._machines)

    async def add(self, name, node):
        machine = await self._create_resource(name)
        pod = await self._launch(machine, node)
        budget = await self._cluster.run(manifests.pdb(name, min_available=1, owner=machine))
        self._machines[name_of(pod)] = machine, budget

    async def _launch(self, machine, node=None):
        name = name_of(machine)
        pod = manifests.pod(f"{name}-{next(self._numbers)}", node=node, labels={"app": name}, owner=machine)
        return await self._cluster.run(pod)

    async def _reconcile(self):
        asked = {pod for pod, _ in self.webhook.reviews} & self._machines.keys()
        for source in asked if asked and self._may_act() else ():
            machine, budget = self._machines[source]
            await self._cluster.patch(budget, {"spec": {"minAvailable": 2}})  # both ends of the migration
            target = await self._launch(machine)
            await self._cluster.finish(await self._cluster.get("Pod", source))
            await self._cluster.patch(budget, {"spec": {"minAvailable": 1}})
            self.migrations.append(name_of(machine))
            self._machines[name_of(target)] = self._machines.pop(source)


class SwitchoverOperator(_Operator):
    """Like CloudNativePG: a closed budget covers the primary, whose label moves when its node is cordoned."""

    kind = "Database"

    async def add(self, name, primary_node, replica_node):
        database = await self._create_resource(name)
        for number, (node, role) in enumerate([(primary_node, "primary"), (replica_node, "replica")], 1):
            labels = {"app": name, "role": role}
            await self._cluster.run(
                manifests.pod(f"{name}-{number}", node=node, labels=labels, owner=database)
            )
        selector = {"app": name, "role": "primary"}
        await self._cluster.run(manifests.pdb(name, selector, min_available=1, owner=database))

    async def _reconcile(self):
        cluster = self._cluster
        for primary in await cluster.list("Pod", labels="role=primary"):
            if await is_cordoned(cluster, primary["spec"]["nodeName"]) and self._may_act():
                app = primary["metadata"]["labels"]["app"]
                for replica in await cluster.list("Pod", labels=f"app={app},role=replica"):
                    if is_ready(replica) and not await is_cordoned(cluster, replica["spec"]["nodeName"]):
                        await cluster.patch(replica, {"metadata": {"labels": {"role": "primary"}}})
                        await cluster.patch(primary, {"metadata": {"labels": {"role": "replica"}}})
                        break


class NodeAutoscaler(_Controller):
    """Adds a node when the scheduler finds none for a pod."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.added = []
        self._served = set()

    async def _reconcile(self):
        pending = await self._cluster.list("Pod", fields="spec.nodeName=")
        unschedulable = {pod["metadata"]["uid"] for pod in pending if _is_unschedulable(pod)}
        if unschedulable - self._served and self._may_act():
            self._served |= unschedulable
            self.added.append(await self._cluster.add_node("added"))


def _is_unschedulable(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))
