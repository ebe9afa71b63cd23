"""What a new user reads."""

import io
import re
from types import SimpleNamespace

import pytest

from app.cli.output import Output
from app.cli.progress import progress_view
from app.common.models import suggest
from app.drain import explain
from app.sandbox import manifests
from tests.support.cleanups import clean, submit
from tests.support.drains import current, start, until_cached
from tests.support.waiting import eventually

READABLE = ["pods", "nodes", "namespaces", "poddisruptionbudgets", "horizontalpodautoscalers", "jobs"]
READABLE += ["daemonsets", "deployments", "replicasets", "statefulsets"]


async def test_a_drain_says_only_what_matters_and_ends_with_what_is_serious(cluster, serve, here):
    node = await cluster.add_node()
    wish = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    await cluster.run(manifests.deployment("web", spec={"topologySpreadConstraints": [wish]}))
    for name in ("logs", "metrics"):
        await cluster.run(manifests.daemonset(name))
    budget = await cluster.run(manifests.pdb("web", min_available=1))
    await cluster.add_node()
    api = await serve()
    await until_cached(api, node, 3)

    plan = await here(api, "drain", node, "--dry-run", status=1)
    assert plan.count("DaemonSet") == 1 and "2 DaemonSet pods stay: " in plan
    assert "needs 1 healthy pod of 1" in plan and "topology" not in plan

    async def warns_last():
        *_, warning, verdict = (await here(api, "drain", node, "--dry-run")).splitlines()
        return "would lose all its replicas" in warning and verdict.startswith("Verdict: ready")

    await cluster.delete(budget)
    await eventually(warns_last)
    drained = await here(api, "drain", node)
    assert drained.count("DaemonSet") == 1 and "0/0" not in drained
    assert "0/0" not in await here(api, "drain", node)


async def test_a_cleanup_that_finds_nothing_says_why(cluster, serve, here):
    api, name = await serve(), await cluster.add_namespace("shop", annotations={"janitor/ttl": "3h"})
    typo = name.replace("shop", "shpo")

    said = await here(api, "cleanup", "finishedPods", "-n", typo, "--older-than=1h")
    assert f"No namespace matches {typo}. Did you mean {name}?" in said
    assert "No namespace" not in await here(api, "cleanup", "finishedPods", "-n", name, "--older-than=1h")

    ttl = ["cleanup", "ttl", "-n", name, "--set=kinds=[namespaces]"]
    assert "on 1 object. To read it, set formats to [caretaker, kubeJanitor]" in await here(api, *ttl)
    said = await here(api, *ttl, "--set=formats=[kubeJanitor]")
    assert (
        re.search(r"due in 3h .* At \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", said) and "not due yet" not in said
    )


async def test_a_kind_that_the_service_may_not_touch_names_the_charts_value(cluster, sandbox, serve):
    rules = [
        {
            "apiGroups": ["", "apps", "policy", "batch", "autoscaling"],
            "resources": READABLE,
            "verbs": ["get", "list", "watch"],
        },
        {
            "apiGroups": ["caretaker.internal", "coordination.k8s.io", "apiextensions.k8s.io"],
            "resources": ["*"],
            "verbs": ["*"],
        },
        {
            "apiGroups": ["authentication.k8s.io", "authorization.k8s.io"],
            "resources": ["*"],
            "verbs": ["create"],
        },
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]},
    ]
    await cluster.grant("nobody", rules)
    await cluster.finished_pod("old", ago=60)
    api = await serve(kubeconfig=sandbox.kubeconfig_for("nobody"), config={"apps": {"enabled": False}})

    failed = await clean(api, {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": 0})
    assert "add pods to the chart's value cleanups.kinds" in failed["error"]["detail"]

    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["secrets"]}
    path = (await submit(api, "/v1/cleanups", json={"rule": rule})).headers["Location"]

    async def advised():
        return "add secrets to the chart's value cleanups.kinds" in (await api.get(path)).text

    await eventually(advised)

    node = await cluster.add_node()
    await cluster.run(manifests.deployment("web"))
    await until_cached(api, node, 1)
    drain = await start(api, node, disableEviction=True)

    async def names_the_value():
        messages = [each["message"] for each in (await current(api, drain))["blockers"]]
        assert any("chart's value drains.disableEviction" in each for each in messages), messages
        return True

    await eventually(names_the_value)


@pytest.mark.parametrize(
    ("wrong", "known", "says"),
    [
        ("froce", ["force", "surge"], "the nearest valid one is 'force'"),
        ("Berlin", ["Europe/Berlin", "UTC"], "the nearest valid one is 'Europe/Berlin'"),
        ("notBefore", ["force", "surge"], "the valid ones are force, surge"),
        ("all", ["replicationcontrollers", *map(str, range(20))], "no valid one is like it"),
        ("any", [], "none is expected here"),
    ],
)
def test_only_a_near_name_is_suggested(wrong, known, says):
    assert suggest(wrong, known) == says


def test_a_wait_is_told_once_and_again_only_after_a_dead_end():
    def blocker(pod, expected, helps=True):
        budget = SimpleNamespace(name="web", full_name="shop/web", desired_healthy=2, observed=True)
        budget.expected = expected
        wait = explain.closed_budget(SimpleNamespace(node="a", full_name=f"shop/{pod}"), budget)
        return wait.model_dump(mode="json") | {"waitingHelps": helps}

    drain = {"id": "drain-1", "state": "running", "progress": {"done": 0, "total": 2}, "surges": []}
    states = [[blocker("x", 3), blocker("y", 3)], [], [blocker("y", 4)], [blocker("y", 2, False)]]
    printed = io.StringIO()
    with progress_view(Output(stdout=printed)) as show:
        for blockers in [*states, [blocker("y", 3)]]:
            show(drain | {"blockers": blockers})
    assert [line.partition(" (")[0] for line in printed.getvalue().splitlines()] == [
        "drain-1 accepted: 2 pods to move",
        "  waiting: shop/x and 1 more go when PodDisruptionBudget shop/web allows it.",
        "  blocked: shop/y",
        "  waiting: shop/y goes when PodDisruptionBudget shop/web allows it.",
    ]


def test_a_cleanup_that_keeps_trying_says_once_what_it_waits_for():
    printed = io.StringIO()
    with progress_view(Output(stdout=printed)) as show:
        for done, why in [(0, "A right."), (0, None), (0, "A right."), (1, None), (1, "A right.")]:
            progress = {"done": done, "total": 2}
            show({"id": "cleanup-1", "state": "running", "progress": progress, "waitingFor": why})
    assert printed.getvalue().splitlines()[1:] == [
        "  waiting: A right.",
        "cleanup-1 running 1/2",
        "  waiting: A right.",
    ]
