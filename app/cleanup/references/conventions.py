"""What well-known programs use without naming it in a field."""

import re
from collections.abc import Collection

from app.cache.records.base import Record
from app.cleanup.references.index import ANYWHERE, BY_KIND, SECRETS, References, Referrer, words_of
from app.kube.resources import GROUP, Resource

# The control plane and its installers read these from outside any pod: aws-auth, kubeadm-config, cluster-info.
SYSTEM_NAMESPACES = ("kube-system", "kube-public")
# A Secret of any other type is some program's record: a Helm release, a token, a bootstrap token.
PLAIN_SECRET_TYPES = (
    "Opaque",
    "kubernetes.io/tls",
    "kubernetes.io/dockerconfigjson",
    "kubernetes.io/dockercfg",
    "kubernetes.io/basic-auth",
    "kubernetes.io/ssh-auth",
)
_PUBLISHED = {"kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert", "istio-ca-crl"}
_READ_BY_NAME = {
    "argocd-cm",
    "argocd-rbac-cm",
    "argocd-secret",
    "artifact-repositories",  # Argo Workflows
    "cacerts",  # Istio's authority is in this one or the next
    "istio-ca-secret",
    "istio-sidecar-injector",
}
# The beginnings of the keys of labels and annotations by which a program finds an object, or notes its own use.
_FOUND_BY = (
    "control-plane.alpha.kubernetes.io/leader",
    "argocd.argoproj.io/secret-type",
    "workflows.argoproj.io/",
    "grafana_",
    "loki_rule",
    "sealedsecrets.bitnami.com/sealed-secrets-key",
    "cert-manager.io/allow-direct-injection",
    "jenkins.io/credentials-type",
    "istio/multiCluster",
    "istio.io/",
    "cluster.x-k8s.io/",
    "tekton.dev/",
    "velero.io/plugin-config",
    "tfstate",
    "kapp.k14s.io/is-app",
    "applyset.kubernetes.io/id",
    "cli-utils.sigs.k8s.io/inventory-id",
    "replicator.v1.mittwald.de/",
    "reflector.v1.k8s.emberstack.com/",
)
_FOUND_BY_VALUE = {
    ("owner", "helm"),  # Helm's release records, when they are ConfigMaps
    ("OWNER", "TILLER"),
    *(("app.kubernetes.io/part-of", each) for each in ("argocd", "tekton-pipelines")),
    *(("app.kubernetes.io/name", each) for each in ("knative-serving", "knative-eventing")),
}
_MANAGED_BY = (
    "meta.helm.sh/release-name",
    "helm.sh/",
    "argocd.argoproj.io/",
    "app.kubernetes.io/instance",  # Argo CD before 3.0 marks what it manages with nothing else
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
)
_MANAGED_BY_VALUE = {
    (key, each) for key in ("app.kubernetes.io/managed-by", "heritage") for each in ("Helm", "Tiller")
}
_LIFETIMES = {"janitor/ttl", "janitor/expires", "cleanup.kyverno.io/ttl", f"{GROUP}/ttl", f"{GROUP}/expires"}
_CLAIM_PROTECTION = "kubernetes.io/pvc-protection"  # every claim has it

_SELECTOR = re.compile(rb'elector":\{')
_SELECTS_OURS = re.compile(rb"(?i)secret|configmap|paramRef")
_ISTIO_CREDENTIALS = re.compile(rb'"credentialNames?":(\[[^\]]*|"[^"]*)')
_DOTTED_SECRET = re.compile(rb'"(?:ca_)?secret":"([a-z0-9.-]+)\.([a-z0-9-]+)"')


def why_in_use(record: Record, annotation_keys: Collection[str] = ()) -> str | None:
    """What the object's own metadata shows."""
    if record.owners:
        return "it has an owner"
    if record.namespace in SYSTEM_NAMESPACES or record.name in _PUBLISHED:
        return "it belongs to the cluster itself"
    if record.finalizers and set(record.finalizers) != {_CLAIM_PROTECTION}:
        return "a controller holds it with a finalizer"
    if not (_LIFETIMES.isdisjoint(record.annotations) and _LIFETIMES.isdisjoint(record.labels)):
        return "its own marker says how long it lives"
    if record.name in _READ_BY_NAME or _has(record, annotation_keys, _FOUND_BY, _FOUND_BY_VALUE):
        return "a well-known program reads it through the API"
    return None


def is_managed(record: Record, annotation_keys: Collection[str] = ()) -> bool:
    return _has(record, annotation_keys, _MANAGED_BY, _MANAGED_BY_VALUE)


def _has(
    record: Record, more_keys: Collection[str], keys: tuple[str, ...], labels: set[tuple[str, str]]
) -> bool:
    for key in (*record.labels, *record.annotations, *more_keys):
        if key.startswith(keys):
            return True
    return not labels.isdisjoint(record.labels.items())


def selected_labels(spec: bytes) -> set[bytes]:
    """The strings in each selector that follows a word for a ConfigMap or a Secret."""
    found = set()
    for selector in _SELECTOR.finditer(spec):
        if _SELECTS_OURS.search(spec, max(selector.start() - 100, 0), selector.start()):
            found.update(
                re.findall(rb'"([^"]*)"', spec[selector.end() : selector.end() + 1000].partition(b"}}")[0])
            )
    return found


def report_custom(by: Referrer, resource: Resource, spec: bytes, found: References) -> None:
    # An operator may look under the resource's own name, as for a SealedSecret or `alertmanager-NAME`.
    found.mention(by, {by.name.encode(), f"{by.kind.lower()}-{by.name}".encode()}, across=False)
    found.labels(by, selected_labels(spec))
    # Istio looks in the namespace of the gateway's pods, wherever they are.
    if resource.group.endswith("istio.io"):
        names = words_of(b" ".join(_ISTIO_CREDENTIALS.findall(spec)))
        names |= {name + b"-cacert" for name in names}
        found.mention(by._replace(namespace=ANYWHERE), names, (SECRETS,))
    if resource.group == "getambassador.io":
        for name, namespace in _DOTTED_SECRET.findall(spec):
            found.name(by, SECRETS, name.decode(), namespace.decode())
    if resource.kind == "ReferenceGrant":  # without a name, it lets other namespaces use all of a kind
        for target in re.findall(rb"\{[^{}]*\}", spec.partition(b'"to":')[2]):
            for kind, plural in BY_KIND.items():
                if f'"kind":"{kind}"'.encode() in target and not re.search(rb'"name":"[^"]', target):
                    found.pattern(by, plural, "*", by.namespace)
