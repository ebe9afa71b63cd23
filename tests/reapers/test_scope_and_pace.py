"""`namespaceSelector` and `maxDeletionsPerHour`, on the real control plane."""

from datetime import datetime, timedelta

import pytest
from pydantic import ValidationError

from app.cleanup.items import Item
from app.cleanup.limits import Survey, halt_reason
from app.cleanup.rules import RULES
from app.common.times import utcnow
from app.sandbox import manifests
from tests.support import records
from tests.support.callers import API, Caller
from tests.support.cleanups import clean, names, outcomes, preview, reaper_config, reaper_where
from tests.support.waiting import eventually

EXPIRED = {"caretaker.internal/expires": "2001-01-01"}


@pytest.mark.parametrize(
    "fields",
    [
        {"namespaceSelector": " "},
        {"namespaceSelector": "a in"},
        {"warnBefore": "-1"},
        {"maxDeletionsPerHour": 0},
    ],
)
def test_a_value_that_could_widen_a_rule_or_means_nothing_is_refused(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        RULES["ttl"].model_validate({"type": "ttl", "namespaces": ["ci"], "kinds": ["cm"], **fields})


@pytest.mark.parametrize(
    ("new", "waiting", "due", "halt"),
    [
        (2, 50, 2, None),
        (3, 0, 0, "3 objects match, which"),
        (3, 50, 0, "3 objects match without a notice, which"),
        (0, 50, 3, "3 objects match at the end of a notice, which"),
    ],
)
def test_max_deletions_bounds_new_notices_and_what_is_due_but_not_what_waits(new, waiting, due, halt):
    survey = Survey()
    for uid, has_run_out in enumerate([None] * new + [False] * waiting + [True] * due):
        survey.items.append(
            Item("Pod", "ci", "a", str(uid), "Expired", "wouldDelete", matched_since=utcnow())
        )
        if has_run_out is not None:
            survey.noticed[str(uid)] = has_run_out
    why = halt_reason(survey, 2)
    assert why.startswith(halt) if halt else why is None


async def test_a_namespace_selector_narrows_a_rule_up_to_the_moment_of_the_delete(cluster, serve, proxy):
    places = {}
    for name, team in {"chosen": "shop", "relabelled": "shop", "other": "bank"}.items():
        places[name] = await cluster.add_namespace(labels={"team": team}, annotations=EXPIRED)
        await cluster.create(manifests.config_map(name, namespace=places[name], annotations=EXPIRED))
    api = await serve(kubeconfig=proxy.kubeconfig)
    rule = {
        "type": "ttl",
        "namespaces": [f"{cluster.id}-*"],
        "kinds": ["cm"],
        "namespaceSelector": "team=shop",
    }

    assert (await preview(api, rule | {"namespaceSelector": "team=nobody"}))["counts"] == {}
    found = await outcomes(api, await preview(api, rule | {"kinds": ["ns"]}))
    assert set(found) == {places["chosen"], places["relabelled"]}

    caller, named = await Caller.new(cluster), {"rule": rule | {"namespaces": [places["other"]]}}
    await caller.allow("create", f"cleanups.{API}")
    await caller.allow("delete", "configmaps")
    refusal = await api.post("/v1/cleanups", json=named, headers=caller.headers)
    assert refusal.status_code == 403 and "get namespaces" in refusal.text

    async def relabel(*_):
        proxy.silence_watches(path="/namespaces$")  # so that only a live read can tell
        await cluster.patch(
            manifests.namespace(places["relabelled"]), {"metadata": {"labels": {"team": "x"}}}
        )

    proxy.before(relabel, method="GET", path=f"/namespaces/{places['relabelled']}$")
    found = await outcomes(api, await clean(api, rule))
    assert found.pop("relabelled") in ("pending", "kept") and found == {"chosen": "deleted"}
    assert "relabelled" in await names(cluster, "ConfigMap", places["relabelled"])


async def test_the_hourly_count_is_stored_first_and_counts_only_what_may_have_gone(
    cluster, serve, proxy, clock
):
    async def left():
        return len(await cluster.list("ConfigMap", labels="litter"))

    litter = {"annotations": EXPIRED, "labels": {"litter": "yes"}}
    await cluster.create_all(manifests.config_map(f"map-{number}", **litter) for number in range(8))
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "maxDeletionsPerHour": 3}
    # Neither a count whose answer is lost, nor a try at which nothing can be saved, may use up the hour.
    lost = proxy.drop(after_forwarding=True, path="/reapers", where=lambda r: b"hourly" in r.body, times=1)
    unsaved = proxy.answer(503, path="/secrets", where=lambda request: request.method in ("POST", "PUT"))
    proxy.answer(403, method="DELETE", path="/configmaps/map-0$")
    delete = proxy.hold(method="DELETE", path="/configmaps/map-1$")
    api = await serve(
        config=reaper_config(rule | {"undoFor": "1d"}), clock=clock, kubeconfig=proxy.kubeconfig
    )

    await reaper_where(api, lambda view: "saved" in (view["haltReason"] or ""))
    unsaved.remove()
    await delete.reached()
    assert lost.hits == 1
    assert [
        count for _, count in (await records.stored(cluster, "Reaper", "reaper"))["status"]["hourly"]
    ] == [3]
    delete.release()
    view = await reaper_where(api, lambda view: view["halted"] and view["totals"]["deleted"] == 3)
    assert "maxDeletionsPerHour (3)" in view["haltReason"]
    assert await left() == 5  # the delete that was refused took no place

    clock.skip(1800)
    caller = await Caller.new(cluster)
    await caller.allow("create", f"cleanups.{API}")
    around = await api.post(
        "/v1/cleanups", json={"reaper": "reaper", "dryRun": False}, headers=caller.headers
    )
    assert around.status_code == 403 and "update reapers" in around.text
    assert await left() == 5

    clock.skip(1900)
    await reaper_where(api, lambda view: view["halted"] and view["totals"]["deleted"] == 6)
    assert await left() == 2

    # A count that cannot be read may have been anything, so it fills the next hour.
    clock.skip(1800)
    await records.edit(cluster, "Reaper", "reaper", status={"hourly": "many"})

    async def is_counted_anew():
        return (await records.stored(cluster, "Reaper", "reaper"))["status"]["hourly"] != "many"

    await eventually(is_counted_anew)
    clock.skip(1900)
    skipped_to = clock.now()
    await reaper_where(
        api,
        lambda view: (
            datetime.fromisoformat(view["lastPassAt"]) >= skipped_to - timedelta(seconds=1)
            and "maxDeletionsPerHour" in (view["haltReason"] or "")
        ),
    )
    assert await left() == 2


