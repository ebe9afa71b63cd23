"""The blocker report."""

import random
from types import SimpleNamespace

from msgspec.structs import replace

from app.cache import kinds
from app.cache.cache import OptionalWatch
from app.cache.records.base import Owner
from app.cache.store import Store
from app.common.times import after
from app.drain import budgets
from app.drain.blockers.survey import Survey
from app.drain.cluster import Cluster
from app.drain.models import DrainOptions
from app.drain.plan import make_plan
from app.sandbox import manifests
from tests.support import drains, random_clusters
from tests.support.callers import API, Caller
from tests.support.pod_records import NOW, record
from tests.support.problems import problem

FORCED = {"force": True, "deleteEmptyDirData": True}
REFUSALS = ("Unmanaged", "LocalStorage")


def dead_ends(plain, forced):
    """What the report should have of two plans: one with no option, and one that refuses no pod."""
    refused = [each for each in plain["blockers"] if each["reason"] in REFUSALS]
    stuck = refused + [each for each in forced["blockers"] if not each["waitingHelps"]]
    return {(each["pod"], each["reason"]): each["message"] for each in stuck}


def cached(seed):
    """A random layout as records, with oddities that a control plane takes long to produce."""
    rng, layout = random.Random(seed), random_clusters.draw(seed)
    stores = SimpleNamespace(
        blind_spot=None,
        watch=lambda kind: Store(kind, 3600),
        watch_if_allowed=lambda kind: OptionalWatch(Store(kind, 0)),
    )
    cluster = Cluster(stores)
    for index, free in enumerate(layout.free_cpu):
        cpu = free + sum(each.cpu * each.spread[index] for each in layout.workloads)
        cluster.nodes.put(
            record(
                kinds.NODES,
                manifests.node(f"n{index}", cpu=str(cpu), ready=rng.random() > 0.05),
                namespace="",
            )
        )
    for index in range(rng.choice([0, 0, 3, 30])):
        spare = manifests.node(f"spare-{index}", cpu=rng.choice("1122"))
        cluster.nodes.put(record(kinds.NODES, spare, namespace=""))
    for each in layout.workloads:
        kind = "StatefulSet" if each.build is manifests.statefulset else "ReplicaSet"
        owner = rng.choices(
            [
                Owner("apps/v1", kind, each.name, each.name, True),
                Owner("x.io/v1", "Db", each.name, each.name, True),
                None,
            ],
            [16, 1, 2],
        )[0]
        store = cluster.stateful_sets if kind == "StatefulSet" else cluster.replica_sets
        store.put(record(store.kind, each.build(each.name, sum(each.spread)), uid=each.name))
        options = {"labels": {"app": each.name, "tier": "all"}, "requests": {"cpu": str(each.cpu)}}
        template = record(kinds.PODS, manifests.pod("pod", empty_dir=rng.random() < 0.2, **options))
        for index, count in enumerate(each.spread):
            for number in range(count):
                name, ready = f"{each.name}-{index}-{number}", number >= each.unready[index]
                usual = {
                    "node": f"n{index}",
                    "phase": "Running",
                    "ready": ready,
                    "owners": (owner,) if owner else (),
                }
                oddities = [
                    {
                        "deleted_at": after(NOW, rng.choice([-60, 60])),
                        "finalizers": rng.choice([(), ("x.io/y",)]),
                    },
                    {"phase": "Pending", "ready": False, "node": rng.choice(["", f"n{index}"])},
                    {"phase": "Failed", "ready": False},
                    {"has_readiness_gates": True, "ready": False},
                    {"unreadable": "spec is odd"},
                ]
                odd = rng.choice(oddities) if rng.random() < 0.12 else {}
                cluster.pods.put(replace(template, name=name, uid=name, **usual | odd))
    for manifest in layout.budgets:
        budget = record(kinds.BUDGETS, manifest, uid=manifest["metadata"]["name"])
        covered = [pod for pod in cluster.pods if budget.covers(pod)]
        healthy = sum(pod.ready and not pod.terminating for pod in covered)
        desired = budgets.desired_healthy(budget, len(covered))
        counts = {"expected": len(covered), "healthy": healthy, "desired_healthy": desired}
        cluster.budgets.put(
            replace(budget, observed=rng.random() > 0.05, allowed=max(healthy - desired, 0), **counts)
        )
    return cluster


