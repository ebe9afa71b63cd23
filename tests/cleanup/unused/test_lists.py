"""The live lists of referrers: when they are made, and what follows when one fails."""

import asyncio

from app.cache.records.keep import DUE
from app.cleanup.references import referrers
from app.sandbox import manifests
from app.sandbox.manifests import config_map
from tests.support.cleanups import (
    apply,
    ended,
    items,
    names,
    outcomes,
    preview,
    reaper_config,
    reaper_where,
    submit,
)
from tests.support.policies import account, headers_of, may
from tests.support.proxy import status_body
from tests.support.unused import claim, found_by, mounting, secret, unused_rule

POD_LISTS = {"method": "GET", "path": "^/api/v1/pods$", "watch": False, "query": {"limit": "40"}}


async def test_a_reference_that_appears_after_the_preview_saves_the_object(cluster, proxy, serve):
    await cluster.create_all(map(config_map, ["near", "far", "granted", *(f"stray-{n}" for n in range(40))]))
    api = await serve(kubeconfig=proxy.kubeconfig)
    previewed = await preview(api, unused_rule(cluster, kinds=["cm"]))
    assert previewed["counts"] == {"wouldDelete": 43}
    proxy.silence_watches(path="/(deployments|replicasets)$")
    await cluster.create(
        manifests.deployment("late", 0, spec=mounting("near"), workload_spec={"paused": True})
    )
    notes = {"source": f"{cluster.namespace}/far"}
    await cluster.create(config_map("private", namespace=await cluster.add_namespace(), annotations=notes))
    await cluster.create(manifests.manifest("v1", "ServiceAccount", "private", annotations={"a": "granted"}))
    lists_before = len(proxy.seen(**POD_LISTS))

    applied = await apply(api, previewed)

    assert await names(cluster, "ConfigMap") - {"kube-root-ca.crt"} == {"near", "far", "granted"}
    told = await items(api, applied)
    assert told["near"]["message"] == "It no longer matches: the Deployment late refers to it."
    for name in ("far", "granted"):  # by what the caller may have no right to know
        assert told[name]["message"] == "It no longer matches: something refers to it."
    assert len(proxy.seen(**POD_LISTS)) - lists_before < 10, "the deletions share their lists"


async def test_lists_that_have_grown_old_confirm_no_deletion(cluster, proxy, serve, clock):
    await cluster.create_all(config_map(name) for name in "ab")
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock, max_in_flight=2)  # one delete at a time
    first = proxy.hold(method="DELETE", path="/configmaps/a$")
    rule = unused_rule(cluster, kinds=["cm"])
    cleanup = await submit(api, "/v1/cleanups", json={"rule": rule, "dryRun": False})
    await first.reached()

    await cluster.create(manifests.pod("late", spec=mounting("b")))
    clock.skip(20)
    first.release()

    assert await outcomes(api, await ended(api, cleanup)) == {"a": "deleted", "b": "kept"}


async def test_a_kind_that_cannot_be_read_halts_it_until_it_is_waived(cluster, proxy, serve, clock):
    group = f"{cluster.id}.example.com"
    await cluster.run(manifests.crd(group, "Widget"))
    stray = await cluster.create(config_map("stray"))
    failing = proxy.answer(500, status_body(500, "cannot convert other/private"), path="/widgets$")
    rule = unused_rule(cluster, kinds=["cm"], warnBefore=0)
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule), clock=clock)

    reaper = await reaper_where(api, lambda each: "widgets" in (each["haltReason"] or ""))
    assert f"widgets.{group} (the API server answered 500)" in reaper["haltReason"]
    assert "private" not in reaper["haltReason"]
    assert await cluster.exists(stray)

    failing.remove()
    refused = proxy.answer(403, path="/widgets$")
    await reaper_where(api, lambda each: clock.skip(5) or "403" in each["haltReason"])
    for waiver in (f"widgets.{group}", group):
        assert await found_by(api, rule | {"ignoreKinds": [waiver]}) == {"stray"}
    mistyped = await preview(api, rule | {"ignoreKinds": [group, "wigdets"]})
    assert any("has no effect" in each and "wigdets" in each for each in mistyped["warnings"])
    assert await cluster.exists(stray)

    refused.remove()
    await reaper_where(api, lambda each: clock.skip(5) or each["totals"]["deleted"] == 1)


async def test_a_reaper_lists_once_a_period_and_watches_no_referrer(cluster, proxy, serve, clock):
    used, _ = await cluster.create_all([config_map("used"), config_map("stray")])
    job = await cluster.create(manifests.job("j", spec=mounting("used"), workload_spec={"suspend": True}))
    config = reaper_config(unused_rule(cluster, kinds=["cm"]), armed=False, every="5m")
    api = await serve(kubeconfig=proxy.kubeconfig, config=config, clock=clock)
    before = await reaper_where(api, lambda each: each["counts"] == {"wouldDelete": 1})
    lists = len(proxy.seen(**POD_LISTS))

    await cluster.delete(job)
    await cluster.patch(used, {"metadata": {"labels": {"touched": "yes"}}})
    await reaper_where(api, lambda each: clock.skip(1) or each["lastPassAt"] != before["lastPassAt"])
    assert len(proxy.seen(**POD_LISTS)) == lists
    assert len(proxy.watches(path="/pods$")) == 1 and not proxy.watches(path="/cronjobs$")

    clock.skip(300)
    await reaper_where(api, lambda each: each["counts"] == {"wouldDelete": 2})


