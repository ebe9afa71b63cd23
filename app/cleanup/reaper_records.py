"""What must outlast a restart about each reaper: that it is paused, and its totals."""

import contextlib

import msgspec

from app.cache.cache import Cache
from app.cache.kinds import Kind
from app.cache.records.base import Record, Wire, WireObject
from app.cache.store import CATCH_UP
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
        await _write(self._records, name, "spec", {"pausedBy": user} if user else {})

    async def add_totals(self, client: KubeClient, name: str, more: ReaperTotals) -> None:
        totals = self.totals(name)
        status = {"deleted": totals.deleted + more.deleted, "failed": totals.failed + more.failed}
        await _write(self._records.using(client), name, "status", status)


async def _write(records: RecordStore[ReaperRecord], name: str, part: str, value: object) -> None:
    """Replace the spec or the status, and leave the other as it is."""
    patch = [{"op": "add", "path": f"/{part}", "value": value}]
    try:
        await records.patch(name, patch)
    except ObjectMissing:
        try:
            await records.put(name, None, catch_up=CATCH_UP, **{part: value})
        except Conflict:
            await records.patch(name, patch)
