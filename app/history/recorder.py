"""The leader's part of the history: it hears of each removal, and is the only writer of the store."""

import asyncio
import contextlib
import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec
import structlog

from app.cache import live
from app.cache.kinds import Kind
from app.cache.records.base import Record, WireSecret
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.tasks import Backoff, Signal, Tasks, for_each
from app.common.times import after
from app.events.event import Actor, Event, Events
from app.history.archive import LATE_DELETE, Archive, Copy
from app.history.batches import BLOCK_ENTRIES, Checkpoint, EntryBatch, blocks_of
from app.history.config import HistoryConfig
from app.history.journal import Journal, current
from app.history.models import Entry, HistoryOff, StoreFailed
from app.history.space import Space
from app.history.stores.base import BatchStore, Missing, Name, Unreadable
from app.kube.client import KubeClient
from app.kube.errors import KubeError, Rejected, WriteRefused

log = structlog.get_logger()

_MOST_WAITING = 20_000  # entries, while the store does not answer
_MOST_IN_A_WRITE = 4 * BLOCK_ENTRIES
_WRITE_EVERY, _BURST = (
    10.0,
    10,
)  # a steady trickle of deletions shares writes, and a rare one is stored at once
_GATHER = 0.3
_GROWS_FOR = 86400.0  # entries expire by the block, so a block must not span long
_EXPIRE_EVERY = 600.0
_LOOK_AGAIN_AFTER = 10.0
_FLUSH_PATIENCE = 5.0
_COMPLETE_PATIENCE = 30.0
_NOT_BY_A_RULE = ("drain", "externalApp")


