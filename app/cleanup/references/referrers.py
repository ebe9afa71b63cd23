"""How each kind of object refers to others. Any kind may do so in its annotations."""

import re
from typing import Any, ClassVar

import msgspec

from app.cache.records.base import Time, Wire
from app.cleanup.references import conventions
from app.cleanup.references.annotated import Annotated, Metadata
from app.cleanup.references.index import (
    ANYWHERE,
    CLAIMS,
    CONFIG_MAPS,
    KINDS,
    SECRETS,
    References,
    Referrer,
    words_of,
)
from app.cleanup.references.pods import NOTHING
from app.cleanup.references.workloads import WORKLOADS, ClaimSpec, PodTemplate, Reference
from app.kube.resources import Resource

_PLACEHOLDER = re.compile(r"\$\{[^}]*\}")


# Access and traffic


class _ServiceAccount(Annotated, frozen=True):
    secrets: tuple[Reference, ...] = ()
    image_pull_secrets: tuple[Reference, ...] = ()

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        for secret in (*self.secrets, *self.image_pull_secrets):
            found.name(by, SECRETS, secret.name, secret.namespace)


class _Grant(Wire, frozen=True):
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()


class _LabelledMetadata(Metadata, frozen=True):
    labels: dict[str, str] = {}


class _Role(Annotated, frozen=True):
    metadata: _LabelledMetadata
    rules: tuple[_Grant, ...] | None = None

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        for rule in self.rules or ():
            for kind in KINDS if "*" in rule.resources else set(KINDS).intersection(rule.resources):
                for name in rule.resource_names:
                    found.name(by, kind, name)
                # An app that may read them all probably reads those that it ships.
                if not rule.resource_names:
                    found.same_app(by, kind, self.metadata.labels)


class _Ingress(Annotated, frozen=True):
    spec: msgspec.Raw = NOTHING

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        spec = bytes(self.spec)
        # Some controllers take `namespace/name` here, or the namespace from an annotation.
        secrets = b" ".join([*re.findall(rb'"secretName":"([^"]*)', spec), *map(str.encode, texts)])
        found.mention(by, words_of(secrets), (SECRETS,))
        found.mention(by, words_of(b" ".join(re.findall(rb'"resource":\{[^}]*', spec))))


class _Parameterised(Annotated, frozen=True):
    """An IngressClass, or an admission policy's binding. Either may take its settings from a ConfigMap."""

    spec: msgspec.Raw = NOTHING

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        spec = bytes(self.spec)
        names = re.findall(rb'"(?:parameters|paramRef)":\{[^}]*?"name":"([^"]*)', spec)
        found.mention(by, set(names), (CONFIG_MAPS, SECRETS))
        found.labels(by, conventions.selected_labels(spec))


# Storage


class _Volume(Annotated, frozen=True):
    # A volume names its claim, in `claimRef` and elsewhere, and that is no use of the claim.
    reaches: ClassVar[tuple[str, ...]] = (CONFIG_MAPS, SECRETS)

    spec: dict[str, msgspec.Raw] = {}

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        sources = (bytes(value) for key, value in self.spec.items() if key != "claimRef")
        found.mention(by, words_of(b" ".join(each for each in sources if each[:1] == b"{")), self.reaches)


class _StorageClass(Annotated, frozen=True):
    parameters: dict[str, str] = {}

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        for key, value in self.parameters.items():
            if key.endswith("secret-name") and _PLACEHOLDER.search(value):  # such as ${pvc.name}-key
                namespace = self.parameters.get(f"{key}space", ANYWHERE)
                place = ANYWHERE if _PLACEHOLDER.search(namespace) else namespace
                found.pattern(by, SECRETS, _PLACEHOLDER.sub("*", value), place)
            else:
                texts.append(value)


class _AttachedVolume(Wire, frozen=True):
    persistent_volume_name: str = ""
    inline_volume_spec: msgspec.Raw = NOTHING


class _AttachmentSpec(Wire, frozen=True):
    source: _AttachedVolume


class _Attachment(Annotated, frozen=True):
    spec: _AttachmentSpec

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        if volume := self.spec.source.persistent_volume_name:
            found.volume(by, volume)
        found.mention(by, words_of(bytes(self.spec.source.inline_volume_spec)), (SECRETS,))


