"""From a signal to the leader in mid-drain, until the standby's first eviction. Settings are the defaults."""

import os
import signal
import time

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.benchmarks.results import Row
from tests.benchmarks.scene import services
from tests.support import drains
from tests.support.cluster import Cluster
from tests.support.replicas import LEASE, replicas, roles

TARGETS = {signal.SIGKILL: 20, signal.SIGTERM: 3}


async def seconds_to_take_over(cluster, leader, standby, number):
    node = await cluster.add_node()
    await cluster.create_all(manifests.pod(cluster.unique("pod"), node=node) for _ in range(20))
    await drains.until_cached(leader, node, 20)
    unanswered = leader.proxy.hold(**drains.EVICTIONS)
    drain = await drains.start(standby, node)
    await unanswered.reached()
    await renewed(leader)  # the worst moment: the whole lease is still to run
    signalled = time.monotonic()
    os.kill(leader.pid, number)
    await drains.ended(standby, drain)
    await leader.wait()
    assert not await cluster.pods_on(node)
    return min(r.at for r in standby.proxy.seen(**drains.EVICTIONS) if r.at > signalled) - signalled


async def renewed(leader):
    async def let_pass(_):
        pass

    await leader.proxy.before(let_pass, times=1, **LEASE).reached()


async def hand_over(repeats):
    row = Row("Hand-over in mid-drain")
    with Sandbox() as sandbox:
        async with (
            Cluster(sandbox) as cluster,
            services(cluster) as started,
            replicas(sandbox, started.spawn) as add,
        ):
            survivor = await add()
            for number in [*TARGETS] * repeats:
                leader, survivor = await roles(survivor, await add())
                seconds = await seconds_to_take_over(cluster, leader, survivor, number)
                row.add(f"after {number.name}, seconds", seconds)
            await survivor.terminate()
    for number, limit in TARGETS.items():
        row.at_most(f"slowest after {number.name}", max(row.figures[f"after {number.name}, seconds"]), limit)
    return [row]
