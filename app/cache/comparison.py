"""Comparing what a live read found with what is in a store."""

import contextlib
from collections.abc import Iterator

from app.cache.records.base import Record, revision_of
from app.cache.store import WHOLE_KIND, Key, Store


class Comparison:
    """A difference only makes an object a suspect: usually its event is on the way, and clears it."""

    def __init__(self, store: Store[Record], *, same_selection: bool) -> None:
        self._store = store
        kind = store.kind
        self._has_every_object = same_selection or not (kind.field_selector or kind.label_selector)
        self._revision_before = revision_of(store.version)
        self._changed: set[Key] = set()  # since the read began, so the store may be ahead of the read
        self.differing: dict[Key, int] = {}

    @contextlib.contextmanager
    def during_read(self) -> Iterator["Comparison"]:
        with self._store.subscribed(self._on_change):
            yield self

    def _on_change(self, old: Record | None, new: Record | None) -> None:
        if record := new or old:
            self._changed.add((record.namespace, record.name))

    def found(self, record: Record) -> None:
        if cached := self._store.get(record.namespace, record.name):
            differs = _identity(cached) != _identity(record)
        else:
            differs = self._has_every_object and self._store.kind.namespace in (None, record.namespace)
        if differs:
            self._suspect((record.namespace, record.name), record.revision)

    def missing(self, namespace: str, name: str, revision: int = 0) -> None:
        if self._store.get(namespace, name):
            self._suspect((namespace, name), revision)

    def went_backwards(self, list_version: str) -> bool:
        """A consistent list is never older than what a watch has shown, unless etcd was restored."""
        if backwards := revision_of(list_version) < self._revision_before:
            self._store.suspect(WHOLE_KIND)
        return backwards

    def _suspect(self, key: Key, revision: int) -> None:
        if key not in self._changed:
            self.differing[key] = revision
            self._store.suspect(key, revision)
            if 0 < revision <= self._revision_before:  # the watch is past this, so no later event excuses it
                self._store.suspect(WHOLE_KIND)


def _identity(record: Record) -> tuple[object, ...]:
    """More than the version, because a restored etcd gives the same versions to other writes."""
    return record.uid, record.resource_version, record.generation, record.deleted_at, record.labels
