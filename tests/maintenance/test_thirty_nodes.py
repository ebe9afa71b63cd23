"""A whole roll through several deaths of the leader, judged by what the API server recorded."""

import asyncio
import contextlib
import itertools
from collections import Counter

import pytest

from app.sandbox import manifests
from tests.support.cluster import is_ready
from tests.support.replicas import roles
from tests.support.rolls import Pool, Roll, is_out, running
from tests.support.waiting import eventually

ZONE = "topology.kubernetes.io/zone"
ACTION = "caretaker.internal/action"
MOST_OUT = 3
FEWEST_READY = {"web": 10, "db": 4}


def revision(change):
    return int(change[1]["metadata"]["resourceVersion"])


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


@pytest.mark.timeout(420)
async def test_thirty_nodes_are_rolled_within_their_limits_while_leaders_die(cluster, spawn):
    pool, history, boots = Pool(cluster), [], Counter()
    for zone in "abc":
        await pool.add(10, labels={ZONE: zone})
    for node in pool.nodes:
        await cluster.patch_status(manifests.node(node), {"nodeInfo": {"bootID": "0"}})
    await asyncio.gather(
        cluster.run(manifests.deployment("web", 12)),
        cluster.run(manifests.statefulset("db", 5)),
        cluster.run(manifests.daemonset("agent")),
        cluster.run(manifests.job("long", node=pool.nodes[0])),
    )
    await cluster.run(manifests.pdb("web", max_unavailable=2))
    await cluster.run(manifests.pdb("db", max_unavailable=1))
    (long_job,) = await cluster.list("Pod", labels="app=long")

    async def reboot(pod):
        """As a machine does it: the Job dies, the node is away for a moment, and its agent starts anew."""
        node = pod["spec"]["nodeName"]
        boots[node] += 1
        await cluster.set_node_ready(node, False)
        await cluster.finish(pod, phase="Failed")
        for agent in await cluster.list("Pod", labels="app=agent", fields=f"spec.nodeName={node}"):
            await cluster.set_pod_ready(agent, False)
            status = {"nodeInfo": {"bootID": str(boots[node])}, "conditions": manifests.node_conditions(True)}
            await cluster.patch_status(manifests.node(node), status)
            await cluster.set_pod_ready(agent, True)

    async def observe(kind, events):
        started = set()
        async with asyncio.TaskGroup() as machines:
            async for change, obj in events:
                history.append((kind, obj, change == "DELETED"))
                if (
                    label(obj, ACTION)
                    and obj["status"]["phase"] == "Running"
                    and obj["metadata"]["uid"] not in started
                ):
                    started.add(obj["metadata"]["uid"])
                    machines.create_task(reboot(obj))

    job = {
        "namespace": cluster.namespace,
        "spec": {"containers": [{"name": "main", "image": manifests.IMAGE}]},
    }
    settings = {"config": {"actions": {"reboot": {"job": job, "until": "rebooted"}}}, "lease_duration": 3}
    names = (f"replica-{number}" for number in itertools.count())
    async with contextlib.AsyncExitStack() as stack:
        for kind, labels in (("Node", pool.selector), ("Pod", "")):
            events = await stack.enter_async_context(cluster.watch(kind, labels=labels))
            await stack.enter_async_context(running(observe(kind, events)))
        replicas = await asyncio.gather(*(spawn(pod_name=next(names), **settings) for _ in range(2)))
        leader, standby = await roles(*replicas)
        roll = await Roll.start(standby, pool, by=ZONE, maxUnavailable="10%", action="reboot", drain={})

        # Each death comes at another step: after a cordon, after an action's start, and after a reboot.
        moments = (
            lambda: (
                len({obj["metadata"]["name"] for kind, obj, _ in history if kind == "Node" and is_out(obj)})
                >= 4
            ),
            lambda: len({obj["metadata"]["uid"] for _, obj, _ in history if label(obj, ACTION)}) >= 13,
            lambda: len(boots) >= 22,
        )
        for has_come in moments:
            await eventually(has_come, timeout=170)
            await leader.kill()
            roll.api = standby
            leader, standby = await roles(standby, await spawn(pod_name=next(names), **settings))

        def only_the_job_is_left(now):
            return now["progress"]["done"] == 29 and "long" in (now["waitingFor"] or "")

        await roll.where(only_the_job_is_left, timeout=170)
        finished = await cluster.finish(long_job)
        assert "deletionTimestamp" not in finished["metadata"]
        final = await roll.ends("succeeded", *["succeeded"] * 30)

    assert boots == dict.fromkeys(pool.nodes, 1)
    assert await pool.cordoned() == await pool.tainted() == [] and final["warnings"] == []
    assert (await cluster.get("Job", "long"))["status"]["succeeded"] == 1
    assert_limits_held(history)


def assert_limits_held(history):
    first = {obj["metadata"]["uid"]: (kind, obj) for kind, obj, _ in reversed(history)}
    # What existed at the start is not a change, and its revisions are older than those of all changes.
    begins = min(revision(each) for each in history if each[0] == "Node" and is_out(each[1]))
    present, zones, most_out, actions = {"Node": {}, "Pod": {}}, [], 0, {}
    for kind, obj, gone in sorted(history, key=revision):
        uid, was = obj["metadata"]["uid"], present[kind].get(obj["metadata"]["uid"])
        present[kind][uid] = obj
        if gone:
            del present[kind][uid]
        if revision((kind, obj)) < begins:
            continue
        pods, out = present["Pod"].values(), [node for node in present["Node"].values() if is_out(node)]
        most_out = max(most_out, len(out))
        assert len({label(node, ZONE) for node in out}) <= 1
        zones += [label(node, ZONE) for node in out]
        for app, fewest in FEWEST_READY.items():
            assert sum(label(pod, "app") == app and is_ready(pod) for pod in pods) >= fewest
        if kind == "Pod" and label(obj, ACTION) and first[uid][1] is obj:
            node = obj["spec"]["nodeName"]
            assert actions.setdefault(node, uid) == uid
            assert any(each["metadata"]["name"] == node and each["spec"].get("unschedulable") for each in out)
            assert {label(pod, "app") for pod in pods if pod["spec"].get("nodeName") == node} <= {
                "agent",
                None,
            }
        if (
            kind == "Node"
            and was
            and was["spec"].get("unschedulable")
            and not obj["spec"].get("unschedulable")
        ):
            node = obj["metadata"]["name"]
            assert not is_out(obj) and obj["status"]["nodeInfo"]["bootID"] == "1"
            assert all(
                is_ready(p) for p in pods if (label(p, "app"), p["spec"].get("nodeName")) == ("agent", node)
            )
    assert most_out == MOST_OUT and len(actions) == 30
    assert [zone for zone, _ in itertools.groupby(zones)] == ["b", "c", "a"]  # the Job's zone goes last
