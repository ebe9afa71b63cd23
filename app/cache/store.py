"""The cached objects of one kind, whether they can be trusted, and who hears of their changes."""

import contextlib
import time
from collections.abc import Callable, Collection, Hashable, Iterator, ValuesView
from typing import Generic, TypeVar

import structlog

from app.cache.feed import Feed
from app.cache.kinds import Kind
from app.cache.records.base import R
from app.cache.table import Table
from app.common.tasks import Signal, in_slices
from app.common.times import utcnow

log = structlog.get_logger()
T = TypeVar("T")

Key = tuple[str, str]  # namespace and name

CATCH_UP = 2.0  # a healthy watch shows a change within this time
WHOLE_KIND: Key = ("", "")  # a suspect that no event clears


class Store(Generic[R]):
    """Collections that it returns are live views: copy one before awaiting in a loop over it."""

    def __init__(self, kind: Kind[R], silence: float) -> None:
        self.kind = kind
        self.table: Table[R] = Table(kind.indexes)
        self.lists = 0  # completed lists; a change means that events may have been missed
        self.version = ""  # the resource version that the watch has reached
        # Objects that a live read saw otherwise, each with the revision by which the watch should tell of it.
        self.suspects: dict[Key, int] = {}
        self.suspected = Signal()
        self.feed = Feed()
        self.failure: str | None = None
        self.fresh_since = utcnow()
        self._silence = silence
        self._trusted_until = float("-inf")
        # Tuples, so that a listener may unsubscribe while it is being called.
        self._on_change: tuple[Callable[[R | None, R | None], object], ...] = ()
        self._on_change_in: dict[str, tuple[Callable[[R | None, R | None], object], ...]] = {}  # by namespace
        self._on_freshness: tuple[Callable[[], object], ...] = ()

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[R]:
        return iter(self.table)

    def get(self, namespace: str, name: str) -> R | None:
        return self.table.get(namespace, name)

    def in_namespace(self, namespace: str) -> Collection[R]:
        return self.table.in_namespace(namespace)

    def indexed(self, index: str, key: Hashable) -> ValuesView[R]:
        return self.table.indexed(index, key)

    @property
    def unreadable(self) -> Collection[R]:
        """The objects that could be read only in part. They are also among all the others."""
        return self.table.unreadable.values()

    def why_unreadable(self, record: R) -> str:
        return f"{self.kind.resource.kind} {record.full_name} cannot be read: {record.unreadable}."

    @property
    def fresh(self) -> bool:
        # By the clock, so that a process which was frozen wakes up distrusting its cache.
        return time.monotonic() < self._trusted_until

    @property
    def staleness(self) -> str | None:
        """Why this kind cannot be trusted now."""
        if self.fresh:
            return None
        why = self.failure or ("its watch has gone silent" if self.lists else "its first list is under way")
        return f"the cache of {self.kind.resource.name} is not fresh: {why}"

    def follow(self, on_change: Callable[[R | None, R | None], object]) -> None:
        """Subscribe for as long as the store lives, beginning with the objects already in it."""
        self._on_change += (on_change,)
        for record in self:
            on_change(None, record)

    @contextlib.contextmanager
    def subscribed(
        self,
        on_change: Callable[[R | None, R | None], object],
        on_freshness: Callable[[], object] = lambda: None,
        namespace: str | None = None,
    ) -> Iterator[None]:
        """Call `on_change(old, new)` after each change. Both have one UID; either may be None."""
        if namespace is None:
            self._on_change += (on_change,)
        else:
            self._on_change_in[namespace] = (*self._on_change_in.get(namespace, ()), on_change)
        self._on_freshness += (on_freshness,)
        try:
            yield
        finally:
            if namespace is None:
                self._on_change = _without_one(self._on_change, on_change)
            elif others := _without_one(self._on_change_in.pop(namespace), on_change):
                self._on_change_in[namespace] = others
            self._on_freshness = _without_one(self._on_freshness, on_freshness)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for changes until the condition holds, and return whether it did in time."""
        if condition():
            return True
        changed = Signal()
        deadline = None if timeout is None else time.monotonic() + timeout
        with self.subscribed(changed, changed):
            while not condition():
                left = None if deadline is None else deadline - time.monotonic()
                if left is not None and left <= 0:
                    return False
                await changed.wait(left)
        return True

    async def until_seen(self, written: R, timeout: float = CATCH_UP) -> bool:
        """Wait briefly for the watch to show a write, and so all before it. Return whether it did in time."""

        def is_seen() -> bool:
            cached = self.get(written.namespace, written.name)
            return cached is not None and cached.revision >= written.revision

        if not (seen := await self.until(is_seen, timeout)):
            self.suspect((written.namespace, written.name), written.revision)
        return seen

    async def until_changed(self, before: R) -> None:
        """Wait likewise for a write whose answer is not the object: a scale or a delete."""
        await self.until(lambda: self.get(before.namespace, before.name) != before, CATCH_UP)

    async def settled(self) -> None:
        """Wait until the first list has either worked or failed."""
        await self.until(lambda: self.fresh or self.failure)

    def suspect(self, key: Key, revision: int = 0) -> None:
        """Have the kind verified, unless the watch soon brings news of this object."""
        self.suspects[key] = revision
        self.suspected()

    # What follows is for the reflector.

    def put(self, record: R) -> None:
        if record.unreadable:
            self._log_if_new(record)
        if self.suspects:
            self.suspects.pop((record.namespace, record.name), None)
        self._announce(self.table.put(record), record)

    def remove(self, namespace: str, name: str) -> None:
        self.suspects.pop((namespace, name), None)
        if (old := self.table.remove(namespace, name)) is not None:
            self._announce(old, None)

    async def swap(self, table: Table[R]) -> None:
        """Replace everything at once, then tell listeners what differs."""
        for record in table.unreadable.values():
            self._log_if_new(record)
        before, self.table = self.table, table
        self.lists += 1
        self.suspects.clear()
        if not (self._on_change or self._on_change_in):
            return
        async for records in in_slices(before):
            for old in records:
                if table.get(old.namespace, old.name) is None:
                    self._announce(old, None)
        async for records in in_slices(table):
            for new in records:
                if (replaced := before.get(new.namespace, new.name)) is not new:
                    self._announce(replaced, new)

    def heard(self) -> None:
        was_fresh = self.fresh
        self._trusted_until = time.monotonic() + self._silence
        if not was_fresh:
            self.failure, self.fresh_since = None, utcnow()
            self._announce_freshness()

    def distrust(self, failure: str) -> None:
        self._trusted_until = float("-inf")
        self.failure = failure
        self._announce_freshness()

    def _log_if_new(self, record: R) -> None:
        if record.uid not in self.table.unreadable:
            kind = self.kind.resource.name
            log.warning("an object cannot be read", kind=kind, name=record.full_name, why=record.unreadable)

    def _announce_freshness(self) -> None:
        for listener in self._on_freshness:
            listener()

    def _announce(self, old: R | None, new: R | None) -> None:
        if old is not None and new is not None and old.uid != new.uid:
            self._announce(old, None)
            old = None
        listeners = self._on_change
        if self._on_change_in and (record := new or old):
            listeners += self._on_change_in.get(record.namespace, ())
        for listener in listeners:
            try:
                listener(old, new)
            except Exception:  # one feature's bug must not blind the others
                log.exception("cache listener failed", kind=self.kind.resource.name)


def _without_one(listeners: tuple[T, ...], leaving: T) -> tuple[T, ...]:
    position = listeners.index(leaving)
    return listeners[:position] + listeners[position + 1 :]
