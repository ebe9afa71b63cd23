"""`warnBefore`, on the real control plane."""

from datetime import datetime, timedelta

from app.common.times import format_time
from app.sandbox import manifests
from tests.support import records
from tests.support.cleanups import clean, names, outcomes, reaper_where
from tests.support.waiting import eventually

DUE, KEEP = "caretaker.internal/due", "caretaker.internal/keep"
EXPIRED = {"caretaker.internal/expires": "2001-01-01"}
LONG_AGO = "2001-01-01T00:00:00Z"
HOUR = 3600


def rule(cluster, **fields):
    kinds = ["configmaps", "secrets"]
    return {"type": "ttl", "namespaces": [cluster.namespace], "kinds": kinds, "warnBefore": "1h", **fields}


def reaper(cluster, name="reaper", armed=True, **fields):
    return {"name": name, "armed": armed, "rule": rule(cluster, **fields)}


def expired(cluster, name, kind="ConfigMap", notes=None, **metadata):
    return cluster.create(
        manifests.manifest("v1", kind, name, annotations=EXPIRED | (notes or {}), **metadata)
    )


def annotate(cluster, obj, notes):
    return cluster.patch(obj, {"metadata": {"annotations": notes}})


async def mark_of(cluster, obj, condition=bool):
    async def check():
        mark = (await cluster.refresh(obj))["metadata"].get("annotations", {}).get(DUE)
        assert condition(mark), mark
        return [mark]

    return (await eventually(check))[0]


async def has_no_notices(cluster, name="reaper"):
    return "notices" not in (await records.stored(cluster, "Reaper", name))["status"]


def noticed(api, *wanted, name="reaper"):
    def are_noticed(view):
        given = {each["name"] for each in view["candidates"] if each["message"].startswith("Notice has been")}
        return given == set(wanted)

    return reaper_where(api, are_noticed, name)


async def test_an_object_goes_only_after_its_own_notice_has_stood_for_warn_before(
    cluster, serve, proxy, clock
):
    plain, secret = await expired(cluster, "plain"), await expired(cluster, "secret", "Secret")
    forged = await expired(cluster, "forged", notes={DUE: LONG_AGO})
    stripped, snoozed, racing = [await expired(cluster, name) for name in ("stripped", "snoozed", "racing")]
    config = {"reapers": [reaper(cluster, maxDeletions=6)]}  # a seventh comes while these wait
    options = {"config": config, "clock": clock, "kubeconfig": proxy.kubeconfig}
    api = await serve(**options)

    await noticed(api, "plain", "secret", "forged", "stripped", "snoozed", "racing")
    first = await mark_of(cluster, plain)
    assert 0.9 * HOUR < clock.seconds_until(datetime.fromisoformat(first)) <= HOUR + 1
    assert await mark_of(cluster, forged) == await mark_of(cluster, secret) == first
    about = f"involvedObject.uid={secret['metadata']['uid']}"
    (event,) = await eventually(lambda: cluster.list("Event", fields=about))
    assert event["reason"] == "DeletionDue" and first in event["message"] and KEEP in event["message"]

    # Half an hour on, under another leader.
    await api.stop()
    clock.skip(HOUR / 2)
    api = await serve(**options)
    copied = await expired(cluster, "copied", notes={DUE: first})
    await annotate(cluster, stripped, {DUE: None})
    await annotate(cluster, snoozed, {KEEP: "true"})
    await mark_of(cluster, snoozed, lambda mark: mark is None)
    await annotate(cluster, snoozed, {KEEP: None, DUE: first})  # as an old manifest would
    for each in (copied, stripped, snoozed):
        await mark_of(cluster, each, lambda mark: mark and mark > first)
    await noticed(api, "plain", "secret", "forged", "stripped", "snoozed", "racing", "copied")
    assert await mark_of(cluster, plain) == first and not proxy.seen(method="DELETE")

    # A tool that keeps stripping the mark is answered less and less often.
    await annotate(cluster, stripped, {DUE: None})
    clock.skip(61)
    await mark_of(cluster, stripped)
    await annotate(cluster, stripped, {DUE: None})
    clock.skip(61)
    await reaper_where(api, lambda view: "keeps removing" in str(view["candidates"]))

    delete = proxy.hold(method="DELETE", path="/configmaps/racing$")
    clock.skip(HOUR / 2 + 60)
    await delete.reached()
    await annotate(cluster, racing, {DUE: None})
    delete.release()
    await cluster.wait_gone(plain, secret, forged)
    await noticed(api, "stripped", "snoozed", "racing", "copied")

    # A cleanup on request does not wait.
    assert set((await outcomes(api, await clean(api, rule(cluster)))).values()) == {"deleted"}
    await eventually(lambda: has_no_notices(cluster))


