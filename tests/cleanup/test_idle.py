"""What the rule `idle` reaps and what it leaves, on the real control plane."""

from app.sandbox import manifests
from tests.support.cleanups import apply, clean, names, outcomes, preview, reaper_config, reaper_where
from tests.support.idle import LEASES, idle_rule, reference, register, states, states_become, touch

KEEP = {"caretaker.internal/keep": "true"}


async def config_maps(cluster, *wanted):
    return [await cluster.create(manifests.config_map(name)) for name in wanted]


async def test_cleanup_reaps_only_pinned_objects_that_every_lease_has_let_go(cluster, api):
    idle, busy, shared, exempt, recreated, woken, late = await config_maps(
        cluster, "idle", "busy", "shared", "exempt", "recreated", "woken", "late"
    )
    kept = await cluster.create(manifests.config_map("kept", annotations=KEEP))
    outside = await cluster.create(manifests.config_map("outside", namespace=await cluster.add_namespace()))
    for obj in (idle, shared, recreated, woken, kept, outside):
        await register(api, obj["metadata"]["name"], obj)
    await register(api, "busy", busy, shared, idleAfter="1h")
    await register(api, "exempt", exempt, exempt=True)
    await cluster.delete(recreated)
    (namesake,) = await config_maps(cluster, "recreated")
    staying = dict.fromkeys(["shared", "kept", "outside", "exempt"], "idle") | {"busy": "active"}
    await states_become(api, staying | dict.fromkeys(["idle", "recreated", "woken"], "idle"))

    previewed = await preview(api, idle_rule(cluster))
    assert await outcomes(api, previewed) == {
        "idle": "wouldDelete",
        "woken": "wouldDelete",
        "busy": "pending",
        "shared": "pending",
        "kept": "kept",
    }
    assert "reaping" not in (await states(api)).values()
    await register(api, "woken", woken, idleAfter="1h")
    assert await outcomes(api, await apply(api, previewed)) == {"idle": "deleted", "woken": "pending"}
    await states_become(api, staying | {"woken": "active"})
    assert all([await cluster.exists(obj) for obj in (busy, shared, exempt, namesake, woken, kept, outside)])

    await register(api, "late", late)
    await cluster.delete(late)
    await states_become(api, staying | {"woken": "active", "late": "idle"})
    await clean(api, idle_rule(cluster))
    await states_become(api, staying | {"woken": "active"})


async def test_lease_is_forgotten_only_when_its_objects_are_gone(cluster, serve):
    api = await serve(config=reaper_config(idle_rule(cluster)))
    plain, environment, vanished = await config_maps(cluster, "plain", "environment", "vanished")
    held = await cluster.create(manifests.config_map("held", finalizers=["example.com/hold"]))
    assert (await register(api, "a", plain, held, environment=reference(environment)))["warnings"] == []
    await cluster.delete(environment)

    reaper = await reaper_where(api, lambda reaper: reaper["counts"] == {"stuck": 1} and reaper["warnings"])
    assert "ConfigMap environment" in reaper["warnings"][0]
    assert (await api.get(f"{LEASES}/a")).json()["warnings"] == reaper["warnings"]
    assert await states(api) == {"a": "reaping"} and await touch(api, "a") == ["a"]
    assert (await register(api, "a", vanished, status=409))["type"].endswith(":lease-being-reaped")

    await cluster.patch(held, {"metadata": {"finalizers": None}})
    await states_become(api, {})
    await register(api, "b", vanished)
    await cluster.delete(vanished)
    await states_become(api, {})  # at its expiry, long before the next periodic pass


async def test_children_are_found_by_ownership_and_never_by_labels(cluster, serve, eventually):
    await cluster.add_node()
    web, busy = [await cluster.run(manifests.deployment(name)) for name in ("web", "busy")]
    guarded = await cluster.run(manifests.deployment("guarded", annotations=KEEP))
    await cluster.create(manifests.pod("lookalike", labels={"app": "web"}))
    (busy_pod,) = [pod for pod in await cluster.list("Pod") if pod["metadata"]["labels"]["app"] == "busy"]
    inner = await cluster.add_namespace()
    tenant = await cluster.create(manifests.config_map("tenant", namespace=inner))
    api = await serve(config=reaper_config(idle_rule(cluster, namespaces=[cluster.namespace, inner])))
    await register(api, "in-use", busy_pod, tenant, idleAfter="1h")
    for name, obj in {"ns": manifests.namespace(inner), "busy": busy, "guarded": guarded, "web": web}.items():
        await register(api, name, obj)

    async def only_web_is_gone():
        apps = {name.partition("-")[0] for name in await names(cluster, "Pod")}
        return apps == {"busy", "guarded", "lookalike"}

    await eventually(only_web_is_gone)
    await states_become(api, {"in-use": "active", "ns": "idle", "busy": "idle", "guarded": "idle"})
    assert await names(cluster, "Deployment") == {"busy", "guarded"} and await cluster.exists(tenant)


async def test_scale_goes_down_once_for_each_idle_spell_and_deletes_nothing(cluster, serve, eventually):
    web = await cluster.create(manifests.deployment("web", 3))
    (settings,) = await config_maps(cluster, "settings")
    api = await serve(config=reaper_config(idle_rule(cluster)))
    await register(api, "a", web, settings, action="scale", minReplicas=1)

    async def scaled_down():
        return (await cluster.refresh(web))["spec"]["replicas"] == 1

    await states_become(api, {"a": "scaled"})
    assert await scaled_down()
    await cluster.patch(web, {"spec": {"replicas": 2}})
    assert await outcomes(api, await clean(api, idle_rule(cluster))) == {}
    assert await touch(api, "a") == []
    await eventually(scaled_down)
    await states_become(api, {"a": "scaled"})

    await cluster.patch(web, {"spec": {"replicas": 2}})
    await register(api, "b", web, action="scale")  # the higher floor wins
    await states_become(api, {"a": "scaled", "b": "scaled"})
    assert await scaled_down() and await cluster.exists(settings)
