"""The history as routes and restores read it, on any replica."""

import contextlib
import re
from collections.abc import AsyncGenerator, Iterable

from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.problems import StartupError
from app.history.batches import SavedLine, saved_lines
from app.history.config import CLUSTER, HistoryConfig
from app.history.journal import Journal, Unread, batch_number
from app.history.models import Entry, Filter, Grouping, HistoryOff, HistoryTotal, SavedObject, StoreFailed
from app.history.recorder import Recorder
from app.history.stores.base import BatchStore, Missing, Name, Unreadable
from app.history.stores.cluster import ClusterStore
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.errors import KubeError

ENTRY_ID = "[0-9a-f]{16}"
_DISABLED = "history.enabled is false in the configuration."
_ASK_AGAIN_AFTER = 60.0


def open_store(config: HistoryConfig, client: KubeClient, namespace: str) -> BatchStore:
    if config.store == CLUSTER or not config.enabled:
        return ClusterStore(client, namespace)
    try:
        from app.history.stores.objects import ObjectStore
    except ImportError as error:
        raise StartupError(
            f"history.store is {config.store}, which needs the extra archive: pip install 'caretaker[archive]'"
        ) from error
    return ObjectStore(config)


def warnings_of(unread: Unread) -> list[str]:
    return [
        f"Entries are missing, because a batch cannot be read ({n} in all): {why}."
        for why, n in unread.items()
    ]


class History:
    def __init__(
        self,
        config: HistoryConfig,
        store: BatchStore,
        client: KubeClient,
        discovery: Discovery,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._discovery = discovery
        self.config = config
        self.clock = clock
        self._store = store
        self._journal = Journal(store)
        self.recorder = recorder = Recorder(store, self._journal, config, client, metrics, clock)
        for name, help_text, read in (
            ("bytes", "What the history's store holds, as its last writer counted.", recorder.space.used),
            ("capacity_bytes", "The most that it may hold, or 0 for no limit.", lambda: config.capacity or 0),
            ("waiting_entries", "Entries that are not stored yet.", lambda: len(recorder.waiting)),
        ):
            metrics.computed(f"history_{name}", help_text, [], lambda read=read: [([], read())])  # type: ignore[misc]

    def disabled_features(self) -> dict[str, str]:
        refusal = self._store.refusal
        return {"history": refusal} if refusal else {}

    async def check_rights(self) -> None:
        """So that the status of every replica says if the history is off."""
        while self.config.enabled and self.config.store == CLUSTER:
            with contextlib.suppress(HistoryOff, StoreFailed):
                await self._store.list("entries")
                return
            await self.clock.sleep(_ASK_AGAIN_AFTER)

    async def kind_named(self, written: str) -> str:
        """A kind as kubectl takes it. A cloud's kind, or one that the cluster has dropped, stands as written."""
        try:
            return (await self._discovery.resolve(written)).kind
        except KubeError:
            return written

    async def find(
        self, wanted: Filter, *, before: str | None = None, unread: Unread | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Newest first. `unread` collects why batches could not be read."""
        await self._catch_up()
        async for entry in self._journal.find(wanted, Unread() if unread is None else unread, before):
            yield entry

    async def get(self, ids: Iterable[str], unread: Unread) -> dict[str, Entry]:
        """Ids that are unknown are left out."""
        await self._catch_up()
        wanted = {each for each in ids if re.fullmatch(ENTRY_ID, each)}
        numbers = set(map(batch_number, wanted))
        entries = self._journal.find(
            Filter(), unread, among=lambda name: any(name.first <= each <= name.last for each in numbers)
        )
        return {entry.id: entry async for entry in entries if entry.id in wanted}

    async def totals(self, wanted: Filter, by: Grouping | None, unread: Unread) -> list[HistoryTotal]:
        await self._catch_up()
        sums = await self._journal.totals(wanted, by, unread)
        return [
            HistoryTotal.model_construct(
                day=day,
                namespace=group or None if by == "namespace" else None,
                reaper=group or None if by == "reaper" else None,
                deleted=deleted,
                drained=drained,
                freed=freed,
            )
            for (day, group), (deleted, drained, freed) in sums.items()
        ]

    async def load(
        self, entries: Iterable[Entry]
    ) -> AsyncGenerator[tuple[Entry, list[SavedObject] | str], None]:
        """Each entry's object and then what went with it, or why they cannot be had. The order is by batch."""
        by_batch: dict[Name, list[tuple[Entry, int]]] = {}
        for entry in entries:
            why = entry.why_not_restorable(self.clock.now())
            if not why and entry.saved and (name := Name.parse(entry.saved[0])):
                by_batch.setdefault(name, []).append((entry, entry.saved[1]))
            else:
                yield entry, why or "Its saved copy cannot be found."
        for name, wanted in by_batch.items():
            lines, why = [], "Its saved copy is missing from the history's store."
            try:
                lines = saved_lines(await self._store.read(name))
            except Missing:
                pass
            except Unreadable as error:
                why = f"Its saved copy cannot be read: {error}."
            for entry, number in wanted:
                objects = None
                with contextlib.suppress(IndexError, Unreadable):
                    line = SavedLine.decode(lines[number])
                    objects = line.opened() if line.entry.uid == entry.uid else None
                yield entry, objects or why

    async def _catch_up(self) -> None:
        if not self.config.enabled:
            raise HistoryOff(_DISABLED)
        await self.recorder.flush()
