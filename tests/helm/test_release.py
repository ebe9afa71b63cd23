"""The chart on a real API server, and the service under the rights and configuration that it renders."""

import shutil
from asyncio import gather

import pytest
import yaml

from app.cleanup.rule import KubeRule
from app.cleanup.rules import RULES
from app.maintenance.policy import BINDINGS
from app.maintenance.policy import NAME as POLICY
from app.records.install import crds
from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.helm import scenes
from tests.helm.chart import CHART, NAMESPACE, READ, container, rights, variables
from tests.helm.plugin import assert_only_callers_reach_it
from tests.support import applied, cleanups, drains, idle, surges
from tests.support.cluster import is_ready
from tests.support.rule_examples import example_of
from tests.support.waiting import eventually

CRD = "CustomResourceDefinition"


def chart_with_older_crds(folder):
    chart = shutil.copytree(CHART, folder / "older")
    definitions = list(yaml.load_all((chart / "files" / "crds.yaml").read_text(), yaml.CSafeLoader))
    definitions[0]["spec"]["versions"][0]["additionalPrinterColumns"].pop()
    (chart / "files" / "crds.yaml").write_text(yaml.dump_all(definitions, Dumper=yaml.CSafeDumper))
    return chart


async def crds_are_current(cluster):
    stored = [await cluster.get(CRD, crd["metadata"]["name"]) for crd in crds()]
    return [crd["spec"]["versions"] for crd in stored] == [crd["spec"]["versions"] for crd in crds()]


def checksum(deployment):
    return deployment["spec"]["template"]["metadata"]["annotations"]["checksum/config"]


async def test_install_drain_of_its_own_node_upgrade_uninstall_and_reinstall(cluster, release, tmp_path):
    for _ in range(2):
        await cluster.add_node(labels={"pool": "caretaker"})
    with pytest.raises(ApiError, match="violates PodSecurity"):
        await cluster.create(manifests.pod("lax", namespace=NAMESPACE))
    await release.apply("install", chart=chart_with_older_crds(tmp_path))
    installed = await cluster.wait_ready(await release.get("Deployment"))
    pods = list(filter(is_ready, await cluster.list("Pod", NAMESPACE)))
    assert len(pods) == 2
    assert container(installed)["securityContext"]["readOnlyRootFilesystem"]
    assert not any([await release.may(verb, "secrets", namespace="default") for verb in READ])
    assert not await crds_are_current(cluster)

    api = await release.serve()
    assert (await api.get("/v1/reapers")).json()["items"] == []
    drain = await drains.drained(api, pods[0]["spec"]["nodeName"], force=False)
    assert not await cluster.exists(pods[0])
    await release.assert_rights_sufficed()

    await release.apply("upgrade")
    assert await crds_are_current(cluster)
    assert checksum(await release.get("Deployment")) == checksum(installed)
    reaper = {"name": "pods", "rule": {"type": "finishedPods", "namespaces": ["ci"], "olderThan": "1h"}}
    await release.apply("upgrade", {"config": {"reapers": [reaper]}})
    assert checksum(await release.get("Deployment")) != checksum(installed)

    owned = [await release.get(kind) for kind in ("Deployment", "ServiceAccount", "ClusterRole", "Service")]
    await release.uninstall()
    await cluster.wait_gone(*owned)
    assert await crds_are_current(cluster)
    assert drain["id"] in await cleanups.names(cluster, "caretaker.internal/v1/Drain", NAMESPACE)

    await release.apply("install", {"config": {"reapers": [reaper]}})
    api = await release.serve()
    assert await drains.current(api, drain) == drain
    assert not (await api.get("/v1/reapers/pods")).json()["armed"]


