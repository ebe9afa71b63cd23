"""What must outlast a restart about each reaper: that it is paused, its totals, and its notices."""

import base64
import contextlib
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple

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


_Seconds = Annotated[int, msgspec.Meta(ge=0, lt=2**36)]  # since 1970
_MOST_UNPACKED = 8 << 20


class Count(NamedTuple):
    """Deletions that were, or will be, over by some time."""

    by: _Seconds
    deletions: Annotated[int, msgspec.Meta(ge=0)]


class Notice(NamedTuple):
    resource: str
    namespace: str
    name: str
    due: _Seconds  # what the mark says; 0 while the mark is being taken off
    given: _Seconds = 0  # 0 until the object has been marked and its owners told


class ReaperRecord(Record, frozen=True):
    paused_by: str | None
    totals: ReaperTotals
    hourly: tuple[Count, ...] | None  # None if it cannot be read
    notices: Mapping[str, Notice]  # by UID
    notice_bytes: int
    unsaved: str | None  # why the leader cannot save what is due, which only it finds out


def pack_notices(notices: Mapping[str, Notice]) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(notices), 4)).decode() if notices else ""


class _Hourly(Wire, frozen=True):
    hourly: tuple[Count, ...] = ()


class _Notices(Wire, frozen=True):
    notices: bytes = b""


class _Unsaved(Wire, frozen=True):
    unsaved: str | None = None


class _Spec(Wire, frozen=True, forbid_unknown_fields=True):
    paused_by: str | None = None


class _WireReaper(WireObject[ReaperRecord], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def compact(self) -> ReaperRecord:
        totals = ReaperTotals()
        with contextlib.suppress(ValueError):  # nothing depends on the totals, so they may start again
            totals = ReaperTotals.model_validate_json(bytes(self.status))
        hourly = paused_by = unsaved = None
        with contextlib.suppress(msgspec.DecodeError):
            hourly = msgspec.json.decode(self.status, type=_Hourly).hourly
            unsaved = msgspec.json.decode(self.status, type=_Unsaved).unsaved
        try:
            paused_by, fault = msgspec.json.decode(self.spec, type=_Spec).paused_by, ""
        except msgspec.DecodeError as error:
            fault = str(error)[:200]
        return ReaperRecord(
            *self.common(), paused_by, totals, hourly, *self._notices(), unsaved, unreadable=fault
        )

    def _notices(self) -> tuple[dict[str, Notice], int]:
        """Notices that cannot be read are given again."""
        with contextlib.suppress(msgspec.DecodeError, zlib.error):
            if packed := msgspec.json.decode(self.status, type=_Notices).notices:
                text = zlib.decompressobj().decompress(packed, _MOST_UNPACKED)
                return msgspec.json.decode(text, type=dict[str, Notice]), len(self.status)
        return {}, 0


class ReaperRecords:
    def __init__(self, cache: Cache, client: KubeClient, namespace: str) -> None:
        indexes = {"notice": lambda record: record.notices.keys()}
        self.store = cache.watch(Kind(REAPERS, _WireReaper, indexes, namespace))
        self.noticing: Counter[str] = Counter()  # the reapers of this replica that give notices, by name
        self._records = RecordStore(self.store, client)

    def get(self, name: str) -> ReaperRecord | None:
        return self._records.get(name)

    def paused_by(self, name: str) -> str | None:
        """A record that cannot be read may be a pause, and so counts as one."""
        if (record := self._records.get(name)) is None:
            return None
        return "unknown" if record.unreadable else record.paused_by

    def why_unreadable(self, name: str) -> str | None:
        if (record := self._records.get(name)) and record.unreadable:
            return f"{self.store.why_unreadable(record)} Pause or resume the reaper to write it anew."
        return None

    def why_unsaved(self, name: str) -> str | None:
        record = self._records.get(name)
        return record.unsaved if record else None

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

    async def forget(self, client: KubeClient, record: ReaperRecord) -> bool:
        """Return False while it must stay, because its notices say which marks are still to be taken off."""
        return not record.notices and await self._records.using(client).delete(record, catch_up=0)

    def notices_of(self, uid: str) -> dict[str, Notice]:
        """Every notice for the object, by reaper."""
        return {record.name: record.notices[uid] for record in self.store.indexed("notice", uid)}

    async def add_totals(self, client: KubeClient, name: str, more: ReaperTotals) -> None:
        def add(record: ReaperRecord | None) -> dict[str, object]:
            totals = record.totals if record else ReaperTotals()
            return {"deleted": totals.deleted + more.deleted, "failed": totals.failed + more.failed}

        await self.update(client, name, add)

    async def update(
        self, client: KubeClient, name: str, change: Callable[[ReaperRecord | None], dict[str, object]]
    ) -> ReaperRecord:
        """Change fields of the status. The write names the version that it rests on, so a late one is refused."""
        records, record = self._records.using(client), self._records.get(name)
        while True:
            if record is None:
                with contextlib.suppress(Conflict):
                    return await records.put(name, None, status=change(None))
            else:
                with contextlib.suppress(Conflict, ObjectMissing):
                    metadata = {"resourceVersion": record.resource_version}
                    return await records.patch(name, {"metadata": metadata, "status": change(record)})
            record = await records.read(name)
