"""What keeps an object besides a pod's own fields. Whatever must go has a name that begins with `stray`."""

import asyncio

import pytest
from pydantic import ValidationError

from app.cleanup.references.index import words_of
from app.cleanup.rules.unused import Unused
from app.sandbox import manifests
from app.sandbox.manifests import config_map, manifest
from tests.support.cleanups import clean, items, names, outcomes, preview
from tests.support.unused import SIZE, claim, found_by, secret, unused_rule

RBAC = "rbac.authorization.k8s.io/v1"


def program(name, *, namespace=None, annotations=None, **container):
    spec = {"containers": [{"name": "main", "image": manifests.IMAGE, **container}]}
    return manifests.deployment(name, 0, namespace=namespace, annotations=annotations, spec=spec)


def volume(name, **spec):
    size = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
    return manifest("v1", "PersistentVolume", name, spec=size | spec)


def grant(kind, name, resource, *resource_names, labels=None):
    rule = {"apiGroups": [""], "resources": [resource], "verbs": ["get"], "resourceNames": resource_names}
    return manifest(RBAC, kind, name, rules=[rule], labels=labels)


def strays_of(objects):
    return {name for each in objects if (name := each["metadata"]["name"]).startswith("stray")}


async def test_built_in_kinds_keep_what_they_name(cluster, api):
    here, elsewhere, unique = cluster.namespace, await cluster.add_namespace(), cluster.unique
    backend = {"resource": {"kind": "ConfigMap", "name": "error-page"}}
    ingress = {"defaultBackend": backend, "tls": [{"secretName": "ingress-tls"}]}
    disk = {"driver": "d.example.com", "volumeHandle": "h", "volumeAttributes": {"pvc": "stray-bound"}}
    disk |= {"nodeStageSecretRef": {"name": "volume-key", "namespace": here}}
    bound, attached = unique("volume"), unique("volume")
    attachment = {"attacher": "d.example.com", "nodeName": "n", "source": {"persistentVolumeName": attached}}
    parameters = {
        "csi.storage.k8s.io/provisioner-secret-name": "class-key",
        "csi.storage.k8s.io/node-stage-secret-name": "${pvc.name}-luks",
        "csi.storage.k8s.io/node-stage-secret-namespace": "${pvc.namespace}",
    }
    settings = {"kind": "ConfigMap", "name": "class-settings", "scope": "Namespace", "namespace": here}
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": SIZE}]}
    app = {"app.kubernetes.io/part-of": "rollouts"}
    odd = {"spec": {"template": {"spec": {"containers": "in-an-odd-object"}}}}
    anchor = await cluster.create(config_map("anchor"))
    hook = {"preStop": {"exec": {"command": ["sh", "-c", "true\nin-hook"]}}}
    referrers = [
        manifest(
            "v1", "ServiceAccount", "a", secrets=[{"name": "token"}], imagePullSecrets=[{"name": "pull"}]
        ),
        manifest("v1", "ServiceAccount", "dependent", owner=anchor),
        manifest("networking.k8s.io/v1", "Ingress", "web", spec=ingress),
        manifest(
            "networking.k8s.io/v1",
            "IngressClass",
            unique("class"),
            spec={"controller": "example.com/edge", "parameters": settings},
        ),
        grant("Role", "reader", "configmaps", "by-role"),
        grant("Role", "other-kind", "services", "stray-of-another-kind"),
        grant("ClusterRole", unique("reader"), "secrets", "by-cluster-role"),
        grant("ClusterRole", unique("controller"), "configmaps", labels=app),
        manifest("apps/v1", "ControllerRevision", "odd", revision=1, data=odd),
        volume(bound, csi=disk, claimRef={"name": "stray-bound", "namespace": here}),
        manifest("storage.k8s.io/v1", "VolumeAttachment", attached, spec=attachment),
        manifest(
            "storage.k8s.io/v1", "StorageClass", unique("class"), provisioner="a.b/c", parameters=parameters
        ),
        manifests.statefulset("db", 0, workload_spec=claims),
        manifest("v1", "LimitRange", "any-kind", annotations={"reload": "first,second"}),
        manifest(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            unique("hook"),
            annotations={"cert-manager.io/inject-ca-from-secret": f"{here}/authority"},
        ),
        program("a", args=["--tls=$(NAMESPACE)/in-argument"], env=[{"name": "A", "value": "in-value"}]),
        program("b", command=["sh", "-c", "get ${NAME:-in-script}."], lifecycle=hook),
        program("c", annotations={"vault.example.com/tls-secret": "in-template"}),
        program("d", envFrom=[{"configMapRef": {"name": "stray-namesake"}}], args=["not-stray-part"]),
        program("e", namespace=elsewhere, args=[f"--default-certificate={here}/from-afar"]),
        program("f", namespace=elsewhere, args=["stray-elsewhere"]),
        program("sidecar", namespace=elsewhere, env=[{"name": "LABEL", "value": "panels"}]),
        program("finder", args=["--selector=example.com/rules=on", "-l", "app.kubernetes.io/name=web"]),
    ]
    objects = [
        *map(secret, ["token", "pull", "ingress-tls", "volume-key", "class-key", "any-luks", "authority"]),
        *map(secret, ["by-cluster-role", "in-argument", "in-value", "in-script", "in-hook", "in-template"]),
        *map(secret, ["from-afar", "in-configuration", "stray-elsewhere", "stray-namesake", "stray-part"]),
        *map(config_map, ["error-page", "class-settings", "first", "second", "stray-of-another-kind"]),
        config_map("by-role", {"config.yaml": "accessKeySecret:\n  name: in-configuration"}),
        config_map("stray-self", {"name": "stray-self"}, labels={"app.kubernetes.io/name": "web"}),
        config_map("read-through-the-api", labels=app),
        secret("stray-that-it-may-not-read", labels=app),
        config_map("in-an-odd-object"),
        config_map("dashboard", labels={"panels": "1"}),
        config_map("rules", labels={"example.com/rules": "on"}),
        *map(claim, ["data-db-0", "data-db-12", "original", "stray-data-db-0"]),
        claim("stray-clone", {"dataSource": {"kind": "PersistentVolumeClaim", "name": "original"}}),
        claim("stray-bound", {"volumeName": bound}),
        claim("attached", {"volumeName": attached}),
    ]
    await cluster.create_all([*referrers, *objects])

    assert await found_by(api, unused_rule(cluster)) == strays_of(objects)