async def test_drains_cleanups_apps_and_caller_roles_work_with_the_default_rights(cluster, release, tmp_path):
    callers = {f"{user}s": [{"kind": "User", "name": user}] for user in ("viewer", "operator")}
    _, plain, scaled, (node, attachment), finished = await gather(
        release.apply("install", {"rbac": callers}),
        surges.deploy(cluster, "plain", budget=1, labels={scenes.APP: "shop"}),
        surges.deploy(cluster, "scaled", budget=1, bounds=(1, 1)),
        scenes.attached_volume(cluster),
        cluster.finished_pod("finished", ago=60),
    )
    api = await release.serve()

    await gather(*(drains.drained(api, app.node, surge=True) for app in (plain, scaled)))
    await gather(plain.assert_as_before(), scaled.assert_as_before())
    drain = await drains.start(api, node, waitForVolumeDetach=True, disableEviction=True)
    await drains.blocker(api, drain, "VolumeAttached")
    await cluster.delete(attachment)
    await drains.ended(api, drain)

    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": 0}
    await cleanups.apply(api, await cleanups.preview(api, rule))
    assert not await cluster.exists(finished)

    shop = f"/v1/tenants/{cluster.namespace}/apps/shop"

    async def running():
        return (await api.get(shop)).json()["status"] == "running"

    await eventually(running)

    async def statuses(user):
        headers = {"Authorization": f"Bearer {cluster.sandbox.token(user)}"}
        lists = ("drains", "cleanups", "reapers", "nodes", "idle-leases", "apps", "volume-types", "status")
        reads = [await api.get(f"/v1/{path}", headers=headers) for path in (*lists, "maintenances")]
        writes = [
            await api.put(shop, json={}, headers=headers),
            await api.delete(shop, headers=headers),
            await api.post(f"/v1/nodes/{node}/uncordon", headers=headers),
            await api.post("/v1/drains", json={"nodes": [node]}, headers=headers),
        ]
        beyond = [
            await api.post("/v1/drains", json={"nodes": [node], "disableEviction": True}, headers=headers),
            await api.post("/v1/cleanups", json={"rule": rule}, headers=headers),
        ]
        return [{"ok" if a.is_success else a.status_code for a in each} for each in (reads, writes, beyond)]

    assert await statuses("nobody") == [{403}, {403}, {403}]
    assert await statuses("viewer") == [{"ok"}, {403}, {403}]
    assert await statuses("operator") == [{"ok"}, {"ok"}, {403}]
    await assert_only_callers_reach_it(cluster, api, tmp_path)
    await release.assert_rights_sufficed()


async def test_maintenances_work_with_the_rendered_rights_roles_and_policy(cluster, release, tmp_path):
    job = {"namespace": cluster.namespace, "spec": {"containers": [{"name": "main", "image": "tool"}]}}
    operator = [{"kind": "User", "name": "operator"}]
    rbac = {"operators": operator, "viewers": [{"kind": "User", "name": "viewer"}]}
    config = {"actions": {"patch": {"job": job}, "wipe": {"job": job}}}
    await release.apply("install", {"config": config, "rbac": rbac | {"actionUsers": {"patch": operator}}})
    api, node, name = await release.serve(), await cluster.add_node(), cluster.unique("m")
    await applied.until_in_force(await cluster.get(f"{BINDINGS.api_version}/{BINDINGS.kind}", POLICY))
    author, viewer = (
        applied.Kubectl(cluster, tmp_path, cluster.sandbox.kubeconfig_for(user))
        for user in ("operator", "viewer")
    )

    refusal = await author.refused("apply", manifest=applied.maintenance(name, nodes=[node], action="wipe"))
    assert "may not use actions" in refusal
    manifest = applied.maintenance(name, nodes=[node], action="patch")
    assert "forbidden" in await viewer.refused("apply", manifest=manifest)
    await author.ok("apply", manifest=manifest)
    (pod,) = await eventually(lambda: cluster.pods_on(node))
    await cluster.finish(await cluster.wait_ready(pod))
    await viewer.ok("wait", "--for=condition=Complete", "--timeout=60s", f"maintenance/{name}")
    await author.ok("delete", "maintenance", name)

    posted = await api.post("/v1/maintenances", json={"nodes": [node], "action": "wipe", "paused": True})
    assert (await api.post(f"{posted.headers['Location']}/cancel")).is_success
    assert (await api.get(f"{posted.headers['Location']}?wait=45s")).json()["state"] == "cancelled"
    off = (await api.get("/v1/status")).json()["disabledFeatures"]
    assert {each["name"] for each in off} == {"restores", "keepVolumes"}
    await release.assert_rights_sufficed()


