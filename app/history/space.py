"""The leader's account of the store: what it holds, making room, merging small batches, and expiry."""

import contextlib
import itertools
import secrets
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import datetime

import msgspec

from app.common.clock import Clock
from app.common.times import after
from app.history.batches import Block, EntryBatch, Summary, blocks_of
from app.history.config import HistoryConfig, format_size
from app.history.journal import Journal, current
from app.history.models import StoreFull
from app.history.stores.base import BatchStore, Listed, Missing, Name, Shelf, Unreadable

OVERHEAD = 4096  # charged for each batch, which also bounds how many there are
_LARGEST_MERGED = 600_000
_MERGE_AT = 12  # small batches
_LIST_AGAIN_AFTER = 5.0  # while it is full, since someone may have made room by hand
_TRUSTED_FOR = 3600.0
_NEVER = float("-inf")


def share_of(namespace: str | None) -> int:
    return zlib.crc32(namespace.encode()) or 1 if namespace else 0


class Space:
    """Its user makes one call at a time."""

    def __init__(self, store: BatchStore, journal: Journal, config: HistoryConfig, clock: Clock) -> None:
        self.store = store
        self.listing: dict[Name, Listed] = {}
        self.newest = 0  # the highest number that a batch has had
        self._journal = journal
        self._config = config
        self._clock = clock
        self._listed_at = _NEVER
        self._unlisted: set[Name] = set()  # written since the last list
        self._largest_merged = min(_LARGEST_MERGED, (config.capacity or 1 << 40) // 32)

    def used(self, which: Callable[[Name], bool] = lambda _: True) -> int:
        return sum(listed.size + OVERHEAD for name, listed in self.listing.items() if which(name))

    async def refresh(self, max_age: float = 0) -> None:
        if self._clock.monotonic() - self._listed_at >= max_age:
            self.listing, self._unlisted = await self.store.list(), set()
            self._listed_at = self._clock.monotonic()
            self.newest = max([self.newest, *(name.last for name in self.listing)])

    def new_name(self, shelf: Shelf, time: float, share: int = 0) -> Name:
        self.newest += 1
        return Name(shelf, self.newest, self.newest, int(time), share, secrets.randbits(32))

    async def write(self, name: Name, data: bytes) -> None:
        with self._changing():
            await self.store.write(name, data, exists=name in self.listing)
        if name not in self.listing:
            self._unlisted.add(name)
        self.listing[name] = Listed(len(data), secrets.token_hex(8))

    async def delete(self, name: Name) -> None:
        if name in self._unlisted:
            await self.refresh()
        with self._changing():
            await self.store.delete(name)
        self.listing.pop(name, None)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """After a failure it is unknown what the store holds."""
        listed_at, self._listed_at = self._listed_at, _NEVER
        yield
        self._listed_at = listed_at

    # Room

    async def admit(self, name: Name, size: int, namespace: str | None, reserved: int) -> None:
        """Make room for saved objects, and leave some for their entries and for merges. Raises `StoreFull`."""
        capacity, limit = self._config.capacity, self._config.namespace_capacity

        def over_share() -> bool:
            return (
                bool(namespace)
                and self.used(lambda n: n.share == name.share) + self._growth(name, size) > limit
            )

        def over_capacity() -> bool:
            return capacity is not None and self.used() + self._growth(name, size) > room

        room = (capacity or 0) * 15 // 16 - reserved
        await self.refresh(_TRUSTED_FOR)
        if over_share() or over_capacity():
            await self.refresh(_LIST_AGAIN_AFTER)
            await self._expire_saved()
        if over_share():
            raise StoreFull(
                f"The namespace {namespace} has used its {format_size(limit)} of the history's store "
                "(history.maxBytesPerNamespace). Room returns as its undos expire."
            )
        # Entries are given up only if that will help.
        if over_capacity() and await self._promised() + self._growth(name, size) <= room:
            await self._evict(over_capacity)
        if over_capacity():
            raise StoreFull(
                f"The history's store is full: promised undos take up its {format_size(capacity or 0)}. "
                "Room returns as they expire. Raise history.maxBytes, or use an object store."
            )

    async def make_room(self, name: Name, size: int) -> bool:
        """For entries. Returns whether they fit."""
        capacity = self._config.capacity

        def is_over(room: int) -> bool:
            return self.used() + self._growth(name, size) > room

        await self.refresh(_TRUSTED_FOR)
        if capacity and is_over(capacity - self._largest_merged - OVERHEAD):
            await self._expire_saved()
            await self._evict(lambda: is_over(capacity - self._largest_merged - OVERHEAD))
        return not (capacity and is_over(capacity))

    def _growth(self, name: Name, size: int) -> int:
        return size - self.listing[name].size if name in self.listing else size + OVERHEAD

    async def _promised(self) -> int:
        """About how much would be left, if all that promises no undo were dropped."""
        total, now = self.used(lambda name: name.shelf == "saved"), self._clock.now()
        async for name, summaries in self._oldest_first():
            if promised := sum(_promised(each, now) for each in summaries):
                total += OVERHEAD + self.listing[name].size * promised // sum(
                    each.count for each in summaries
                )
        return total

    async def _evict(self, is_needed: Callable[[], bool]) -> None:
        now = self._clock.now()

        def promised_only(blocks: list[Block]) -> list[Block]:
            entries = (each for block in blocks if _promised(block.summary, now) for each in block.entries())
            return list(blocks_of([entry for entry in entries if entry.is_promised(now)], now))

        async for name, summaries in self._oldest_first():
            if not is_needed():
                return
            if not summaries or any(_promised(each, now) < each.count for each in summaries):
                await self._rewrite(name, promised_only)

    async def _oldest_first(self) -> AsyncIterator[tuple[Name, list[Summary]]]:
        for name in reversed(current(self.listing)):
            with contextlib.suppress(Missing, Unreadable):
                if name in self.listing:
                    yield name, await self._journal.summaries(name, self.listing[name])

    async def _rewrite(self, name: Name, keep: Callable[[list[Block]], list[Block]]) -> None:
        await self._delete_replaced()  # or they would show again once the batch that replaces them is gone
        with contextlib.suppress(Missing, Unreadable):
            if name not in self.listing:
                return
            batch = await self._journal.read(name, self.listing[name])
            blocks = keep(batch.blocks)
            if not blocks and name != current(self.listing)[0]:  # the newest has the checkpoint
                await self.delete(name)
            elif blocks != batch.blocks:
                await self.write(name, msgspec.structs.replace(batch, blocks=blocks).encode())

    # Upkeep

    async def merge(self) -> None:
        """Join the latest small batches of entries, but for the newest, which may still grow."""
        names = current(self.listing)[1:]
        sizes = itertools.accumulate(self.listing[name].size for name in names)
        run = [name for name, total in zip(names, sizes, strict=True) if total <= self._largest_merged]
        # A batch may be replaced only together with all that have its number.
        while 0 < len(run) < len(names) and names[len(run)].last == run[-1].first:
            run.pop()
        small = [self.listing[name].size for name in run if name.first == name.last]
        if len(small) < (2 if sum(small) > self._largest_merged / 2 else _MERGE_AT):
            return
        batches = []
        for name in run:
            try:
                batches.append(await self._journal.read(name, self.listing[name]))
            except (Missing, Unreadable):
                break
        if batches and run[len(batches) - 1].first < run[0].first:
            blocks = [block for batch in reversed(batches) for block in batch.blocks]
            merged = run[0]._replace(first=run[len(batches) - 1].first)
            await self.write(merged, EntryBatch(blocks, batches[0].checkpoint).encode())
            await self._delete_replaced()

    async def expire(self) -> None:
        await self.refresh(_LIST_AGAIN_AFTER)
        await self._expire_saved()
        await self._delete_replaced()
        now = self._clock.now()
        cutoff = after(now, -self._config.keep_for)

        def stays(summary: Summary) -> bool:
            return summary.last >= cutoff or bool(_promised(summary, now))

        for name in reversed(current(self.listing)):
            if name not in self.listing or (name.first == name.last and name.time >= cutoff.timestamp()):
                continue
            try:
                summaries = await self._journal.summaries(name, self.listing[name])
            except Missing:
                continue
            except Unreadable:  # its key may come back, so it stays while any undo could rest on it
                may_promise = any(n.shelf == "saved" and n.last <= name.last + 1 for n in self.listing)
                if name.time + 86400 < cutoff.timestamp() and not may_promise:
                    await self.delete(name)
                continue
            if summaries and all(each.last >= cutoff for each in summaries):
                return
            if not summaries or not all(map(stays, summaries)):
                await self._rewrite(name, lambda blocks: [each for each in blocks if stays(each.summary)])

    async def _expire_saved(self) -> None:
        now = self._clock.now().timestamp()
        for name in [name for name in self.listing if name.shelf == "saved" and name.time < now]:
            await self.delete(name)

    async def _delete_replaced(self) -> None:
        in_use = set(current(self.listing))
        for name in [name for name in self.listing if name.shelf == "entries" and name not in in_use]:
            await self.delete(name)


def _promised(summary: Summary, now: datetime) -> int:
    return summary.promised if now < summary.promised_until else 0
