"""One run: set the scene, work through the faults, let things settle, and judge."""

import asyncio
import dataclasses
import json
import random
import time
from contextlib import AsyncExitStack, suppress

from tests.chaos import invariants
from tests.chaos.drains import keep_draining
from tests.chaos.faults import AIMS, FEATURE_AIMS, Injector, schedule
from tests.chaos.features.webhook import Webhook
from tests.chaos.features.whole import Features
from tests.chaos.garbage import Litter
from tests.chaos.ledger import Ledger
from tests.chaos.observer import Observer
from tests.chaos.replicas import Caller, Replica
from tests.chaos.report import count_work, shortfalls
from tests.chaos.scene import FATE, SIZE, PatientCluster, add_pool, label
from tests.compatibility import first_release
from tests.support.drains import name_of
from tests.support.proxy import FaultProxy
from tests.support.service import Services
from tests.support.waiting import eventually

SECONDS_PER_FAULT = {False: 4, True: 8}  # at most, by whether the run is whole
# An eviction that is cut off after it has charged its budget keeps that budget closed for two minutes,
# and a maintenance may have further nodes to roll after that.
SETTLE_SECONDS = 200
UPGRADE_EVERY = 7  # faults; early, so that a long run tests today's code and not the first release
LAST_NEWS_SECONDS = 45  # for the messages and statuses that follow the last of the work
OBSERVED = ("Pod", "Node", "ConfigMap", "Deployment", "HorizontalPodAutoscaler"), ("Drain", "Cleanup")


async def run(sandbox, folder, *, seed, faults, whole=False):
    """Returns the ledger, and leaves the observer's history in the folder.

    A `whole` run begins on the first release, and starts the other features once it has upgraded.
    """
    ledger, stopping = Ledger(whole), asyncio.Event()
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(PatientCluster(sandbox))
        observer, litter = Observer(cluster), await Litter().prepare(cluster)
        webhook = await stack.enter_async_context(Webhook(observer, seed)) if whole else None
        proxies = {name: await stack.enter_async_context(FaultProxy(sandbox)) for name in ("east", "west")}
        services = await stack.enter_async_context(Services(cluster, folder))
        release = {"config": litter.config()}
        if whole:
            release["env"] = first_release.environment(first_release.extract(folder / "first-release"))
        replicas = [Replica(name, proxy, services, release, ledger) for name, proxy in proxies.items()]
        *pools, _, _ = await asyncio.gather(
            *(add_pool(cluster, f"pool{n}", surge=n % 2 == 0, stateful=n >= 2) for n in range(4)),
            *(replica.start() for replica in replicas),
        )
        caller = Caller(replicas, ledger, seed)
        if whole:
            features = await Features(cluster, caller, observer, ledger, webhook, seed, stopping).prepare()
        async with asyncio.TaskGroup() as tasks:
            await observer.watch(tasks, *OBSERVED)
            streams = {
                "cleanups": litter.keep_cleaning(caller, ledger, stopping),
                "litter": litter.keep_littering(stopping),
            }
            for pool in pools:
                chance = random.Random(f"{seed} {pool.name}")
                streams[pool.name] = keep_draining(
                    pool, cluster, caller, observer, ledger, chance, stopping, is_alone=True
                )
            work = [tasks.create_task(stream, name=name) for name, stream in streams.items()]
            aims = list(AIMS)
            injector = Injector(cluster, replicas, ledger, tasks, schedule(seed, aims))
            if whole:
                step = min(faults // 10, UPGRADE_EVERY)
                for replica, moment in zip(replicas, (step, 2 * step), strict=True):
                    await injector.run(moment, 30 + moment * SECONDS_PER_FAULT[whole])
                    await replica.upgrade(features.release(litter.config()))
                work += await features.start(tasks)
                aims += FEATURE_AIMS
            await injector.run(faults, 30 + faults * SECONDS_PER_FAULT[whole])
            # On a busy machine less work fits between the faults, so more faults follow.
            for wanted in range(faults + 5, faults * 3 // 2, 5) if whole else ():
                if _has_done_enough(ledger, observer, faults):
                    break
                await injector.run(wanted, 30 + 5 * SECONDS_PER_FAULT[whole])
            stopping.set()
            if await _settle(work, replicas, observer, ledger) and whole:
                await _await_last_news(observer, ledger)
            observer.stop()
            for task in work:
                task.cancel()
        await asyncio.gather(*(replica.end("SIGTERM") for replica in replicas))
        await observer.read_final_state()

    history = sorted(observer.history, key=lambda change: change.revision)
    (folder / "history.jsonl").write_text("".join(f"{json.dumps(change)}\n" for change in history))
    ledger.violations += invariants.violations(history, ledger.orders, ledger.work)
    count_work(history, ledger.work)
    return ledger


def _has_done_enough(ledger, observer, faults):
    so_far = dataclasses.replace(ledger, work=ledger.work.copy())
    count_work(observer.history, so_far.work)
    return not shortfalls(so_far, faults)


def _is_enlarged(deployment):
    return deployment["spec"]["replicas"] > int(label(deployment, SIZE))


async def _settle(work, replicas, observer, ledger):
    def unfinished():
        objects = observer.present("Pod") + observer.present("ConfigMap")
        return [
            *(["garbage"] if any(label(obj, FATE) == "garbage" for obj in objects) else []),
            *(name_of(obj) for obj in observer.present("Deployment") if _is_enlarged(obj)),
            *(task.get_name() for task in work if not task.done()),
            *(replica.name for replica in replicas if not replica.up),
        ]

    with suppress(AssertionError):
        return await eventually(lambda: not unfinished(), timeout=SETTLE_SECONDS)
    ledger.violations.append(f"still unfinished {SETTLE_SECONDS} s after the last fault: {unfinished()}")
    return False


async def _await_last_news(observer, ledger):
    deadline = time.monotonic() + LAST_NEWS_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(2)
        found = await asyncio.to_thread(invariants.violations, list(observer.history), ledger.orders)
        if not any(each.startswith("at the end") for each in found):
            return
