"""An Event for each Drain or Reaper that a person applies. Those kinds are only the service's own records."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgspec
import structlog

from app.cache.cache import Cache, OptionalWatch
from app.cache.kinds import Kind
from app.cache.records.base import Record, WireObject
from app.cache.store import Store
from app.cleanup.reapers.records import REAPERS, ReaperRecord
from app.common.clock import Clock
from app.common.tasks import Signal
from app.common.times import format_time
from app.drain.service import DRAINS
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError
from app.kube.resources import EVENTS, Resource, manifest
from app.records.documents import Document

log = structlog.get_logger()

_ADVICE = {
    DRAINS: "Apply a Maintenance with `action: none` instead, or send POST /v1/drains.",
    REAPERS: "Apply a ReaperPolicy, or define the reaper under `reapers` in Caretaker's configuration file instead.",
}
_RETRY_AFTER = 30.0


class _Keys(Record, frozen=True):
    spec: frozenset[str]


class _WireKeys(WireObject[_Keys], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")

    def compact(self) -> _Keys:
        return _Keys(*self.common(), _keys_of(bytes(self.spec)))


def _keys_of(spec: bytes) -> frozenset[str]:
    with contextlib.suppress(msgspec.DecodeError):
        return frozenset(msgspec.json.decode(spec, type=dict[str, msgspec.Raw]))
    return frozenset()


class Misapplied:
    """They are told by their shape, so the records of another installation are left alone."""

    def __init__(
        self,
        drains: Store[Document],
        reapers: Store[ReaperRecord],
        cache: Cache,
        client: KubeClient,
        clock: Clock,
    ) -> None:
        self._client = client
        self._clock = clock
        elsewhere = f"metadata.namespace!={drains.kind.namespace}"
        self._watches: list[OptionalWatch[_Keys]] = [
            cache.watch_if_allowed(Kind(resource, _WireKeys, field_selector=elsewhere, page_size=100))
            for resource in (DRAINS, REAPERS)
        ]
        self._untold: dict[str, tuple[Resource, Record]] = {}
        self._found = Signal()
        self._follow(drains, lambda drain: "requestedBy" not in _keys_of(drain.spec))
        self._follow(reapers, lambda reaper: bool(reaper.unreadable))
        self._follow(self._watches[0].eventual, lambda drain: "requestedBy" not in drain.spec)
        self._follow(self._watches[1].eventual, lambda reaper: bool(reaper.spec - {"pausedBy"}))

    def disabled_features(self) -> dict[str, str]:
        why = next((watch.refusal for watch in self._watches if watch.refusal), None)
        off = f"A Drain or Reaper that is applied outside Caretaker's namespace gets no Event: {why}"
        return {"misappliedEvents": off} if why else {}

    async def run(self) -> None:
        while True:
            for uid, (resource, record) in list(self._untold.items()):
                try:
                    await self._tell(resource, record)
                except KubeError as error:
                    log.warning("could not record an Event", name=record.full_name, why=str(error))
                    if error.passing:
                        continue
                self._untold.pop(uid, None)
            await self._clock.wait(self._found, _RETRY_AFTER if self._untold else None)

    def _follow(self, store: Store[Any], is_misapplied: Callable[[Any], bool]) -> None:
        def on_change(old: Record | None, new: Record | None) -> None:
            if old and not new:
                self._untold.pop(old.uid, None)
            elif new and not old and is_misapplied(new):
                self._untold[new.uid] = store.kind.resource, new
                self._found()

        store.follow(on_change)

    async def _tell(self, resource: Resource, record: Record) -> None:
        now, identity = format_time(self._clock.now()), {"name": record.name, "uid": record.uid}
        body = manifest(
            EVENTS,
            f"caretaker.{record.uid}",  # so that the next leader does not repeat it
            involvedObject={
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": record.namespace,
                **identity,
            },
            type="Warning",
            reason="WrongResource",
            message=f"A {resource.kind} is Caretaker's own record; applying one starts nothing. {_ADVICE[resource]}",
            source={"component": "caretaker"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        with contextlib.suppress(Conflict):
            await self._client.create(EVENTS.collection(record.namespace), body)
