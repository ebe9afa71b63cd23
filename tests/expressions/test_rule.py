"""The rule `expression` on a real API server."""

from datetime import datetime

from app.sandbox import manifests
from tests.support.callers import API, Caller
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
)
from tests.support.problems import problem

DONE = "object.data.phase == 'done'"
FINISH = "timestamp(object.data.end)"


def rule(cluster, **fields):
    basics = {"type": "expression", "namespaces": [cluster.namespace], "kinds": ["cm"], "selector": "run"}
    return basics | {"olderThan": 0} | ({} if "jmespath" in fields else {"where": DONE}) | fields


def run(name, phase="done", year=2020, pipeline="build", **metadata):
    data = {"phase": phase, "end": year and f"{year}-01-01T00:00:00Z"}
    data = {key: value for key, value in data.items() if value}
    return manifests.config_map(name, data or {"other": "x"}, labels={"run": pipeline}, **metadata)


async def test_only_what_is_true_and_old_enough_goes_and_the_caller_must_be_allowed_to_list(cluster, api):
    await cluster.create_all(
        [
            run("old"),
            run("young", year=2999),
            run("running", "running"),
            run("no-phase", None),
            run("no-end", year=None),
            run("protected", annotations={"helm.sh/resource-policy": "keep"}),
        ]
    )
    aged = rule(cluster, ageFrom=FINISH, olderThan="1d")
    caller = await Caller.new(cluster)
    await caller.allow("create", f"cleanups.{API}")
    await caller.allow("delete", "configmaps", namespace=cluster.namespace)
    refused = await api.post("/v1/cleanups", json={"rule": aged}, headers=caller.headers)
    assert "list configmaps" in problem(refused, 403, "forbidden")
    misspelt = await clean(api, rule(cluster, where="object.metadata.lables.env != 'prod'"))
    assert misspelt["counts"] == {"kept": 6} and "lables" in misspelt["warnings"][0]

    found = await items(api, await clean(api, aged))

    assert {name: (item["outcome"], item["reason"]) for name, item in found.items()} == {
        "old": ("deleted", "Matched"),
        "young": ("pending", "Matched"),
        "no-phase": ("kept", "Unknown"),
        "no-end": ("kept", "Unknown"),
        "protected": ("kept", "Protected"),
    }
    assert datetime.fromisoformat(found["young"]["dueAt"]) == datetime.fromisoformat("2999-01-02T00:00:00Z")
    history = await api.get("/v1/history", params={"namespace": cluster.namespace})
    assert [(entry["name"], bool(entry["undoUntil"])) for entry in history.json()["items"]] == [("old", True)]
    assert "where failed" in found["no-phase"]["message"] and "ageFrom failed" in found["no-end"]["message"]
    assert await names(cluster, "ConfigMap") >= {"young", "running", "no-phase", "no-end", "protected"}

    # Of a Secret it sees the type, and neither the data nor the annotations that may hold a copy.
    notes = {"copy": "hunter2", "janitor/ttl": "forever"}
    secret = manifests.manifest("v1", "Secret", "key", labels={"run": "x"}, annotations=notes, type="ours")
    await cluster.create(secret | {"stringData": {"password": "hunter2"}})
    for fields, outcome in [
        ({"where": "object.type == 'ours' && size(object.metadata['annot' + 'ations']) == 1"}, "wouldDelete"),
        ({"where": "!('copy' in object.metadata.annotations)"}, "kept"),
        ({"where": "!has(object.data)"}, "kept"),
        ({"jmespath": "abs(values(@))"}, "kept"),  # its error quotes the value
    ]:
        [item] = (await items(api, await preview(api, rule(cluster, kinds=["secrets"], **fields)))).values()
        assert item["outcome"] == outcome, item
        assert "hunter2" not in item["message"] and "password" not in item["message"]


