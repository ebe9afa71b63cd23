"""Saving objects before they are deleted, and knowing of each copy whether its object then went.

A copy is stored together with the entry that it will get. Until the journal has that entry, or the deletion is
known not to have happened, the copy is unsettled, and the journal's checkpoint tells the next leader so.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
import structlog

from app.common.clock import Clock
from app.common.times import EARLIEST
from app.history.batches import Checkpoint, SavedLine, saved_lines, with_lines
from app.history.models import Entry
from app.history.space import Space, share_of
from app.history.stores.base import Missing, Name, Unreadable
from app.kube.resources import Resource

log = structlog.get_logger()

LATE_DELETE = 90.0  # how long after it was sent a delete may still take effect
_UNUSED_FOR = 120.0  # a reaper tries a refused delete again within this time, and needs no second copy
_MARGIN = 300.0  # from the save to the delete
_GROWS_UP_TO = 64 << 10  # a batch is written whole each time, so only a small one takes more
_WRITE_BYTES = 2 << 20  # of JSON
_SMALL_WRITE = 512 << 10  # with this, a batch that grows still fits in one Secret
_ENTRY_BYTES = 200  # kept free for each entry that is yet to be written


@dataclass(eq=False)
class Copy:
    entry: Entry
    resource: Resource
    undo_for: float
    versions: Mapping[str, str]  # by UID, of the object and all that goes with it
    objects: list[msgspec.Raw]  # until it is stored
    claims: list[dict[str, object]] = field(default_factory=list)
    kept_until: datetime = EARLIEST
    used_at: float = 0
    check_at: float | None = None  # set while a delete may have taken effect: when to look for the object
    doubted_until: float = 0


@dataclass
class _Growing:
    name: Name
    lines: int


class _Located(msgspec.Struct):
    resource: Resource


class Archive:
    """One for each term as leader. Its user makes one call at a time of those that wait."""

    def __init__(self, space: Space, clock: Clock) -> None:
        self.unsettled: dict[str, Copy] = {}  # by UID
        self._space = space
        self._clock = clock
        self._growing: dict[tuple[int, int], _Growing] = {}  # by share and expiry
        self._last_written: tuple[Name, bytes] | None = None
        self._unneeded: set[Name] = set()  # batches of which no object is known to have gone

    def copy_of(self, uid: str) -> Copy | None:
        """Only if it will be kept for long enough."""
        copy = self.unsettled.get(uid)
        if copy is None or self._clock.seconds_until(copy.kept_until) < copy.undo_for + _MARGIN / 2:
            return None
        copy.used_at = self._clock.monotonic()
        return copy

    async def save(self, copies: list[Copy], namespace: str | None, unwritten: int) -> None:
        """They are of one rule, and are charged to `namespace`. `unwritten` entries need room too."""
        for some in _in_writes(copies):
            reserved = (len(self.unsettled) + len(some) + unwritten) * _ENTRY_BYTES
            await self._write(some, namespace, reserved)

    async def _write(self, copies: list[Copy], namespace: str | None, reserved: int) -> None:
        key = share, expiry = share_of(namespace), _expiry(self._clock.now(), copies[0].undo_for)
        growing = self._growing.get(key) if sum(map(_size, copies)) <= _SMALL_WRITE else None
        earlier = growing and await self._contents(growing.name)
        if not (growing and earlier):
            growing, earlier = _Growing(self._space.new_name("saved", expiry, share), 0), None
        lines = [SavedLine(copy.entry, copy.objects) for copy in copies]
        data = await asyncio.to_thread(with_lines, earlier, lines)
        await self._space.admit(growing.name, len(data), namespace, reserved)
        self._growing.pop(key, None)  # for good, if it stays unknown how many lines it has
        await self._space.write(growing.name, data)
        if not earlier:
            self._unneeded.add(growing.name)
        for line, copy in enumerate(copies, growing.lines):
            copy.objects = []
            self._note(copy, growing.name, line)
        if len(data) < _GROWS_UP_TO:
            self._growing[key] = _Growing(growing.name, growing.lines + len(copies))
            self._last_written = growing.name, data

    async def _contents(self, name: Name) -> bytes | None:
        if self._last_written and self._last_written[0] == name:
            return self._last_written[1]
        try:
            return await self._space.store.read(name)
        except (Missing, Unreadable):
            return None

    def _note(self, copy: Copy, name: Name, line: int) -> None:
        copy.entry.saved, copy.used_at = (str(name), line), self._clock.monotonic()
        copy.kept_until = datetime.fromtimestamp(name.time, UTC)
        if earlier := self.unsettled.get(copy.entry.uid):
            copy.check_at, copy.doubted_until = earlier.check_at, earlier.doubted_until
        self.unsettled[copy.entry.uid] = copy

    def take(self, uid: str) -> Copy | None:
        """Its object has gone."""
        if (copy := self.unsettled.pop(uid, None)) and copy.entry.saved:
            self._unneeded.discard(Name.parse(copy.entry.saved[0]))
        return copy

    def release(self, uid: str) -> bool:
        """Its object stays, unless an earlier delete is still in doubt. Returns whether that settled it."""
        copy = self.unsettled.get(uid)
        return bool(copy and copy.check_at is None and self.unsettled.pop(uid))

    def release_unused(self) -> bool:
        since = self._clock.monotonic() - _UNUSED_FOR
        unused = [uid for uid, copy in self.unsettled.items() if copy.used_at < since]
        return sum(map(self.release, unused)) > 0

    async def drop_unneeded(self) -> None:
        """Deletes that are refused again and again must not fill the store."""
        now = self._clock.now().timestamp()
        self._growing = {key: each for key, each in self._growing.items() if each.name.time > now}
        in_use = {copy.entry.saved[0] for copy in self.unsettled.values() if copy.entry.saved}
        for name in [name for name in self._unneeded if str(name) not in in_use]:
            self._growing = {key: each for key, each in self._growing.items() if each.name != name}
            await self._space.delete(name)
            self._unneeded.discard(name)

    def checkpoint(self, unwritten: Iterable[Entry]) -> Checkpoint:
        unsettled: dict[str, list[int]] = {}
        for entry in (*unwritten, *(copy.entry for copy in self.unsettled.values())):
            if entry.saved:
                unsettled.setdefault(entry.saved[0], []).append(entry.saved[1])
        growing = {str(each.name): each.lines for each in self._growing.values()}
        return Checkpoint(self._space.newest, growing, unsettled)

    async def recover(self, checkpoint: Checkpoint) -> None:
        """Take over what the last leader saved, and may have deleted."""
        for name in sorted(name for name in self._space.listing if name.shelf == "saved"):
            start = 0 if name.last > checkpoint.newest else checkpoint.growing.get(str(name))
            named = checkpoint.unsettled.get(str(name), [])
            if start is None and not named:
                continue
            try:
                lines = saved_lines(await self._space.store.read(name))
                for number, line in enumerate(lines):
                    if number in named or (start is not None and number >= start):
                        self._recover(SavedLine.decode(line), name, number)
            except Missing:
                continue
            except Unreadable as error:
                log.warning("saved objects cannot be read", batch=str(name), why=str(error))

    def _recover(self, line: SavedLine, name: Name, number: int) -> None:
        entry, now = line.entry, self._clock.monotonic()
        undo_for = ((entry.undo_until or entry.time) - entry.time).total_seconds()
        resource = msgspec.json.decode(line.objects[0], type=_Located).resource
        self._note(
            Copy(entry, resource, undo_for, {}, [], check_at=now, doubted_until=now + LATE_DELETE),
            name,
            number,
        )


def _size(copy: Copy) -> int:
    return sum(map(len, copy.objects))


def _in_writes(copies: list[Copy]) -> Iterator[list[Copy]]:
    some, size = list[Copy](), 0
    for copy in copies:
        if some and size + _size(copy) > _WRITE_BYTES:
            yield some
            some, size = [], 0
        some.append(copy)
        size += _size(copy)
    yield some


def _expiry(now: datetime, undo_for: float) -> int:
    """Rounded up by at most a quarter of `undo_for`, so that copies share batches, which expire whole."""
    step: int = 2 ** min(max(int(math.log2(undo_for / 4)), 8), 16)
    return math.ceil((now.timestamp() + undo_for + _MARGIN) / step) * step
