"""Who owns what: the one walk over owner references."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from app.cache.records.base import Owner, Record
from app.cache.store import Store
from app.kube.resources import CRDS, NAMESPACES, Resource


class Entry(NamedTuple):
    store: Store[Record]
    record: Record

    @property
    def resource(self) -> Resource:
        return self.store.kind.resource

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.record.name}"


class OwnerGraph:
    """It knows only what its stores hold. Where two hold versions of one object, both are reported."""

    def __init__(self, stores: list[Store[Any]], namespace: str | None = None) -> None:
        self.stores = stores
        self._namespace = namespace  # if given, an object elsewhere is nobody's child
        self.others: list[Store[Any]] = []  # of the remaining kinds, added for a while
        self.forbidden: set[str] = set()  # the kinds that are missing because they may not be listed

    def _all(self) -> list[Store[Any]]:
        return self.stores + self.others

    def children(self, owner: Record) -> Iterator[Entry]:
        for store in self._all():
            if store.table.has_owner(owner.uid):
                for record in store.table.indexed("owner", owner.uid):
                    if self._namespace in (None, record.namespace):
                        yield Entry(store, record)

    def dependents(self, top: Record, *, orphan: bool = False) -> list[Entry]:
        """All that Kubernetes deletes with `top`, at any depth. Orphaning spares only what `top` owns."""
        if top.namespace and not self._owns_any(top):  # as most objects, and each is asked about often
            return []
        found: dict[tuple[str, str], Entry] = {}
        waiting = [*(() if orphan else self.children(top)), *self._contents(top)]
        for entry in waiting:
            record = entry.record
            if record.uid != top.uid and (record.uid, record.resource_version) not in found:
                found[record.uid, record.resource_version] = entry
                waiting += [*self.children(record), *self._contents(record), *self._defined_by(entry)]
        return list(found.values())

    def _owns_any(self, owner: Record) -> bool:
        for store in self._all():  # noqa: SIM110
            if store.table.has_owner(owner.uid):
                return True
        return False

    def _defined_by(self, entry: Entry) -> list[Entry]:
        """A CRD takes every object of its kind along, in all namespaces."""
        if entry.resource.name != CRDS.name:
            return []
        stores = [store for store in self._all() if store.kind.resource.name == entry.record.name]
        return [Entry(store, record) for store in stores for record in store]

    def is_namespace(self, record: Record) -> bool:
        if record.namespace:
            return False
        found = (store.get("", record.name) for store in self._all() if store.kind.resource == NAMESPACES)
        return any(each and each.uid == record.uid for each in found)

    def _contents(self, record: Record) -> list[Entry]:
        stores = self._all() if self.is_namespace(record) else ()
        return [Entry(store, each) for store in stores for each in store.in_namespace(record.name)]

    def owner(self, child: Record, reference: Owner | None) -> Entry | None:
        """None unless the graph holds that very object. A namesake is not the owner."""
        if reference is not None:
            for store in self._all():
                if store.kind.resource.kind == reference.kind:
                    namespace = child.namespace if store.kind.resource.namespaced else ""
                    found = store.get(namespace, reference.name)
                    if found is not None and found.uid == reference.uid:
                        return Entry(store, found)
        return None

    def controllers(self, record: Record) -> Iterator[Entry]:
        """Its controller, that one's controller, and so on up."""
        seen = {record.uid}
        while (entry := self.owner(record, record.controller)) and entry.record.uid not in seen:
            record = entry.record
            seen.add(record.uid)
            yield entry
