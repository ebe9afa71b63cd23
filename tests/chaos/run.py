"""One run: set the scene, work through the faults, let things settle, and judge."""

import asyncio
import json
import random
from contextlib import AsyncExitStack, suppress

from tests.chaos import invariants
from tests.chaos.drains import keep_draining
from tests.chaos.faults import Injector
from tests.chaos.garbage import Litter
from tests.chaos.invariants import label
from tests.chaos.ledger import Ledger
from tests.chaos.observer import Observer
from tests.chaos.replicas import Caller, Replica
from tests.chaos.report import count_work
from tests.chaos.scene import FATE, PatientCluster, add_pool
from tests.support.proxy import FaultProxy
from tests.support.service import Services
from tests.support.waiting import eventually

SECONDS_PER_FAULT = 4  # at most; about two is usual
# An eviction that is cut off after it has charged its budget keeps that budget closed for two minutes.
SETTLE_SECONDS = 140


async def run(sandbox, folder, *, seed, faults):
    """Returns the ledger, and leaves the observer's history in the folder."""
    ledger = Ledger()
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(PatientCluster(sandbox))
        proxies = {name: await stack.enter_async_context(FaultProxy(sandbox)) for name in ("east", "west")}
        services = await stack.enter_async_context(Services(cluster, folder))
        litter = await Litter().prepare(cluster)
        replicas = [
            Replica(name, proxy, services, litter.config(), ledger) for name, proxy in proxies.items()
        ]
        *pools, _, _ = await asyncio.gather(
            *(add_pool(cluster, f"pool{number}", surge=number % 2 == 0) for number in range(4)),
            *(replica.start() for replica in replicas),
        )
        observer, caller, stopping = Observer(cluster), Caller(replicas, ledger, seed), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            watches = await observer.start(tasks)
            streams = [litter.keep_cleaning(caller, ledger, stopping), litter.keep_littering(stopping)]
            for pool in pools:
                chance = random.Random(f"{seed} {pool.name}")
                streams.append(keep_draining(pool, cluster, caller, observer, ledger, chance, stopping))
            work = [tasks.create_task(stream) for stream in streams]
            await Injector(cluster, replicas, ledger, tasks).run(
                seed, faults, 30 + faults * SECONDS_PER_FAULT
            )
            stopping.set()
            await _settle(work, replicas, observer, ledger)
            for task in (*work, *watches):
                task.cancel()
        await asyncio.gather(*(replica.end("SIGTERM") for replica in replicas))
        await observer.read_final_state()

    history = sorted(observer.history, key=lambda change: change.revision)
    (folder / "history.jsonl").write_text("".join(f"{json.dumps(change)}\n" for change in history))
    ledger.violations += invariants.violations(history, ledger.orders)
    count_work(history, ledger.work)
    return ledger


async def _settle(work, replicas, observer, ledger):
    def is_quiet():
        objects = observer.present("Pod") + observer.present("ConfigMap")
        swept = not any(label(obj, FATE) == "garbage" for obj in objects)
        return swept and all(task.done() for task in work) and all(replica.up for replica in replicas)

    with suppress(AssertionError):
        await eventually(is_quiet, timeout=SETTLE_SECONDS)
        return
    ledger.violations.append(f"work was still unfinished {SETTLE_SECONDS} s after the last fault")
