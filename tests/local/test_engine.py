"""The engine inside a command, where a test can move its clock and stand between it and the cluster."""

import asyncio
import contextlib
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from app.cli.errors import CommandError
from app.cli.local.program import parse_program
from app.common.clock import Clock
from app.kube.credentials import Credentials
from app.kube.transport import Transport
from app.local.api import local_api
from app.sandbox import manifests
from tests.support import drains
from tests.support.local import leftovers
from tests.support.surges import deploy, fewest_ready
from tests.support.waiting import eventually


@contextlib.asynccontextmanager
async def command(kubeconfig, clock=None):
    transport, losses = Transport(await Credentials.find(kubeconfig)), []
    try:
        async with local_api(transport, clock or Clock(), print, losses.append) as api:
            async with httpx.AsyncClient(transport=api, base_url="http://local") as client:
                yield SimpleNamespace(post=client.post, get=client.get, stop=api.stop, losses=losses)
            await api.stop()
    finally:
        await transport.close()


async def start(run, *nodes, **options):
    answer = await run.post("/v1/drains", json={"nodes": nodes, **options})
    assert answer.is_success, answer.text
    return answer.json()


async def until(run, drain, holds):
    async def check():
        latest = (await run.get(f"/v1/drains/{drain['id']}")).json()
        assert holds(latest), latest
        return latest

    return await eventually(check)


async def test_in_a_large_cluster_it_reads_only_what_the_drain_needs(cluster, proxy):
    count = {"metadata": {"continue": "more", "remainingItemCount": 15_000}}
    proxy.answer(200, count, path="^/api/v1/pods$", query={"limit": "1"})
    app = await deploy(cluster, "web")
    stuck = await deploy(cluster, "stuck", budget=1, start_seconds=0.05)

    def whole_lists():
        return {
            each.path.rpartition("/")[2]
            for each in proxy.seen(method="GET", watch=False)
            if "limit" in each.query and each.query["limit"] != "1"
            if "fieldSelector" not in each.query and "/namespaces/" not in each.path
        } & {"pods", "deployments", "replicasets"}

    async with command(proxy.kubeconfig) as run, fewest_ready(cluster) as fewest:
        drain = await start(run, app.node, surge=True)
        await until(run, drain, lambda latest: latest["state"] == "succeeded")
    assert fewest["web"] == 1
    assert whole_lists() == set()
    # To list a node's pods from etcd is to read all pods, so no eviction waits for that.
    before = proxy.requests[: proxy.requests.index(proxy.seen(path="/eviction$")[0])]
    by_node = [
        each for each in before if "spec.nodeName" in each.query.get("fieldSelector", "") and not each.watch
    ]
    assert [each.query.get("resourceVersion") for each in by_node] == ["0"]
    await app.assert_as_before()

    async with command(proxy.kubeconfig) as run:
        proxy.requests.clear()
        drain = await start(run, stuck.node)
        assert whole_lists() == set()
        # Only the forecast can tell that waiting will not help, so it has read the rest by then.
        blocked = await until(
            run, drain, lambda latest: [b["waitingHelps"] for b in latest["blockers"]] == [False]
        )
        assert "large cluster" in blocked["warnings"][0]
    assert await leftovers(cluster, stuck.node) == []


