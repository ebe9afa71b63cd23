"""Gives a running service records of all six kinds, using only what the first release offers."""

from app.sandbox import manifests
from tests.support import cleanups, drains, idle, records
from tests.support.app_view import APP

KINDS = ("Drain", "Cleanup", "Reaper", "IdleLease", "RegisteredApp", "AppHistory")
DECADES = "2000w"


def configuration(tenant):
    return cleanups.reaper_config({"type": "finishedPods", "namespaces": [tenant], "olderThan": "1h"})


async def fill(api, cluster):
    """Returns the paths whose answers come from those records alone."""
    tenant = cluster.namespace
    await cluster.wait_gone(await cluster.finished_pod("reaped", ago=7200))
    await cleanups.reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == 1)
    (await api.post("/v1/reapers/reaper/pause")).raise_for_status()

    await cluster.finished_pod("old", ago=7200)
    await cluster.finished_pod("recent")
    preview = await cleanups.preview(api, configuration(tenant)["reapers"][0]["rule"])
    applied = await cleanups.apply(api, preview)

    one, two = await cluster.create_all(map(manifests.config_map, ("one", "two")))
    await idle.register(api, "plain", one, idleAfter=DECADES)
    await idle.register(
        api, "full", two, idleAfter=DECADES, exempt=True, address="two:80", environment=idle.reference(one)
    )

    apps = f"/v1/tenants/{tenant}/apps"
    external = {"port": 5432, "targets": [], "probe": {"type": "http", "path": "/ready"}}
    for app_id, body in {"web": {"alias": "Web shop"}, "db": {"external": external}, "bare": {}}.items():
        (await api.put(f"{apps}/{app_id}", json=body)).raise_for_status()
    await cluster.create(
        manifests.deployment("shop", labels={APP: "web"}, spec={"nodeSelector": {"no": "node"}})
    )
    await records.answer_where(api, f"{apps}/web/scaling-records", lambda page: page["items"])
    await records.crash(cluster, "web")
    await records.answer_where(api, f"{apps}/web/incidents", lambda page: page["items"])

    return [
        *(f"/v1/cleanups/{each['id']}{rest}" for each in (preview, applied) for rest in ("", "/items")),
        f"/v1/drains/{(await drains.drained(api, await cluster.add_node()))['id']}",
        "/v1/reapers/reaper",
        idle.LEASES,
        *(f"{apps}/{rest}" for rest in ("web", "db", "bare", "web/incidents", "web/scaling-records")),
    ]


async def answers(api, paths):
    """Of a reaper and an app, only the fields that are stored."""
    stored = {
        "/reapers/": ("paused", "pausedBy", "totals"),
        "/apps/": ("id", "alias", "registered", "external"),
    }
    found = {}
    for path in paths:
        response = await api.get(path)
        assert response.status_code == 200, response.text
        body = response.json()
        names = next((names for part, names in stored.items() if part in path and "items" not in body), body)
        found[path] = {name: body[name] for name in names}
    return found


def like(old, new):
    """`new` without the fields that `old` lacks, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: like(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(like, old, new))
    return new