class Recorder:
    def __init__(
        self,
        store: BatchStore,
        journal: Journal,
        config: HistoryConfig,
        client: KubeClient,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        """`client` is fenced, so that only the leader writes."""
        self.config = config
        self.space = Space(store, journal, config, clock)
        self.events = Events()  # told of deletions that only a look for the object has shown
        self.failing = False
        self.waiting = deque[Entry]()
        self._journal = journal
        self._client = client
        self._dropped = metrics.history_dropped
        self._clock = clock
        self._lock = asyncio.Lock()
        self._settling = asyncio.Lock()
        self._woken, self._doubted = Signal(), Signal()
        self._archive: Archive | None = None  # until this term has taken over from the last
        self._growing: tuple[Name, list[Entry]] | None = None
        self._unanswered: int | None = None  # how many entries a failed write added; it may yet take effect
        self._settled = False  # the stored checkpoint names copies that have been settled since
        self._last_time: datetime | None = None  # of the newest entry

    # What the pipeline and the sinks call.

    def __call__(self, event: Event) -> None:
        match event:
            case Event(action="drain", outcome="succeeded"):
                self._add(self._entry(event), None)
            case Event(action="delete", outcome="deleted" | "accepted") if event.rule not in _NOT_BY_A_RULE:
                self._add(self._entry(event), self._archive.take(event.uid) if self._archive else None)

    def copy_of(self, uid: str) -> Copy | None:
        return self._archive.copy_of(uid) if self._archive else None

    async def save(self, copies: list[Copy], namespace: str | None) -> None:
        """Raises `StoreFailed` or `HistoryOff`. They are of one rule, and are charged to `namespace`."""
        async with self._lock:
            self._client.check_fences()
            await (await self._taken_over()).save(copies, namespace, len(self.waiting))
        self._doubted()

    @contextlib.contextmanager
    def deleting(self, copy: Copy, is_refusal: Callable[[BaseException], bool]) -> Iterator[None]:
        """Around the delete. Unless it is refused or reported, only a look for the object can tell."""
        before = copy.check_at, copy.doubted_until
        copy.check_at = copy.doubted_until = self._clock.monotonic() + LATE_DELETE
        try:
            yield
        except BaseException as error:
            now = self._clock.monotonic()
            copy.check_at, copy.doubted_until = before if is_refusal(error) else (now, now + LATE_DELETE)
            self._doubted()
            raise

    def release(self, uid: str) -> None:
        """No delete of it will be sent."""
        if self._archive and self._archive.release(uid):
            self._settled = True
            self._woken()

    async def flush(self) -> None:
        """Store what is waiting, if the store lets that happen soon."""
        if not self.failing:
            with contextlib.suppress(StoreFailed, HistoryOff, WriteRefused, TimeoutError):
                async with asyncio.timeout(_FLUSH_PATIENCE):
                    await self._settle()
                    if self.waiting or self._settled:
                        await self._write_waiting()

    async def complete(self, operation: str, *, resumed: bool) -> bool:
        """Store an entry for each saved object that an operation has deleted, even if no answer said so.

        Returns False if that could not be done in time. The duty then does it later.
        """
        if self._archive is None and not resumed:
            return True  # it has saved nothing
        backoff = Backoff(0.2, 2)
        with contextlib.suppress(TimeoutError, HistoryOff):
            async with self._clock.timeout(_COMPLETE_PATIENCE):
                while True:
                    with contextlib.suppress(StoreFailed):
                        if await self._try_to_complete(operation):
                            return True
                    await self._clock.sleep(backoff.next())
        return False

    async def _try_to_complete(self, operation: str) -> bool:
        async with self._lock:
            self._client.check_fences()
            archive = await self._taken_over()
        now = self._clock.monotonic()

        def in_doubt() -> list[Copy]:
            copies = archive.unsettled.values()
            return [
                each for each in copies if each.entry.operation == operation and each.check_at is not None
            ]

        for copy in in_doubt():
            copy.check_at = now
        await self._settle()
        if any(entry.saved and entry.operation == operation for entry in self.waiting):
            await self._write_waiting()
        return all(copy.check_at != now for copy in in_doubt())

    def _entry(self, event: Event) -> Entry:
        return Entry(
            time=self._clock.now(),
            action="drain" if event.action == "drain" else "delete",
            kind=event.kind,
            namespace=event.namespace,
            name=event.name,
            uid=event.uid,
            reason=event.reason,
            rule=event.rule,
            requested_by=event.requested_by,
            operation=event.operation,
            node=event.name if event.kind == "Node" else event.node,
            freed=event.freed,
        )

    def _add(self, entry: Entry, copy: Copy | None) -> None:
        if copy:
            entry.saved, entry.along, entry.finished = copy.entry.saved, copy.entry.along, copy.entry.finished
            entry.undo_until = min(after(entry.time, copy.undo_for), copy.kept_until)
        elif len(self.waiting) >= _MOST_WAITING:
            return self._dropped.inc()
        self.waiting.append(entry)
        self._last_time = entry.time
        return self._woken()

    # The duty

    async def on_duty(self) -> None:
        try:
            async with Tasks() as tasks:
                tasks.supervise("unsettled copies", self._keep_settling)
                await self._keep_writing()
        finally:
            # The next leader finds the saved ones by the checkpoint.
            self.waiting = deque(entry for entry in self.waiting if not entry.saved)
            self._archive = self._growing = self._unanswered = None

    async def _keep_writing(self) -> None:
        backoff, paid_at, expire_at = Backoff(0.5, 15), float("-inf"), float("-inf")
        while True:
            try:
                if self.waiting or self._settled:
                    await self._write_waiting()
                    now = self._clock.monotonic()
                    paid_at = max(paid_at, now - _BURST * _WRITE_EVERY) + _WRITE_EVERY
                if expires := self._clock.monotonic() >= expire_at:
                    expire_at = self._clock.monotonic() + _EXPIRE_EVERY
                await self._tidy(expires)
            except (StoreFailed, HistoryOff, WriteRefused) as error:
                if not self.failing and isinstance(error, StoreFailed):
                    log.warning("the history cannot be stored", why=str(error))
                if isinstance(error, HistoryOff):
                    self.waiting = deque(entry for entry in self.waiting if entry.saved)
                self.failing = True
                await self._clock.sleep(60 if isinstance(error, HistoryOff) else backoff.next())
                continue
            self.failing = False
            backoff.reset()
            await self._clock.wait(self._woken, _EXPIRE_EVERY)
            await self._clock.sleep(max(_GATHER, paid_at - self._clock.monotonic()))

    async def _taken_over(self) -> Archive:
        if self._archive is None:
            await self.space.refresh()
            checkpoint = Checkpoint()
            for name in current(self.space.listing)[:1]:
                try:
                    batch = await self._journal.read(name, self.space.listing[name])
                    checkpoint = batch.checkpoint
                    self._last_time = batch.blocks[-1].summary.last if batch.blocks else self._last_time
                except Missing as error:
                    raise StoreFailed("The history changed while this replica took it over.") from error
                except Unreadable as error:
                    log.warning("the newest entries cannot be read", why=str(error))
                    checkpoint = Checkpoint(name.last)
            self.space.newest = max(self.space.newest, checkpoint.newest)
            archive = Archive(self.space, self._clock)
            await archive.recover(checkpoint)
            self._archive = archive
            self._doubted()
        return self._archive

    async def _keep_settling(self) -> None:
        """Apart from the writes, which would otherwise wait for hundreds of reads after a handover."""
        while True:
            has_copies = self._archive and self._archive.unsettled
            await self._clock.wait(self._doubted, _LOOK_AGAIN_AFTER if has_copies else None)
            await self._clock.sleep(_GATHER)
            await self._settle()

    async def _settle(self) -> None:
        async with self._settling:
            if self._archive:
                await self._look_for_doubted(self._archive)

    async def _look_for_doubted(self, archive: Archive) -> None:
        """Their deletes got no clear answer, or may have been sent by the last leader."""

        def is_due(copy: Copy) -> bool:
            """Not while the pipeline is deleting it, since the pipeline reports that itself."""
            is_current = self._archive is archive and archive.unsettled.get(copy.entry.uid) is copy
            return is_current and copy.check_at is not None and copy.check_at <= self._clock.monotonic()

        async def look(copy: Copy) -> None:
            if not is_due(copy):
                return
            entry, began = copy.entry, self._clock.monotonic()
            kind: Kind[Record] = Kind(copy.resource, WireSecret)
            try:
                found = await live.read_one(self._client.bulk(), kind, entry.namespace, entry.name)
            except KubeError as error:
                if not (isinstance(error, Rejected) and error.status == 404):
                    return
                found = None  # its whole kind has gone
            if not is_due(copy):
                return  # the pipeline has taken it up meanwhile
            if found is None or found.uid != entry.uid or found.terminating:
                time = max(entry.time, self._last_time or entry.time)
                self._add(msgspec.structs.replace(entry, time=time), archive.take(entry.uid))
                self._report_found(entry)
            else:
                copy.check_at = began + _LOOK_AGAIN_AFTER if began < copy.doubted_until else None

        due = list(filter(is_due, archive.unsettled.values()))
        await for_each(due, look, at_once=min(len(due), 4))
        if archive.release_unused():
            self._settled = True
            self._woken()

    def _report_found(self, entry: Entry) -> None:
        Actor(self.events, entry.requested_by, entry.rule, entry.operation).report(
            "vanish",
            entry.node,
            kind=entry.kind,
            namespace=entry.namespace,
            name=entry.name,
            uid=entry.uid,
            reason=entry.reason,
            outcome="found",
        )

    async def _write_waiting(self) -> None:
        async with self._lock:
            self._client.check_fences()
            archive = await self._taken_over()
            if self._unanswered is not None:
                # The same entries, and never any more in that batch, or the failed write could wipe them out.
                await self._write_some(archive, self._unanswered)
                self._growing = None
                if not (self.waiting or self._settled):
                    return
            elif self._growing and self._growing[0].time + _GROWS_FOR < self._clock.now().timestamp():
                self._growing = None
            for _ in range(len(self.waiting) // _MOST_IN_A_WRITE + 1):
                await self._write_some(archive, _MOST_IN_A_WRITE)

    async def _write_some(self, archive: Archive, most: int) -> None:
        """Ids follow from the place in the batch, so a write that is repeated stores nothing twice."""
        now = self._clock.now()
        self._growing = self._growing or (self.space.new_name("entries", now.timestamp()), [])
        (name, earlier), waiting = self._growing, list(self.waiting)
        new, settled, self._settled = waiting[:most], self._settled, False
        for position, entry in enumerate(new, len(earlier)):
            entry.id = f"{name.last:08x}{position:03x}{hashlib.sha256(entry.uid.encode()).hexdigest()[:5]}"
        entries, checkpoint = earlier + new, archive.checkpoint(waiting[len(new) :])
        try:
            await self.events.stored()  # the next leader looks only for what this checkpoint leaves unsettled
            data = EntryBatch(list(blocks_of(entries, now)), checkpoint).encode()
            if not (fits := await self.space.make_room(name, len(data))):
                entries = [entry for entry in entries if entry.is_promised(now)]
                data = EntryBatch(list(blocks_of(entries, now)), checkpoint).encode()
            self._unanswered = len(new)
            await self.space.write(name, data)
            self._unanswered = None
        except BaseException:
            self._settled |= settled
            raise
        self._dropped.inc(len(earlier) + len(new) - len(entries))
        for _ in range(min(len(new), len(self.waiting))):
            self.waiting.popleft()
        self._growing = (name, entries) if fits and len(entries) < BLOCK_ENTRIES else None

    async def _tidy(self, expires: bool) -> None:
        async with self._lock:
            self._client.check_fences()
            await (await self._taken_over()).drop_unneeded()
            await self.space.merge()
            if expires:
                await self.space.expire()
