"""The stream of a tenant's pod changes. A reader has a bounded queue, so it can never slow the cache."""

import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable

from app.cache.records.pods import Pod
from app.common.tasks import Signal

MOST_QUEUED = 2000

Change = tuple[Pod | None, Pod | None]


class FellBehind(Exception):
    """Changes were dropped, so the reader must list again."""


class Reader:
    def __init__(self, wants: Callable[[Pod], bool]) -> None:
        self._wants = wants
        self._queue: deque[Change] = deque()
        self._arrived = Signal()
        self.dropped = False

    def offer(self, old: Pod | None, new: Pod | None) -> None:
        # To a reader of one app, a pod that is relabelled arrives or leaves.
        old, new = (pod if pod and self._wants(pod) else None for pod in (old, new))
        if self.dropped or not (old or new):
            return
        self._queue.append((old, new))
        if len(self._queue) > MOST_QUEUED:
            self.dropped = True
            self._queue.clear()
        self._arrived()

    async def changes(self) -> AsyncGenerator[Change, None]:
        while not self.dropped:
            if self._queue:
                yield self._queue.popleft()
            else:
                await self._arrived.wait()
        raise FellBehind


class PodEvents:
    def __init__(self) -> None:
        self._readers: dict[str, weakref.WeakSet[Reader]] = {}  # by tenant

    def __len__(self) -> int:
        return sum(map(len, self._readers.values()))

    def open(self, tenant: str, wants: Callable[[Pod], bool]) -> Reader:
        """It hears of changes from now on, until it is closed or nobody refers to it."""
        self._readers = {name: readers for name, readers in self._readers.items() if readers}
        reader = Reader(wants)
        self._readers.setdefault(tenant, weakref.WeakSet()).add(reader)
        return reader

    def close(self, tenant: str, reader: Reader) -> None:
        self._readers.get(tenant, weakref.WeakSet()).discard(reader)

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        if self._readers and (pod := new or old):
            for reader in self._readers.get(pod.namespace, ()):
                reader.offer(old, new)