async def test_marks_follow_reapers_that_overlap_or_are_paused_changed_disarmed_or_removed(
    cluster, serve, proxy, clock
):
    def own(name, **fields):
        return reaper(cluster, name, **{"selector": name, **fields})

    parts = ("paused", "narrowed", "shortened", "disarmed", "removed", "refused")
    objects = {name: await expired(cluster, name, labels={name: "yes"}) for name in parts}
    shared = await expired(cluster, "shared", labels={"disarmed": "yes", "slow": "yes"})
    proxy.answer(403, method="PATCH", path="/configmaps/refused$")
    slow = own("slow", warnBefore="9h")
    # The mark must not change the verdict of rules that read annotations.
    readers = {"stray": {"type": "unused", "minAge": 0}, "bare": {"type": "expression", "olderThan": 0}}
    readers["bare"]["where"] = "!has(object.metadata.annotations)"
    reading = [own(name, kinds=["configmaps"], undoFor=0, **fields) for name, fields in readers.items()]
    read = [await cluster.create(manifests.config_map(name, labels={name: "yes"})) for name in readers]
    options = {"clock": clock, "kubeconfig": proxy.kubeconfig}
    api = await serve(config={"reapers": [*map(own, parts), slow, *reading]}, **options)

    for name in ("paused", "narrowed", "shortened", "removed", *readers):
        await noticed(api, name, name=name)
    first_marks = [await mark_of(cluster, each) for each in read]
    await noticed(api, "disarmed", "shared", name="disarmed")
    await noticed(api, "shared", name="slow")
    early = await mark_of(cluster, shared)
    assert clock.seconds_until(datetime.fromisoformat(early)) <= HOUR + 1
    view = await reaper_where(api, lambda view: view["counts"] == {"failed": 1}, "refused")
    assert "could not be marked" in view["candidates"][0]["message"]

    (await api.post("/v1/reapers/paused/pause")).raise_for_status()
    late = await expired(cluster, "late", labels={"paused": "yes"})
    await annotate(cluster, objects["paused"], {KEEP: "true"})
    await mark_of(cluster, objects["paused"], lambda mark: mark is None)

    await api.stop()
    changed = [
        own("narrowed", selector="other"),
        own("shortened", warnBefore=1),
        own("disarmed", armed=False),
    ]
    api = await serve(
        config={"reapers": [*changed, own("paused"), own("refused"), slow, *reading]}, **options
    )
    for name in ("narrowed", "disarmed"):
        await mark_of(cluster, objects[name], lambda mark: mark is None)
    await mark_of(cluster, shared, lambda mark: mark and mark > early)

    def minute_passes(mark):
        if mark and clock.seconds_until(datetime.fromisoformat(early)) > HOUR / 2:
            clock.skip(61)
        return mark is None

    await mark_of(cluster, objects["removed"], minute_passes)
    await noticed(api, "shortened", name="shortened")  # the time that was promised stands
    for name in readers:
        await noticed(api, name, name=name)
    assert [await mark_of(cluster, each) for each in read] == first_marks
    clock.skip(HOUR)
    await cluster.wait_gone(objects["shortened"], *read)
    await noticed(api, "shared", name="slow")
    assert await names(cluster, "ConfigMap") >= {*parts, "shared", "late"} - {"shortened"}
    assert DUE not in (await cluster.refresh(late))["metadata"]["annotations"]


async def test_a_mark_is_taken_off_although_the_watch_of_the_reapers_is_behind(cluster, serve, proxy):
    obj = await expired(cluster, "spared")
    api = await serve(config={"reapers": [reaper(cluster)]}, kubeconfig=proxy.kubeconfig)
    await noticed(api, "spared")
    assert proxy.silence_watches(path="/reapers$")

    await annotate(cluster, obj, {KEEP: "true"})

    await mark_of(cluster, obj, lambda mark: mark is None)


async def test_a_new_leader_whose_cache_lacks_the_object_still_takes_its_mark_off(cluster, serve, proxy):
    config = {"reapers": [reaper(cluster)]}
    leader = await serve(config=config)
    standby = await serve(config=config, kubeconfig=proxy.kubeconfig, watch_silence="10m")
    await reaper_where(standby, lambda view: view["lastSuccessAt"])
    assert proxy.silence_watches(path="/configmaps$")
    obj = await expired(cluster, "unseen")
    await noticed(leader, "unseen")

    await leader.stop()

    await mark_of(cluster, obj, lambda mark: mark is None)