async def test_a_pod_that_comes_and_goes_between_two_lists_makes_its_claim_young_again(cluster, serve, clock):
    await cluster.create_all([claim("build-cache"), claim("stray")])
    clock.skip(7200)
    rule = unused_rule(cluster, kinds=["pvc"], minAge="1h")
    api = await serve(config=reaper_config(rule, armed=False), clock=clock)
    await reaper_where(api, lambda each: each["counts"] == {"wouldDelete": 2})

    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "build-cache"}}]
    pod = await cluster.create(manifests.pod("build", spec={"volumes": volumes, "schedulerName": "nobody"}))
    await cluster.delete(pod)

    await reaper_where(api, lambda each: clock.skip(1) or each["counts"] == {"wouldDelete": 1, "pending": 1})
    clock.skip(3700)
    await reaper_where(api, lambda each: each["counts"] == {"wouldDelete": 2})


async def test_an_api_that_is_down_halts_it_unless_its_group_is_waived(cluster, serve, clock):
    group = f"{cluster.id}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec |= {"service": {"namespace": cluster.namespace, "name": "missing"}, "insecureSkipTLSVerify": True}
    await cluster.create(
        manifests.manifest("apiregistration.k8s.io/v1", "APIService", f"v1.{group}", spec=spec)
    )
    await cluster.create(config_map("stray"))
    rule = unused_rule(cluster, kinds=["cm"])
    api = await serve(config=reaper_config(rule, armed=False, every="10s"), clock=clock)

    await reaper_where(api, lambda each: clock.skip(2) or f"{group} (its API is unavailable)" in str(each))
    assert await found_by(api, rule | {"ignoreKinds": [group]}) == {"stray"}


async def test_a_team_finds_only_what_nothing_outside_is_known_to_use_and_learns_no_name(
    cluster, proxy, serve
):
    group, here, elsewhere = f"{cluster.id}.example.com", cluster.namespace, await cluster.add_namespace()
    await asyncio.gather(
        cluster.run(manifests.crd(group, "Issuer", namespaced=False)),
        cluster.run(manifests.crd(group, "Gateway")),
        cluster.create_all(
            [*map(secret, ["issued", "served", "stray"]), secret("other", namespace=elsewhere)]
        ),
    )
    rights = [
        may("create get", "cleanups.api.caretaker.internal"),
        may("list delete", "secrets"),
        *(may("get", each) for each in referrers.WORKLOADS),
    ]
    await account(cluster, "team", *rights)
    api = await serve(kubeconfig=proxy.kubeconfig)
    api.headers.update(await headers_of(cluster, "team"))
    previewed = await preview(api, unused_rule(cluster, kinds=["secrets"]))
    assert previewed["counts"] == {"wouldDelete": 3}

    served = {"certificateRefs": [{"name": "served", "namespace": here}]}
    await cluster.create(manifests.manifest(f"{group}/v1", "Issuer", "private", spec={"secret": "issued"}))
    await cluster.create(
        manifests.manifest(f"{group}/v1", "Gateway", "private", namespace=elsewhere, spec=served)
    )
    applied = await apply(api, previewed)

    assert await names(cluster, "Secret") == {"issued", "served"}
    told = str([previewed, applied, await items(api, applied)])
    assert "private" not in told and elsewhere not in told
    assert proxy.seen(path=f"/namespaces/{here}/cronjobs$") and not proxy.seen(path="/v1/cronjobs$")


async def test_an_armed_reaper_gives_a_week_of_notice_and_a_new_reference_ends_it(
    cluster, serve, clock, eventually
):
    adopted, stray = await cluster.create_all([config_map("adopted"), config_map("stray", {"a": "1"})])
    api = await serve(config=reaper_config(unused_rule(cluster, kinds=["cm"])), clock=clock)

    async def marked_are(*expected):
        found = [each["metadata"] for each in await cluster.list("ConfigMap")]
        return {each["name"] for each in found if DUE in each.get("annotations", {})} == {*expected}

    await eventually(lambda: marked_are("adopted", "stray"))
    await cluster.create(manifests.pod("late", spec=mounting("adopted")))
    clock.skip(900)
    await eventually(lambda: marked_are("stray"))
    clock.skip(7 * 86400)
    await cluster.wait_gone(stray)
    assert await cluster.exists(adopted)
    rule = (await reaper_where(api, lambda each: each["totals"]["deleted"] == 1))["rule"]
    assert (rule["undoFor"], rule["maxDeletionsPerHour"]) == (7 * 86400, 1000)
