"""Reading and writing one kind of the service's own records. Every feature stores through this."""

from typing import Generic

from app.cache import live
from app.cache.records.base import R
from app.cache.store import CATCH_UP, Store
from app.kube.client import JSON_PATCH, MERGE_PATCH, KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import manifest


class RecordStore(Generic[R]):
    """A write waits briefly for the watch to show it, so that the writer's next cached read does too."""

    def __init__(self, cached: Store[R], client: KubeClient) -> None:
        self.cached = cached
        self.client = client
        self._resource = cached.kind.resource
        self._namespace = cached.kind.namespace or ""

    def using(self, client: KubeClient) -> "RecordStore[R]":
        """The same records through another client, such as one that only the leader can write with."""
        return RecordStore(self.cached, client)

    def path(self, name: str) -> str:
        return self._resource.path(self._namespace, name)

    def get(self, name: str) -> R | None:
        """From the cache, fresh or not."""
        return self.cached.get(self._namespace, name)

    async def read(self, name: str) -> R | None:
        """From the API server."""
        return await live.read_one(self.client, self.cached.kind, self._namespace, name)

    async def find(self, name: str) -> R | None:
        """From the cache if possible. A miss may only mean that another replica has just stored it."""
        return (self.get(name) if self.cached.fresh else None) or await self.read(name)

    async def put(self, name: str, earlier: R | None, *, catch_up: float = CATCH_UP, **parts: object) -> R:
        """Create the record, or replace `earlier`. Raises `Conflict` or `ObjectMissing` if that is outdated."""
        body = manifest(self._resource, name, **parts)
        if earlier is None:
            answer = await self.client.create(self._resource.collection(self._namespace), body)
        else:
            body["metadata"]["resourceVersion"] = earlier.resource_version
            answer = await self.client.replace(self.path(name), body)
        return await self._written(answer, catch_up)

    async def patch(self, name: str, patch: object, *, catch_up: float = CATCH_UP, part: str = "") -> R:
        """A list is a JSON patch, and anything else a merge patch. `part` names a subresource."""
        path = f"{self.path(name)}/{part}" if part else self.path(name)
        patch_type = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
        return await self._written(await self.client.patch(path, patch, patch_type), catch_up)

    async def delete(self, record: R, *, even_if_changed: bool = False, catch_up: float = CATCH_UP) -> bool:
        """Return False if the record has changed since it was read, and so stays."""
        version = None if even_if_changed else record.resource_version
        try:
            await self.client.delete(self.path(record.name), record.uid, version)
        except Conflict:
            return False
        except ObjectMissing:
            pass

        def is_seen() -> bool:
            held = self.get(record.name)
            return held is None or held.uid != record.uid or held.terminating

        await self.cached.until(is_seen, catch_up)
        return True

    async def _written(self, answer: bytes, catch_up: float) -> R:
        record = live.record_from(self.cached.kind, answer)
        await self.cached.until_seen(record, catch_up)
        return record
