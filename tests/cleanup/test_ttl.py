from datetime import UTC, datetime

from app.sandbox import manifests
from tests.support.cleanups import clean, items, names, preview, reaper_config, reaper_where

TTL, EXPIRES = "caretaker.internal/ttl", "caretaker.internal/expires"
JANITOR_TTL, JANITOR_EXPIRES = "janitor/ttl", "janitor/expires"
KYVERNO = "cleanup.kyverno.io/ttl"
FORMATS = ["caretaker", "kubeJanitor", "kyverno"]
EXPIRED = {EXPIRES: "2020-01-01"}
HOUR, DAY = 3600, 86400

# Markers, and what they mean: seconds from creation, a time, "now", "never" or "unreadable".
CASES = [
    ({}, "never"),
    ({TTL: "0s"}, "now"),
    ({TTL: "1h30m"}, 1.5 * HOUR),
    ({TTL: "7d"}, 7 * DAY),
    ({TTL: "6M"}, "unreadable"),
    ({TTL: ""}, "unreadable"),
    ({TTL: "-1h"}, "unreadable"),
    ({TTL: "0" * 700}, "unreadable"),
    ({EXPIRES: "2020-01-01"}, "now"),
    ({EXPIRES: "2020-01-01T10:00:00Z"}, "now"),
    ({EXPIRES: "2999-01-01T10:00:00+02:00"}, datetime(2999, 1, 1, 8, tzinfo=UTC)),
    ({EXPIRES: "9999-12-31"}, datetime(9999, 12, 31, tzinfo=UTC)),
    ({EXPIRES: "03/04/2020"}, "unreadable"),
    ({EXPIRES: "2020-01-01T10:00:00"}, "unreadable"),
    ({JANITOR_TTL: "900s"}, 900),
    ({JANITOR_TTL: "30m"}, 1800),
    ({JANITOR_TTL: "2h"}, 2 * HOUR),
    ({JANITOR_TTL: "2d"}, 2 * DAY),
    ({JANITOR_TTL: "2w"}, 14 * DAY),
    ({JANITOR_TTL: "forever"}, "never"),
    ({JANITOR_TTL: "Forever"}, "never"),
    ({JANITOR_TTL: "0"}, "never"),
    ({JANITOR_TTL: "0s"}, "never"),
    ({JANITOR_TTL: "1h30m"}, "unreadable"),
    ({JANITOR_TTL: "9" * 30 + "w"}, "unreadable"),
    ({JANITOR_EXPIRES: "2020-01-01"}, "now"),
    ({JANITOR_EXPIRES: "2999-01-01T10:30"}, datetime(2999, 1, 1, 10, 30, tzinfo=UTC)),
    ({JANITOR_EXPIRES: "2999-01-01T10:30:15Z"}, datetime(2999, 1, 1, 10, 30, 15, tzinfo=UTC)),
    ({JANITOR_EXPIRES: "2020-02-30"}, "unreadable"),
    ({KYVERNO: "0"}, "now"),
    ({KYVERNO: "0s"}, "now"),
    ({KYVERNO: "1.5h"}, 1.5 * HOUR),
    ({KYVERNO: "1w2d3h"}, 9 * DAY + 3 * HOUR),
    ({KYVERNO: "2020-01-01"}, "now"),
    ({KYVERNO: "2999-01-01T103015Z"}, datetime(2999, 1, 1, 10, 30, 15, tzinfo=UTC)),
    ({KYVERNO: "30"}, "unreadable"),
    ({KYVERNO: ""}, "unreadable"),
    ({**EXPIRED, TTL: "2h"}, 2 * HOUR),
    ({TTL: "1h", JANITOR_TTL: "2h", KYVERNO: "3h"}, 3 * HOUR),
    ({KYVERNO: "0", JANITOR_TTL: "forever"}, "never"),
    ({**EXPIRED, KYVERNO: "0"}, "now"),
    ({**EXPIRED, JANITOR_TTL: "soon"}, "unreadable"),
]


def rule(cluster, *kinds, **options):
    return {"type": "ttl", "namespaces": [cluster.namespace], "kinds": list(kinds), **options}


def meaning(item, obj):
    if item is None:
        return {"never"}
    if item["outcome"] == "pending":
        due = datetime.fromisoformat(item["dueAt"])
        return {due, (due - datetime.fromisoformat(obj["metadata"]["creationTimestamp"])).total_seconds()}
    return {
        {("deleted", "Expired"): "now", ("kept", "Unknown"): "unreadable"}[item["outcome"], item["reason"]]
    }


