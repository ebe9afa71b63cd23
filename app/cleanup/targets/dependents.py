"""Completes a rule's owner graph, since an object of any kind can go with the one that is deleted.

Kinds that the service watches anyway come from the cache. The others are listed, and only when something is due.
Of those, only the objects that could keep an owner stay in memory, with the kinds that own them.
"""

import asyncio
import functools
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cachetools import TTLCache

from app.cache import live
from app.cache.graph import Entry, OwnerGraph
from app.cache.kinds import Kind, by_owner, kind_of
from app.cache.records.base import Record, WireObject
from app.cache.store import Store
from app.cleanup.items import Item
from app.cleanup.limits import TimeShare
from app.cleanup.protection import is_marked, of_dependents
from app.cleanup.targets.base import NoEvidence, NotRemoved, RuleDependencies
from app.cleanup.verdicts import Unknown
from app.common.tasks import for_each, in_slices
from app.common.times import after
from app.kube.client import KubeClient
from app.kube.errors import KubeError, Rejected
from app.kube.resources import CLAIMS, CRDS, EVENT_NAMES, GROUP, NAMESPACES, Resource

_FEW_NAMESPACES = 3  # beyond this, one list of the whole cluster is cheaper than one of each
_GOOD_FOR = 5.0  # or five times as long as the lists took, so that a large cluster is not listed without end
_FORBIDDEN_FOR = 60.0
_MOST_DOUBTS = 20  # with lists failing in more namespaces, the fault is taken to be the whole cluster's
_ASK_AGAIN_AFTER = 10.0


@dataclass
class _Listing:
    places: frozenset[str] = frozenset()  # the namespaces of what is due, with "" for a Node
    cluster_scoped: bool = False  # a Namespace or a Node is due, and those can own objects anywhere
    began: float = float("-inf")
    good_until: float = float("-inf")
    cached: list[Store[Any]] = field(default_factory=list)
    listed: dict[Resource, Store[Any]] = field(default_factory=dict)
    thinned: set[Resource] = field(default_factory=set)  # the kinds of which owned objects were left out
    owned_crds: set[str] = field(default_factory=set)  # their objects go with them, and so count as owned
    forbidden: set[str] = field(default_factory=set)
    doubts: dict[str, str] = field(default_factory=dict)  # by place, the list that failed there
    doubt_elsewhere: str | None = None  # why some kind was listed only in `places`

    @property
    def everywhere(self) -> bool:
        return self.cluster_scoped or len(self.places) > _FEW_NAMESPACES

    @property
    def namespaces(self) -> list[str]:
        """Where to list, with "" for the whole cluster."""
        return [""] if self.everywhere else list(self.places)

    def covers(self, other: "_Listing") -> bool:
        complete = self.everywhere and not self.doubt_elsewhere
        return (complete or other.places <= self.places) and self.cluster_scoped >= other.cluster_scoped

    def doubt_about(self, place: str) -> str | None:
        return self.doubts.get(place) or self.doubts.get("")

    def doubt_beyond(self, place: str, dependents: list[Entry]) -> str | None:
        """What a Namespace owns outside itself can take further objects along there."""
        for other in sorted({each.record.namespace for each in dependents} - {place}):
            if why := self.doubt_about(other) if other in self.places else self.doubt_elsewhere:
                return why
        return None


