"""One test or more for each point of the guard, on the real control plane."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from app.sandbox import manifests
from tests.support.cleanups import (
    apply,
    clean,
    ended,
    items,
    names,
    outcomes,
    preview,
    reaper_config,
    reaper_where,
    submit,
)
from tests.support.waiting import patiently

KEEP = "caretaker.internal/keep"
POD = r"/pods/[^/]+$"


def rule(cluster, **options):
    return {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h", **options}


def old(cluster, name, **options):
    return cluster.finished_pod(name, ago=7200, **options)


def deletes(proxy):
    return proxy.seen(method="DELETE", path=POD)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 403}, "403"),
        ({"status": 500}, "500"),
        ({"status": 200, "body": "<html>Sign in</html>", "content_type": "text/html"}, "text/html"),
    ],
)
async def test_failed_list_deletes_nothing_says_why_and_heals(cluster, proxy, serve, fault, cause):
    pod = await old(cluster, "old")
    failing = proxy.answer(**fault, method="GET", path="/jobs$")
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster)))

    reaper = await reaper_where(api, lambda reaper: cause in (reaper["haltReason"] or ""))
    assert reaper["halted"] and "jobs.batch" in reaper["haltReason"]
    assert not deletes(proxy)

    failing.remove()
    await cluster.wait_gone(pod)
    await reaper_where(api, lambda reaper: not reaper["halted"])


async def test_cleanup_waits_for_its_evidence_and_says_so(cluster, proxy, serve, eventually):
    pod = await old(cluster, "old")
    failing = proxy.answer(403, method="GET", path="/jobs$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    accepted = await api.post("/v1/cleanups", json={"rule": rule(cluster), "dryRun": False})

    async def explained():
        return "403" in ((await api.get(accepted.headers["location"])).json()["waitingFor"] or "")

    await eventually(explained)
    assert await cluster.exists(pod)
    failing.remove()
    assert (await ended(api, accepted))["counts"] == {"deleted": 1}


async def test_silent_watch_stops_deletion_until_it_is_heard_again(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster)), watch_silence=2)
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])
    proxy.silence(path="/jobs$")
    halted = await reaper_where(api, lambda reaper: "silent" in (reaper["haltReason"] or ""))

    pod = await old(cluster, "old")
    for _ in range(2):
        halted = await reaper_where(
            api, lambda reaper, last=halted: reaper["lastPassAt"] > last["lastPassAt"]
        )
    assert await cluster.exists(pod) and not deletes(proxy)

    proxy.heal()
    await cluster.wait_gone(pod)


async def test_evidence_lost_after_the_preview_holds_up_its_deletes(cluster, proxy, serve, eventually):
    pod = await old(cluster, "old")
    config = reaper_config(rule(cluster), armed=False)
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, watch_silence=2)
    previewed = await preview(api, rule(cluster))
    proxy.silence(path="/jobs$")
    await reaper_where(api, lambda reaper: "silent" in (reaper["haltReason"] or ""))

    accepted = await submit(api, f"/v1/cleanups/{previewed['id']}/apply")

    async def explained():
        cleanup = (await patiently(api.get, accepted.headers["location"])).json()
        return "not fresh" in (cleanup["waitingFor"] or "")

    await eventually(explained)
    assert not deletes(proxy)
    proxy.heal()
    await cluster.wait_gone(pod)


async def test_change_between_decision_and_delete_is_judged_again(cluster, proxy, serve):
    pods = {
        name: await old(cluster, name)
        for name in ("recreated", "protected", "touched", "vanished", "refused")
    }

    async def interfere(request):
        name = request.path.rpartition("/")[2]
        pod = pods.pop(name, None)
        if pod and name in ("recreated", "vanished"):
            await cluster.delete(pod)
        if pod and name == "recreated":
            await cluster.create(manifests.pod(name))
        if pod and name in ("protected", "touched"):
            await cluster.patch(
                pod, {"metadata": {"annotations": {KEEP if name == "protected" else "a": "true"}}}
            )

    proxy.answer(403, method="DELETE", path="/pods/refused$")
    proxy.before(interfere, method="DELETE", path=POD)
    api = await serve(kubeconfig=proxy.kubeconfig)

    cleanup = await clean(api, rule(cluster))

    assert await outcomes(api, cleanup) == {
        "recreated": "alreadyGone",
        "protected": "kept",
        "touched": "deleted",
        "vanished": "alreadyGone",
        "refused": "failed",
    }
    assert await names(cluster, "Pod") == {"recreated", "protected", "refused"}
    assert cleanup["state"] == "failed" and "refused" in cleanup["error"]["detail"]
    for request in deletes(proxy):
        assert set(request.json()["preconditions"]) == {"uid", "resourceVersion"}
        assert request.json()["propagationPolicy"] == "Background"


async def test_absence_is_confirmed_by_a_live_read(cluster, proxy, serve):
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster)))
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])
    proxy.silence_watches(path="/jobs$")  # not yet past its deadline, so the cache is fresh and wrong

    job = await cluster.create(manifests.job("unseen", workload_spec={"suspend": True}))
    pod = await old(cluster, "of-the-job", owner=job, labels=job["spec"]["selector"]["matchLabels"])

    await reaper_where(
        api, lambda reaper: any("live read" in item["message"] for item in reaper["candidates"])
    )
    assert await cluster.exists(pod)


async def test_keep_annotation_protects_unless_its_time_has_passed(cluster, serve):
    tomorrow = datetime.now(UTC) + timedelta(days=2)
    values = {
        "true": "true",
        "time": manifests.timestamp(tomorrow),
        "date": f"{tomorrow:%Y-%m-%d}",
        "unreadable": "next week",
        "empty": "",
        "past": "2020-01-01T00:00:00Z",
    }
    for name, value in values.items():
        await old(cluster, name, annotations={KEEP: value})
    api = await serve()

    previewed = await outcomes(api, await preview(api, rule(cluster)))
    assert previewed == dict.fromkeys(values, "kept") | {"past": "wouldDelete"}
    found = await items(api, await clean(api, rule(cluster)))

    assert await names(cluster, "Pod") == set(values) - {"past"}
    assert found["unreadable"]["outcome"] == "kept" and "next week" in found["unreadable"]["message"]


async def test_too_many_candidates_halt_until_a_person_applies_a_preview(cluster, serve):
    for name in "abc":
        await old(cluster, name)
    limited = rule(cluster, maxDeletions=2)
    api = await serve(config=reaper_config(limited))

    await reaper_where(api, lambda reaper: "maxDeletions" in (reaper["haltReason"] or ""))
    cleanup = await clean(api, limited)
    assert cleanup["state"] == "failed" and "maxDeletions" in cleanup["error"]["detail"]
    assert await names(cluster, "Pod") == set("abc")

    previewed = await preview(api, limited)
    assert "maxDeletions" in previewed["warnings"][0]
    assert (await apply(api, previewed))["counts"] == {"deleted": 3}
    await reaper_where(api, lambda reaper: not reaper["halted"])


async def test_what_a_finalizer_holds_is_stuck_and_not_counted(cluster, serve):
    pod = await old(cluster, "held", finalizers=["example.com/hold"])
    api = await serve(config=reaper_config(rule(cluster), armed=False))

    item = (await items(api, await clean(api, rule(cluster))))["held"]

    assert item["outcome"] == "stuck" and "example.com/hold" in item["message"]
    assert (await cluster.refresh(pod))["metadata"]["finalizers"] == ["example.com/hold"]
    assert 'rule="finishedPods"} 0.0' in (await api.get("/metrics")).text
    await reaper_where(api, lambda reaper: reaper["counts"] == {"stuck": 1})


@pytest.mark.parametrize("read_only", [False, True])
async def test_previews_unarmed_reapers_and_read_only_mode_send_no_delete(cluster, proxy, serve, read_only):
    await old(cluster, "old")
    config = reaper_config(rule(cluster), armed=read_only, every=0.2)
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, read_only=read_only)

    previewed = await preview(api, rule(cluster))
    assert await outcomes(api, previewed) == {"old": "wouldDelete"}
    await reaper_where(api, lambda reaper: (reaper["lastSuccessAt"] or "") > previewed["finishedAt"])
    if read_only:
        assert (await api.post(f"/v1/cleanups/{previewed['id']}/apply")).status_code == 403

    assert not proxy.seen(method="DELETE")
    assert not [request for request in proxy.seen(path="/reapers") if request.method != "GET"]
    assert 'rule="finishedPods"} 0.0' in (await api.get("/metrics")).text


async def test_match_for_counts_from_the_first_sighting_and_starts_again_after_a_break(cluster, proxy, serve):
    pod = await old(cluster, "old", labels={"ci": "yes"})
    config = reaper_config(rule(cluster, matchFor="1h", selector="ci=yes"))

    async def due_after(api, earlier):
        reaper = await reaper_where(api, lambda r: r["candidates"] and r["candidates"][0]["dueAt"] > earlier)
        assert reaper["candidates"][0]["outcome"] == "pending"
        return reaper["candidates"][0]["dueAt"]

    api = await serve(kubeconfig=proxy.kubeconfig, config=config)
    first = await due_after(api, "")
    cleanup = await ended(api, await api.post("/v1/cleanups", json={"reaper": "reaper", "dryRun": False}))
    item = (await items(api, cleanup))["old"]
    assert (item["outcome"], item["dueAt"]) == ("pending", first)

    # Both changes arrive at once, so that the break falls between two passes and neither sees it.
    assert proxy.silence_watches(path="/pods$")
    versions = [await cluster.patch(pod, {"metadata": {"labels": {"ci": value}}}) for value in ("no", "yes")]
    events = "\n".join(json.dumps({"type": "MODIFIED", "object": version}) for version in versions)
    await proxy.inject(events.encode(), path="/pods$")
    second = await due_after(api, first)

    await api.stop()
    await due_after(await serve(config=config), second)
    assert await cluster.exists(pod)


async def test_match_for_counts_from_the_preview_being_applied(cluster, serve, eventually):
    pod = await old(cluster, "old")
    api = await serve()
    assert await outcomes(api, await apply(api, await preview(api, rule(cluster, matchFor="1h")))) == {
        "old": "pending"
    }

    previewed = await preview(api, rule(cluster, matchFor=1))
    due = datetime.fromisoformat((await items(api, previewed))["old"]["dueAt"])
    await eventually(lambda: datetime.now(UTC) > due)

    assert await outcomes(api, await apply(api, previewed)) == {"old": "deleted"}
    assert not await cluster.exists(pod)


async def test_glob_never_reaches_system_namespaces_or_our_own(cluster, serve):
    system = f"kube-{cluster.id}"
    await cluster.create(manifests.namespace(system))
    await cluster.create(manifests.namespace(cluster.service_namespace))
    for name, namespace in {
        "mine": cluster.namespace,
        "system": system,
        "own": cluster.service_namespace,
    }.items():
        await old(cluster, name, namespace=namespace)
    api = await serve()

    assert set(await items(api, await preview(api, rule(cluster, namespaces=[f"*{cluster.id}*"])))) == {
        "mine"
    }
    assert set(await items(api, await preview(api, rule(cluster, namespaces=[system])))) == {"system"}


async def test_pause_lasts_through_a_restart(cluster, serve):
    config = reaper_config(rule(cluster))
    api = await serve(config=config)
    assert (await api.post("/v1/reapers/reaper/pause")).json()["pausedBy"] == "admin"
    await api.stop()
    pod = await old(cluster, "old")

    api = await serve(config=config)
    reaper = await reaper_where(api, lambda reaper: reaper["lastSuccessAt"] and reaper["candidates"])
    assert reaper["paused"] and await cluster.exists(pod)

    await api.post("/v1/reapers/reaper/resume")
    await cluster.wait_gone(pod)


async def test_caller_must_be_allowed_to_make_the_rules_deletes(cluster, sandbox, serve):
    await cluster.grant(
        "operator",
        [{"apiGroups": ["api.caretaker.internal"], "resources": ["cleanups"], "verbs": ["create"]}],
    )
    api = await serve(config=reaper_config(rule(cluster), armed=False))
    operator = {"Authorization": f"Bearer {sandbox.token('operator')}"}
    previewed = await preview(api, rule(cluster))

    refused = await api.post("/v1/cleanups", json={"rule": rule(cluster)}, headers=operator)
    assert refused.status_code == 403 and f"delete pods in namespace {cluster.namespace}" in refused.text
    assert (await api.post(f"/v1/cleanups/{previewed['id']}/apply", headers=operator)).status_code == 403
    assert (await api.post("/v1/cleanups", json={"reaper": "reaper"}, headers=operator)).status_code == 202


async def test_cleanup_resumes_with_the_same_uids_and_audits_each_deletion(cluster, proxy, serve, capsys):
    pods = [await old(cluster, name) for name in "ab"]
    held = proxy.hold(method="DELETE", path="/pods/b$")
    api = await serve(kubeconfig=proxy.kubeconfig)
    accepted = await api.post("/v1/cleanups", json={"rule": rule(cluster), "dryRun": False})
    await held.reached(1)
    await cluster.wait_gone(pods[0])
    await api.stop()
    await old(cluster, "later")

    api = await serve()
    cleanup = await ended(api, accepted)

    assert (cleanup["state"], cleanup["progress"]) == ("succeeded", {"total": 2, "done": 2})
    assert await names(cluster, "Pod") == {"later"}
    lines = [
        json.loads(line)
        for line in capsys.readouterr().out.splitlines()
        if line.startswith('{"event":"audit"')
    ]
    (line,) = [line for line in lines if (line["name"], line["outcome"]) == ("b", "deleted")]
    assert line["uid"] == pods[1]["metadata"]["uid"]
    assert (line["requestedBy"], line["rule"], line["reason"]) == ("admin", "finishedPods", "Finished")
