"""Finding out that a store is wrong while its watch looks healthy, as it does after etcd was restored."""

import asyncio
import contextlib
import random
import time
from typing import Any

import structlog

from app.cache import live
from app.cache.comparison import Comparison
from app.cache.records.base import revision_of
from app.cache.store import CATCH_UP, Key, Store
from app.common.clock import Clock
from app.common.tasks import in_slices
from app.kube.client import KubeClient
from app.kube.errors import KubeError

log = structlog.get_logger()

_RETRY_AFTER = 60.0
_REST_FACTOR = 10  # however often live reads disagree, a kind is being listed a tenth of the time at most


class Verifier:
    """A check that passes, or that cannot be made, changes nothing: the kind stays fresh throughout."""

    def __init__(
        self, client: KubeClient, store: Store[Any], every: float, clock: Clock, one_at_a_time: asyncio.Lock
    ) -> None:
        self._client = client
        self._store = store
        self._every = every
        self._clock = clock
        self._one_at_a_time = one_at_a_time
        self._due_at = self._rested_at = 0.0

    def schedule(self, within: float | None = None) -> None:
        pause = min(within or self._every, self._every)
        self._due_at = self._clock.monotonic() + pause * random.uniform(0.9, 1)

    async def until_wrong(self) -> None:
        """Return once a live list has shown that the store is wrong."""
        while True:
            await self._until_due()
            try:
                if await self._is_wrong():
                    return
                self.schedule()
            except KubeError as error:
                log.warning("could not verify the cache", kind=self._store.kind.resource.name, why=str(error))
                self._store.suspects.clear()
                self.schedule(_RETRY_AFTER)

    async def _until_due(self) -> None:
        while (left := self._due_at - self._clock.monotonic()) > 0:
            if not self._store.suspects:
                await self._clock.wait(self._store.suspected, left)
            elif await self._watch_misses(dict(self._store.suspects)):
                break
        await self._clock.sleep(self._rested_at - self._clock.monotonic())

    async def _is_wrong(self) -> bool:
        store = self._store
        store.suspects.clear()
        metadata_only = store.kind.as_metadata()
        async with self._one_at_a_time:
            began = time.monotonic()
            with Comparison(store, same_selection=True).during_read() as comparison:
                unlisted, version = {record.uid for record in store}, ""
                async with contextlib.aclosing(live.read_pages(self._client, metadata_only)) as pages:
                    async for records, version in pages:
                        if comparison.went_backwards(version):
                            return True
                        for record in records:
                            comparison.found(record)
                            unlisted.discard(record.uid)
                async for records in in_slices(store if unlisted else ()):
                    for record in records:
                        if record.uid in unlisted:
                            comparison.missing(record.namespace, record.name, revision_of(version))
            self._rested_at = self._clock.monotonic() + _REST_FACTOR * (time.monotonic() - began)
        return await self._watch_misses(comparison.differing)

    async def _watch_misses(self, suspects: dict[Key, int]) -> bool:
        """Give the watch time to clear these suspects, and more for as long as it is catching up."""
        store = self._store
        while suspects:
            before = store.version
            await asyncio.sleep(CATCH_UP)
            suspects = {key: revision for key, revision in suspects.items() if key in store.suspects}
            if suspects and (store.version == before or revision_of(store.version) >= max(suspects.values())):
                return True
        return False