async def test_every_kubernetes_rule_and_external_apps_work_with_the_rendered_rights(
    cluster, release, receivers
):
    # A rule with no scene still runs, which shows that it may watch what it needs.
    fields = {
        name: example_of(rule, "configmaps") for name, rule in RULES.items() if issubclass(rule, KubeRule)
    }
    reapers = [
        {
            "name": name.lower(),
            "armed": name in scenes.RULE_FIELDS,
            "rule": {**own, "type": name, "namespaces": [cluster.namespace]},
        }
        for name, own in (fields | scenes.RULE_FIELDS).items()
    ]
    next(each for each in reapers if each["name"] == "ttl")["rule"]["undoFor"] = "1h"
    storage = {"name": cluster.unique("class"), "provisioner": "csi.example.com"}
    config = {"reapers": reapers, "apps": {"includeSecrets": True, "ensureStorageClasses": [storage]}}
    config["notify"] = [receivers.webhook("hook", "deletionDue", namespaceSelector=cluster.selector)]
    values = {"externalApps": {"enabled": True}, "cleanups": {"rules": [], "readKinds": ["quota"]}}
    _, garbage, unused, oversized, quota, *_ = await gather(
        release.apply("install", {"config": config, **values}),
        scenes.garbage(cluster),
        cluster.run(manifests.deployment("unused", 0)),
        cluster.create(manifests.statefulset("oversized", spec={"schedulerName": "nobody"})),
        cluster.create(manifests.manifest("v1", "ResourceQuota", "environment")),
        cluster.run(manifests.crd("eno.azure.io", "Composition")),
        cluster.run(manifests.crd("eno.azure.io", "Synthesizer", namespaced=False)),
    )
    api = await release.serve()
    await idle.register(api, "unused", unused, environment=idle.reference(quota))
    await idle.register(api, "oversized", oversized, action="scale")

    async def routes_to(*hosts):
        slices = await cluster.list("EndpointSlice")
        found = [endpoint["addresses"][0] for each in slices for endpoint in each["endpoints"]]
        return found == list(hosts) and bool(await cluster.list("Service")) == bool(hosts)

    database = f"/v1/tenants/{cluster.namespace}/apps/db"
    for host in ("192.0.2.1", "192.0.2.2"):
        answer = await api.put(database, json={"external": {"port": 5432, "targets": [{"host": host}]}})
        assert answer.is_success, answer.text
        await eventually(lambda host=host: routes_to(host))

    await cluster.wait_gone(*garbage, unused)
    await idle.states_become(api, {"oversized": "scaled"})
    assert (await cluster.refresh(oversized))["spec"]["replicas"] == 0
    assert storage["name"] in await cleanups.names(cluster, "StorageClass")
    for reaper in reapers:
        await cleanups.reaper_where(
            api, lambda r: (r["totals"]["deleted"] or not r["armed"]) and not r["halted"], reaper["name"]
        )
    entries = (await api.get("/v1/history", params={"reaper": "ttl"})).json()["items"]
    assert {entry["restorable"] for entry in entries} == {True}
    (await api.delete(database)).raise_for_status()
    await eventually(routes_to)
    await receivers.got("hook", "deletionDue")
    await release.assert_rights_sufficed()


async def test_read_only_has_no_write_rights_and_still_plans_and_previews(cluster, release):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": 0}
    rules = [rule, idle.idle_rule(cluster), {**rule, "type": "finishedJobs"}]
    reapers = [{"name": each["type"].lower(), "armed": True, "rule": each} for each in rules]
    apps = {"ensureStorageClasses": [{"name": "never", "provisioner": "csi.example.com"}]}
    values = {"externalApps": {"enabled": True}, "config": {"reapers": reapers, "apps": apps}}
    await release.apply("install", {"readOnly": True, **values})
    assert {right for right in rights(await release.get("ClusterRole")) if right[0] not in READ} == {
        ("create", "tokenreviews.authentication.k8s.io"),
        ("create", "subjectaccessreviews.authorization.k8s.io"),
    }
    own = rights(await release.get("Role"))
    assert {name.partition(".")[2] for _, name in own} == {"caretaker.internal", "coordination.k8s.io", ""}
    assert {right for right in own if "." not in right[1]} == {("get", "secrets"), ("list", "secrets")}

    node, _ = await drains.node_with_pods(cluster, "web")
    finished = await cluster.finished_pod("finished", ago=60)
    api = await release.serve()
    plan = await api.post("/v1/drains/plan", json={"nodes": [node], "force": True})
    assert plan.status_code == 200, plan.text
    assert await cleanups.outcomes(api, await cleanups.preview(api, rule)) == {"finished": "wouldDelete"}
    assert (await api.post("/v1/drains", json={"nodes": [node], "force": True})).status_code == 403
    await release.assert_rights_sufficed()
    assert await cluster.exists(finished)