class Dependents:
    def __init__(
        self,
        graph: OwnerGraph,
        dependencies: RuleDependencies,
        heeds: Callable[[Record], bool],
        time_share: TimeShare,
    ) -> None:
        """`heeds` picks the unprotected dependents that the rule itself must see."""
        self._time_share = time_share
        self._graph = graph
        self._dependencies = dependencies
        self._heeds = heeds
        self._clock = dependencies.clock
        self._resources: list[Resource] = []
        self._unavailable: list[str] = []
        self._listing = self._in_use = _Listing()
        self._refreshing = asyncio.Lock()
        self._forbidden = TTLCache[tuple[str, str], bool](4096, _FORBIDDEN_FOR, self._clock.monotonic)

    async def cover(self, due: Iterable[Item], since: float = float("-inf")) -> None:
        """Add what could go with these, from lists that began after `since`. Raises if all of them are in doubt."""
        scopes = {(_place_of(item), not item.namespace) for item in due}
        places = frozenset(place for place, _ in scopes)
        wanted, listing = _Listing(places, any(wide for _, wide in scopes)), self._listing
        if not (listing.covers(wanted) and listing.began >= since and self._is_recent()):
            began = time.monotonic()
            try:
                served, self._unavailable = await self._dependencies.discovery.deletable()
            except KubeError as error:
                raise NoEvidence(f"Nothing is deleted while the kinds cannot be listed: {error}") from error
            self._resources = [
                each for each in served if each.name not in EVENT_NAMES and each.group != GROUP
            ]
            for namespace in wanted.namespaces:  # or each of them would leave a 403 in the audit log
                for resource in await self._dependencies.discovery.forbidden(self._resources, namespace):
                    self._forbidden[resource.name, namespace] = True
            listing = await self._list(self._dependencies.client, wanted, at_once=4)
            self._time_share.spend(began, time.monotonic())
        if all(map(listing.doubt_about, places)):
            self._listing = _Listing()  # the next try must ask again
            raise NoEvidence(f"Nothing is deleted, because {listing.doubt_about(min(places))}")
        self._use(listing)

    async def refresh(self, reserved: KubeClient) -> None:
        """List again if the lists have grown old. Removals that ask together share the result."""
        if self._is_recent():
            return
        async with self._refreshing:
            if not self._is_recent():
                old = self._listing
                new = await self._list(reserved, _Listing(old.places, old.cluster_scoped))
                if begun := new.doubts.keys() - old.doubts.keys():  # it may pass, so a cleanup should wait
                    raise NoEvidence(f"Nothing is deleted, because {new.doubts[min(begun)]}")
                self._use(new)

    async def confirm_contents(self, reserved: KubeClient, namespace: str) -> None:
        """List every kind in a Namespace live, since it holds too much to be deleted on a cache's word."""
        listing = _Listing(frozenset({namespace}))
        for resource in self._resources:
            if resource.namespaced:
                await self._list_kind(reserved, listing, lambda _: False, resource)
        if why := listing.doubt_about(namespace):
            raise NoEvidence(f"Nothing is deleted, because {why}")
        stores = list(listing.listed.values())
        contents = [Entry(store, record) for store in stores for record in store]
        # The lists leave out an unmarked Deployment, which shows that its ReplicaSet's mark is an old copy.
        graph = OwnerGraph([*stores, *self._graph.stores, *self._graph.others])
        if found := of_dependents(contents, self._clock.now(), graph):
            raise NotRemoved("kept", found.why, found.reason)

    def doubt_about(self, describe: Callable[[], Item], dependents: list[Entry]) -> Unknown | None:
        """Why it is unknown what else would go with an object."""
        listing = self._in_use
        if not (listing.doubts or listing.doubt_elsewhere):
            return None
        place = _place_of(describe())
        if why := listing.doubt_about(place) or listing.doubt_beyond(place, dependents):
            return Unknown(f"It stays, because {why}", after(self._clock.now(), _ASK_AGAIN_AFTER))
        return None

    def withdraw(self) -> None:
        """Take the lists out of the graph, so that nothing is kept for what they showed long ago."""
        self._graph.others, self._graph.forbidden, self._in_use = [], set(), _Listing()
        if not self._is_recent():
            self._listing = _Listing()

    def warnings(self, claims: int) -> Iterator[str]:
        if claims:
            yield f"{claims} PersistentVolumeClaim{'s' if claims > 1 else ''} would go with the matching objects."
        for place, why in sorted(self._in_use.doubts.items()):
            yield f"Nothing is deleted in {place}, because {why}"
        for cause, names in (
            ("Caretaker may not list these kinds", self._graph.forbidden),
            ("These APIs are unavailable", self._unavailable),
        ):
            # A longer warning is cut off.
            for some in textwrap.wrap(", ".join(sorted(names)), 480, break_on_hyphens=False):
                yield f"{cause}, so their objects protect no owner or Namespace: {some}"

    def _is_recent(self) -> bool:
        listing = self._listing
        return self._clock.monotonic() < listing.good_until and all(store.fresh for store in listing.cached)

    def _use(self, listing: _Listing) -> None:
        self._listing = self._in_use = listing
        graph, stores = self._graph, (*listing.cached, *listing.listed.values())
        graph.others = [store for store in stores if store not in graph.stores]
        graph.forbidden = listing.forbidden

    async def _list(self, client: KubeClient, listing: _Listing, *, at_once: int = 1) -> _Listing:
        listing.began = self._clock.monotonic()
        missing = []
        for resource in self._resources:
            if resource.namespaced or listing.cluster_scoped:
                stores = client.stores.get(kind_of(resource).resource, ())
                usable = (store for store in stores if _shows_all_owners(store, listing.namespaces))
                if (cached := next(usable, None)) is not None:
                    listing.cached.append(cached)
                else:
                    missing.append(resource)
        watched = OwnerGraph([*self._graph.stores, *listing.cached])

        async def read(resources: list[Resource], matters: Callable[[Record], bool]) -> None:
            listing.thinned.difference_update(resources)
            work = functools.partial(self._list_kind, client, listing, matters)
            await for_each(resources, work, at_once=at_once)

        crds = [resource for resource in missing if resource.name == CRDS.name]
        await read(crds, lambda _: True)
        for store in (*listing.cached, *listing.listed.values()):
            if store.kind.resource.name == CRDS.name:
                listing.owned_crds.update(crd.name for crd in store if crd.owners)
        missing = [resource for resource in missing if resource not in crds]
        await read(missing, lambda record: self._heeds(record) or any(watched.children(record)))
        while owning := await _kinds_of_missing_owners(listing):
            await read(owning, lambda _: True)  # whole, so that no kind is listed a third time
        now = self._clock.monotonic()
        listing.good_until = now + max(_GOOD_FOR, 5 * (now - listing.began))
        return listing

    async def _list_kind(
        self, client: KubeClient, listing: _Listing, matters: Callable[[Record], bool], resource: Resource
    ) -> None:
        """`matters` picks which of the unmarked objects that have an owner stay in memory."""
        kind = kind_of(resource)
        if "owner" not in kind.indexes:
            kind = Kind(resource, WireObject, {"owner": by_owner})
        store: Store[Record] = listing.listed.get(resource) or Store(kind, 0)
        always = resource in (CLAIMS, NAMESPACES)
        has_owned_crd = resource.name in listing.owned_crds
        waiting = listing.namespaces
        for namespace in waiting:
            if (resource.name, namespace) in self._forbidden:
                listing.forbidden.add(resource.name)
                continue
            try:
                async for records, _ in live.read_pages(client, kind, namespace):
                    for record in records:
                        may_protect = record.unreadable or is_marked(record)
                        is_owned = record.owners or has_owned_crd
                        if always or may_protect or (is_owned and matters(record)):
                            store.table.put(record)
                            listing.listed[resource] = store
                        elif is_owned:
                            listing.thinned.add(resource)
            except KubeError as error:
                status = error.status if isinstance(error, Rejected) else None
                why = f"protected {resource.name} might go too, and listing them failed"
                # The error can name an object that a team may not see.
                why += "." if self._dependencies.namespace else f": {error}"
                if status == 403:
                    self._forbidden[resource.name, namespace] = True
                    listing.forbidden.add(resource.name)
                elif status != 500 or len(listing.doubts) >= _MOST_DOUBTS:
                    raise NoEvidence(f"Nothing is deleted, because {why}") from error
                elif namespace or not resource.namespaced or "" in listing.places:
                    listing.doubts.setdefault(namespace, why)
                else:  # one object that the server cannot convert fails every list that includes it
                    waiting += listing.places
                    listing.doubt_elsewhere = why


async def _kinds_of_missing_owners(listing: _Listing) -> list[Resource]:
    """An object that was left out may turn out to own one that matters."""
    kinds, known = set[str](), OwnerGraph(list(listing.listed.values()))
    async for records in in_slices(record for store in known.stores for record in store):
        for record in records:
            kinds.update(owner.kind for owner in record.owners if not known.owner(record, owner))
    return [resource for resource in listing.thinned if resource.kind in kinds]


def _place_of(item: Item) -> str:
    return item.name if item.resource == NAMESPACES.name else item.namespace


def _shows_all_owners(store: Store[Any], namespaces: list[str]) -> bool:
    kind = store.kind
    is_elsewhere = kind.namespace and namespaces != [kind.namespace]
    narrowed = is_elsewhere or kind.field_selector or kind.label_selector
    return store.fresh and "owner" in kind.indexes and not narrowed
