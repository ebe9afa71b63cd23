"""What must outlast a restart about each reaper: that it is paused, and its totals."""

from typing import Any

import msgspec

from app.cache.cache import Cache
from app.cleanup.models import ReaperTotals
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import own_resource
from app.records.documents import Document, documents
from app.records.store import RecordStore

REAPERS = own_resource("reapers", "Reaper")


class _Spec(msgspec.Struct, rename="camel"):
    paused_by: str | None = None


class ReaperRecords:
    def __init__(self, cache: Cache, client: KubeClient, namespace: str) -> None:
        self.store = cache.keep(documents(REAPERS, namespace))
        self._records = RecordStore(self.store, client)

    def paused_by(self, name: str) -> str | None:
        document = self._records.get(name)
        return msgspec.json.decode(document.spec, type=_Spec).paused_by if document else None

    def totals(self, name: str) -> ReaperTotals:
        document = self._records.get(name)
        return ReaperTotals.model_validate_json(document.status) if document else ReaperTotals()

    async def set_paused(self, name: str, user: str | None) -> None:
        await _write(self._records, name, spec={"pausedBy": user})

    async def add_totals(self, client: KubeClient, name: str, more: ReaperTotals) -> None:
        totals = self.totals(name)
        status = {"deleted": totals.deleted + more.deleted, "failed": totals.failed + more.failed}
        await _write(self._records.using(client), name, status=status)


async def _write(records: RecordStore[Document], name: str, **parts: Any) -> None:
    try:
        await records.patch(name, parts)
    except ObjectMissing:
        try:
            await records.put(name, None, **parts)
        except Conflict:
            await records.patch(name, parts)
