import asyncio

import pytest
from pydantic import ValidationError

from app.cleanup.protection import KEEP
from app.cleanup.rules.unregistered_apps import UnregisteredApps
from app.sandbox import manifests
from tests.support.cleanups import apply, clean, items, preview, reaper_config, reaper_where

APP = "app.kubernetes.io/instance"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def rule(cluster):
    return {"type": "unregisteredApps", "namespaces": [cluster.namespace], "selector": "ours", "matchFor": 0}


def labels(app):
    return {APP: app, "ours": "yes"}


def make(cluster, name, app, kind="ConfigMap", version="v1", owner=None, **fields):
    obj = manifests.manifest(version, kind, name, labels=labels(app) if app else None, **fields)
    if owner:
        obj["metadata"]["ownerReferences"] = [manifests.owner_reference(owner)]
    return cluster.create(obj)


async def register(cluster, api, app):
    answer = await api.put(f"/v1/tenants/{cluster.namespace}/apps/{app}", json={})
    assert answer.is_success, answer.text


async def one_of_each_kind(cluster, app):
    backend = {"defaultBackend": {"service": {"name": "svc", "port": {"number": 80}}}}
    scaling = {
        "maxReplicas": 2,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "x"},
    }
    return await asyncio.gather(
        cluster.create(manifests.deployment("deploy", 0, labels=labels(app))),
        cluster.create(manifests.statefulset("sts", 0, labels=labels(app))),
        cluster.create(manifests.replicaset("rs", 0, labels=labels(app))),
        cluster.create(manifests.pod("pod", labels=labels(app))),
        make(cluster, "svc", app, "Service", spec={"clusterIP": "None"}),
        make(cluster, "ing", app, "Ingress", "networking.k8s.io/v1", spec=backend),
        make(cluster, "hpa", app, "HorizontalPodAutoscaler", "autoscaling/v2", spec=scaling),
        make(cluster, "secret", app, "Secret"),
        make(cluster, "cm", app),
    )


def test_selector_is_required_and_match_for_defaults_to_ten_minutes():
    fields = {"type": "unregisteredApps", "namespaces": ["a"]}
    assert UnregisteredApps.model_validate(fields | {"selector": "ours"}).match_for == 600
    for selector in ({}, {"selector": None}, {"selector": ""}, {"selector": " "}):
        with pytest.raises(ValidationError, match="selector"):
            UnregisteredApps.model_validate(fields | selector)


async def test_empty_registry_and_a_majority_of_orphans_halt_until_a_preview_is_applied(
    cluster, proxy, serve
):
    orphans = [*await one_of_each_kind(cluster, "gone"), await make(cluster, "tenth", "gone")]
    staying = [
        await make(cluster, "data", "gone", "PersistentVolumeClaim", spec=CLAIM),
        await make(cluster, "registered", "web"),
        await cluster.create(manifests.config_map("not-selected", labels={APP: "gone"})),
    ]
    api = await serve(kubeconfig=proxy.kubeconfig, config=reaper_config(rule(cluster)))

    await reaper_where(api, lambda reaper: "registry is empty" in (reaper["haltReason"] or ""))
    assert "registry is empty" in (await clean(api, rule(cluster)))["error"]["detail"]
    await register(cluster, api, "web")
    await reaper_where(api, lambda reaper: "more than half" in (reaper["haltReason"] or ""))
    assert not proxy.seen(method="DELETE")

    assert (await apply(api, await preview(api, rule(cluster))))["state"] == "succeeded"
    await cluster.wait_gone(*orphans)
    await cluster.wait_gone(await make(cluster, "later", "gone"))
    assert all([await cluster.exists(each) for each in staying])


async def test_nothing_that_must_stay_goes_by_cascade_or_after_a_late_registration(
    cluster, proxy, serve, eventually
):
    top = await make(cluster, "over-claim", "gone")
    between = await make(cluster, "between", None, "Secret", owner=top)
    await make(cluster, "data", None, "PersistentVolumeClaim", owner=between, spec=CLAIM)
    await make(cluster, "registered", "web", owner=await make(cluster, "over-registered", "gone"))
    await make(
        cluster, "kept", None, owner=await make(cluster, "over-kept", "gone"), annotations={KEEP: "true"}
    )
    workload = manifests.deployment("protected", labels=labels("gone"))
    workload["metadata"]["annotations"] = {KEEP: "true"}
    await cluster.create(workload)
    (pod,) = await eventually(lambda: cluster.list("Pod"))
    late = await make(cluster, "late", "late")
    late_child = await make(cluster, "late-child", "late", owner=await make(cluster, "over-late", "gone"))
    doomed = await make(cluster, "doomed", "gone")
    api = await serve(kubeconfig=proxy.kubeconfig)
    await register(cluster, api, "web")

    previewed = await preview(api, rule(cluster))
    found = await items(api, previewed)
    due = {name for name, item in found.items() if item["outcome"] == "wouldDelete"}
    assert due == {"late", "late-child", "over-late", "doomed"}
    assert "PersistentVolumeClaim data" in found["over-claim"]["message"]
    assert "registered app" in found["over-registered"]["message"]
    assert KEEP in found["over-kept"]["message"] and found["protected"]["reason"] == "Protected"
    assert "which stays" in found[pod["metadata"]["name"]]["message"]

    # The cache does not hear of this registration, so only the live read can save the app.
    assert proxy.silence_watches(path="/registeredapps$")
    await register(cluster, api, "late")
    applied = await items(api, await apply(api, previewed))
    assert all("live read" in applied[name]["message"] for name in due - {"doomed"})
    await cluster.wait_gone(doomed)
    assert len(proxy.seen(method="DELETE")) == 1
    assert await cluster.exists(late) and await cluster.exists(late_child)
