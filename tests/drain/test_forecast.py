"""Plans against the real control plane. Each test sets several scenes at once, each on its own nodes."""

import asyncio
from dataclasses import dataclass, field

import pytest

from app.sandbox import manifests
from app.sandbox.manifests import deployment, pdb
from tests.support import drains
from tests.support.cluster import Cluster
from tests.support.random_clusters import Layout, Workload, build, caught_up, plan, until_counted

BUDGET = "DisruptionBudget"


@dataclass
class Case:
    """One Deployment under one budget. `spread` gives its replicas on each node."""

    spread: list
    limit: dict
    verdict: str
    blockers: list = field(default_factory=list)
    words: str = ""
    unready: list | None = None
    free: list | None = None
    drained: int = 1
    options: dict = field(default_factory=dict)

    def layout(self):
        web = Workload("web", deployment, 1, self.spread, self.unready or [0] * len(self.spread))
        return Layout(self.drained, self.free or [8] * len(self.spread), [web], [pdb("web", **self.limit)])


ONE, TWO = {"max_unavailable": 1}, {"min_available": 2}
WAITS, STUCK, NO_ROOM = (BUDGET, True), (BUDGET, False), ("NoCapacity", False)
CASES = {
    "healthy": [
        Case([1, 2], ONE, "ready"),
        Case([3, 0], ONE, "paced", [WAITS] * 2, "replacements are Ready"),
        Case([1, 1, 1], ONE, "paced", [WAITS], drained=2),
        Case([1, 1], TWO, "blocked", [STUCK], "can never allow"),
        Case([1, 1], TWO, "ready", options={"disableEviction": True}),
        Case([2, 0], ONE, "blocked", [NO_ROOM], "no other node has room", free=[0, 0]),
        Case([2, 0], ONE, "paced", [WAITS], free=[0, 1]),
    ],
    "unready": [
        Case([1, 2], TWO, "ready", unready=[1, 0]),
        Case([1, 2], TWO, "blocked", [STUCK], "neither Ready nor starting", unready=[1, 1]),
        Case([1, 2], TWO | {"unhealthy_policy": "AlwaysAllow"}, "ready", unready=[1, 1]),
        Case([1, 2], TWO, "blocked", [STUCK], "Repair that", unready=[0, 1]),
        Case([2, 1], TWO, "paced", [WAITS], unready=[1, 0]),
        Case([1, 0], ONE, "blocked", [STUCK], "needs 1 healthy", unready=[1, 0]),
        Case([1, 1, 1], TWO, "paced", [WAITS], unready=[0, 1, 0], drained=2),
    ],
}


def reasons(forecast):
    return [(each["reason"], each["waitingHelps"]) for each in forecast["blockers"]]


def dead_ends(report):
    kept = ("node", "reason", "objects", "message")
    return [[each[key] for key in kept] for each in report["blockers"] if not each["waitingHelps"]]


@pytest.mark.parametrize("group", CASES)
async def test_the_verdict_follows_the_budget_and_a_drain_names_the_same_dead_ends(
    sandbox, api, eventually, group
):
    async def check(case):
        async with Cluster(sandbox) as cluster:
            nodes = await build(cluster, case.layout())
            await caught_up(api, cluster)
            forecast = await plan(api, *nodes, **case.options)
            assert (forecast["verdict"], reasons(forecast)) == (case.verdict, case.blockers), case
            assert all(case.words in each["message"] for each in forecast["blockers"]), forecast
            if case.verdict == "blocked":
                drain = await drains.start(api, *nodes)

                async def same():
                    assert dead_ends(await drains.current(api, drain)) == dead_ends(forecast), case
                    return True

                await eventually(same)
                await drains.cancel(api, drain)

    outcomes = await asyncio.gather(*map(check, CASES[group]), return_exceptions=True)
    for failure in filter(None, outcomes):
        raise failure


async def test_the_first_node_takes_the_last_room_first(cluster, api):
    workloads = [Workload("web", deployment, 1, [2, 0, 0], [0] * 3)]
    first, second = await build(cluster, Layout(2, [0, 1, 1], workloads, [pdb("web", **ONE)]))
    await cluster.run(deployment("other", node=second, requests={"cpu": "1"}))
    await caught_up(api, cluster)
    assert reasons(await plan(api, first, second)) == [WAITS]
    assert reasons(await plan(api, first, second, maxParallelNodes=2)) == [NO_ROOM]