async def test_in_a_large_cluster_each_pod_waits_only_for_its_own_namespace(cluster, proxy):
    count = {"metadata": {"continue": "more", "remainingItemCount": 15_000}}
    proxy.answer(200, count, path="^/api/v1/pods$", query={"limit": "1"})
    node = await cluster.add_node()
    first, last = sorted([cluster.namespace, await cluster.add_namespace("other")])
    web = manifests.deployment("web", namespace=last)
    workloads = [
        manifests.deployment("web", namespace=first),
        web,
        manifests.statefulset("db", namespace=last),
    ]
    await asyncio.gather(*map(cluster.run, workloads))
    await cluster.add_node()
    slow = proxy.hold(path=f"/namespaces/{last}/replicasets$", method="GET")

    async with command(proxy.kubeconfig) as run:
        drain = await start(run, node, surge=True)
        begun = await until(run, drain, lambda latest: latest["progress"]["done"] == 1)
        assert begun["blockers"] == [] and not proxy.seen(path=f"/{last}/.*/eviction$")
        slow.release()
        ended = await until(run, drain, lambda latest: latest["state"] == "succeeded")
    scaled = [each.json()["spec"]["replicas"] for each in proxy.seen(path=f"/{last}/deployments/web/scale$")]
    assert list(dict.fromkeys(scaled)) == [2, 1]  # a conflict makes it write again
    assert ended["warnings"] == [f"StatefulSet {last}/db would lose all its replicas at once."]
    assert not proxy.seen(path=f"/{last}/persistentvolumeclaims")


async def test_a_command_that_wakes_leaves_alone_a_node_that_the_service_took(cluster, sandbox, clock, api):
    app = await deploy(cluster, "web", budget=1, start_seconds=0.05)
    async with command(sandbox.kubeconfig, clock) as run:
        await until(run, await start(run, app.node), lambda latest: latest["blockers"])
        # As the service sees a command that has slept for long.
        annotations = (await cluster.refresh(manifests.node(app.node)))["metadata"]["annotations"]
        expired = {key: text.replace('"until":"2', '"until":"1') for key, text in annotations.items()}
        await cluster.patch(manifests.node(app.node), {"metadata": {"annotations": expired}})

        async def taken():
            return (await api.post("/v1/drains", json={"nodes": [app.node]})).is_success

        await eventually(taken)
        clock.skip(120)
        assert await run.stop() == []  # Ctrl-C, as soon as the lid is open
    assert f"the service took {app.node} over" in run.losses[0]
    assert await drains.is_cordoned(cluster, app.node)


async def test_a_command_that_slept_goes_on_unless_its_node_was_taken_over(cluster, proxy, clock):
    app = await deploy(cluster, "web", budget=1, start_seconds=0.05)

    async def notes():
        annotations = (await cluster.refresh(manifests.node(app.node)))["metadata"]["annotations"]
        return {key: value for key, value in annotations.items() if "/run." in key}

    async with command(proxy.kubeconfig, clock) as run:
        await until(run, await start(run, app.node), lambda latest: latest["blockers"])
        before = await notes()
        clock.skip(120)

        async def renewed():
            return await notes() != before

        await eventually(renewed)
        assert run.losses == []

        await cluster.patch(manifests.node(app.node), {"metadata": {"annotations": dict.fromkeys(before)}})
        clock.skip(120)
        await eventually(lambda: run.losses)
    assert await drains.is_cordoned(cluster, app.node)
    assert await notes() == {}


async def test_a_note_holds_a_node_only_while_it_is_renewed(cluster, sandbox):
    def noted(**ahead):
        until = manifests.timestamp(datetime.now(UTC) + timedelta(**ahead))
        note = f'{{"by":"ada","host":"elsewhere","pid":1,"until":"{until}","holds":true}}'
        return cluster.add_node(annotations={"caretaker.internal/run.drain-1": note})

    live, dead, free = await noted(minutes=10), await noted(seconds=-1), await cluster.add_node()
    eternal = await noted(days=1)
    async with command(sandbox.kubeconfig_for("admin")) as run:
        refusal = await run.post("/v1/drains", json={"nodes": [free, live]})
        assert (refusal.status_code, refusal.json()["drain"]) == (409, "drain-1")
        await until(run, await start(run, dead, eternal), lambda latest: latest["state"] == "succeeded")

        invalid = await run.post("/v1/drains", json={"nodes": [free], "timeout": "soon"})
        assert (invalid.status_code, invalid.json()["errors"][0]["field"]) == (422, "timeout")
        rule = {"type": "unregisteredApps", "namespaces": [cluster.namespace], "selector": "app"}
        assert (await run.post("/v1/cleanups", json={"rule": rule})).status_code == 501
    assert (await leftovers(cluster, free), await leftovers(cluster, dead)) == ([], ["cordon"])


