"""A surge beside other writers of the count: server-side apply, a GitOps loop, and autoscalers."""

import asyncio
import json
from asyncio import gather

from app.sandbox import manifests
from tests.support import drains
from tests.support.cluster import RECORDS
from tests.support.random_clusters import caught_up, plan
from tests.support.surges import deploy
from tests.support.waiting import eventually

COUNTS = ("replicas", "minReplicas", "maxReplicas")


async def apply(cluster, obj, manager, *flags, **counts):
    """The real `kubectl apply --server-side` of the object's counts. Returns its complaint, if any."""
    manifest = manifests.manifest(
        obj["apiVersion"], obj["kind"], drains.name_of(obj), namespace=cluster.namespace, spec=counts
    )
    process = await asyncio.create_subprocess_exec(
        cluster.sandbox.binary("kubectl"),
        f"--kubeconfig={cluster.sandbox.kubeconfig_for('kubectl')}",
        f"--cache-dir={cluster.sandbox.ca_file.parent / 'kubectl-cache'}",
        *("apply", "--server-side", "--validate=false", f"--field-manager={manager}", *flags, "-f", "-"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, complaint = await process.communicate(json.dumps(manifest).encode())
    return complaint.decode() if process.returncode else None


async def owners(cluster, obj):
    entries = (await cluster.refresh(obj))["metadata"]["managedFields"]
    return {
        (field, entry["manager"], entry["operation"], entry.get("subresource"))
        for entry in entries
        for field in COUNTS
        if f"f:{field}" in entry["fieldsV1"].get("f:spec", {})
    }


async def disown(cluster, obj):
    """Takes the counts from the client that created the object."""
    entries = (await cluster.refresh(obj))["metadata"]["managedFields"]
    for entry in entries:
        for field in COUNTS if entry["manager"] == "sandbox" else ():
            entry["fieldsV1"].get("f:spec", {}).pop(f"f:{field}", None)
    await cluster.patch(obj, {"metadata": {"managedFields": entries}})


async def managed_by_gitops(cluster, name, **options):
    app = await deploy(cluster, name, budget=1, **options)
    assert await apply(cluster, app.workload, "gitops", replicas=1) is None
    await disown(cluster, app.workload)
    if app.autoscaler:
        assert await apply(cluster, app.autoscaler, "gitops", minReplicas=1, maxReplicas=1) is None
        await disown(cluster, app.autoscaler)
    return app


async def assert_gitops_can_scale(cluster, app):
    assert await apply(cluster, app.workload, "gitops", replicas=3) is None
    if app.autoscaler:
        assert await apply(cluster, app.autoscaler, "gitops", minReplicas=3, maxReplicas=4) is None


async def test_the_counts_go_back_to_whoever_owned_them(cluster, serve, proxy):
    one, scaled, shared, nobody = apps = await gather(
        managed_by_gitops(cluster, "one"),
        managed_by_gitops(cluster, "scaled", bounds=(1, 1)),
        deploy(cluster, "shared", budget=1),
        deploy(cluster, "nobody", budget=1),
    )
    await gather(apply(cluster, shared.workload, "gitops", replicas=1), disown(cluster, nobody.workload))
    objects = [scaled.autoscaler, *(app.workload for app in apps)]
    before = [await owners(cluster, obj) for obj in objects]
    assert list(map(len, before)) == [2, 1, 1, 2, 0]

    async def autoscaler_is_first(_):
        await eventually(lambda: has_count(scaled, 2))

    # The real autoscaler then takes the count, and the surge's own write finds it done.
    proxy.before(autoscaler_is_first, times=1, **scaled.scaling(2))
    api = await serve(kubeconfig=proxy.kubeconfig)

    finals = await gather(*(drains.drained(api, app.node, surge=True) for app in apps))

    await gather(*(app.assert_as_before() for app in apps))
    assert [await owners(cluster, obj) for obj in objects] == before
    for obj in objects:
        entries = (await cluster.refresh(obj))["metadata"]["managedFields"]
        assert "caretaker" not in [entry["manager"] for entry in entries]
    assert [final["warnings"] for final in finals] == [[]] * len(apps)
    await gather(*(assert_gitops_can_scale(cluster, app) for app in (one, scaled, nobody)))
    assert 'conflict with "sandbox"' in await apply(cluster, shared.workload, "gitops", replicas=3)


async def has_count(app, count):
    return await app.count() == count


async def test_the_next_leader_gives_them_back_or_frees_them_if_no_owner_was_recorded(cluster, spawn, serve):
    recorded, unrecorded = apps = await gather(
        *(managed_by_gitops(cluster, name, bounds=(1, 1), manual=True) for name in ("recorded", "unrecorded"))
    )
    objects = (recorded.workload, recorded.autoscaler)
    before = [await owners(cluster, obj) for obj in objects]
    first = await spawn(lease_duration=2)
    started = [await drains.start(first, app.node, surge=True) for app in apps]
    extra, _ = await gather(*(app.newcomer() for app in apps))
    await first.kill()
    record = await cluster.get(f"{RECORDS}/Drain", started[1]["id"], cluster.service_namespace)
    del record["status"]["surges"][0]["fieldManagers"]  # as the first release stored it
    await cluster.patch(record, {"status": {"surges": record["status"]["surges"]}})

    api = await serve()
    await cluster.set_pod_ready(extra, True)
    await gather(drains.ended(api, started[0]), drains.cancel(api, started[1]))

    assert [await owners(cluster, obj) for obj in objects] == before
    assert [await owners(cluster, obj) for obj in (unrecorded.workload, unrecorded.autoscaler)] == [set()] * 2
    await gather(*(assert_gitops_can_scale(cluster, app) for app in apps))


async def test_a_count_that_gitops_applies_during_a_surge_stands(cluster, serve, proxy):
    reverted, agreed, locked = apps = await gather(
        *(managed_by_gitops(cluster, name, manual=True) for name in ("reverted", "agreed", "locked"))
    )
    proxy.answer(403, method="PATCH", path="/deployments/locked$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    fought, *others = [await drains.start(api, app.node, surge=True) for app in apps]
    _, *extras = await gather(*(app.newcomer() for app in apps))

    assert await apply(cluster, reverted.workload, "gitops", "--force-conflicts", replicas=1) is None
    assert await apply(cluster, agreed.workload, "gitops", replicas=2) is None
    await cluster.set_pod_ready(extras[0], True)
    await drains.ended(api, others[0])

    async def gave_way():
        blocker = await drains.blocker(api, fought, "ReplacementNotReady")
        return "GitOps" in blocker["message"] and not blocker["waitingHelps"]

    await eventually(gave_way)
    await drains.cancel(api, fought)
    assert [sent.status for sent in proxy.seen(**reverted.scaling(2))].count(200) == 1
    assert [await reverted.count(), await agreed.count()] == [1, 2]
    for app in (reverted, agreed):
        assert await owners(cluster, app.workload) == {("replicas", "gitops", "Apply", None)}

    # Without the right to patch Deployments, a surge works all the same.
    await cluster.set_pod_ready(extras[1], True)
    (warning,) = (await drains.ended(api, others[1]))["warnings"]
    assert "still owns spec.replicas" in warning and await locked.count() == 1
    (off,) = (await api.get("/v1/status")).json()["disabledFeatures"]
    assert off["name"] == "restoreFieldManagers"
    assert 'conflict with "caretaker"' in await apply(cluster, locked.workload, "gitops", replicas=3)


async def test_a_surge_that_a_controller_would_undo_is_named_in_the_plan_and_the_drain(cluster, api):
    scaled, operated = await gather(
        deploy(cluster, "scaled", budget=1, bounds=(1, 5)), deploy(cluster, "operated", budget=1)
    )
    owner = manifests.owner_reference(await cluster.create(manifests.config_map("scaled-object")))
    for obj in (scaled.autoscaler, operated.workload):
        await cluster.patch(obj, {"metadata": {"ownerReferences": [owner]}})
    await caught_up(api, cluster)

    for app, kind in ((scaled, "HorizontalPodAutoscaler"), (operated, "Deployment")):
        (warning,) = (await plan(api, app.node, surge=True))["warnings"]
        assert "may be undone" in warning
        assert f"{kind} {app.name} is controlled by ConfigMap scaled-object" in warning
        assert "surge" not in (await plan(api, app.node))["blockers"][0]["message"]
        # This controller lets it be, so the surge works.
        assert warning in (await drains.drained(api, app.node, surge=True))["warnings"]