async def test_each_dead_end_names_its_cause_and_a_plan_asks_the_server_nothing(
    cluster, serve, proxy, eventually
):
    api = await serve(kubeconfig=proxy.kubeconfig)
    node, _ = await drains.node_with_pods(cluster, "twice", labels={"app": "twice"})
    for name in ("uncounted", "bare-1", "bare-2"):
        await cluster.run(manifests.pod(name, node=node, labels={"app": name.partition("-")[0]}))
    await cluster.run(manifests.job("batch"))
    lost, _ = await drains.node_with_pods(cluster, "lost")
    await cluster.set_node_ready(lost, False)
    for budget in (
        pdb("twice", min_available=0),
        pdb("again", {"app": "twice"}, min_available=0),
        pdb("uncounted", max_unavailable=1),
        pdb("bare", min_available=1),
    ):
        await until_counted(cluster, await cluster.create(budget))
    unscalable = await cluster.create(pdb("batch", max_unavailable=1))

    async def failed_to_sync():
        return "SyncFailed" in str((await cluster.refresh(unscalable))["status"])

    await eventually(failed_to_sync)
    await caught_up(api, cluster)
    sent = len(proxy.requests)
    forecast = await plan(api, node, lost)
    about = [each.path for each in proxy.requests[sent:] if "/leases" not in each.path]
    assert about == []

    assert forecast["verdict"] == "blocked"
    found = {each["pod"].split("/")[1].partition("-")[0]: each for each in forecast["blockers"]}
    expected = {
        "twice": ("MultipleDisruptionBudgets", "again and twice"),
        "uncounted": (BUDGET, "counts no pod"),
        "bare": (BUDGET, "nothing will replace"),
        "batch": (BUDGET, "scale subresource"),
        "lost": ("NodeUnreachable", "skipWaitForDeleteTimeout"),
    }
    assert len(forecast["blockers"]) == len(expected)
    for name, (reason, words) in expected.items():
        assert (found[name]["reason"], found[name]["waitingHelps"]) == (reason, False)
        assert words in found[name]["message"]
    assert (await plan(api, node, force=False))["verdict"] == "refused"
    assert (await plan(api, lost, skipWaitForDeleteTimeout="1s"))["verdict"] == "ready"
    assert not await drains.is_cordoned(cluster, node)


async def test_warnings_name_the_workloads_that_would_suffer(cluster, api):
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    in_zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    apart = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "none"}}}
    workloads = {
        "plain": {},
        "large": {"requests": {"cpu": "3"}},
        "selector": {"spec": {"nodeSelector": {"zone": "a"}}},
        "affinity": {"spec": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [in_zone]}}}}},
        "tainted": {"spec": {"nodeSelector": {"disk": "ssd"}}},
        "tolerant": {"spec": {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "reserved"}]}},
        "clinging": {"spec": {"tolerations": [{"operator": "Exists"}]}},
        "apart": {"spec": {"affinity": {"podAntiAffinity": {required: [apart]}}}},
        "guarded": {},
    }
    node = await cluster.add_node(labels={"zone": "a", "disk": "ssd"})
    await asyncio.gather(*(cluster.run(deployment(name, 2, **how)) for name, how in workloads.items()))
    await until_counted(cluster, await cluster.create(pdb("guarded", min_available=1)))
    await cluster.add_node(cpu="4")
    await cluster.add_node(labels={"disk": "ssd"}, taints=[{"key": "reserved", "effect": "NoSchedule"}])
    await caught_up(api, cluster)
    warnings = (await plan(api, node))["warnings"]

    def warned(words):
        found = [each for each in warnings if words in each]
        return {name for name in workloads if any(f"{cluster.namespace}/{name}" in each for each in found)}

    assert warned("all its replicas at once") == set(workloads) - {"guarded"}
    assert warned("come straight back") == {"clinging"}
    assert warned("fit on no other node") == {"large", "selector", "affinity", "tainted"}
    assert warned("1 of the pods") == {"large"}
    assert warned("does not model the pod anti-affinity") == {"apart"}
