"""The Lease, and the note in it by which a leader tells the other replicas about itself."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from app.cache.records.base import Record, Time, Wire, WireObject
from app.kube.resources import GROUP

NOTE = f"{GROUP}/leader"


class LeaderNote(Wire, frozen=True):
    term: int  # the Lease's count of transitions. The first release raises it, and leaves the note as it is
    pod: str
    in_pod: bool
    reapers: Mapping[str, str]  # a digest of each one's configuration, by name


class Lease(Record, frozen=True):
    holder: str
    duration: int
    transitions: int
    renewed_at: datetime | None
    note: LeaderNote | None  # from the present holder, or the last. The first release writes none


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: Time | None = None


class WireLease(WireObject[Lease], frozen=True):
    spec: _Spec = _Spec()

    def compact(self) -> Lease:
        spec = self.spec
        return Lease(
            *self.common(),
            spec.holder_identity,
            spec.lease_duration_seconds,
            spec.lease_transitions,
            spec.renew_time,
            self._note(),
        )

    def _note(self) -> LeaderNote | None:
        try:
            annotations = msgspec.json.decode(self.metadata.annotations, type=dict[str, str])
            note = msgspec.json.decode(annotations.get(NOTE, ""), type=LeaderNote)
        except msgspec.DecodeError:
            return None
        return note if note.term == self.spec.lease_transitions else None
