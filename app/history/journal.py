"""Searching and summing the stored entries, on any replica. Summaries, sums and a few batches stay in memory."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Hashable, Mapping
from datetime import UTC, date

from cachetools import LRUCache

from app.cache.freed import NOTHING, Freed
from app.common.tasks import for_each
from app.history.batches import Block, EntryBatch, Summary, keys_of, text_in_matches
from app.history.models import Entry, Filter, Grouping, StoreFailed
from app.history.stores.base import BatchStore, Listed, Missing, Name, Unreadable

Sums = dict[tuple[date, str], tuple[int, int, Freed]]  # by day and group: deleted, drained and freed
Unread = Counter[str]  # why batches could not be read

_SUMMARY_BYTES = 24 << 20  # enough for several million entries
_SUM_ROWS = 50_000
_RECENT_BYTES = 4 << 20
_READS_AT_ONCE = 8
_ATTEMPTS = 5  # a batch can be merged away between the list and the read


def current(listing: Mapping[Name, Listed]) -> list[Name]:
    """The batches of entries, newest first, without those that a merged batch has replaced."""
    names = (name for name in listing if name.shelf == "entries")
    found: list[Name] = []
    for name in sorted(names, key=lambda name: (-name.last, name.first, name.tag)):
        if not found or name.first < found[-1].first or name[:3] == found[-1][:3]:
            found.append(name)
    return found


def batch_number(entry_id: str) -> int:
    return int(entry_id[:8], 16)


class Journal:
    def __init__(self, store: BatchStore) -> None:
        self._store = store
        self._summaries = LRUCache[Hashable, list[Summary]](
            _SUMMARY_BYTES, lambda summaries: sum(len(each.keys) + 300 for each in summaries) + 300
        )
        self._sums = LRUCache[Hashable, Sums](_SUM_ROWS, lambda sums: len(sums) + 1)
        # For whoever asks the same again and again: a batch's blocks, or why it cannot be read.
        self._recent = LRUCache[Hashable, list[Block] | str](_RECENT_BYTES, _weight)

    async def read(self, name: Name, listed: Listed) -> EntryBatch:
        batch = EntryBatch.decode(await self._store.read(name))
        self._summaries[name, listed] = [block.summary for block in batch.blocks]
        return batch

    async def summaries(self, name: Name, listed: Listed) -> list[Summary]:
        if (known := self._summaries.get((name, listed))) is not None:
            return known
        return [block.summary for block in (await self.read(name, listed)).blocks]

    async def find(
        self,
        wanted: Filter,
        unread: Unread,
        before: str | None = None,
        among: Callable[[Name], bool] = lambda _: True,
    ) -> AsyncGenerator[Entry, None]:
        """Newest first, from the entry before the id `before`."""
        text = text_in_matches(wanted)
        for _ in range(_ATTEMPTS):
            unread.clear()
            listing = await self._store.list("entries")
            names = [
                n for n in current(listing) if among(n) and not (before and n.first > batch_number(before))
            ]
            try:
                async for _, blocks in self._blocks(names, listing, wanted, unread):
                    for block in reversed(blocks):
                        for entry in reversed(_entries(block, text, unread)):
                            if not (before and entry.id >= before) and wanted.matches(entry):
                                before = entry.id
                                yield entry
                    await asyncio.sleep(0)
            except Missing:
                continue
            return
        raise StoreFailed("The history kept changing while it was read.")

    async def totals(self, wanted: Filter, by: Grouping | None, unread: Unread) -> Sums:
        for _ in range(_ATTEMPTS):
            unread.clear()
            try:
                return await self._totals(await self._store.list("entries"), wanted, by, unread)
            except Missing:
                continue
        raise StoreFailed("The history kept changing while it was read.")

    async def _totals(
        self, listing: Mapping[Name, Listed], wanted: Filter, by: Grouping | None, unread: Unread
    ) -> Sums:
        def key(name: Name) -> Hashable:
            """A batch that lies wholly within the period has the same sums for any such period."""
            known = self._summaries.get((name, listing[name]))
            within = known and all(wanted.overlaps(each.last, each.first) for each in known)
            return name, listing[name], by, wanted._replace(since=None, until=None) if within else wanted

        total: Sums = {}
        unsummed, text = [], text_in_matches(wanted)
        for name in current(listing):
            if (sums := self._sums.get(key(name))) is None:
                unsummed.append(name)
            else:
                _add(total, sums)
        async for name, blocks in self._blocks(unsummed, listing, wanted, unread):
            sums, faults = {}, unread.total()
            for block in blocks:
                _add(sums, _sums_of(list(filter(wanted.matches, _entries(block, text, unread))), by))
                await asyncio.sleep(0)
            if blocks and faults == unread.total() and len(sums) < _SUM_ROWS:
                self._sums[key(name)] = sums
            _add(total, sums)
        return total

    async def _blocks(
        self, names: list[Name], listing: Mapping[Name, Listed], wanted: Filter, unread: Unread
    ) -> AsyncGenerator[tuple[Name, list[Block]], None]:
        """The blocks that may match. More batches are read at once as the search goes on."""
        keys, width = keys_of(wanted), 1
        read: dict[Name, list[Block]] = {}

        def may_match(name: Name) -> bool:
            known = self._summaries.get((name, listing[name]))
            return known is None or any(each.may_match(wanted, keys) for each in known)

        async def read_one(name: Name) -> None:
            if isinstance(blocks := await self._blocks_of(name, listing[name]), str):
                unread[blocks] += 1
            else:
                read[name] = [block for block in blocks if block.summary.may_match(wanted, keys)]

        names = list(filter(may_match, names))
        while names:
            some, names, width = names[:width], names[width:], min(width * 2, _READS_AT_ONCE)
            await for_each(some, read_one, at_once=len(some))
            for name in some:
                yield name, read.pop(name, [])

    async def _blocks_of(self, name: Name, listed: Listed) -> list[Block] | str:
        if (blocks := self._recent.get((name, listed))) is None:
            try:
                blocks = (await self.read(name, listed)).blocks
            except Unreadable as error:
                blocks = str(error)
            if _weight(blocks) <= _RECENT_BYTES:
                self._recent[name, listed] = blocks
        return blocks


def _weight(blocks: list[Block] | str) -> int:
    return 500 + (0 if isinstance(blocks, str) else sum(len(b.lines) + len(b.summary.keys) for b in blocks))


def _entries(block: Block, containing: bytes, unread: Unread) -> list[Entry]:
    try:
        return block.entries(containing)
    except Unreadable as error:
        unread[str(error)] += 1
        return []


def _sums_of(entries: list[Entry], by: Grouping | None) -> Sums:
    sums: Sums = {}
    for entry in entries:
        group = entry.place if by == "namespace" else entry.reaper if by else None
        key, is_drain = (entry.time.astimezone(UTC).date(), group or ""), entry.action == "drain"
        deleted, drained, freed = sums.get(key, (0, 0, NOTHING))
        freed = freed if entry.freed is NOTHING else freed + entry.freed
        sums[key] = deleted + (not is_drain), drained + is_drain, freed
    return sums


def _add(total: Sums, more: Sums) -> None:
    for key, row in more.items():
        old = total.get(key)
        total[key] = (old[0] + row[0], old[1] + row[1], old[2] + row[2]) if old else row
