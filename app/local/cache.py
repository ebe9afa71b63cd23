"""A cache that reads only what it is asked to, and polls where the person may not watch."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Set
from dataclasses import replace
from typing import Any, NamedTuple

from app.cache import kinds, live
from app.cache.cache import Cache, OptionalWatch
from app.cache.kinds import Kind
from app.cache.records.base import R
from app.cache.reflector import Reflector
from app.cache.store import Store
from app.cache.table import Table
from app.cache.verifier import Verifier
from app.common.tasks import Signal
from app.kube.errors import KubeError, Rejected

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0  # between polls: short after a change, and longer while none comes
_DOUBT_EVERY = 10.0
_REST_FACTOR = 4  # a slow list is under way a fifth of the time at most


class Selection(NamedTuple):
    """By fields that never change, so an object leaves a selection only when it is deleted."""

    namespace: str | None = None
    node: str = ""  # the pods on it
    name: str = ""  # one object, which takes only the right to `get`


WHOLE = Selection()


class Part(Reflector[R]):
    """Mirrors one selection of a kind."""

    def __init__(self, selection: Selection, on_poll: Callable[[], None], *reflector: Any) -> None:
        super().__init__(*reflector)
        self.store = self._store
        self.error: KubeError | None = None
        self.written = Signal()
        self._selection = selection
        self._may_watch = not selection.name
        self._on_poll = on_poll

    @property
    def is_refused(self) -> bool:
        return isinstance(self.error, Rejected) and self.error.status == 403 and not self.store.fresh

    def _distrust(self, error: KubeError) -> None:
        self.error = error
        super()._distrust(error)

    async def _list(self) -> None:
        table: Table[R] = Table(self._kind.indexes)
        if name := self._selection.name:
            if record := await live.read_one(self._client, self._kind, "", name):
                cached = self.store.get("", name)
                table.put(cached if cached and cached == record else record)
        elif self._selection.node and not self.store.lists:
            # As a kubelet begins: from the API server's cache, which has an index by node where etcd has none.
            records, revision = await live.read_all(self._client, self._kind, query={"resourceVersion": "0"})
            for record in records:
                table.put(record)
            self.store.version, self._resumable = str(revision), True
        else:
            return await super()._list()
        self._verifier.schedule()
        return await self.store.swap(table)

    async def _follow(self) -> None:
        if self._may_watch:
            try:
                await super()._follow()
            except Rejected as error:
                if error.status != 403:
                    raise
                self._may_watch = False
        try:
            await self._poll()
        finally:
            self._resumable = False

    async def _poll(self) -> None:
        pause, took = _SHORTEST_PAUSE, 0.0

        def hurry(*_: object) -> None:
            nonlocal pause
            pause = _SHORTEST_PAUSE

        with self.store.subscribed(hurry):
            while True:
                self.store.heard()
                self._on_poll()
                await asyncio.sleep(_REST_FACTOR * took)
                pause = (
                    _SHORTEST_PAUSE if await self.written.wait(pause) else min(pause * 1.3, _LONGEST_PAUSE)
                )
                began = time.monotonic()
                await self._list()
                took = min(time.monotonic() - began, self._silence / _REST_FACTOR / 2)


class Union(Store[R]):
    """The newest version of each object in its parts. With no part it is stale, so it never passes for empty."""

    def __init__(self, kind: Kind[R], unread: Set[str]) -> None:
        super().__init__(kind, 0)
        self._unread = unread  # namespaces that nothing is decided about yet
        self.parts: dict[Selection, Part[R]] = {}
        self.is_complete = False  # it has no part, because this process holds all that there is
        self._has_been_whole = False
        self._deleted: set[str] = set()  # UIDs, which a slower part may still tell of
        self._doubted_at = time.monotonic()

    @property
    def fresh(self) -> bool:
        parts = self._deciding()
        return all(part.store.fresh for part in parts) if parts else self.is_complete

    def add(self, selection: Selection, part: Part[R]) -> None:
        self.parts[selection] = part
        part.store.follow(self._merge)

    def on_freshness(self) -> None:
        self._has_been_whole |= WHOLE in self.parts and self.parts[WHOLE].store.fresh
        self.failure = next(filter(None, (part.store.failure for part in self._deciding())), None)
        self.lists = self.lists or int(self.fresh)
        self._announce_freshness()

    def on_poll(self) -> None:
        """Polls miss a pod that comes and goes between two of them, and a drain may have seen it in a live list."""
        if self.kind is kinds.PODS and time.monotonic() - self._doubted_at > _DOUBT_EVERY:
            self._doubted_at = time.monotonic()
            self.lists += 1
            self._announce_freshness()

    def _deciding(self) -> list[Part[R]]:
        """Work goes on while the whole kind is first listed, and relies on it from then on."""
        narrow = [
            part for each, part in self.parts.items() if each != WHOLE and each.namespace not in self._unread
        ]
        return [self.parts[WHOLE]] if self._has_been_whole else narrow or list(self.parts.values())

    def _merge(self, old: R | None, new: R | None) -> None:
        if new is not None:
            held = self.get(new.namespace, new.name)
            is_older = held is not None and 0 < new.revision <= held.revision
            if new.uid not in self._deleted and not is_older:
                self.put(new)
        elif old is not None:
            if len(self.parts) > 1:
                self._deleted.add(old.uid)
            if (held := self.get(old.namespace, old.name)) and held.uid == old.uid:
                self.remove(old.namespace, old.name)


class LocalCache(Cache):
    """A lasting watch reads nothing until `read` names a selection. One that is for a while begins at once."""

    def __init__(self, *cache: Any) -> None:
        super().__init__(*cache)
        self.namespaces: list[str] = []  # if any, a watch that is for a while keeps to them
        self.unread: set[str] = set()
        self.stores: dict[Hashable, Union[Any]] = {}
        self._optional: dict[Hashable, OptionalWatch[Any]] = {}

    def narrowed(self, kind: Kind[R], namespace: str) -> Kind[R]:
        return kind  # `namespaces` does that

    def watch(self, kind: Kind[R], into: Store[R] | None = None) -> Union[R]:
        if kind.key not in self.stores:
            self.stores[kind.key] = Union(kind, self.unread)
        return self.stores[kind.key]

    def watch_if_allowed(self, kind: Kind[R]) -> OptionalWatch[R]:
        return self._optional.setdefault(kind.key, OptionalWatch(self.watch(kind)))

    @contextlib.contextmanager
    def watching(self, kind: Kind[R]) -> Iterator[Store[R]]:
        self.read(kind, selections_in(kind, self.namespaces))
        yield self.watch(kind)

    def read(self, kind: Kind[R], selections: Iterable[Selection] = (WHOLE,)) -> list[Part[R]]:
        """Begin to follow these selections, until the command ends."""
        union = self.watch(kind)
        return [union.parts.get(each) or self._start(union, each) for each in selections]

    def have_read(self, namespaces: Iterable[str]) -> None:
        self.unread.difference_update(namespaces)
        for union in self.stores.values():
            union.on_freshness()

    def on_write(self, path: str) -> None:
        for union in self.stores.values():
            if f"/{union.kind.resource.plural}/" in path:
                for part in union.parts.values():
                    part.written()

    def _start(self, union: Union[R], selection: Selection) -> Part[R]:
        kind = replace(union.kind, indexes={}, namespace=selection.namespace or union.kind.namespace)
        if selection.node:
            kind = replace(kind, field_selector=f"spec.nodeName={selection.node}")
        store = Store(kind, self._silence)
        store.feed = union.feed
        verifier = Verifier(self._client, store, self._verify_every, self._clock, self._verifying)
        part: Part[R] = Part(
            selection,
            union.on_poll,
            self._client,
            store,
            self._silence,
            self._metrics,
            verifier,
            lambda: None,
        )
        union.add(selection, part)

        def on_freshness() -> None:
            union.on_freshness()
            if store.fresh and (optional := self._optional.get(union.kind.key)):
                optional.store = union

        async def run() -> None:
            with store.subscribed(lambda *_: None, on_freshness):
                await part.run()

        self._tasks.supervise(f"follow {kind.resource.name}", run)
        return part


def selections_in(kind: Kind[Any], namespaces: Iterable[str]) -> list[Selection]:
    narrows = kind.resource.namespaced and kind.namespace is None
    return [Selection(namespace) for namespace in namespaces if narrows] or [WHOLE]
