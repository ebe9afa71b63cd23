"""Records of one kind, by name and by index."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, ValuesView
from typing import Generic

from app.cache.kinds import IndexKeys
from app.cache.records.base import R


class Table(Generic[R]):
    def __init__(self, indexes: Mapping[str, IndexKeys]) -> None:
        self._by_namespace: dict[str, dict[str, R]] = {}
        self._keys_of = dict(indexes)
        self._indexes: dict[str, dict[Hashable, dict[str, R]]] = {name: {} for name in indexes}
        self._owned = self._indexes.get("owner", {})
        self._count = 0
        self.unreadable: dict[str, R] = {}  # by UID

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[R]:
        for records in self._by_namespace.values():
            yield from records.values()

    def get(self, namespace: str, name: str) -> R | None:
        records = self._by_namespace.get(namespace)
        return records.get(name) if records else None

    def namespaces(self) -> Collection[str]:
        return self._by_namespace.keys()

    def in_namespace(self, namespace: str) -> Collection[R]:
        return self._by_namespace.get(namespace, {}).values()

    def indexed(self, index: str, key: Hashable) -> ValuesView[R]:
        return self._indexes[index].get(key, {}).values()

    def has_owner(self, uid: str) -> bool:
        """Whether any record names this owner. Without an index of owners, none is known to."""
        return uid in self._owned

    def put(self, record: R) -> R | None:
        """Store a record, and return the one that had its name."""
        records = self._by_namespace.setdefault(record.namespace, {})
        old = records.get(record.name)
        records[record.name] = record
        if old is None:
            self._count += 1
        elif old.unreadable:
            self.unreadable.pop(old.uid, None)
        if record.unreadable:
            self.unreadable[record.uid] = record
        for name, keys_of in self._keys_of.items():
            index, keys = self._indexes[name], keys_of(record)
            if old is not None and (old.uid != record.uid or keys_of(old) != keys):
                _unindex(index, keys_of(old), old.uid)
            for key in keys:
                index.setdefault(key, {})[record.uid] = record
        return old

    def remove(self, namespace: str, name: str) -> R | None:
        old = self.get(namespace, name)
        if old is not None:
            self._count -= 1
            self.unreadable.pop(old.uid, None)
            for index, keys_of in self._keys_of.items():
                _unindex(self._indexes[index], keys_of(old), old.uid)
            del self._by_namespace[namespace][name]
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]
        return old


def _unindex(index: dict[Hashable, dict[str, R]], keys: Iterable[Hashable], uid: str) -> None:
    for key in keys:
        if (bucket := index.get(key)) is not None:
            bucket.pop(uid, None)
            if not bucket:
                del index[key]
