"""Listing everything that may refer to an object. The lists are live, so no cache grows for them."""

import textwrap
from collections.abc import Sequence
from typing import Any

import msgspec
import structlog

from app.cache import live
from app.cache.decoding import ODDITIES
from app.cache.kinds import Kind, kind_of
from app.cache.records.base import WireObject
from app.cleanup.references import referrers
from app.cleanup.references.conventions import PLAIN_SECRET_TYPES
from app.cleanup.references.index import References
from app.cleanup.targets.base import NoEvidence, RuleDependencies
from app.common.tasks import for_each
from app.kube.client import KubeClient
from app.kube.discovery import UnknownKind, is_built_in
from app.kube.errors import KubeError, Rejected
from app.kube.resources import EVENT_NAMES, GROUP, PODS, SECRETS, Resource

log = structlog.get_logger()

_AT_ONCE = 4
_MOST_NAMED = 12
# They are many, and people write no annotations on them that name objects.
_NEVER_REFER = {*EVENT_NAMES, "nodes", "csinodes.storage.k8s.io", "componentstatuses"}
_ONLY_MEASURE = ("metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io")
_SPECIAL_TYPES = {"fieldSelector": ",".join(f"type!={each}" for each in PLAIN_SECRET_TYPES)}


class _Whole(WireObject[Any], frozen=True):
    """Makes a list ask for more than the metadata."""


class Search:
    """One reading of all the referrers."""

    def __init__(
        self, dependencies: RuleDependencies, client: KubeClient, found: References, with_secrets: bool
    ) -> None:
        self.warnings: list[str] = []
        self._discovery = dependencies.discovery
        self._scope, self._namespace = dependencies.scope, dependencies.namespace
        self._client = client
        self._found = found
        self._with_secrets = with_secrets
        self._unreadable: dict[str, str] = {}  # why, by kind
        self._unsearched: list[str] = []

    async def run(self, ignore_kinds: Sequence[str], *, pods_last: bool) -> None:
        """Raises `NoEvidence` unless every kind that must be read was."""
        resources = await self._resources(ignore_kinds)
        others = [each for each in resources if each != PODS]
        # Pods take longest, but they change most, and a workload that has just gone may have left one.
        for together in (others, [PODS]) if pods_last else ([PODS, *others],):
            self._require_all()
            await for_each(together, self._read, at_once=_AT_ONCE)
        self._require_all()
        for some in textwrap.wrap(", ".join(sorted(self._unsearched)), 480, break_on_hyphens=False):
            self.warnings.append(
                f"Caretaker may not list these kinds, so their annotations keep nothing: {some}"
            )

    async def _resources(self, ignore_kinds: Sequence[str]) -> list[Resource]:
        try:
            served, unavailable = await self._discovery.served_with("list")
            groups = {version.partition("/")[0] for version in unavailable}
            ignored = await self._ignored(ignore_kinds, groups | {each.group for each in served})
        except KubeError as error:
            raise NoEvidence(f"Nothing is deleted while the kinds cannot be listed: {error}") from error
        for group in groups - ignored - {*_ONLY_MEASURE}:
            self._unreadable[group] = "its API is unavailable"
        # Our own records name the candidates, which is no use of them.
        ignored |= {*_NEVER_REFER, *_ONLY_MEASURE, GROUP}
        wanted = [
            each for each in served if self._is_vital(each) or ignored.isdisjoint((each.name, each.group))
        ]
        forbidden = await self._discovery.forbidden(wanted, self._namespace or "")
        for resource in forbidden:  # asking anyway would leave a 403 in the audit log
            self._failed(resource, "Caretaker may not list it", refused=True)
        return [each for each in wanted if each not in forbidden]

    async def _ignored(self, written: Sequence[str], groups: set[str]) -> set[str]:
        ignored = {name.lower() for name in written}
        for name in sorted(ignored - groups):
            try:
                ignored.add((await self._discovery.resolve(name)).name)
            except UnknownKind as error:
                self.warnings.append(f"An entry of ignoreKinds has no effect: {error}.")
        return ignored

    def _is_vital(self, resource: Resource) -> bool:
        """The list of Secrets also shows which of them are tokens or Helm's records, so it cannot be waived."""
        return resource == PODS or (resource == SECRETS and self._with_secrets)

    async def _read(self, resource: Resource) -> None:
        shape = referrers.shape_of(resource) if is_built_in(resource.group) else referrers.CUSTOM
        kind: Kind[Any] = Kind(resource, WireObject if referrers.is_metadata(shape) else _Whole)
        # A team's evidence is its own namespace and what has none. Gateways are made to serve other namespaces.
        namespace = None if resource.plural == "gateways" else self._namespace
        try:
            async for items, body, _ in live.read_items(self._client, kind, shape, namespace):
                self._report(resource, shape, items, body)
            if resource == SECRETS and self._with_secrets:
                async for secrets, _ in live.read_pages(
                    self._client, kind_of(SECRETS), namespace, _SPECIAL_TYPES
                ):
                    for secret in secrets:
                        self._found.keep(secret.uid, "its type shows that a program keeps it")
        except KubeError as error:
            # The server's own words may name an object that the reader of the message has no right to know.
            log.warning("could not search for references", kind=resource.name, why=str(error))
            status = error.status if isinstance(error, Rejected) else None
            why = f"the API server answered {status}" if status else "no usable answer came"
            self._failed(resource, why, refused=status == 403)

    def _report(self, resource: Resource, shape: Any, items: list[Any], body: bytes) -> None:
        odd = bool(items) and isinstance(items[0], msgspec.Raw)
        for item in items:
            try:
                decoded = msgspec.json.decode(item, type=shape) if isinstance(item, msgspec.Raw) else item
                if isinstance(decoded, dict):
                    referrers.report_custom(decoded, resource, self._found)
                else:
                    decoded.report(resource, self._found)
            except ODDITIES:
                odd = True
        if odd:
            referrers.report_odd_page(body, resource, self._found)

    def _failed(self, resource: Resource, why: str, *, refused: bool) -> None:
        optional = is_built_in(resource.group) and resource.name not in referrers.REQUIRED
        if self._is_vital(resource) or not (optional and refused):
            self._unreadable[resource.name] = why
        else:
            self._unsearched.append(resource.name)

    def _require_all(self) -> None:
        if self._unreadable:
            named = [f"{kind} ({why})" for kind, why in sorted(self._unreadable.items())]
            more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
            rules = "policies.rules" if self._scope else "cleanups.rules"
            more += f". The chart's values {rules} and cleanups.readGroups grant the rights"
            raise NoEvidence(
                f"Nothing is deleted while these may hold references and cannot be read: "
                f"{', '.join(named[:_MOST_NAMED])}{more}. ignoreKinds waives a kind or an API group."
            )
