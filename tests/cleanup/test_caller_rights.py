"""A caller cannot have the service delete, or reveal, what its own rights do not cover."""

from app.sandbox import manifests
from tests.support.callers import API, Caller
from tests.support.cleanups import ended, names, reaper_where
from tests.support.idle import LEASES, register, states
from tests.support.problems import problem

EXPIRED = {"caretaker.internal/ttl": "0s"}


async def test_overriding_a_reaper_needs_update_on_that_reaper(cluster, serve):
    def reaper(name, armed, **fields):
        rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "selector": f"for={name}"}
        return {"name": name, "armed": armed, "rule": rule | fields}

    no_live_instance = {"type": "staleInstance", "namespaces": [cluster.namespace], "instanceIds": ["old"]}
    await cluster.create(manifests.deployment("live", 0, labels={"executorInstanceId": "new"}))
    reapers = [
        reaper("unarmed", False),
        reaper("paused", True),
        reaper("limited", True, maxDeletions=0),
        reaper("waiting", True, matchFor="1h"),
        reaper("running", True),
        {"name": "doubting", "armed": True, "rule": no_live_instance},
    ]
    api = await serve(config={"reapers": reapers})
    (await api.post("/v1/reapers/paused/pause")).raise_for_status()
    for name in ("unarmed", "paused", "limited", "waiting"):
        await cluster.create(manifests.config_map(name, labels={"for": name}, annotations=EXPIRED))
        await reaper_where(api, lambda reaper: reaper["counts"], name)
    await reaper_where(api, lambda reaper: reaper["counts"], "doubting")
    starter, owner = await Caller.new(cluster), await Caller.new(cluster)
    for caller in (starter, owner):
        await caller.allow("create", f"cleanups.{API}")
    await owner.allow("update", f"reapers.{API}", name="limited")

    async def start(name, caller, **fields):
        return await api.post("/v1/cleanups", json={"reaper": name, **fields}, headers=caller.headers)

    async def apply_preview(name, caller):
        preview = await ended(api, await start(name, starter))
        return await api.post(f"/v1/cleanups/{preview['id']}/apply", headers=caller.headers)

    for name, refused in [
        ("unarmed", await start("unarmed", starter, dryRun=False)),
        ("paused", await start("paused", starter, dryRun=False)),
        ("doubting", await start("doubting", starter, dryRun=False)),
        ("unarmed", await apply_preview("unarmed", owner)),
        ("paused", await apply_preview("paused", starter)),
        ("limited", await apply_preview("limited", starter)),
        ("waiting", await apply_preview("waiting", starter)),
    ]:
        assert f"update reapers.{API} {name}" in problem(refused, 403, "forbidden")
    halted = await ended(api, await start("limited", starter, dryRun=False))
    assert halted["error"]["type"].endswith("cleanup-halted")
    assert await names(cluster, "ConfigMap") >= {"unarmed", "paused", "limited"}

    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"], "running")
    for allowed in (await start("running", starter, dryRun=False), await apply_preview("running", starter)):
        assert (await ended(api, allowed))["state"] == "succeeded"
    assert (await ended(api, await apply_preview("limited", owner)))["counts"] == {"deleted": 1}


