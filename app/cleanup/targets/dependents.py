"""Completes a rule's owner graph, since an object of any kind can go with the one that is deleted.

Kinds that the service watches anyway come from the cache. The others are listed, and only when something is due.
"""

import asyncio
import functools
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

from app.cache import live
from app.cache.graph import Entry, OwnerGraph
from app.cache.kinds import Kind, by_owner, kind_of
from app.cache.records.base import Record, WireObject
from app.cache.store import Store
from app.cleanup.protection import is_marked, of_dependents
from app.cleanup.targets.base import NoEvidence, NotRemoved, RuleDependencies
from app.common.tasks import for_each
from app.kube.client import KubeClient
from app.kube.errors import KubeError, Rejected
from app.kube.resources import CLAIMS, GROUP, Resource

_EVERYWHERE = frozenset({""})
_FEW_NAMESPACES = 3  # beyond this, one list of the whole cluster is cheaper than one of each
_GOOD_FOR = 5.0  # or five times as long as the lists took, so that a large cluster is not listed without end
_FORBIDDEN_FOR = 60.0


@dataclass
class _Listing:
    namespaces: frozenset[str] = frozenset()
    began: float = float("-inf")
    good_until: float = float("-inf")
    cached: list[Store[Any]] = field(default_factory=list)
    listed: list[Store[Any]] = field(default_factory=list)
    forbidden: set[str] = field(default_factory=set)


class Dependents:
    def __init__(self, graph: OwnerGraph, dependencies: RuleDependencies) -> None:
        self._graph = graph
        self._dependencies = dependencies
        self._clock = dependencies.clock
        self._resources: list[Resource] = []
        self._listing = _Listing()
        self._refreshing = asyncio.Lock()
        self._forbidden: TTLCache[tuple[str, str], bool] = TTLCache(
            4096, _FORBIDDEN_FOR, self._clock.monotonic
        )

    async def cover(self, namespaces: Collection[str], since: float = float("-inf")) -> None:
        """Add what lies in these namespaces, from lists that began after `since`. "" is the whole cluster."""
        wanted, listing = frozenset(namespaces), self._listing
        if "" in wanted or len(wanted) > _FEW_NAMESPACES:
            wanted = _EVERYWHERE
        covered = wanted <= listing.namespaces or listing.namespaces == _EVERYWHERE
        if not (covered and listing.began >= since and self._is_recent()):
            try:
                served = await self._dependencies.discovery.deletable()
            except KubeError as error:
                raise NoEvidence(f"Nothing is deleted while the kinds cannot be listed: {error}") from error
            self._resources = [each for each in served if each.plural != "events" and each.group != GROUP]
            listing = await self._list(self._dependencies.client, wanted, at_once=4)
        self._use(listing)

    async def refresh(self, reserved: KubeClient) -> None:
        """List again if the lists have grown old. Removals that ask together share the result."""
        async with self._refreshing:
            if not self._is_recent():
                self._use(await self._list(reserved, self._listing.namespaces))

    async def confirm_contents(self, reserved: KubeClient, namespace: str) -> None:
        """List every kind in a Namespace live, since it holds too much to be deleted on a cache's word."""
        stores = (await self._list(reserved, frozenset({namespace}), from_cache=False)).listed
        contents = [Entry(store, record) for store in stores for record in store]
        if found := of_dependents(contents, self._clock.now(), OwnerGraph(stores)):
            raise NotRemoved("kept", found.why, found.reason)

    def withdraw(self) -> None:
        """Take the lists out of the graph, so that nothing is kept for what they showed long ago."""
        self._graph.others, self._graph.forbidden = [], set()
        if not self._is_recent():
            self._listing = _Listing()

    def warnings(self, claims: int) -> Iterator[str]:
        if claims:
            yield f"{claims} PersistentVolumeClaim{'s' if claims > 1 else ''} would go with the matching objects."
        kinds = ", ".join(sorted(self._graph.forbidden))
        for some in textwrap.wrap(kinds, 480, break_on_hyphens=False):  # a longer warning is cut off
            yield f"Caretaker may not list these kinds, so their objects protect no owner or Namespace: {some}"

    def _is_recent(self) -> bool:
        listing = self._listing
        return self._clock.monotonic() < listing.good_until and all(store.fresh for store in listing.cached)

    def _use(self, listing: _Listing) -> None:
        self._listing, graph = listing, self._graph
        graph.others = [store for store in (*listing.cached, *listing.listed) if store not in graph.stores]
        graph.forbidden = listing.forbidden

    async def _list(
        self, client: KubeClient, namespaces: frozenset[str], *, at_once: int = 1, from_cache: bool = True
    ) -> _Listing:
        listing = _Listing(namespaces, self._clock.monotonic())
        missing = []
        for resource in self._resources:
            if resource.namespaced or namespaces == _EVERYWHERE:
                cached = next(
                    filter(_shows_all_owners, client.stores.get(kind_of(resource).resource, ())), None
                )
                if from_cache and cached is not None:
                    listing.cached.append(cached)
                else:
                    missing.append(resource)
        await for_each(missing, functools.partial(self._list_kind, client, listing), at_once=at_once)
        now = self._clock.monotonic()
        listing.good_until = now + max(_GOOD_FOR, 5 * (now - listing.began))
        return listing

    async def _list_kind(self, client: KubeClient, listing: _Listing, resource: Resource) -> None:
        kind = kind_of(resource)
        if "owner" not in kind.indexes:
            kind = Kind(resource, WireObject, {"owner": by_owner})
        store: Store[Record] = Store(kind, 0)
        for namespace in listing.namespaces:
            if (resource.name, namespace) in self._forbidden:
                listing.forbidden.add(resource.name)
                continue
            try:
                async for records, _ in live.read_pages(client, kind, namespace):
                    for record in records:
                        if record.owners or record.unreadable or resource == CLAIMS or is_marked(record):
                            store.table.put(record)
            except KubeError as error:
                if not (isinstance(error, Rejected) and error.status == 403):
                    raise NoEvidence(
                        f"Nothing is deleted, because protected {resource.name} might go too, "
                        f"and listing them failed: {error}"
                    ) from error
                self._forbidden[resource.name, namespace] = True
                listing.forbidden.add(resource.name)
        if len(store):
            listing.listed.append(store)


def _shows_all_owners(store: Store[Any]) -> bool:
    kind = store.kind
    narrowed = kind.namespace or kind.field_selector or kind.label_selector
    return store.fresh and "owner" in kind.indexes and not narrowed