async def test_api_server_accepts_every_optional_part(cluster, release):
    monitoring = "monitoring.coreos.com"
    await gather(
        *(cluster.run(manifests.crd(monitoring, kind)) for kind in ("ServiceMonitor", "PrometheusRule"))
    )
    labelled = {"enabled": True, "labels": {"release": "metrics"}}
    peers = [{"namespaceSelector": {"matchLabels": {"team": "ci"}}}]
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    values = {
        "image": {"digest": f"sha256:{'0' * 64}"},
        "imagePullSecrets": [{"name": "registry"}],
        "ipv6": True,
        "tls": {"secretName": "caretaker-tls"},
        "service": {"type": "NodePort", "port": 443, "annotations": {"example.com/a": "1"}},
        "serviceAccount": {"annotations": {"example.com/role": "1000000"}},
        "rbac": {"extraRules": [{"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["get"]}]},
        "networkPolicy": {"enabled": True, "from": peers},
        "serviceMonitor": labelled | {"tlsConfig": {"serverName": "caretaker"}},
        "alerts": labelled,
        "dashboard": labelled,
        "resources": {"limits": {"memory": 1_000_000_000}},
        "env": [{"name": "CARETAKER_RETENTION_COUNT", "value": "1000000"}],
        "podAnnotations": {"example.com/a": "true"},
        "podLabels": {"team": "007"},
        "commonLabels": {"team": "all", "release": "all", "cost-centre": "12"},
        "metrics": {"requireToken": True},
        "ingress": {"enabled": True, "className": "edge", "hosts": [{"host": "*.example.com"}]},
        "envFrom": [{"configMapRef": {"name": "settings", "optional": True}}],
        "extraVolumes": [{"name": "roots", "configMap": {"name": "roots", "defaultMode": 288}}],
        "extraVolumeMounts": [{"name": "roots", "mountPath": "/etc/roots"}],
        "podSecurityContext": {"runAsUser": 1_000_680_000, "fsGroup": 1_000_680_000},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
        ],
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1_000_000}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        },
    }
    await release.apply("install", values)

    deployment = await release.get("Deployment")
    assert container(deployment)["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert container(deployment)["resources"]["limits"]["memory"] == "1G"
    assert variables(deployment)["CARETAKER_LISTEN"] == "[::]:8080"
    assert variables(deployment)["CARETAKER_RETENTION_COUNT"] == "1000000"
    await eventually(lambda: cluster.list("Pod", NAMESPACE, labels="team=007"))
    assert await release.may("get", "widgets", "example.com")
    assert (await release.get("NetworkPolicy"))["spec"]["ingress"][0]["from"] == peers
    monitor, alerts = [
        await release.get(f"{monitoring}/v1/{k}") for k in ("ServiceMonitor", "PrometheusRule")
    ]
    assert monitor["spec"]["endpoints"][0]["scheme"] == "https"
    assert monitor["metadata"]["labels"]["release"] == alerts["metadata"]["labels"]["release"] == "metrics"
    assert (await release.get("networking.k8s.io/v1/Ingress"))["spec"]["ingressClassName"] == "edge"

    credentials = monitor["spec"]["endpoints"][0]["authorization"]["credentials"]
    secret = await cluster.get("Secret", credentials["name"], NAMESPACE)
    scraper = secret["metadata"]["annotations"]["kubernetes.io/service-account.name"]
    token = {"Authorization": f"Bearer {await cluster.service_account_token(scraper, NAMESPACE)}"}
    api = await release.serve()
    assert (await api.get("/metrics", headers={"Authorization": ""})).status_code == 401
    assert (await api.get("/metrics", headers=token)).status_code == 200
    assert (await api.get("/v1/nodes", headers=token)).status_code == 403
    assert alerts["spec"] == yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    dashboard = await cluster.get("ConfigMap", "caretaker-dashboard", NAMESPACE)
    assert (
        dashboard["data"]["caretaker.json"].strip()
        == (CHART / "files" / "dashboard.json").read_text().strip()
    )