async def test_keep_last_counts_only_siblings_that_are_known_to_match_and_still_there(cluster, proxy, serve):
    await cluster.create_all(
        [
            *(run(f"build-{year}", year=year) for year in (2018, 2019, 2020)),
            run("build-unknown", None, year=2024),
            run("build-running", "running", year=2024),
            run("test-2010", year=2010, pipeline="test"),
        ]
    )
    newer = await cluster.create(run("build-2021", year=2021))
    newest = await cluster.create(run("build-2022", year=2022))
    api = await serve(kubeconfig=proxy.kubeconfig)
    by_owner = await preview(api, rule(cluster, ageFrom=FINISH, keepLast=5))
    assert await outcomes(api, by_owner) == {"test-2010": "wouldDelete", "build-unknown": "kept"}
    grouped = await preview(
        api, rule(cluster, ageFrom=FINISH, keepLast=2, groupBy="object.metadata.labels.run")
    )
    assert grouped["counts"] == {"wouldDelete": 3, "kept": 1}

    # One sibling stops matching after the preview, and another vanishes just as it is confirmed.
    await cluster.patch(newer, {"data": {"phase": "running"}})

    async def vanish(_):
        if await cluster.exists(newest):
            await cluster.delete(newest)

    proxy.before(vanish, method="GET", path="/configmaps/build-2022$")
    applied = await outcomes(api, await apply(api, grouped))

    assert applied == {"build-2018": "deleted", "build-2019": "kept", "build-2020": "kept"}
    assert await names(cluster, "ConfigMap") >= {"build-2019", "build-2020", "build-2021", "test-2010"}


async def test_a_reaper_judges_changes_from_the_shared_watch_and_only_the_version_that_it_deletes(
    cluster, proxy, serve, clock
):
    first, flapping, racing = await cluster.create_all(
        run(name, "running") for name in ("first", "flap", "race")
    )
    config = reaper_config(rule(cluster, matchFor="1h"), every="1d")
    config["reapers"] += reaper_config(rule(cluster, where="false"), name="other")["reapers"]
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock, config=config | {"apps": {"enabled": False}})
    for name in ("reaper", "other"):
        await reaper_where(api, lambda reaper: reaper["lastSuccessAt"], name)
    own_reads = {"method": "GET", "path": f"/{cluster.namespace}/configmaps"}
    reads = len(proxy.seen(**own_reads))

    for obj in (first, flapping, racing):
        await cluster.patch(obj, {"data": {"phase": "done"}})
    await reaper_where(api, lambda reaper: reaper["counts"] == {"pending": 3})
    assert 'expression_evaluations_total{result="true"} 3' in (await api.get("/metrics")).text
    assert len(proxy.seen(**own_reads)) == reads and len(proxy.watches(path="/configmaps$")) == 1

    clock.skip(1800)
    await cluster.patch(first, {"data": {"note": "a change that leaves it matching"}})
    await cluster.patch(flapping, {"data": {"phase": "running"}})
    await cluster.patch(flapping, {"data": {"phase": "done"}})
    await cluster.create(run("last"))
    await reaper_where(api, lambda reaper: reaper["counts"] == {"pending": 4})
    race = proxy.before(
        lambda _: cluster.patch(racing, {"data": {"phase": "again"}}), method="DELETE", path="/race$"
    )
    clock.skip(1801)

    await cluster.wait_gone(first)
    await reaper_where(api, lambda reaper: reaper["counts"] == {"pending": 2})
    assert race.hits == 1 and await names(cluster, "ConfigMap") >= {"flap", "race", "last"}


async def test_an_expression_over_its_limits_keeps_its_objects_while_other_cleanups_go_on(cluster, api):
    await cluster.create_all(run(f"long-{number}", "x" * 3000) for number in range(5))
    await cluster.create(run("done", pipeline="other"))
    greedy = "object.data.phase.replace('x', object.data.phase).replace('x', object.data.phase) != ''"
    body = {"rule": rule(cluster, where=greedy, selector="run=build"), "dryRun": False}
    accepted = await api.post("/v1/cleanups", json=body)

    assert (await clean(api, rule(cluster)))["counts"] == {"deleted": 1}

    costly = await ended(api, accepted)
    assert costly["counts"] == {"kept": 5} and "one after another" in costly["warnings"][0]
    assert "needs more than" in (await items(api, costly))["long-0"]["message"]
