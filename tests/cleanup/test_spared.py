"""Objects that match their rule, and must stay for a reason that lies outside themselves."""

from datetime import UTC, datetime

from app.sandbox import manifests
from tests.support.cleanups import cached, clean, ended, items, preview, reaper_config, reaper_where
from tests.support.waiting import eventually

KEEP = {"caretaker.internal/keep": "true"}


def rule(cluster, rule_type, **options):
    return {"type": rule_type, "namespaces": [cluster.namespace], **options}


async def lease(api, name, *objects, **options):
    references = [
        {"kind": obj["kind"], **{key: obj["metadata"][key] for key in ("name", "namespace")}}
        for obj in objects
    ]
    answer = await api.put(f"/v1/idle-leases/{name}", json={"objects": references, "idleAfter": 1, **options})
    assert answer.status_code == 200, answer.text
    return answer.json()


async def test_a_finished_job_stays_for_its_protected_pod(cluster, api):
    await cluster.add_node()
    job = await cluster.run(manifests.job("debugged", annotations=KEEP))
    await cluster.finish((await cluster.list("Pod"))[0])
    finished = rule(cluster, "finishedJobs", olderThan=0)

    async def listed():
        return await items(api, await clean(api, finished))

    assert (await eventually(listed))["debugged"]["reason"] == "Protected"
    assert await cluster.exists(job)


async def test_a_pod_that_a_kubelet_refused_counts_from_that_moment(cluster, api):
    pod = await cluster.create(manifests.pod("refused", node="rebooted", manual=True))
    await eventually(lambda: manifests.timestamp() > pod["metadata"]["creationTimestamp"])
    before = manifests.timestamp()
    await cluster.patch_status(pod, {"phase": "Failed", "reason": "NodeAffinity"})

    async def listed():
        return await items(api, await preview(api, rule(cluster, "finishedPods", olderThan=0)))

    assert (await eventually(listed))["refused"]["message"] >= f"Failed at {before}"


async def test_a_preview_is_not_applied_once_its_reaper_has_changed(cluster, serve):
    pod = await cluster.finished_pod("old", ago=7200)
    api = await serve(config=reaper_config(rule(cluster, "finishedPods", olderThan="1h"), armed=False))
    previewed = await ended(api, await api.post("/v1/cleanups", json={"reaper": "reaper"}))
    await api.stop()
    api = await serve(config=reaper_config(rule(cluster, "finishedPods", olderThan="7d"), armed=False))

    answer = await api.post(f"/v1/cleanups/{previewed['id']}/apply")

    assert (answer.status_code, answer.json()["type"]) == (409, "urn:caretaker:problem:preview-outdated")
    assert await cluster.exists(pod)


async def test_idle_leases_get_time_to_be_touched_after_an_outage(cluster, serve):
    config = reaper_config(rule(cluster, "idle"), armed=False)
    api = await serve(config=config)
    stored = await lease(api, "busy", await cluster.create(manifests.config_map("busy")), idleAfter="4m")
    await api.stop()
    record = manifests.manifest("caretaker.internal/v1", "IdleLease", stored["name"], namespace=api.namespace)
    await cluster.patch(record, {"status": {"expiresAt": "2020-01-01T00:00:00Z"}})

    reaper = await reaper_where(await serve(config=config), lambda reaper: reaper["candidates"])

    assert reaper["candidates"][0]["outcome"] == "pending"
    assert datetime.fromisoformat(reaper["candidates"][0]["dueAt"]) > datetime.now(UTC)


async def test_an_idle_owner_stays_for_a_leased_dependent_and_a_claim_is_handed_back(cluster, serve):
    owner = await cluster.create(manifests.config_map("owner"))
    used = await cluster.create(manifests.deployment("used", 0))
    await cluster.patch(used, {"metadata": {"ownerReferences": [manifests.owner_reference(owner)]}})
    plain = await cluster.create(manifests.config_map("plain"))
    kept = await cluster.create(manifests.config_map("kept", annotations=KEEP))
    api = await serve(config=reaper_config(rule(cluster, "idle")))
    await lease(api, "used", used, idleAfter="1h")
    await lease(api, "owner", owner)
    await lease(api, "mixed", plain, kept)
    await cached(api, "configmaps", 1)

    await cluster.wait_gone(plain)

    async def handed_back():
        return (await api.post("/v1/idle-leases/touch", json={"names": ["mixed"]})).json() == {"unknown": []}

    await eventually(handed_back)
    assert await cluster.exists(owner) and await cluster.exists(used)
