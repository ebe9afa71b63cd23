"""Whose marker it is, and other tools' marks against pruning."""

from datetime import UTC, datetime, timedelta

from app.cleanup.protection import KEEP
from app.cleanup.rules.ttl import Ttl
from app.sandbox import manifests
from tests.support.cleanups import clean, items, names, outcomes, preview, reaper_config, reaper_where

EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
HELM = {"helm.sh/resource-policy": "keep"}
ARGO, FLUX = "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune"


def rule(cluster, rule_type, **options):
    return {"type": rule_type, "namespaces": [cluster.namespace], **options}


def annotate(cluster, obj, annotations):
    return cluster.patch(obj, {"metadata": {"annotations": annotations}})


async def test_marks_against_pruning_protect_unless_the_object_itself_asks_to_go(cluster, api):
    marks = {
        "helm": (HELM, {}),
        "argo-prune": ({ARGO: "Validate=false, Prune=false"}, {}),
        "argo-delete": ({ARGO: "Delete=false"}, {}),
        "flux": ({FLUX: "Disabled"}, {}),
        "flux-label": ({}, {FLUX: "disabled"}),
    }
    others = {"argo-other": ({ARGO: "PruneLast=true"}, {}), "flux-enabled": ({FLUX: "enabled"}, {})}
    for name, (annotations, labels) in (marks | others).items():
        labels = labels | {"app.kubernetes.io/instance": "gone", "ours": "yes"}
        await cluster.create(
            manifests.manifest("v1", "Secret", name, annotations=annotations | EXPIRED, labels=labels)
        )
    await api.put(f"/v1/tenants/{cluster.namespace}/apps/web", json={})

    found = await items(api, await clean(api, rule(cluster, "unregisteredApps", selector="ours", matchFor=0)))

    assert await names(cluster, "Secret") == set(marks)
    assert {found[name]["reason"] for name in marks} == {"Protected"}
    assert "helm.sh/resource-policy" in found["helm"]["message"]
    await clean(api, rule(cluster, "ttl", kinds=["secrets"]))
    assert not await names(cluster, "Secret")


async def test_a_replica_sets_copy_of_a_marker_is_not_its_own(cluster, serve):
    copied = {
        "reprieved": {"janitor/expires": "2020-01-01"},
        "released": {KEEP: "true"},
        "expired": HELM | EXPIRED,
        "marked-below": {},
        "kept-below": EXPIRED,
    }
    deployments = {}
    for name, annotations in copied.items():
        deployment = manifests.deployment(name, 0)
        deployment["metadata"]["annotations"] = annotations
        deployments[name] = await cluster.run(deployment)
    sets = {each["metadata"]["ownerReferences"][0]["name"]: each for each in await cluster.list("ReplicaSet")}
    await annotate(cluster, deployments["reprieved"], {"janitor/expires": None})
    await annotate(cluster, deployments["released"], {KEEP: None})
    await annotate(cluster, deployments["released"], EXPIRED)
    await annotate(cluster, sets["marked-below"], EXPIRED)
    await annotate(cluster, sets["kept-below"], {KEEP: "true"})
    assert "janitor/expires" in (await cluster.refresh(sets["reprieved"]))["metadata"]["annotations"]
    api = await serve()

    both = rule(cluster, "ttl", kinds=["deploy", "rs"], formats=["caretaker", "kubeJanitor"])
    assert await outcomes(api, await preview(api, both)) == {
        "released": "wouldDelete",
        "expired": "wouldDelete",
        "kept-below": "kept",
        sets["marked-below"]["metadata"]["name"]: "wouldDelete",
    }


async def test_a_reaper_halts_while_its_controller_takes_a_new_id(cluster, serve, clock):
    spec = {"type": "ExternalName", "externalName": "sandbox.invalid"}
    deployment = manifests.deployment("fn", 0)
    deployment["metadata"]["annotations"] = live = {"executorInstanceId": "first"}
    objects = [
        await cluster.create(manifests.manifest("v1", "Service", "fn", spec=spec, annotations=live)),
        await cluster.run(deployment),
    ]
    stale = rule(cluster, "staleInstance", instanceIds=["first"], podGrace=0)
    api = await serve(config=reaper_config(stale), clock=clock)
    await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])

    await annotate(cluster, objects[0], {"executorInstanceId": "second"})
    await reaper_where(api, lambda reaper: "begun to match" in (reaper["haltReason"] or ""))
    await annotate(cluster, objects[1], {"executorInstanceId": "second"})
    await reaper_where(api, lambda reaper: "instanceIds" in (reaper["haltReason"] or ""))
    clock.skip(600)
    skipped_to = clock.now() - timedelta(seconds=60)
    reaper = await reaper_where(api, lambda r: datetime.fromisoformat(r["lastPassAt"]) >= skipped_to)

    assert "instanceIds" in reaper["haltReason"] and all([await cluster.exists(obj) for obj in objects])
    assert (await clean(api, stale))["state"] == "succeeded"
    await cluster.wait_gone(*objects)


async def test_an_object_that_a_rule_cannot_judge_is_named_and_the_reaper_goes_on(
    cluster, serve, monkeypatch
):
    judge = Ttl.judge
    monkeypatch.setattr(
        Ttl, "judge", lambda self, obj, *rest: 1 / 0 if obj.name == "odd" else judge(self, obj, *rest)
    )
    await cluster.create(manifests.config_map("odd", annotations=EXPIRED))
    future = await cluster.finished_pod(
        "future", ago=(datetime.now(UTC) - datetime(9999, 1, 1, tzinfo=UTC)).total_seconds()
    )
    plain = [
        await cluster.create(manifests.config_map("plain", annotations=EXPIRED)),
        await cluster.finished_pod("done", ago=7200),
    ]
    rules = {
        "odd": rule(cluster, "ttl", kinds=["cm"]),
        "future": rule(cluster, "finishedPods", olderThan="1h"),
    }
    api = await serve(
        config={"reapers": [{"name": name, "armed": True, "rule": each} for name, each in rules.items()]}
    )

    await cluster.wait_gone(*plain)

    for name in rules:
        reaper = await reaper_where(api, lambda reaper: reaper["counts"] == {"kept": 1}, name)
        assert (reaper["candidates"][0]["name"], reaper["candidates"][0]["reason"]) == (name, "Unknown")
        assert not reaper["halted"]
    assert await cluster.exists(future) and "odd" in await names(cluster, "ConfigMap")
