"""Sets the scene for each feature, and starts its endless stream of work."""

import asyncio
import dataclasses
import itertools
import random

from tests.chaos.drains import keep_draining
from tests.chaos.features import reapers, rolls
from tests.chaos.features.invariants import TOLD
from tests.chaos.features.operator import Operator
from tests.chaos.features.undo import Undo
from tests.chaos.features.webhook import ENVIRONMENT
from tests.chaos.scene import add_pool
from tests.support.cluster import RECORDS
from tests.support.waiting import eventually

OBSERVED = ("Job", "PersistentVolume"), ("Maintenance", "Restore", "ReaperPolicy")
STREAMS = (
    rolls.Rolls,
    rolls.StatelessRolls,
    rolls.Triggers,
    Operator,
    reapers.Notices,
    reapers.Policies,
    Undo,
)


class Features:
    def __init__(self, cluster, caller, observer, ledger, webhook, seed, stopping):
        self.cluster = cluster
        self.caller = caller
        self.observer = observer
        self.ledger = ledger
        self.webhook = webhook
        self._seed = seed
        self._stopping = stopping
        self._streams = [stream(self) for stream in STREAMS]

    async def prepare(self):
        shared = add_pool(self.cluster, "shared", surge=True, size=6)
        self._shared, *_ = await asyncio.gather(shared, *(stream.prepare() for stream in self._streams))
        return self

    def release(self, config):
        """What an upgraded replica starts with. It keeps the reapers of `config`."""
        events = [*TOLD, "deletionDue", "deleted", "nodeReady", "reaperHalted", "drainBlocked"]
        config = {**config, "notify": [{"name": "hook", "events": events, "webhook": self.webhook.config}]}
        for stream in self._streams:
            for key, part in stream.config().items():
                config[key] = config[key] + part if key in config else part
        return {"config": config, "env": ENVIRONMENT}

    async def start(self, tasks):
        await self.observer.watch(tasks, *OBSERVED)
        cluster = self.cluster
        await eventually(lambda: cluster.list(f"{RECORDS}/Outbox", cluster.service_namespace), timeout=90)
        await self.observer.note_now("Subscription", {"metadata": {"name": "hook"}})
        streams = {type(stream).__name__: self._repeat(stream) for stream in self._streams}
        for half in range(2):  # each drains its own nodes, and both surge the same Deployments
            pool = dataclasses.replace(self._shared, nodes=self._shared.nodes[half::2])
            others = self.caller, self.observer, self.ledger, random.Random(f"{self._seed} shared {half}")
            streams[f"shared {half}"] = keep_draining(pool, cluster, *others, self._stopping)
        return [tasks.create_task(stream, name=name) for name, stream in streams.items()]

    async def _repeat(self, stream):
        chance = random.Random(f"{self._seed} {type(stream).__name__}")
        for number in itertools.count(chance.randrange(12)):
            if self._stopping.is_set():
                return
            await stream.round(number, chance)
