from app.sandbox import manifests
from tests.support.cleanups import apply, clean, items, names, outcomes, preview, reaper_config, reaper_where


def rule(cluster, **options):
    return {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h", **options}


async def test_only_pods_that_finished_long_enough_ago_go(cluster, serve):
    await cluster.add_node()
    await cluster.run(manifests.pod("running"))
    await cluster.finished_pod("succeeded", ago=7200)
    await cluster.finished_pod("failed", phase="Failed", ago=7200)
    await cluster.finished_pod("recent", ago=60)
    evicted = await cluster.create(manifests.pod("evicted", node="elsewhere", manual=True))
    condition = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    await cluster.patch_status(evicted, {"phase": "Failed", "reason": "Evicted", "conditions": [condition]})
    elsewhere = await cluster.finished_pod("other", ago=7200, namespace=await cluster.add_namespace())
    api = await serve()

    only_failed = await preview(api, rule(cluster, phases=["Failed"]))
    assert await outcomes(api, only_failed) == {"failed": "wouldDelete", "evicted": "wouldDelete"}
    cleanup = await clean(api, rule(cluster))

    assert (cleanup["state"], cleanup["progress"]) == ("succeeded", {"total": 3, "done": 3})
    assert cleanup["counts"] == {"deleted": 3, "pending": 1}
    assert (await items(api, cleanup))["recent"]["dueAt"]
    assert await names(cluster, "Pod") == {"running", "recent"}
    assert await cluster.exists(elsewhere)


async def test_pods_of_a_running_job_stay_until_it_ends(cluster, serve, eventually):
    await cluster.add_node()
    spec = {"completions": 2, "parallelism": 2}
    await cluster.run(manifests.job("batch", workload_spec=spec))
    first, second = await cluster.list("Pod")
    await cluster.finish(first, ago=7200)
    api = await serve(config=reaper_config(rule(cluster)))

    assert await outcomes(api, await preview(api, rule(cluster))) == {}
    assert await cluster.exists(first)
    await cluster.finish(second, ago=7200)
    await cluster.wait_gone(first, second)


async def test_keep_last_spares_each_owners_newest(cluster, serve):
    for name in ("a", "b"):
        owner = await cluster.create(manifests.config_map(name))
        for hours in (2, 3, 4):
            await cluster.finished_pod(f"{name}-{hours}", ago=hours * 3600, owner=owner)
    api = await serve()

    await clean(api, rule(cluster, keepLast=2))

    assert await names(cluster, "Pod") == {"a-2", "a-3", "b-2", "b-3"}


async def test_apply_deletes_the_previewed_uids_that_still_match_and_nothing_else(cluster, serve):
    pods = {name: await cluster.finished_pod(name, ago=7200, labels={"ci": "yes"}) for name in "abcd"}
    api = await serve()
    previewed = await preview(api, rule(cluster, selector="ci"))
    assert previewed["request"]["dryRun"] is True
    assert await names(cluster, "Pod") == set("abcd")
    await cluster.patch(pods["b"], {"metadata": {"labels": {"ci": None}}})
    await cluster.delete(pods["c"])
    await cluster.delete(pods["d"])
    for name in "de":
        await cluster.finished_pod(name, ago=7200, labels={"ci": "yes"})

    applied = await apply(api, previewed)

    assert applied["preview"] == previewed["id"]
    assert await outcomes(api, applied) == {
        "a": "deleted",
        "b": "kept",
        "c": "alreadyGone",
        "d": "alreadyGone",
    }
    assert await names(cluster, "Pod") == set("bde")
    again = await api.post(f"/v1/cleanups/{applied['id']}/apply")
    assert (again.status_code, again.json()["type"]) == (409, "urn:caretaker:problem:not-a-preview")


async def test_reaper_wakes_on_changes_and_at_due_times_and_creates_no_operation(cluster, serve):
    api = await serve(config=reaper_config(rule(cluster), every="1h"))
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])

    await cluster.wait_gone(await cluster.finished_pod("old", ago=7200))
    await cluster.wait_gone(await cluster.finished_pod("soon", ago=3597))

    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 2)
    assert (await api.get("/v1/cleanups")).json()["items"] == []
    series = 'caretaker_objects_deleted_total{kind="Pod",reason="Finished",rule="finishedPods"} 2.0'
    assert series in (await api.get("/metrics")).text