async def test_every_format_is_read_and_an_unreadable_marker_stops_nothing_else(cluster, api):
    made = {}
    for number, (markers, expected) in enumerate(CASES):
        labels = {key: value for key, value in markers.items() if key == KYVERNO}
        notes = {key: value for key, value in markers.items() if key != KYVERNO}
        obj = await cluster.create(manifests.config_map(f"case-{number}", labels=labels, annotations=notes))
        made[f"case-{number}"] = obj, markers, expected

    by_default = await items(api, await preview(api, rule(cluster, "configmaps")))
    assert set(by_default) == {name for name, case in made.items() if {TTL, EXPIRES} & set(case[1])}
    cleanup = await clean(api, rule(cluster, "configmaps", formats=FORMATS))

    assert cleanup["state"] == "succeeded" and "unreadable" in cleanup["warnings"][0]
    found, left = await items(api, cleanup), await names(cluster, "ConfigMap")
    for name, (obj, markers, expected) in made.items():
        assert expected in meaning(found.get(name), obj), markers
        assert (name in left) == (expected != "now"), markers
        if expected == "unreadable":
            assert list(markers)[-1] in found[name]["message"]


async def test_kinds_are_written_as_kubectl_takes_them(cluster, api):
    group = f"{cluster.id}.example.com"
    await cluster.run(manifests.crd(group, "Widget"))
    doomed = []
    for obj in (
        manifests.config_map("map"),
        manifests.deployment("web", 0),
        manifests.job("batch", workload_spec={"suspend": True}),
        manifests.manifest(f"{group}/v1", "Widget", "custom"),
    ):
        obj["metadata"]["annotations"] = EXPIRED
        doomed.append(await cluster.create(obj))
    unlisted = await cluster.create(manifests.manifest("v1", "Secret", "unlisted", annotations=EXPIRED))

    cleanup = await clean(api, rule(cluster, "configmaps", "cm", "deploy", "Job", f"widgets.{group}"))

    assert cleanup["counts"] == {"deleted": 4}
    await cluster.wait_gone(*doomed)
    assert await cluster.exists(unlisted)
    for kind, cause in {
        "*": "one kind",
        "all": "no kind",
        "configmapz": "configmapz",
        "nodes": "cluster-scoped",
    }.items():
        refused = await api.post("/v1/cleanups", json={"rule": rule(cluster, kind)})
        assert refused.is_client_error and cause in refused.text, refused.text


async def test_namespace_is_matched_by_its_own_name(cluster, serve):
    doomed = await cluster.add_namespace("review", annotations=EXPIRED)
    system = f"kube-{cluster.id}-review-1"
    await cluster.create(manifests.namespace(system, annotations=EXPIRED))
    spared = {
        system,
        await cluster.add_namespace("review"),
        await cluster.add_namespace("production", annotations=EXPIRED),
    }
    await serve(config=reaper_config(rule(cluster, "ns", namespaces=[f"*{cluster.id}-review-*"])))

    await cluster.wait_gone(manifests.namespace(doomed))

    namespaces = await cluster.list("Namespace")
    active = {each["metadata"]["name"] for each in namespaces if each["status"]["phase"] == "Active"}
    assert spared <= active


async def test_reaper_deletes_when_a_marker_falls_due_and_honours_kyvernos_orphan_policy(cluster, serve):
    policy = {"cleanup.kyverno.io/propagation-policy": "Orphan"}
    owner = await cluster.create(manifests.manifest("v1", "Secret", "owner", annotations=policy))
    child = await cluster.create(manifests.config_map("child", owner=owner))
    api = await serve(config=reaper_config(rule(cluster, "secrets", formats=FORMATS), every="1h"))
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])

    await cluster.patch(owner, {"metadata": {"labels": {"other": "x"}, "annotations": {JANITOR_TTL: "2s"}}})

    await cluster.wait_gone(owner)
    assert "ownerReferences" not in (await cluster.refresh(child))["metadata"]


async def test_default_ttl_is_for_the_unmarked_and_count_from_only_postpones(cluster, api):
    start, late = "example.com/deployed-at", datetime(2999, 1, 1, tzinfo=UTC)
    cases = [
        ({}, 2 * HOUR),
        ({TTL: "3h"}, 3 * HOUR),
        ({JANITOR_TTL: "forever"}, "never"),  # of a format that the rule does not read
        ({start: "2020-01-01T00:00:00Z"}, 2 * HOUR),
        ({start: "2999-01-01T00:00:00Z"}, late.replace(hour=2)),
        ({start: "2999-01-01T00:00:00Z", TTL: "3h"}, late.replace(hour=3)),
        ({start: "2999-01-01T00:00:00Z", **EXPIRED}, "now"),
        ({start: "yesterday", TTL: "0s"}, "unreadable"),
        ({start: "", TTL: "0s"}, "unreadable"),
    ]
    made = [
        await cluster.create(manifests.config_map(f"n{n}", annotations=c[0])) for n, c in enumerate(cases)
    ]
    await cluster.create(manifests.config_map("helm", annotations={"helm.sh/resource-policy": "keep"}))
    options = {"defaultTtl": "2h", "countFrom": start}

    found = await items(api, await clean(api, rule(cluster, "cm", **options)))

    for obj, (markers, expected) in zip(made, cases, strict=True):
        assert expected in meaning(found.get(obj["metadata"]["name"]), obj), markers
    assert found["helm"]["reason"] == "Protected"  # it never asked to go
    refused = await api.post("/v1/cleanups", json={"rule": rule(cluster, "Secret", **options)})
    assert refused.status_code == 422 and "on a Secret" in refused.text