async def test_anothers_preview_or_idempotency_key_lends_no_rights(cluster, api):
    doomed = await cluster.create(manifests.config_map("doomed", annotations=EXPIRED))
    caller = await Caller.new(cluster)
    await caller.allow("create", f"cleanups.{API}")
    body = {"rule": {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"]}}
    key = {"Idempotency-Key": "shared"}
    preview = await ended(api, await api.post("/v1/cleanups", json=body, headers=key))

    for refused in (
        await api.post("/v1/cleanups", json=body, headers=key | caller.headers),
        await api.post(f"/v1/cleanups/{preview['id']}/apply", headers=caller.headers),
    ):
        assert "delete configmaps" in problem(refused, 403, "forbidden")
    assert await cluster.exists(doomed)


async def test_replacing_or_deleting_anothers_lease_needs_the_rights_over_its_objects(cluster, api):
    mine, theirs = [await cluster.create(manifests.config_map(name)) for name in ("mine", "theirs")]
    caller = await Caller.new(cluster)
    for verb in ("update", "delete"):
        await caller.allow(verb, f"idleleases.{API}")
    await caller.allow("delete", "configmaps", namespace=cluster.namespace, name="mine")
    await register(api, "exempt", theirs, exempt=True)
    await register(api, "in-use", theirs, idleAfter="1h")
    await register(api, "shared", mine, exempt=True)

    for name in ("exempt", "in-use"):
        replaced = await register(api, name, mine, status=403, headers=caller.headers)
        deleted = problem(await api.delete(f"{LEASES}/{name}", headers=caller.headers), 403, "forbidden")
        assert "delete configmaps theirs" in replaced["detail"] and "delete configmaps theirs" in deleted
        assert (await api.get(f"{LEASES}/{name}")).json()["objects"][0]["name"] == "theirs"
    assert not (await register(api, "shared", mine, headers=caller.headers))["exempt"]
    await register(api, "shared", mine)
    assert (await api.delete(f"{LEASES}/shared", headers=caller.headers)).status_code == 204
    assert set(await states(api)) == {"exempt", "in-use"}


async def test_right_to_scale_does_not_remove_a_lease_that_shields_from_deletion(cluster, api):
    objects = {
        name: await cluster.create(manifests.deployment(name, 0)) for name in ("exempt", "shared", "alone")
    }
    caller = await Caller.new(cluster)
    await caller.allow("delete", f"idleleases.{API}")
    await caller.allow("patch", "*.apps", namespace=cluster.namespace)
    for name, deployment in objects.items():
        await register(api, name, deployment, action="scale", exempt=name == "exempt")
    await register(api, "deleting", objects["shared"])

    answers = {name: await api.delete(f"{LEASES}/{name}", headers=caller.headers) for name in objects}

    assert answers.pop("alone").status_code == 204
    for name, answer in answers.items():
        assert f"delete deployments.apps {name}" in problem(answer, 403, "forbidden")


async def test_unregistering_an_app_needs_the_right_to_delete_what_a_reaper_then_would(cluster, serve):
    def reaper(name, armed):
        rule = {"type": "unregisteredApps", "namespaces": [cluster.namespace], "selector": name}
        return {"name": name, "armed": armed, "rule": rule}

    api = await serve(config={"reapers": [reaper("armed", True), reaper("unarmed", False)]})
    (await api.post("/v1/reapers/armed/pause")).raise_for_status()
    elsewhere = await cluster.add_namespace()
    paths = {}
    for app, label, namespace in [
        ("covered", "armed", cluster.namespace),
        ("allowed", "armed", cluster.namespace),
        ("reported", "unarmed", cluster.namespace),
        ("outside", "armed", elsewhere),
    ]:
        labels = {"app.kubernetes.io/instance": app, label: "yes"}
        kind = "ConfigMap" if app == "allowed" else "Secret"
        await cluster.create(manifests.manifest("v1", kind, app, namespace=namespace, labels=labels))
        paths[app] = f"/v1/tenants/{namespace}/apps/{app}"
        (await api.put(paths[app], json={})).raise_for_status()
    caller = await Caller.new(cluster)
    await caller.allow("delete", f"apps.{API}")
    await caller.allow("delete", "configmaps", namespace=cluster.namespace)

    answers = {app: await api.delete(path, headers=caller.headers) for app, path in paths.items()}

    assert f"delete secrets in namespace {cluster.namespace}" in problem(
        answers.pop("covered"), 403, "forbidden"
    )
    assert {answer.status_code for answer in answers.values()} == {204}
    (left,) = await cluster.list("caretaker.internal/v1/RegisteredApp", api.namespace)
    assert left["spec"]["id"] == "covered"


async def test_sending_a_rule_needs_the_right_to_read_the_evidence_that_it_reveals(cluster, api):
    here = cluster.namespace
    caller = await Caller.new(cluster)
    await caller.allow("create", f"cleanups.{API}")
    for verb in ("delete", "patch"):
        await caller.allow(verb, "*.*", namespace=here)
    await caller.allow("get", "serviceaccounts", namespace=here)

    def orphans(kind, **parent):
        return {
            "type": "missingParent",
            "kinds": ["cm"],
            "parent": {"kind": kind, "nameLabel": "of", **parent},
        }

    async def send(rule):
        return await api.post(
            "/v1/cleanups", json={"rule": rule | {"namespaces": [here]}}, headers=caller.headers
        )

    for missing, rule in [
        ("get serviceaccounts cluster-wide", orphans("sa", namespaceLabel="in")),
        (f"get secrets in namespace {here}", orphans("secrets")),
        ("get namespaces cluster-wide", orphans("ns")),
        (".eno.azure.io cluster-wide", {"type": "enoSynthesis"}),
        (f"get apps.{API} in namespace {here}", {"type": "unregisteredApps", "selector": "ours"}),
        (f"get idleleases.{API}", {"type": "idle"}),
    ]:
        assert missing in problem(await send(rule), 403, "forbidden")
    await caller.allow("get", "deployments.apps")
    for rule in [
        orphans("sa"),
        orphans("deploy", namespaceLabel="in"),
        {"type": "finishedPods", "olderThan": "1h"},
        {"type": "finishedJobs", "olderThan": "1h"},
    ]:
        assert (await ended(api, await send(rule)))["state"] == "succeeded"
