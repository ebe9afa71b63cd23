"""Keeps one store equal to the cluster: list, watch, and list again whenever continuity is in doubt."""

import asyncio
import random
import time
from typing import Generic

import msgspec
import structlog

from app.cache import live
from app.cache.decoding import ODDITIES, decode, decode_record
from app.cache.records.base import R, WireObject
from app.cache.store import Store
from app.cache.table import Table
from app.common.metrics import Metrics
from app.common.tasks import Backoff
from app.kube.client import KubeClient, retry_delay
from app.kube.errors import Expired, KubeError, Rejected, Unreachable, rejection

log = structlog.get_logger()

_HEALTHY_WATCH = 0.5  # a watch that ends sooner than this is failing, however politely


class _Event(msgspec.Struct, Generic[live.W], gc=False):
    type: str
    object: live.W


class Reflector(Generic[R]):
    def __init__(self, client: KubeClient, store: Store[R], silence: float, metrics: Metrics) -> None:
        self._client = client
        self._store = store
        self._kind = store.kind
        self._silence = silence
        self._lists = metrics.cache_lists.labels(store.kind.resource.name)
        self._decode_event = msgspec.json.Decoder(_Event[store.kind.wire]).decode  # type: ignore[name-defined]
        self._version = ""

    async def run(self) -> None:
        backoff = Backoff(0.2, 10)
        while True:
            listed_at = None
            try:
                await self._list()
                listed_at = time.monotonic()
                while True:
                    await self._watch()
            except KubeError as error:
                if isinstance(error, Expired) and self._kind.replayed and self._version:
                    continue
                if isinstance(error, Rejected) and error.status == 404:
                    error = KubeError("the cluster does not serve this kind (404); is its CRD installed?")
                if str(error) != self._store.failure:
                    log.warning("cache is not fresh", kind=self._kind.resource.name, why=str(error))
                self._store.distrust(str(error))
                if listed_at and time.monotonic() - listed_at > 10:
                    backoff.reset()
                await asyncio.sleep(retry_delay(error, backoff))
            except BaseException:
                self._store.distrust("its watch has stopped")
                raise

    async def _list(self) -> None:
        table: Table[R] = Table(self._kind.indexes)
        if self._kind.replayed:
            self._version = ""
            await self._store.swap(table)
            return
        async for records, version in live.read_pages(self._client, self._kind):
            self._version = version
            for record in records:
                # Reusing what is unchanged keeps a second list from doubling memory. Versions would not
                # do to compare by, because a restored etcd hands out the same ones again.
                cached = self._store.get(record.namespace, record.name)
                table.put(cached if cached is not None and cached == record else record)
        await self._store.swap(table)
        self._lists.inc()

    async def _watch(self) -> None:
        """Follow one watch, and return if another can take up where it ended."""
        query = {
            **live.base_query(self._kind),
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            # Bookmarks are not promised. A server that ends the watch on time proves that it is alive.
            "timeoutSeconds": str(max(1, int(self._silence * random.uniform(0.55, 0.75)))),
        }
        path = self._kind.resource.collection(self._kind.namespace)
        opened_at = None
        try:
            async with self._client.watch(path, query, live.accept(self._kind), self._silence) as batches:
                opened_at = time.monotonic()
                self._store.heard()
                async for lines in batches:
                    if not self._store.fresh:
                        raise TimeoutError  # this process was frozen, and these lines may be old
                    for line in lines:
                        self._apply(line)
                    self._store.heard()
        except TimeoutError:
            raise Unreachable(f"its watch was silent for {self._silence:g}s") from None
        except Unreachable:
            # Load balancers cut long connections. That loses nothing, so it is not worth a list.
            if opened_at is None or time.monotonic() - opened_at < _HEALTHY_WATCH:
                raise
            if self._kind.replayed and not query["resourceVersion"]:
                await self._list()  # a replay is not in the order of versions, so it cannot be resumed
        if opened_at is None or time.monotonic() - opened_at < _HEALTHY_WATCH or not self._store.fresh:
            raise Unreachable("its watch keeps ending at once")

    def _apply(self, line: bytes) -> None:
        try:
            event = self._decode_event(line)
            change, record = event.type, event.object.compact()
        except ODDITIES:
            envelope = decode(line, _Event[msgspec.Raw])
            change, body = envelope.type, bytes(envelope.object)
            if change == "ERROR":
                raise rejection(None, body) from None
            # A bookmark is an empty object, with null where a real one never has it.
            record = decode_record(WireObject if change == "BOOKMARK" else self._kind.wire, body)
        if change in ("ADDED", "MODIFIED"):
            self._store.put(record)
        elif change == "DELETED":
            self._store.remove(record.namespace, record.name)
        elif change != "BOOKMARK":
            raise KubeError(f"the watch sent an event of type {change}")
        self._version = record.resource_version
