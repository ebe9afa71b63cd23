"""`namespaceSelector` and `maxDeletionsPerHour`, on the real control plane."""

import pytest
from pydantic import ValidationError

from app.cleanup.rules import RULES
from app.sandbox import manifests
from tests.support import records
from tests.support.callers import API, Caller
from tests.support.cleanups import clean, names, outcomes, preview, reaper_config, reaper_where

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


async def test_places_in_the_hour_that_a_failed_write_left_unused_are_given_back(cluster, serve, proxy):
    def counts(request):
        return b"hourly" in request.body

    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "maxDeletionsPerHour": 2}
    await cluster.create_all(manifests.config_map(f"map-{n}", annotations=EXPIRED) for n in range(3))
    lost = proxy.drop(after_forwarding=True, path="/reapers", where=counts, times=1)
    api = await serve(config=reaper_config(rule), kubeconfig=proxy.kubeconfig)

    await reaper_where(
        api,
        lambda view: "maxDeletionsPerHour" in (view["haltReason"] or "") and view["totals"]["deleted"] == 2,
    )
    assert (lost.hits, len(proxy.seen(method="DELETE", path="/configmaps/"))) == (1, 2)


async def test_the_hourly_count_is_stored_first_and_lasts_through_a_handover(cluster, serve, proxy, clock):
    async def left():
        return len(await cluster.list("ConfigMap", labels="litter"))

    litter = {"annotations": EXPIRED, "labels": {"litter": "yes"}}
    await cluster.create_all(manifests.config_map(f"map-{number}", **litter) for number in range(8))
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "maxDeletionsPerHour": 3}
    options = {"config": reaper_config(rule), "clock": clock, "kubeconfig": proxy.kubeconfig}
    proxy.answer(403, method="DELETE", path="/configmaps/map-0$")
    delete = proxy.hold(method="DELETE", path="/configmaps/map-1$")
    api = await serve(**options)

    await delete.reached()
    assert [
        count for _, count in (await records.stored(cluster, "Reaper", "reaper"))["status"]["hourly"]
    ] == [3]
    delete.release()
    view = await reaper_where(api, lambda view: view["halted"] and view["totals"]["deleted"] == 3)
    assert "maxDeletionsPerHour (3)" in view["haltReason"]
    assert await left() == 5  # the delete that was refused took no place

    await api.stop()
    clock.skip(1800)
    api = await serve(**options)
    await reaper_where(api, lambda view: "maxDeletionsPerHour" in (view["haltReason"] or ""))
    assert await left() == 5

    caller = await Caller.new(cluster)
    await caller.allow("create", f"cleanups.{API}")
    around = await api.post(
        "/v1/cleanups", json={"reaper": "reaper", "dryRun": False}, headers=caller.headers
    )
    assert around.status_code == 403 and "update reapers" in around.text

    clock.skip(1900)
    await reaper_where(api, lambda view: view["halted"] and view["totals"]["deleted"] == 6)
    assert await left() == 2

    # A count that cannot be read may have been anything, so it fills the next hour.
    await api.stop()
    await records.edit(cluster, "Reaper", "reaper", status={"hourly": "many"})
    clock.skip(3700)
    api = await serve(**options)
    await reaper_where(api, lambda view: "maxDeletionsPerHour" in (view["haltReason"] or ""))
    assert await left() == 2