async def test_the_report_agrees_with_the_plan_of_each_node_on_random_records():
    reasons = set()
    for seed in range(400):
        cluster, expected = cached(seed), {}
        for node in (node for node in cluster.nodes if cluster.pods_on(node.name)):
            requests = (DrainOptions.model_validate(options).for_node(node.name) for options in ({}, FORCED))
            expected |= dead_ends(
                *(make_plan(each, [node], cluster, (), NOW).model_dump() for each in requests)
            )
        for tenant in (None, "ns"):
            findings = await Survey(cluster, None, NOW).run(tenant)
            found = [(pod.full_name, each.reason) for each in findings for pod in each.pods]
            assert sorted(found) == sorted(expected), seed
            for item in (each.describe(None) for each in findings):
                assert item.message in [expected[pod, item.reason] for pod in item.pods], seed
        for pod in cluster.pods:  # the index of budgets misses none
            assert {b.uid for b in cluster.budgets_of(pod)} == {
                b.uid for b in budgets.covering(pod, cluster.budgets)
            }
        reasons |= {each.reason for each in findings}
    assert reasons == {
        *REFUSALS,
        "DisruptionBudget",
        "MultipleDisruptionBudgets",
        "NoCapacity",
        "NodeUnreachable",
        "Finalizer",
        "ClusterUnavailable",
    }


async def test_the_report_its_rights_and_its_gauge(cluster, serve, proxy, clock, eventually):
    await random_clusters.build(cluster, random_clusters.draw(84))
    nodes = [drains.name_of(node) for node in await cluster.list("Node", labels=cluster.selector)]
    shop = await cluster.add_namespace(labels={"team": "checkout"})
    await cluster.run(manifests.deployment("web", namespace=shop, empty_dir=True))
    budget = await cluster.run(manifests.pdb("web", min_available=1, namespace=shop))
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)

    async def report(**query):
        return (await api.get("/v1/blockers", params=query)).raise_for_status().json()

    async def agrees():
        expected = {}
        for node in nodes:
            plans = [
                await random_clusters.plan(api, node, **options) for options in ({"force": False}, FORCED)
            ]
            expected |= dead_ends(*plans)
        items = [each for each in (await report())["items"] if each["tenant"] in (shop, cluster.namespace)]
        assert {(pod, each["reason"]) for each in items for pod in each["pods"]} == set(expected)
        return len(expected) >= 2

    await eventually(agrees)
    first = await report(tenant=shop, groupBy="team", limit=1)
    second = await report(tenant=shop, limit=1, cursor=first["next"])
    (pod,) = await cluster.list("Pod", shop)
    assert "Add a replica" in first["items"][0].pop("message")
    assert first["items"][0] == {
        "tenant": shop,
        "workload": f"Deployment {shop}/web",
        "reason": "DisruptionBudget",
        "pods": [drains.full_name(pod)],
        "nodes": [pod["spec"]["nodeName"]],
        "objects": [f"PodDisruptionBudget {shop}/web"],
        "group": "checkout",
    }
    assert [(each["reason"], each["group"]) for each in second["items"]] == [("LocalStorage", None)]
    assert second["next"] is None
    problem(await api.get("/v1/blockers", params={"groupBy": "a b"}), 422, "invalid-request")

    caller = await Caller.new(cluster)
    await caller.allow("list", f"blockers.{API}", namespace=shop)
    for query, status in (({"tenant": shop}, 200), ({"tenant": cluster.namespace}, 403), ({}, 403)):
        assert (await api.get("/v1/blockers", params=query, headers=caller.headers)).status_code == status

    async def gauge():
        lines = (await api.get("/metrics")).text.splitlines()
        prefix = 'caretaker_undrainable_workloads{reason="DisruptionBudget"} '
        return [float(line.removeprefix(prefix)) for line in lines if line.startswith(prefix)]

    await report()
    (before,) = await eventually(gauge)
    await cluster.delete(budget)

    async def falls():
        clock.skip(5)
        return await gauge() == [before - 1]

    await eventually(falls)

    proxy.answer(500, path="/poddisruptionbudgets")
    proxy.drop_watches(path="/poddisruptionbudgets")

    async def is_unknown():
        return await gauge() == []

    await eventually(is_unknown)
    assert "poddisruptionbudgets" in problem(await api.get("/v1/blockers"), 503, "cluster-unavailable")
