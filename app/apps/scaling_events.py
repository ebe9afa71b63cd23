"""The Events that tell of scaling, each kind watched through a narrow selector."""

from collections.abc import Iterable
from datetime import datetime

from app.apps.models import ScalingRecord
from app.cache.kinds import Kind
from app.cache.records.base import Record, Time, Wire, WireObject, share
from app.common.times import is_plausible
from app.kube.resources import EVENTS

_REASONS = {
    "Deployment": ("ScalingReplicaSet",),
    "StatefulSet": ("SuccessfulCreate", "SuccessfulDelete"),
    "HorizontalPodAutoscaler": ("SuccessfulRescale", "FailedRescale"),
}


class _Subject(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class Event(Record, frozen=True):
    subject: _Subject
    reason: str
    message: str
    count: int
    last_at: datetime

    def as_scaling_of(self, subject: Record) -> ScalingRecord | None:
        kind = self.subject.kind
        about_a_claim = self.message.lower().startswith("create claim")  # it has the same reason as a pod's
        if (
            self.unreadable
            or self.subject.uid not in ("", subject.uid)
            or self.reason not in _REASONS.get(kind, ())
            or about_a_claim
        ):
            return None
        return ScalingRecord(
            id=self.uid,
            type="hpa" if kind == "HorizontalPodAutoscaler" else "manual",
            kind=kind,
            name=subject.name,
            rule_id=subject.labels.get("rule_id"),
            reason=self.reason,
            message=self.message,
            count=self.count,
            last_at=self.last_at,
        )


class _Series(Wire, frozen=True):
    count: int = 0
    last_observed_time: Time | None = None


class _WireEvent(WireObject[Event], frozen=True):
    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: Time | None = None
    event_time: Time | None = None
    series: _Series | None = None

    def compact(self) -> Event:
        series, common = self.series or _Series(), self.common()
        times = (series.last_observed_time, self.last_timestamp, self.event_time)
        last_at = next((time for time in times if time and is_plausible(time)), common[5])
        return Event(
            *common,
            self.involved_object,
            share(self.reason),
            self.message[:300],
            series.count or self.count,
            last_at,
        )


def _by_subject(event: Event) -> Iterable[tuple[str, str]]:
    return [(event.namespace, event.subject.name)]


SCALING_EVENTS = {
    kind: Kind(
        EVENTS,
        _WireEvent,
        {"subject": _by_subject},
        field_selector=f"involvedObject.kind={kind}",
        replayed=True,
    )
    for kind in _REASONS
}