async def test_a_leader_that_is_killed_after_counting_leaves_most_of_the_hour(cluster, spawn, serve, proxy):
    litter = {"annotations": EXPIRED, "labels": {"litter": "yes"}}
    await cluster.create_all(manifests.config_map(f"map-{number}", **litter) for number in range(40))
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "maxDeletionsPerHour": 30}
    delete = proxy.hold(method="DELETE", path="/configmaps/map-")
    killed = await spawn(config=reaper_config(rule), kubeconfig=proxy.kubeconfig, lease_duration=3)
    await delete.reached()
    await killed.kill()

    api = await serve(config=reaper_config(rule), lease_duration=3)
    await reaper_where(api, lambda view: view["halted"] and view["totals"]["deleted"] == 20)
    assert len(await cluster.list("ConfigMap", labels="litter")) == 20


async def test_a_delete_whose_answer_was_lost_counts_although_its_retry_sent_nothing(cluster, serve, proxy):
    place = await cluster.add_namespace(labels={"team": "shop"})
    litter = {"namespace": place, "annotations": EXPIRED, "labels": {"litter": "yes"}}
    await cluster.create_all(manifests.config_map(f"map-{number}", **litter) for number in range(2))
    rule = {"type": "ttl", "namespaces": [place], "kinds": ["cm"], "namespaceSelector": "team=shop"}

    def goes_blind(request):
        proxy.silence_watches(path="/configmaps$")
        proxy.answer(403, method="GET", path=f"/namespaces/{place}$", times=1)
        return True

    proxy.drop(after_forwarding=True, method="DELETE", path="/configmaps/map-", where=goes_blind, times=1)
    config = reaper_config(rule | {"maxDeletionsPerHour": 1})
    api = await serve(config=config, kubeconfig=proxy.kubeconfig, watch_silence="10m")

    await reaper_where(api, lambda view: "maxDeletionsPerHour" in (view["haltReason"] or ""))
    assert len(await cluster.list("ConfigMap", place, labels="litter")) == 1