async def test_a_notice_that_lost_its_mark_does_not_count_again_under_a_new_mark(
    cluster, serve, proxy, clock
):
    shared = await expired(cluster, "shared")
    config = {"reapers": [reaper(cluster, "halted"), reaper(cluster, "slow", warnBefore="9h", kinds=["cm"])]}
    options = {"config": config, "clock": clock, "kubeconfig": proxy.kubeconfig}
    api = await serve(**options)
    for name in ("halted", "slow"):
        await noticed(api, "shared", name=name)
    early = await mark_of(cluster, shared)
    await api.stop()
    await annotate(cluster, shared, {DUE: None})
    clock.skip(2 * HOUR)

    unlistable = proxy.answer(403, method="GET", path="^/api/v1/secrets$")
    api = await serve(**options)
    assert await mark_of(cluster, shared) > early
    unlistable.remove()
    await noticed(api, "shared", name="halted")
    assert not proxy.seen(method="DELETE", path="/configmaps/")


async def test_taking_off_a_removed_reapers_mark_does_not_put_back_one_that_was_stripped(
    cluster, serve, proxy, clock
):
    stripped, marked = [await expired(cluster, name) for name in ("stripped", "marked")]
    halted = reaper(cluster, "halted", warnBefore="9h")
    api = await serve(config={"reapers": [halted, reaper(cluster, "removed")]})
    for name in ("halted", "removed"):
        await noticed(api, "stripped", "marked", name=name)
    early = await mark_of(cluster, marked)
    await api.stop()
    await annotate(cluster, stripped, {DUE: None})
    proxy.answer(403, method="GET", path="^/api/v1/secrets$")

    await serve(config={"reapers": [halted]}, kubeconfig=proxy.kubeconfig, clock=clock)

    async def minute_passes():
        if not proxy.seen(method="PATCH", path="/reapers/removed$"):
            clock.skip(61)
        return await has_no_notices(cluster, "removed")

    await eventually(minute_passes)
    assert DUE not in (await cluster.refresh(stripped))["metadata"]["annotations"]
    assert await mark_of(cluster, marked) > early


async def test_a_keep_date_that_no_pass_saw_and_a_mark_put_back_in_a_pause_start_new_waits(
    cluster, serve, clock
):
    kept, stripped = [await expired(cluster, name) for name in ("kept", "stripped")]
    options = {"config": {"reapers": [reaper(cluster)]}, "clock": clock}
    api = await serve(**options)
    await noticed(api, "kept", "stripped")
    first = await mark_of(cluster, stripped)
    (await api.post("/v1/reapers/reaper/pause")).raise_for_status()
    await api.stop()
    await annotate(cluster, kept, {KEEP: format_time(clock.now() + timedelta(minutes=90))})
    await annotate(cluster, stripped, {DUE: None})
    clock.skip(2 * HOUR)

    api = await serve(**options)
    await eventually(lambda: has_no_notices(cluster))
    await annotate(cluster, stripped, {DUE: first})
    (await api.post("/v1/reapers/reaper/resume")).raise_for_status()
    for each in (kept, stripped):
        await mark_of(cluster, each, lambda mark: mark and mark > first)


async def test_two_reapers_whose_withdrawals_cross_leave_no_mark(cluster, serve, proxy):
    shared = await expired(cluster, "shared")
    config = {"reapers": [reaper(cluster, "first"), reaper(cluster, "second")]}
    api = await serve(config=config, kubeconfig=proxy.kubeconfig)
    for name in ("first", "second"):
        await noticed(api, "shared", name=name)
    second = proxy.hold(method="PATCH", path="/reapers/second$")
    late = proxy.hold(method="PATCH", path="/configmaps/shared$", times=1)

    await annotate(cluster, shared, {KEEP: "true"})
    assert (await late.reached()).json()["metadata"]["annotations"][DUE]
    second.release()
    await eventually(lambda: has_no_notices(cluster, "second"))
    late.release()

    await eventually(lambda: has_no_notices(cluster, "first"))
    assert DUE not in (await cluster.refresh(shared))["metadata"]["annotations"]


async def test_the_marks_of_a_disarmed_reaper_go_although_it_is_halted(cluster, serve, proxy, clock):
    obj = await expired(cluster, "spared")
    api = await serve(config={"reapers": [reaper(cluster)]})
    await noticed(api, "spared")
    await api.stop()
    proxy.answer(403, method="GET", path="^/api/v1/secrets$")

    await serve(config={"reapers": [reaper(cluster, armed=False)]}, kubeconfig=proxy.kubeconfig, clock=clock)

    def minute_passes(mark):
        clock.skip(61 if mark else 0)
        return mark is None

    await mark_of(cluster, obj, minute_passes)
