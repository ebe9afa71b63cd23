"""The seeded faults. One counts only if it ended a process, or met a request or an open watch."""

import asyncio
import random
import time
from contextlib import suppress
from typing import NamedTuple

from tests.support.waiting import eventually

# Every ten faults hold each of these once. API server restarts come on top, since they are slow.
KINDS = (
    *("SIGKILL", "SIGTERM", "dropped before", "dropped after", "dropped watches"),
    *("silent watches", "silent connections", "410", "429", "5xx"),
)
RESTART = "API server restart"
FAULTS_PER_RESTART = 33
HEADWAY_SECONDS = 15  # the longest wait between two faults for an operation to end
AIMS = (
    "/eviction$",
    "/nodes/",
    "/scale$|/horizontalpodautoscalers/",
    "/drains",
    "/cleanups|/configmaps/|/pods/",
    "",
)
FEATURE_AIMS = (
    "/maintenances|/jobs",
    "/reapers|/outboxes|/reaperpolicies",
    "/secrets|/restores|/persistentvolume",
)


class Fault(NamedTuple):
    kind: str
    at_leader: bool
    aim: str  # the writes that it waits for; empty for any request
    times: int
    status: int
    pause: float
    is_followed_at_once: bool = False


def schedule(seed, aims):
    """An endless sequence, so that faults that miss can be made up for."""
    chance, count = random.Random(seed), 0
    while True:
        for kind in chance.sample(KINDS, len(KINDS)):
            details = (chance.random() < 0.8, chance.choice(aims), chance.randint(1, 4))
            fault = Fault(kind, *details, chance.choice((500, 502, 503, 504)), chance.uniform(0.1, 0.6))
            yield fault._replace(is_followed_at_once=count % 3 == 0)
            if (count := count + 1) % FAULTS_PER_RESTART == FAULTS_PER_RESTART // 2:
                yield fault._replace(kind=RESTART)


class Injector:
    def __init__(self, cluster, replicas, ledger, tasks, faults):
        self._schedule = faults
        self._cluster = cluster
        self._replicas = replicas
        self._ledger = ledger
        self._tasks = tasks

    async def run(self, wanted, seconds):
        """A further call goes on with the same sequence, until `wanted` faults have hit in all."""
        deadline = time.monotonic() + seconds
        while self._ledger.faults.total() < wanted and time.monotonic() < deadline:
            fault = next(self._schedule)
            if await self._inject(fault, await self._target(fault)):
                self._ledger.faults[fault.kind] += 1
            else:
                self._ledger.missed += 1
            await asyncio.sleep(fault.pause)
            if self._ledger.whole and not fault.is_followed_at_once:
                await self._await_headway()

    async def _await_headway(self):
        """Or most faults would meet replicas that are still recovering, and long work would never get far."""

        def ended():
            return sum(order.reported is not None for order in self._ledger.orders.values())

        before = ended()
        with suppress(AssertionError):
            await eventually(lambda: ended() > before, timeout=HEADWAY_SECONDS)

    async def _target(self, fault):
        async def choose():
            leases = await self._cluster.list("Lease", self._cluster.service_namespace)
            assert leases, "a replica can be ready before the first election"
            holder = leases[0]["spec"].get("holderIdentity", "")
            up = [replica for replica in self._replicas if replica.up]
            return min(up, key=lambda each: holder.startswith(each.name) != fault.at_leader, default=None)

        return await eventually(choose, timeout=90, message="a replica to be up")

    async def _inject(self, fault, replica):
        proxy = replica.proxy
        match fault.kind:
            case "SIGKILL" | "SIGTERM":
                # Just as a write leaves, where a crash can lose most.
                await _aimed(fault._replace(times=1), lambda **rule: proxy.before(_let_through, **rule))
                await replica.end(fault.kind)
                self._tasks.create_task(replica.start())
                return True
            case "dropped before" | "dropped after":
                acted = fault.kind == "dropped after"
                return await _aimed(fault, lambda **rule: proxy.drop(after_forwarding=acted, **rule))
            case "dropped watches":
                return proxy.drop_watches()
            case "silent watches":
                return proxy.silence_watches()  # for good: the service has to notice by itself
            case "silent connections":
                rule = proxy.silence()
                await asyncio.sleep(fault.times)  # the longer ones outlast the lease
                proxy.heal()
                return rule.hits
            case "410":
                return await proxy.expire_watches()
            case "429":
                return await _aimed(
                    fault, lambda **rule: proxy.answer(429, headers={"Retry-After": "1"}, **rule)
                )
            case "5xx":
                return await _aimed(fault, lambda **rule: proxy.answer(fault.status, **rule))
        await asyncio.to_thread(self._cluster.sandbox.restart_api_server)
        return True


async def _aimed(fault, add_rule):
    """Waits for a write of the kind aimed at, and failing that takes any request."""
    writes = {"path": fault.aim, "where": lambda request: request.method != "GET"} if fault.aim else {}
    for match, patience in ((writes, 1.2), ({}, 1.0)):
        rule, deadline = add_rule(times=fault.times, **match), time.monotonic() + patience
        while rule.hits < fault.times and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        rule.remove()
        if rule.hits:
            return True
    return False


async def _let_through(_):
    pass
