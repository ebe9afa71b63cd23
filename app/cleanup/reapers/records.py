"""What must outlast a restart about each reaper: that it is paused, and its totals."""

import contextlib

import msgspec

from app.cache.cache import Cache
from app.cache.kinds import Kind
from app.cache.records.base import Record, Wire, WireObject
from app.cleanup.models import ReaperTotals
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import own_resource
from app.records.store import RecordStore

REAPERS = own_resource("reapers", "Reaper")


class ReaperRecord(Record, frozen=True):
    paused_by: str | None
    totals: ReaperTotals


class _Spec(Wire, frozen=True, forbid_unknown_fields=True):
    paused_by: str | None = None


class _WireReaper(WireObject[ReaperRecord], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def compact(self) -> ReaperRecord:
        totals = ReaperTotals()
        with contextlib.suppress(ValueError):  # nothing depends on the totals, so they may start again
            totals = ReaperTotals.model_validate_json(bytes(self.status))
        try:
            return ReaperRecord(*self.common(), msgspec.json.decode(self.spec, type=_Spec).paused_by, totals)
        except msgspec.DecodeError as error:
            return ReaperRecord(*self.common(), None, totals, unreadable=str(error)[:200])


class ReaperRecords:
    def __init__(self, cache: Cache, client: KubeClient, namespace: str) -> None:
        self.store = cache.watch(Kind(REAPERS, _WireReaper, namespace=namespace))
        self._records = RecordStore(self.store, client)

    def paused_by(self, name: str) -> str | None:
        """A record that cannot be read may be a pause, and so counts as one."""
        if (record := self._records.get(name)) is None:
            return None
        return "unknown" if record.unreadable else record.paused_by

    def why_unreadable(self, name: str) -> str | None:
        if (record := self._records.get(name)) and record.unreadable:
            return f"{self.store.why_unreadable(record)} Pause or resume the reaper to write it anew."
        return None

    def totals(self, name: str) -> ReaperTotals:
        record = self._records.get(name)
        return record.totals if record else ReaperTotals()

    async def set_paused(self, name: str, user: str | None) -> None:
        spec = {"pausedBy": user} if user else {}
        patch = [{"op": "add", "path": "/spec", "value": spec}]
        try:
            await self._records.patch(name, patch)
        except ObjectMissing:
            try:
                await self._records.put(name, None, spec=spec)
            except Conflict:
                await self._records.patch(name, patch)

    async def add_totals(self, client: KubeClient, name: str, more: ReaperTotals) -> None:
        """The write names the version that it adds to, so an old leader's late one cannot lower the totals."""
        records, record = self._records.using(client), self._records.get(name)
        while True:
            totals = record.totals if record else ReaperTotals()
            status = {"deleted": totals.deleted + more.deleted, "failed": totals.failed + more.failed}
            if record is None:
                with contextlib.suppress(Conflict):
                    await records.put(name, None, status=status)
                    return
            else:
                with contextlib.suppress(Conflict, ObjectMissing):
                    metadata = {"resourceVersion": record.resource_version}
                    await records.patch(name, {"metadata": metadata, "status": status})
                    return
            record = await records.read(name)
