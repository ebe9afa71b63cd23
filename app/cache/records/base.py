"""What every cached object has, and how repeated values are shared between objects."""

import functools
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Generic, Protocol, TypeVar, cast

import msgspec

from app.common.times import LATEST
from app.kube.resources import GROUP

T = TypeVar("T")
Time = Annotated[datetime, msgspec.Meta(tz=True)]  # one without a zone could not be compared with others

LONGEST_ANNOTATION = 600
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MARKER_PREFIXES = (
    f"{GROUP}/",
    "janitor/",
    "cleanup.kyverno.io/",
    "helm.sh/resource-policy",
    "argocd.argoproj.io/sync-options",
    "kustomize.toolkit.fluxcd.io/prune",
    "kustomize.toolkit.fluxcd.io/reconcile",
)
_EMPTY = msgspec.Raw(b"{}")
_decode_strings = msgspec.json.Decoder(dict[str, str]).decode


class Wire(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """A piece of an object as the API server sends it. Fields that are not declared are never built."""


class Owner(Wire, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class Condition(Wire, frozen=True):
    type: str
    status: str
    last_transition_time: Time | None = None


class ExplainedCondition(Condition, frozen=True):
    reason: str = ""
    message: str = ""

    @property
    def explanation(self) -> str:
        return share(self.message[:300] or self.reason)


class Metadata(Wire, frozen=True):
    resource_version: str
    name: str = ""  # a bookmark has a version and nothing else
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: msgspec.Raw = _EMPTY
    annotations: msgspec.Raw = _EMPTY
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()


class _Manager(Wire, frozen=True):
    manager: str = ""
    fields_v1: msgspec.Raw = _EMPTY


class _ManagedMetadata(msgspec.Struct, frozen=True):
    annotations: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict, name="f:annotations")


class _ManagedFields(msgspec.Struct, frozen=True):
    metadata: _ManagedMetadata = msgspec.field(default_factory=_ManagedMetadata, name="f:metadata")


class Managed(Metadata, frozen=True):
    """Metadata with the API server's note of which program last set each field."""

    managed_fields: tuple[_Manager, ...] = ()

    def managers_of(self, section: str, name: str) -> set[str]:
        return {
            entry.manager
            for entry in self.managed_fields
            if f"f:{name}" in msgspec.json.decode(entry.fields_v1).get(f"f:{section}", ())
        }

    def annotations_set_with(self, key: str) -> frozenset[str] | None:
        """The annotations that were last set by whoever set `key`, or None if that is not on record."""
        for entry in self.managed_fields:
            fields = msgspec.json.decode(entry.fields_v1, type=_ManagedFields).metadata.annotations
            if f"f:{key}" in fields:
                return frozenset(field.removeprefix("f:") for field in fields)
        return None


class _Readability(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    # Why part of the object could not be read. If set, it exists, but only its metadata may be relied on.
    unreadable: str = ""


class Record(_Readability, frozen=True):
    """An object's metadata. Mappings and tuples are shared between records, and must never be changed."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int
    created_at: datetime
    deleted_at: datetime | None
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owners: tuple[Owner, ...]
    finalizers: tuple[str, ...]

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def terminating(self) -> bool:
        return self.deleted_at is not None

    @property
    def controller(self) -> Owner | None:
        for owner in self.owners:
            if owner.controller:
                return owner
        return None

    @property
    def revision(self) -> int:
        """Orders the writes to one kind: resource versions are etcd's counter."""
        return revision_of(self.resource_version)


def revision_of(resource_version: str) -> int:
    """An aggregated API server may use other versions than numbers, and those have no order."""
    return int(resource_version) if resource_version.isdecimal() else 0


R = TypeVar("R", bound=Record)
R_co = TypeVar("R_co", bound=Record, covariant=True)


class WireObject(Wire, Generic[R_co], frozen=True):
    """A whole object on the wire, which knows how to shrink into its record."""

    metadata: Metadata

    def compact(self) -> R_co:
        return cast(R_co, Record(*self.common()))

    def common(self) -> tuple[Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any]:
        """The fields of `Record`, in order."""
        meta = self.metadata
        return (
            share(meta.namespace),
            meta.name,
            meta.uid,
            meta.resource_version,
            meta.generation,
            meta.creation_timestamp or LATEST,  # so that no rule finds it old enough
            meta.deletion_timestamp,
            shared_strings(bytes(meta.labels)),
            self.annotations(),
            share(meta.owner_references),
            share(meta.finalizers),
        )

    def annotations(self) -> Mapping[str, str]:
        raw = self.metadata.annotations
        return _shared_annotations(bytes(raw)) if len(raw) < 1024 else _annotations(raw)


class WireSecret(WireObject[Record], frozen=True):
    def annotations(self) -> Mapping[str, str]:
        """Tools copy a Secret's data into annotations of many names, so only known markers are read."""
        everything = _annotations(self.metadata.annotations)
        return {key: value for key, value in everything.items() if is_cached_for_secrets(key)}


def is_cached_for_secrets(annotation: str) -> bool:
    return annotation.startswith(_MARKER_PREFIXES)


class _Share(Protocol):
    def __call__(self, value: T, /) -> T:
        """Return an equal value that is already in memory, if there is a recent one."""


share = cast(_Share, functools.lru_cache(maxsize=1 << 15, typed=True)(lambda value: value))


@functools.lru_cache(maxsize=1 << 12)
def shared_strings(raw: bytes) -> Mapping[str, str]:
    return {share(key): share(value) for key, value in _decode_strings(raw).items()}


def _annotations(raw: bytes | msgspec.Raw) -> Mapping[str, str]:
    # A cut value ends in a mark that no parser accepts, so it is unreadable rather than misread.
    return {
        share(key): value if len(value) <= LONGEST_ANNOTATION else value[:40] + "…"
        for key, value in _decode_strings(raw).items()
        if key != _LAST_APPLIED
    }


_shared_annotations = functools.lru_cache(maxsize=1 << 10)(_annotations)
