"""A caller cannot have the service delete, or reveal, what its own rights do not cover."""

from app.sandbox import manifests
from tests.support.callers import API, Caller
from tests.support.cleanups import ended, names, reaper_where
from tests.support.problems import problem

EXPIRED = {"caretaker.internal/ttl": "0s"}


async def test_overriding_a_reaper_needs_update_on_that_reaper(cluster, serve):
    def reaper(name, armed, **fields):
        rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["cm"], "selector": f"for={name}"}
        return {"name": name, "armed": armed, "rule": rule | fields}

    reapers = [
        reaper("unarmed", False),
        reaper("paused", True),
        reaper("limited", True, maxDeletions=0),
        reaper("running", True),
    ]
    api = await serve(config={"reapers": reapers})
    (await api.post("/v1/reapers/paused/pause")).raise_for_status()
    for name in ("unarmed", "paused", "limited"):
        await cluster.create(manifests.config_map(name, labels={"for": name}, annotations=EXPIRED))
        await reaper_where(api, lambda reaper: reaper["counts"], name)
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
        ("unarmed", await apply_preview("unarmed", owner)),
        ("paused", await apply_preview("paused", starter)),
        ("limited", await apply_preview("limited", starter)),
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