async def test_custom_resources_keep_whatever_they_mention(cluster, api):
    here, elsewhere, group = cluster.namespace, await cluster.add_namespace(), f"{cluster.id}.istio.io"
    kinds = ["Widget", "Gateway", "ReferenceGrant"]
    definitions = [
        *(manifests.crd(group, kind) for kind in kinds),
        manifests.crd(group, "Issuer", namespaced=False),
    ]
    await asyncio.gather(*map(cluster.run, definitions))

    def custom(kind, name, **fields):
        return manifest(f"{group}/v1", kind, name, **fields)

    deep = "buried"
    for _ in range(50):
        deep = {"level": [deep]}
    selector = {"configMap": {"selector": {"matchLabels": {"bundle": "ca"}}}}
    anything = {"to": [{"group": "", "kind": "Secret"}], "from": [{"namespace": "edge"}]}
    *_, reporting, inventory = await cluster.create_all(
        [
            custom(
                "Widget", "certificate", spec={"secretName": "issued", "deep": deep, "sources": [selector]}
            ),
            custom("Widget", "snapshot", spec={"source": {"persistentVolumeClaimName": "photographed"}}),
            custom("Widget", "main", config=f"password: {here}/outside-the-spec"),
            custom("Widget", "far", namespace=elsewhere, spec={"ref": {"name": "shared", "namespace": here}}),
            custom("Widget", "unrelated", namespace=elsewhere, spec={"secretName": "stray-elsewhere"}),
            custom("Gateway", "edge", namespace=elsewhere, spec={"tls": {"credentialName": "edge-tls"}}),
            custom("ReferenceGrant", "all", namespace=elsewhere, spec=anything),
            custom("Issuer", "acme", spec={"privateKeySecretRef": {"name": "account-key"}}),
            custom("Widget", "reporting"),
            custom("Widget", "inventory", namespace=elsewhere),
        ]
    )
    await cluster.patch_status(reporting, {"binding": {"name": "in-status"}})
    await cluster.patch_status(inventory, {"resources": [{"namespace": here, "name": "stray-listed"}]})
    objects = [
        *map(
            secret, ["issued", "buried", "outside-the-spec", "shared", "edge-tls", "account-key", "in-status"]
        ),
        *map(secret, ["main", "widget-main", "stray-elsewhere", "stray-listed"]),
        secret("granted", namespace=elsewhere),
        config_map("stray-not-granted", namespace=elsewhere),
        config_map("selected", labels={"bundle": "ca"}),
        claim("photographed"),
    ]
    await cluster.create_all(objects)

    assert await found_by(api, unused_rule(cluster, namespaces=[here, elsewhere])) == strays_of(objects)


