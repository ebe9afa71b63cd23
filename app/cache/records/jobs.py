"""The record of a Job."""

from datetime import datetime

from app.cache.records.base import Condition, Record, Time, Wire, WireObject
from app.common.times import is_plausible

_PHASES = {"Complete": "Succeeded", "Failed": "Failed"}


class Job(Record, frozen=True):
    phase: str  # Succeeded, Failed, or empty while it runs
    finished_at: datetime | None

    @property
    def finished(self) -> bool:
        return bool(self.phase)


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    completion_time: Time | None = None


class WireJob(WireObject[Job], frozen=True):
    status: _Status = _Status()

    def compact(self) -> Job:
        for condition in self.status.conditions:
            if condition.type in _PHASES and condition.status == "True":
                end = self.status.completion_time or condition.last_transition_time
                finished_at = end if end and is_plausible(end) else None
                return Job(*self.common(), phase=_PHASES[condition.type], finished_at=finished_at)
        return Job(*self.common(), phase="", finished_at=None)