class _Claim(Annotated, frozen=True):
    spec: ClaimSpec = ClaimSpec()

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        self.spec.refer(by, found)


# ConfigMaps and Secrets


class _WrittenFields(Wire, frozen=True):
    data: msgspec.Raw = msgspec.field(default=NOTHING, name="f:data")
    binary_data: msgspec.Raw = msgspec.field(default=NOTHING, name="f:binaryData")


class _Write(Wire, frozen=True):
    time: Time | None = None
    fields_v1: _WrittenFields = _WrittenFields()


class _WrittenMetadata(Metadata, frozen=True):
    managed_fields: tuple[_Write, ...] = ()


class _Secret(Annotated, frozen=True):
    metadata: _WrittenMetadata

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        if by.uid not in found.searched:
            return
        if notes := self.metadata.annotations:
            found.annotation_keys[by.uid] = tuple(notes)
        for write in self.metadata.managed_fields:
            if write.time and (write.fields_v1.data or write.fields_v1.binary_data):
                found.written_at[by.uid] = max(write.time, found.written_at.get(by.uid, write.time))


class _ConfigMap(_Secret, frozen=True):
    data: dict[str, str] = {}

    def refer(self, by: Referrer, found: References, texts: list[str]) -> None:
        super().refer(by, found, texts)
        texts += self.data.values()  # a program's configuration often names its Secrets


# Custom resources


def report_custom(fields: dict[str, msgspec.Raw], resource: Resource, found: References) -> None:
    """Any word may be a name, keys included. The status may list objects of any namespace without using them."""
    annotated = Annotated(msgspec.json.decode(fields["metadata"], type=Metadata))
    annotated.report(resource, found)
    by = annotated.referrer(resource)
    spec = b" ".join(raw for key, raw in fields.items() if key not in _NOT_THE_SPEC)
    found.mention(by, words_of(spec))
    found.mention(by, words_of(bytes(fields.get("status", NOTHING))), across=False)
    conventions.report_custom(by, resource, spec, found)


def report_odd_page(body: bytes, resource: Resource, found: References) -> None:
    """For a page with an object that cannot be decoded: any word on it may be a name, in any namespace."""
    found.mention(Referrer(resource.kind, ANYWHERE, "", ""), words_of(body))


_NOT_THE_SPEC = {"apiVersion", "kind", "metadata", "status"}

# The built-in kinds that must be read. Of any other, the annotations are read if the service may list it.
REQUIRED: dict[str, type[Annotated]] = WORKLOADS | {
    "podtemplates": PodTemplate,
    "serviceaccounts": _ServiceAccount,
    "roles.rbac.authorization.k8s.io": _Role,
    "clusterroles.rbac.authorization.k8s.io": _Role,
    "ingresses.networking.k8s.io": _Ingress,
    "ingressclasses.networking.k8s.io": _Parameterised,
    "validatingadmissionpolicybindings.admissionregistration.k8s.io": _Parameterised,
    "mutatingadmissionpolicybindings.admissionregistration.k8s.io": _Parameterised,
    "persistentvolumes": _Volume,
    "storageclasses.storage.k8s.io": _StorageClass,
    "volumeattachments.storage.k8s.io": _Attachment,
    CLAIMS: _Claim,
    CONFIG_MAPS: _ConfigMap,
    "services": Annotated,
    "namespaces": Annotated,
    # On these four, an annotation names the Secret from which cert-manager takes the authority.
    "mutatingwebhookconfigurations.admissionregistration.k8s.io": Annotated,
    "validatingwebhookconfigurations.admissionregistration.k8s.io": Annotated,
    "apiservices.apiregistration.k8s.io": Annotated,
    "customresourcedefinitions.apiextensions.k8s.io": Annotated,
}
CUSTOM = dict[str, msgspec.Raw]


def shape_of(resource: Resource) -> Any:
    return _Secret if resource.name == SECRETS else REQUIRED.get(resource.name, Annotated)


def is_metadata(shape: Any) -> bool:
    return shape in (Annotated, _Secret)