async def test_what_programs_keep_for_themselves_is_never_removed(cluster, serve, clock):
    api = await serve(clock=clock)
    owner = await cluster.create(manifest("v1", "ServiceAccount", "builder"))
    token = {"kubernetes.io/service-account.name": "builder"}
    never = [
        config_map("owned", owner=owner),
        config_map("held", finalizers=["example.com/in-use"]),
        config_map("istio-ca-root-cert"),
        config_map("lock", annotations={"control-plane.alpha.kubernetes.io/leader": "{}"}),
        config_map("board", labels={"grafana_dashboard": "1"}),
        config_map("argocd-notifications-cm", labels={"app.kubernetes.io/part-of": "argocd"}),
        config_map("release.v1", labels={"owner": "helm"}),
        secret("sh.helm.release.v1.web.v1", type="helm.sh/release.v1"),
        secret("builder-token", type="kubernetes.io/service-account-token", annotations=token),
        secret("repository", labels={"argocd.argoproj.io/secret-type": "repository"}),
        secret("sealing-key", labels={"sealedsecrets.bitnami.com/sealed-secrets-key": "active"}),
        secret("mirrored", annotations={"reflector.v1.k8s.emberstack.com/reflection-allowed": "true"}),
        claim("for-ever", annotations={"janitor/ttl": "forever"}),
    ]
    managed = [
        config_map("by-helm", labels={"app.kubernetes.io/managed-by": "Helm"}),
        secret("by-helm-note", annotations={"meta.helm.sh/release-name": "web"}),
        secret("by-argo", annotations={"argocd.argoproj.io/tracking-id": "web:/Secret:a/b"}),
        config_map("by-old-argo", labels={"app.kubernetes.io/instance": "web"}),
        claim("by-flux", labels={"kustomize.toolkit.fluxcd.io/name": "apps"}),
    ]
    strays = [config_map("stray", {"a": "1"}), secret("stray-secret"), claim("stray-claim")]
    await cluster.create_all([*never, *managed, *strays])
    system = await cluster.create(config_map(cluster.unique("aws-auth"), namespace="kube-system"))
    rule = unused_rule(cluster, namespaces=[cluster.namespace, "kube-system"], includeManaged=True)
    try:
        assert await found_by(api, rule) == {each["metadata"]["name"] for each in [*managed, *strays]}
    finally:
        await cluster.delete(system)

    week_old = {key: value for key, value in unused_rule(cluster).items() if key != "minAge"}
    assert await outcomes(api, await clean(api, week_old)) == dict.fromkeys(strays_of(strays), "pending")
    await clean(api, unused_rule(cluster))
    left = set().union(
        *[await names(cluster, kind) for kind in ("ConfigMap", "Secret", "PersistentVolumeClaim")]
    )
    assert left - {"kube-root-ca.crt"} == {each["metadata"]["name"] for each in [*never, *managed]}


async def test_the_age_counts_from_the_last_change_of_the_data(cluster, api):
    state = await cluster.create(config_map("state", {"offset": "1"}))
    rule = unused_rule(cluster, minAge="1h")
    write = {"manager": "program", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    writes = [
        write | {"time": "2100-01-01T00:00:00Z", "fieldsV1": {"f:data": {}}},
        write | {"time": "2200-01-01T00:00:00Z", "fieldsV1": {"f:metadata": {}}, "manager": "annotator"},
    ]
    await cluster.patch(state, {"metadata": {"managedFields": writes}})

    assert (await items(api, await preview(api, rule)))["state"]["dueAt"] == "2100-01-01T01:00:00Z"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("--secret=web/tls-1", "tls-1"),
        ("${CERT:-ca.crt}", "ca.crt"),
        ("see the-key.", "the-key"),
        (r'"a:\nkey\u003e"', "key"),
        ("web_settings__ConfigMap", "settings"),
        ("$credentials:password", "credentials"),
        ("größe «keys»", "keys"),
    ],
)
def test_a_name_is_found_among_other_text(text, name):
    assert name.encode() in words_of(text.encode())


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"kinds": ["services"]}, "not one of configmaps"),
        ({"kinds": []}, "at least 1"),
        ({"ignoreKinds": ["Pod"]}, "pods cannot be ignored"),
    ],
)
def test_a_rule_that_could_only_do_harm_is_refused(fields, named):
    with pytest.raises(ValidationError, match=named):
        Unused.model_validate({"type": "unused", "namespaces": ["a"], "kinds": ["cm"]} | fields)
