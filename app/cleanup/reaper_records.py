"""What must outlast a restart about each reaper: that it is paused, and its totals."""

import msgspec

from app.cache import live
from app.cache.cache import Cache
from app.cleanup.models import ReaperTotals
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import manifest, own_resource
from app.records.documents import documents

REAPERS = own_resource("reapers", "Reaper")


class _Spec(msgspec.Struct, rename="camel"):
    paused_by: str | None = None


class ReaperRecords:
    def __init__(self, cache: Cache, client: KubeClient, namespace: str) -> None:
        self.store = cache.keep(documents(REAPERS, namespace))
        self._client = client
        self._namespace = namespace

    def paused_by(self, name: str) -> str | None:
        document = self.store.get(self._namespace, name)
        return msgspec.json.decode(document.spec, type=_Spec).paused_by if document else None

    def totals(self, name: str) -> ReaperTotals:
        document = self.store.get(self._namespace, name)
        return ReaperTotals.model_validate_json(document.status) if document else ReaperTotals()

    async def set_paused(self, name: str, user: str | None) -> None:
        await self._write(self._client, name, spec={"pausedBy": user})

    async def add_totals(self, client: KubeClient, name: str, more: ReaperTotals) -> None:
        totals = self.totals(name)
        status = {"deleted": totals.deleted + more.deleted, "failed": totals.failed + more.failed}
        await self._write(client, name, status=status)

    async def _write(self, client: KubeClient, name: str, **fields: object) -> None:
        path = REAPERS.path(self._namespace, name)
        try:
            body = await client.patch(path, fields)
        except ObjectMissing:
            try:
                body = await client.create(
                    REAPERS.collection(self._namespace), manifest(REAPERS, name, **fields)
                )
            except Conflict:
                body = await client.patch(path, fields)
        await self.store.until_seen(live.record_from(self.store.kind, body))
