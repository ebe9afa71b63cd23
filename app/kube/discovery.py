"""Turning a kind as kubectl takes it into a place in the API."""

import asyncio
import time

import msgspec

from app.common.models import suggest
from app.kube.client import KubeClient, decode
from app.kube.errors import KubeError, Unreachable
from app.kube.resources import Resource
from app.kube.reviews import review_lists

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_TRUSTED_FOR = 60.0
_NEEDED_VERBS = {"list", "watch"}
# The suffix alone proves nothing: gateway.networking.k8s.io is a CRD, and Istio has a Gateway too.
_BUILT_IN_GROUPS = {
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
}


class UnknownKind(KubeError):
    """The cluster serves no such kind now, or several."""


class _ResponseKind(msgspec.Struct):
    kind: str = ""


class _Subresource(msgspec.Struct):
    subresource: str


class _Entry(msgspec.Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: _ResponseKind | None = None
    singular_resource: str = ""
    short_names: list[str] = []
    verbs: list[str] | None = None
    subresources: list[_Subresource] = []


class _Version(msgspec.Struct):
    version: str
    resources: list[_Entry] = []
    freshness: str = ""  # "Stale" if the aggregated server behind it does not answer


class _GroupName(msgspec.Struct):
    name: str = ""


class _Group(msgspec.Struct):
    metadata: _GroupName = msgspec.field(default_factory=_GroupName)
    versions: list[_Version] = []


class _GroupList(msgspec.Struct):
    items: list[_Group]


class Discovery:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._lock = asyncio.Lock()
        self._served: list[tuple[Resource, _Entry]] = []  # in the server's order of preference
        self._unavailable: set[str] = set()  # API versions
        self._read_at = float("-inf")

    async def resolve(self, written: str) -> Resource:
        """Accept `configmaps`, `deploy`, `Job`, `widgets.example.com` or `deployments.v1.apps`."""
        await self._refresh(_TRUSTED_FOR)
        if not (found := self._matches(written)):
            await self._refresh(0)  # its CRD may be new
            found = self._matches(written)
        if not found:
            hint = suggest(written, {resource.name for resource, _ in self._served})
            raise UnknownKind(
                f"the cluster serves no kind {written!r} that can be listed and watched; {hint}"
            )
        # kubectl takes the first of several. A deleter may do that only for the built-in meaning.
        names = sorted({resource.name for resource in found})
        if len(names) > 1 and not is_built_in(found[0].group):
            raise UnknownKind(f"the kind {written!r} is ambiguous; write one of {', '.join(names)}")
        return found[0]

    async def deletable(self) -> tuple[list[Resource], list[str]]:
        """Every kind that can go with an owner or a Namespace now, and the APIs that cannot say which they have."""
        return await self.served_with("list", "delete")

    async def served_with(self, *verbs: str) -> tuple[list[Resource], list[str]]:
        """Every kind that has these verbs now, and the APIs that cannot say which kinds they have."""
        await self._refresh(0)
        found: dict[str, Resource] = {}
        for resource, entry in self._served:
            if set(verbs) <= set(entry.verbs or ()) and resource.api_version not in self._unavailable:
                found.setdefault(resource.name, resource)
        return list(found.values()), sorted(self._unavailable)

    async def forbidden(self, resources: list[Resource], namespace: str) -> list[Resource]:
        """The kinds whose list is sure to get a 403. For the others, only the list itself can tell."""
        try:
            return await review_lists(self._client, resources, namespace)
        except KubeError:
            return []

    async def lacks_eviction(self) -> bool:
        """True only when discovery positively shows pods without the subresource."""
        try:
            await self._refresh(3600)
        except KubeError:
            return False
        pods = [entry for resource, entry in self._served if resource.name == "pods"]
        return bool(pods) and all(sub.subresource != "eviction" for sub in pods[0].subresources)

    def _matches(self, written: str) -> list[Resource]:
        name, _, qualifier = written.lower().partition(".")
        usable = [
            (resource, entry)
            for resource, entry in self._served
            if qualifier in ("", resource.group, f"{resource.version}.{resource.group}".rstrip("."))
            and set(entry.verbs or ()) >= _NEEDED_VERBS
        ]
        by_name = [r for r, entry in usable if name in (r.plural, entry.singular_resource, r.kind.lower())]
        return by_name or [resource for resource, entry in usable if name in entry.short_names]

    async def _refresh(self, max_age: float) -> None:
        asked_at = time.monotonic()
        async with self._lock:
            if self._read_at > asked_at - max_age:
                return
            started = time.monotonic()
            groups = []
            for root in ("/api", "/apis"):
                groups += decode(await self._client.get(root, accept=_AGGREGATED), _GroupList).items
            if not groups:
                raise Unreachable("discovery named no API groups")
            versions = [(group.metadata.name, version) for group in groups for version in group.versions]
            self._served = [
                (_resource(group, version.version, entry), entry)
                for group, version in versions
                for entry in version.resources
            ]
            self._unavailable = {
                f"{group}/{each.version}" for group, each in versions if each.freshness == "Stale"
            }
            self._read_at = started


def _resource(group: str, version: str, entry: _Entry) -> Resource:
    kind = entry.response_kind.kind if entry.response_kind else ""
    return Resource(group, version, entry.resource, kind, entry.scope == "Namespaced")


def is_built_in(group: str) -> bool:
    return "." not in group or group.removesuffix(".k8s.io") in _BUILT_IN_GROUPS
