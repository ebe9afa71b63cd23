"""stuckPods, oldReplicaSets and finishedJobs."""

from datetime import UTC, datetime, timedelta

from app.sandbox import manifests
from tests.support.cleanups import clean, items, names, outcomes, preview, reaper_config, reaper_where
from tests.support.waiting import eventually

REVISION = "deployment.kubernetes.io/revision"


def rule(cluster, name, **options):
    return {"type": name, "namespaces": [cluster.namespace], **options}


def ago(seconds):
    return manifests.timestamp(datetime.now(UTC) - timedelta(seconds=seconds))


async def test_only_pods_long_scheduled_with_no_container_status_are_stuck(cluster, api):
    waiting = [
        {
            "name": "main",
            "image": "x",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": {"waiting": {}},
        }
    ]

    def scheduled(at, status="True"):
        return {"conditions": [{"type": "PodScheduled", "status": status, "lastTransitionTime": at}]}

    scene = {
        "stuck": scheduled(ago(301)),
        "recent": scheduled(ago(10)),
        "timeless": scheduled(None),
        "unscheduled": scheduled(ago(900), "False"),
        "pulling": scheduled(ago(900)) | {"containerStatuses": waiting},
        "rejected": scheduled(ago(900)) | {"phase": "Failed"},
    }
    for name, status in scene.items():
        node = None if name == "unscheduled" else "elsewhere"
        spec = {"terminationGracePeriodSeconds": 0, "schedulerName": "nobody"}
        await cluster.patch_status(
            await cluster.create(manifests.pod(name, node=node, manual=True, spec=spec)), status
        )

    cleanup = await clean(api, rule(cluster, "stuckPods"))

    assert await outcomes(api, cleanup) == {"stuck": "deleted", "recent": "pending"}
    assert (await items(api, cleanup))["stuck"]["reason"] == "ContainerCreationTimeout"
    assert await names(cluster, "Pod") == set(scene) - {"stuck"}
    assert await outcomes(api, await clean(api, rule(cluster, "stuckPods", creationTimeout="5s"))) == {
        "recent": "deleted"
    }


async def roll(cluster, deployment, revision, **annotations):
    template = {"metadata": {"annotations": {"release": str(revision), **annotations}}}
    await cluster.patch(deployment, {"spec": {"template": template}})

    async def observed():
        now = await cluster.refresh(deployment)
        metadata = now["metadata"]
        return metadata.get("annotations", {}).get(REVISION) == str(revision) and (
            now["status"]["observedGeneration"] == metadata["generation"]
        )

    await eventually(observed)


async def revisions(cluster, app):
    metadata = [each["metadata"] for each in await cluster.list("ReplicaSet")]
    return {int(each["annotations"][REVISION]) for each in metadata if each["labels"]["app"] == app}


async def test_empty_old_replica_sets_go_and_the_newest_stay_for_rollback(cluster, api):
    await cluster.add_node()
    web = await cluster.run(manifests.deployment("web", 0))
    for revision in range(2, 6):
        await roll(cluster, web, revision)
    stalled = await cluster.run(manifests.deployment("stalled"))
    await roll(cluster, stalled, 2, **{manifests.START_SECONDS: "never"})
    bare = await cluster.create(manifests.replicaset("bare", 0))

    cleanup = await clean(api, rule(cluster, "oldReplicaSets"))
    assert [item["reason"] for item in (await items(api, cleanup)).values()] == ["OldRevision"] * 2
    assert await revisions(cluster, "web") == {3, 4, 5}

    await clean(api, rule(cluster, "oldReplicaSets", keepLast=0))
    assert await revisions(cluster, "web") == {5}
    assert await revisions(cluster, "stalled") == {1, 2}
    assert await cluster.exists(bare)


async def test_replica_set_stays_while_the_cache_lags_behind_its_deployment(cluster, proxy, serve):
    web = await cluster.run(manifests.deployment("web", 0))
    await roll(cluster, web, 2)
    old = rule(cluster, "oldReplicaSets", keepLast=0)
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(old, armed=False))
    await reaper_where(api, lambda reaper: reaper["counts"] == {"wouldDelete": 1})
    proxy.silence_watches(path="/deployments$")
    await cluster.patch(web, {"spec": {"paused": True}})

    assert (await clean(api, old))["counts"] == {"pending": 1}
    assert await revisions(cluster, "web") == {1, 2}


async def job(cluster, name, ending=None, hours=0, owner=None):
    """We write its status, so that it can have ended long ago. Before 1.32, Kubernetes drops managedBy."""
    manifest = manifests.job(name, workload_spec={"managedBy": "example.com/test", "parallelism": 0})
    manifest["metadata"]["ownerReferences"] = [manifests.owner_reference(owner)] if owner else []
    created, at = await cluster.create(manifest), ago(hours * 3600)
    kinds = {"Complete": ["SuccessCriteriaMet", "Complete"], "Failed": ["FailureTarget", "Failed"]}
    if "managedBy" not in created["spec"]:
        kinds = {}  # such a version asks for no earlier condition, and may refuse one
    conditions = [
        {"type": kind, "status": "True", "lastTransitionTime": at}
        for kind in kinds.get(ending, filter(None, [ending]))
    ]
    status = {"startTime": ago(86400), "conditions": conditions}
    return await cluster.patch_status(
        created, status | ({"completionTime": at} if ending == "Complete" else {})
    )


async def test_jobs_go_by_their_finish_with_their_pods_and_each_owners_newest_stay(cluster, api):
    await job(cluster, "running")
    failing, just_failed = await job(cluster, "failing", "FailureTarget", 5), {}
    if "managedBy" not in failing["spec"]:  # then the Job controller ends it, and its age counts from there

        async def has_failed():
            return "Failed" in {
                each["type"] for each in (await cluster.refresh(failing))["status"]["conditions"]
            }

        await eventually(has_failed)
        just_failed = {"failing": "pending"}
    await job(cluster, "recent", "Complete", 0.5)
    await job(cluster, "failed", "Failed", 2)
    pod = await cluster.finished_pod("of-complete", owner=await job(cluster, "complete", "Complete", 2))
    for name in "ab":
        owner = await cluster.create(manifests.config_map(name))
        for hours in (3, 2, 4):
            await job(cluster, f"{name}-{hours}", "Complete", hours, owner)
    finished = rule(cluster, "finishedJobs", olderThan="1h")

    assert await outcomes(api, await preview(api, finished | {"phases": ["Failed"]})) == {
        "failed": "wouldDelete",
        **just_failed,
    }
    cleanup = await clean(api, finished | {"keepLast": 1})

    assert cleanup["counts"] == {"deleted": 6, "pending": 1 + len(just_failed)}
    assert await names(cluster, "Job") == {"running", "failing", "recent", "a-2", "b-2"}
    await cluster.wait_gone(pod)
