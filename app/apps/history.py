"""An app's incidents and scaling records. Adding the same observation twice changes nothing."""

from collections.abc import Iterator
from datetime import datetime

from app.apps.models import Incident, ScalingRecord
from app.cache.records.pods import Pod
from app.common.models import Output
from app.common.times import is_plausible

MOST_ENTRIES = 50  # in each of an app's two lists


class History(Output):
    incidents: list[Incident] = []  # newest first
    scaling_records: list[ScalingRecord] = []

    def times(self) -> list[datetime]:
        return [each.last_at for each in self.incidents] + [each.last_at for each in self.scaling_records]

    def add_incident(self, seen: Incident) -> None:
        """A termination is known by when it ended, because it is reported under several restart counts."""
        container = seen.pod_uid, seen.container
        earlier = [each for each in self.incidents if (each.pod_uid, each.container) == container]
        if any(each.last_at >= seen.last_at for each in earlier):
            return
        same = next((each for each in earlier if each.reason == seen.reason), None)
        if same:
            seen = seen.model_copy(update={"count": same.count + seen.count, "first_at": same.first_at})
        others = [each for each in self.incidents if each is not same]
        self.incidents = sorted(
            [seen, *others], key=lambda e: (e.last_at, e.pod_uid, e.container), reverse=True
        )[:MOST_ENTRIES]

    def add_scaling(self, seen: ScalingRecord) -> None:
        same = [each for each in self.scaling_records if each.id == seen.id]
        if any((each.count, each.last_at) > (seen.count, seen.last_at) for each in same):
            return
        others = [each for each in self.scaling_records if each.id != seen.id]
        self.scaling_records = sorted(
            [seen, *others], key=lambda each: (each.last_at, each.id), reverse=True
        )[:MOST_ENTRIES]


def incidents_of(pod: Pod) -> Iterator[Incident]:
    """Terminations that led to a restart, and OOM kills even where none follows. Oldest first."""
    for status in pod.statuses:
        current = status.state.terminated
        oom_kill = current if current and current.reason == "OOMKilled" else None
        for ended in filter(None, (status.last_state.terminated, oom_kill)):
            at = (
                ended.finished_at if ended.finished_at and is_plausible(ended.finished_at) else pod.created_at
            )
            yield Incident(
                pod=pod.name,
                pod_uid=pod.uid,
                container=status.name,
                reason=ended.reason or "Restarted",
                message=ended.message[:500],
                exit_code=ended.exit_code,
                count=1,
                first_at=at,
                last_at=at,
            )
