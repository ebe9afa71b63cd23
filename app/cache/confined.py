"""One namespace of a shared store, for work that must neither see the others nor wake for them."""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterator, ValuesView
from typing import Any

from app.cache.records.base import R
from app.cache.store import Store
from app.cache.table import Table


class _ConfinedTable(Table[R]):
    """It asks the store for its table each time, because a new list replaces that."""

    def __init__(self, whole: Store[R], namespace: str) -> None:
        self._whole = whole
        self._namespace = namespace

    def __len__(self) -> int:
        return len(self.in_namespace(self._namespace))

    def __iter__(self) -> Iterator[R]:
        return iter(self.in_namespace(self._namespace))

    def get(self, namespace: str, name: str) -> R | None:
        return self._whole.get(self._own(namespace), name)

    def namespaces(self) -> Collection[str]:
        return (self._namespace,)

    def in_namespace(self, namespace: str) -> Collection[R]:
        return self._whole.in_namespace(self._own(namespace))

    def indexed(self, index: str, key: Hashable) -> ValuesView[R]:
        found = self._whole.indexed(index, key)
        return {each.uid: each for each in found if each.namespace == self._namespace}.values()

    def has_owner(self, uid: str) -> bool:
        return self._whole.table.has_owner(uid) and bool(self.indexed("owner", uid))

    def _own(self, namespace: str) -> str:
        if namespace != self._namespace:  # an empty answer would be read as "gone"
            raise LookupError(f"only the namespace {self._namespace} can be seen")
        return namespace


class ConfinedStore(Store[R]):
    """For reading only. Its kind and its freshness are those of the whole store."""

    def __init__(self, whole: Store[R], namespace: str) -> None:
        self._whole = whole
        self._namespace = namespace
        self.table = _ConfinedTable(whole, namespace)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    @property
    def unreadable(self) -> Collection[R]:
        return [each for each in self._whole.unreadable if each.namespace == self._namespace]

    @property
    def fresh(self) -> bool:
        return self._whole.fresh

    @property
    def staleness(self) -> str | None:
        if self.fresh or not self.failure:
            return self._whole.staleness
        # The error of a cluster-wide list can name an object of any namespace.
        return f"Caretaker cannot watch {self.kind.resource.name}; its log says why"

    @contextlib.contextmanager
    def subscribed(
        self,
        on_change: Callable[[R | None, R | None], object],
        on_freshness: Callable[[], object] = lambda: None,
        namespace: str | None = None,
    ) -> Iterator[None]:
        with self._whole.subscribed(on_change, on_freshness, self._namespace):
            yield
