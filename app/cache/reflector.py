"""Mirrors one kind into its store: list, watch, and list again whenever continuity is in doubt."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import Generic

import msgspec
import structlog

from app.cache import live
from app.cache.decoding import ODDITIES, decode, decode_record
from app.cache.records.base import R, WireObject, revision_of
from app.cache.store import WHOLE_KIND, Store
from app.cache.table import Table
from app.cache.verifier import Verifier
from app.common.metrics import Metrics
from app.common.tasks import Backoff, unless
from app.kube.client import JSON, KubeClient, retry_delay
from app.kube.errors import Expired, KubeError, Rejected, Unreachable, rejection

log = structlog.get_logger()

_HEALTHY_WATCH = 0.5  # a watch that ends sooner than this is failing, however politely


class _Event(msgspec.Struct, Generic[live.W], gc=False):
    type: str
    object: live.W


class Reflector(Generic[R]):
    def __init__(
        self,
        client: KubeClient,
        store: Store[R],
        silence: float,
        metrics: Metrics,
        verifier: Verifier,
        on_wrong: Callable[[], None],
    ) -> None:
        self._client = client
        self._store = store
        self._kind = store.kind
        self._silence = silence
        self._verifier = verifier
        self._on_wrong = on_wrong
        self._lists = metrics.cache_lists.labels(store.kind.resource.name)
        self._decode_event = msgspec.json.Decoder(_Event[store.kind.wire]).decode  # type: ignore[name-defined]
        self._resumable = False  # a watch from the store's version would miss nothing
        self._failures = 0  # of watches, in a row

    async def run(self) -> None:
        backoff = Backoff(0.2, 10)
        self._resumable = False
        while True:
            watching_since = None
            try:
                if not self._resumable:
                    await self._list()
                watching_since = time.monotonic()
                await unless(self._verifier.until_wrong(), self._follow())
                self._on_wrong()
                raise KubeError("it differed from a live list; was etcd restored?")
            except KubeError as error:
                if watching_since and time.monotonic() - watching_since > 10:
                    backoff.reset()
                    self._failures = 0
                # A 429 comes from a server that is within reach, and says nothing against the watch.
                throttled = isinstance(error, Rejected) and error.status == 429
                self._failures = 0 if throttled else self._failures + 1
                self._resumable = self._resumable and _may_resume(error, self._failures)
                if not (isinstance(error, Expired) and self._kind.replayed and self._store.version):
                    self._distrust(error)
                    await asyncio.sleep(retry_delay(error, backoff))
            except BaseException:
                self._store.distrust("its watch has stopped")
                raise

    def _distrust(self, error: KubeError) -> None:
        why = str(error)
        if isinstance(error, Rejected) and error.status == 404:
            why = "the cluster does not serve this kind (404); is its CRD installed?"
        if why != self._store.failure:
            log.warning("cache is not fresh", kind=self._kind.resource.name, why=why)
        self._store.distrust(why)

    async def _list(self) -> None:
        table: Table[R] = Table(self._kind.indexes)
        version = ""
        if not self._kind.replayed:
            async for records, version in live.read_pages(self._client, self._kind):  # noqa: B007
                for record in records:
                    # Reusing what is unchanged keeps a second list from doubling memory. Versions would not
                    # do to compare by, because a restored etcd hands out the same ones again.
                    cached = self._store.get(record.namespace, record.name)
                    table.put(cached if cached is not None and cached == record else record)
            if revision_of(version) < revision_of(self._store.version):
                self._on_wrong()
            self._lists.inc()
        # A replay is not in the order of versions, so it cannot be resumed before its watch has ended.
        self._store.version, self._resumable, self._failures = version, not self._kind.replayed, 0
        await self._store.swap(table)
        if not self._kind.replayed or self._store.lists == 1:  # replays may follow each other without end
            self._verifier.schedule()

    async def _follow(self) -> None:
        while True:
            await self._watch()
            self._resumable, self._failures = bool(self._store.version), 0

    async def _watch(self) -> None:
        """Follow one watch, and return if another can take up where it ended."""
        query = {
            **live.base_query(self._kind),
            "resourceVersion": self._store.version,
            "allowWatchBookmarks": "true",
            # Bookmarks are not promised. A server that ends the watch on time proves that it is alive.
            "timeoutSeconds": str(max(1, int(self._silence * random.uniform(0.55, 0.75)))),
        }
        path = self._kind.resource.collection(self._kind.namespace)
        opened_at = None
        accept = JSON if self._store.feed.readers else live.accept(self._kind)
        try:
            async with self._client.watch(path, query, accept, self._silence) as batches:
                opened_at = time.monotonic()
                self._store.heard()
                async for lines in batches:
                    if not self._store.fresh:
                        raise TimeoutError  # this process was frozen, and these lines may be old
                    for line in lines:
                        self._apply(line, is_whole=accept == JSON)
                    self._store.heard()
        except TimeoutError:
            raise KubeError(f"its watch was silent for {self._silence:g}s") from None
        except Unreachable:
            # Load balancers cut long connections. That loses nothing, so it is not worth a list.
            if opened_at is None or time.monotonic() - opened_at < _HEALTHY_WATCH:
                raise
            if self._kind.replayed and not query["resourceVersion"]:
                await self._list()
        if opened_at is None or time.monotonic() - opened_at < _HEALTHY_WATCH or not self._store.fresh:
            raise Unreachable("its watch keeps ending at once")

    def _apply(self, line: bytes, *, is_whole: bool) -> None:
        try:
            event = self._decode_event(line)
            change, item = event.type, event.object
            record = item.metadata if change == "DELETED" else item.compact()
        except ODDITIES:
            envelope = decode(line, _Event[msgspec.Raw])
            change, body = envelope.type, bytes(envelope.object)
            if change == "ERROR":
                raise rejection(None, body) from None
            # A bookmark is an empty object, with null where a real one never has it.
            record = decode_record(WireObject if change == "BOOKMARK" else self._kind.wire, body)
        if change in ("ADDED", "MODIFIED"):
            if change == "MODIFIED" and self._store.get(record.namespace, record.name) is None:
                self._store.suspect(WHOLE_KIND)  # its ADDED never came, so more may be missing
            self._store.feed.event = line if is_whole else None
            self._store.put(record)
            self._store.feed.event = None
        elif change == "DELETED":
            self._store.remove(record.namespace, record.name)
        elif change != "BOOKMARK":
            raise KubeError(f"the watch sent an event of type {change}")
        self._store.version = record.resource_version


def _may_resume(error: KubeError, failures: int) -> bool:
    """Whether to watch again from the same version. A list is the last thing that a busy server needs."""
    if isinstance(error, Rejected):
        if "ResourceVersionTooLarge" in error.causes:
            return False
        # Some errors come back at the same event for ever, and only a list gets past it.
        return error.status == 429 or (error.passing and failures < 8)
    # A server that stays out of reach may come back with a restored etcd.
    return isinstance(error, Unreachable) and failures < 3