async def leave_as_killed(cluster, api, name, **undo):
    lapsed = manifests.timestamp(datetime.now(UTC) - timedelta(seconds=5))
    note = {"by": "ada", "host": "elsewhere", "pid": 1, "until": lapsed, "holds": True, "lifts": "drain-1"}
    marks = {"run.drain-1": json.dumps(note), "undo.drain-1": json.dumps(undo), "cordon-drain": "drain-1"}
    annotations = {f"caretaker.internal/{key}": text for key, text in marks.items()}
    await api.post(f"/v1/nodes/{name}/cordon")
    await cluster.patch(manifests.node(name), {"metadata": {"annotations": annotations}})


async def test_a_killed_runs_cordons_are_lifted_except_where_the_service_has_drained_since(
    cluster, proxy, api
):
    names = [await cluster.add_node() for _ in range(3)]
    for name in names:
        await leave_as_killed(cluster, api, name, nodes=names)
    drain = await drains.start(api, names[0])
    await until(api, drain, lambda latest: latest["state"] == "succeeded")

    async def is_adopted():
        node = await cluster.refresh(manifests.node(names[1]))
        return node["metadata"]["annotations"]["caretaker.internal/cordon-drain"] != "drain-1"

    # The next drain is interrupted when it has made a cordon its own, and is not yet accepted.
    slow = proxy.hold(method="PATCH", path=f"/nodes/{(fresh := await cluster.add_node())}$")
    async with command(proxy.kubeconfig) as run:
        starting = asyncio.create_task(start(run, names[1], fresh))
        await eventually(is_adopted)
        starting.cancel()
        slow.release()
        await asyncio.wait([starting])
    assert await leftovers(cluster, fresh) == []
    assert [await leftovers(cluster, name) for name in names] == [["cordon"], [], []]


async def test_a_node_that_the_service_drains_while_a_killed_runs_surge_is_undone_stays_cordoned(
    cluster, proxy, api
):
    app = await deploy(cluster, "web", 2, spare=False)
    names = drained, other = [await cluster.add_node() for _ in range(2)]
    surge = {"node": drained, "namespace": cluster.namespace, "name": "web", "replicas": 1, "surgedTo": 2}
    surge |= {"uid": app.workload["metadata"]["uid"], "generation": 0, "autoscaler": None}
    await cluster.patch(app.workload, {"metadata": {"managedFields": [{}]}})
    await leave_as_killed(cluster, api, drained, nodes=names, surges=[surge])
    await leave_as_killed(cluster, api, other, nodes=names)
    error = proxy.answer(503, method="GET", path="/deployments/web$", times=1)
    shrink = proxy.hold(**app.scaling(1))

    async with command(proxy.kubeconfig) as run:
        undoing = asyncio.create_task(run.post(f"/v1/nodes/{other}/uncordon"))
        await shrink.reached()
        await drains.drained(api, drained)
        shrink.release()
        (await undoing).raise_for_status()
    assert (error.hits, await app.count()) == (1, 1)
    assert [await leftovers(cluster, name) for name in names] == [["cordon"], []]


def test_a_drain_imports_no_other_feature():
    heavy = ["fastapi", "app.api", "app.apps", "app.cleanup", "app.maintenance"]
    script = f"import sys, app.cli.local.session; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a program"),
        ("sh -c 'true", "no closing quotation"),
        ("true && false", "uses no shell"),
        ("no-such-program {node}", "no program 'no-such-program'"),
    ],
)
def test_a_program_that_cannot_run_is_refused_before_any_drain(text, cause):
    with pytest.raises(CommandError, match=cause):
        parse_program(text)
