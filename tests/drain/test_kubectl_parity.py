"""The plan against the real kubectl, for every kind of pod under every combination of flags."""

import asyncio
import itertools
import re
from datetime import UTC, datetime, timedelta

import pytest

from app.sandbox import manifests
from app.sandbox.control_plane import Sandbox
from tests.support import drains
from tests.support.drains import name_of, until_cached

OWNERS = {
    "none": None,
    "replicaset": ("apps/v1", "ReplicaSet", "web", True),
    "daemonset": ("apps/v1", "DaemonSet", "agent", True),
    "missing": ("apps/v1", "DaemonSet", "missing", True),
    "foreign": ("apps.example.com/v1", "DaemonSet", "missing", True),
    "namesake": ("apps.example.com/v1", "DaemonSet", "agent", True),
    "dependent": ("apps/v1", "DaemonSet", "agent", False),
}
GRACE = {"live": None, "stopping": 3600, "overdue": 1}
FLAGS = {
    "force": ("--force", True),
    "ignoreDaemonSets": ("--ignore-daemonsets", True),
    "deleteEmptyDirData": ("--delete-emptydir-data", True),
    "skipWaitForDeleteTimeout": ("--skip-wait-for-delete-timeout=1", 1),
}


@pytest.fixture(scope="module")
def sandbox():
    # The garbage collector would remove pods whose owner is missing, and kubelets the terminating ones.
    with Sandbox(controllers=False, scheduler=False, kubelets=False, audit=False) as sandbox:
        yield sandbox


async def add_pod(cluster, node, owner, mirror, scratch, phase, life):
    name = f"{owner}-{mirror}-{scratch}-{phase.lower()}-{life}"
    pod = manifests.pod(
        name,
        node=node,
        labels={"name": name},
        empty_dir=scratch == "emptydir",
        annotations={"kubernetes.io/config.mirror": "hash"} if mirror == "mirror" else None,
        finalizers=["example.com/hold"] if GRACE[life] and phase != "Running" else None,
    )
    if OWNERS[owner]:
        reference = dict(zip(("apiVersion", "kind", "name", "controller"), OWNERS[owner], strict=True))
        pod["metadata"]["ownerReferences"] = [{**reference, "uid": owner}]
    pod = await cluster.patch_status(await cluster.create(pod), {"phase": phase})
    if GRACE[life]:
        await cluster.delete(pod, grace=GRACE[life])
    return name_of(pod)


async def kubectl_actions(cluster, folder, node, flags, names):
    async def dry_run(*more):
        sandbox = cluster.sandbox
        process = await asyncio.create_subprocess_exec(
            sandbox.binary("kubectl"),
            f"--kubeconfig={sandbox.kubeconfig_for('kubectl')}",
            *("drain", node, "--dry-run=client", *flags, *more),
            env={"HOME": str(folder)},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        return (await process.communicate())[0].decode(), process.returncode

    output, status = await dry_run()
    refused = set()
    if status:
        # When it refuses any pod, it does not say which others would go. So ask again without those.
        errors = "\n".join(line for line in output.splitlines() if line.startswith("cannot delete"))
        refused = set(re.findall(rf"{cluster.namespace}/([\w-]+)", errors))
        assert refused, output
        output, status = await dry_run(f"--pod-selector=name notin ({','.join(refused)})")
    assert status == 0, output
    going = set(re.findall(rf"evicting pod {cluster.namespace}/([\w-]+)", output))
    return {name: "refuse" if name in refused else "evict" if name in going else "skip" for name in names}


async def test_the_plan_agrees_with_kubectl(cluster, api, eventually, tmp_path):
    node = await cluster.add_node()
    await cluster.create(manifests.daemonset("agent"))
    kinds = itertools.product(
        OWNERS, ("plain", "mirror"), ("stateless", "emptydir"), ("Running", "Succeeded", "Failed"), GRACE
    )
    names = await asyncio.gather(*(add_pod(cluster, node, *kind) for kind in kinds))
    all_overdue = datetime.now(UTC) + timedelta(seconds=3)  # the grace, the flag, and kubectl's rounding
    await until_cached(api, node, len(names))
    await eventually(lambda: datetime.now(UTC) > all_overdue)

    # kubectl 1.32 and earlier overlook the owner's API group, and look for an apps/v1 DaemonSet of its name.
    mistaken_for = (
        {"foreign": "missing", "namesake": "daemonset"} if await cluster.minor_version() <= 32 else {}
    )

    async def compare(chosen):
        flags = [FLAGS[field][0] for field in chosen]
        theirs = await kubectl_actions(cluster, tmp_path, node, flags, names)
        for name in names:
            owner, _, rest = name.partition("-")
            if owner in mistaken_for:
                assert theirs[name] == theirs[f"{mistaken_for[owner]}-{rest}"], (name, flags)
                theirs[name] = theirs[f"replicaset-{rest}"]  # as later versions decide
        body = {"nodes": [node], "ignoreDaemonSets": False} | {field: FLAGS[field][1] for field in chosen}
        plan = (await api.post("/v1/drains/plan", json=body)).json()
        if "ignoreDaemonSets" in chosen:
            # The one difference: kubectl evicts the pods of another group's DaemonSet, and they come back.
            theirs |= {name: "skip" for name in names if re.match("(foreign|namesake)-.*-running-", name)}
        assert {pod["pod"].partition("/")[2]: pod["action"] for pod in plan["pods"]} == theirs, flags
        return set(theirs.values())

    # Side by side, because each kubectl mostly waits for its own rate limit.
    combinations = [
        chosen for size in range(len(FLAGS) + 1) for chosen in itertools.combinations(FLAGS, size)
    ]
    outcomes = await asyncio.gather(*map(compare, combinations), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    assert set().union(*outcomes) == {"evict", "skip", "refuse"}


async def test_a_budget_with_too_many_unconfirmed_evictions_is_the_blocker(cluster, api):
    """It is here because a disruption controller would confirm them at once."""
    node = await cluster.add_node()
    pod = await cluster.create(manifests.pod("db", node=node, labels={"app": "db"}))
    await cluster.set_pod_ready(pod, True)
    unconfirmed = dict.fromkeys(map(str, range(2001)), manifests.timestamp())
    status = {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 1, "expectedPods": 1}
    budget = await cluster.create(manifests.pdb("db", min_available=0))
    await cluster.patch_status(budget, status | {"desiredHealthy": 0, "disruptedPods": unconfirmed})
    drain = await drains.start(api, node, gracePeriodSeconds=0)
    found = await drains.blocker(api, drain, "DisruptionBudget")
    assert found["objects"] == [f"PodDisruptionBudget {cluster.namespace}/db"]
    assert found["waitingHelps"] and "RBAC" not in found["message"]
    assert await drains.metric(api, "caretaker_evictions_total", result="failed") == 0
    await cluster.patch_status(budget, {"disruptedPods": None})
    await drains.ended(api, drain)
