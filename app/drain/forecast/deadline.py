"""What a drain's deadline means for each pod."""

from collections.abc import Iterable
from datetime import datetime

from app.cache.records.pods import Pod
from app.common.times import after, format_time
from app.drain.models import Blocker, DrainOptions

_LAST_GRACE = 2  # the least that a kubelet allows
_OUTLASTS_DELETION = ("Returning", "NodeUnreachable")


class Deadline:
    def __init__(self, options: DrainOptions, began: datetime) -> None:
        self.began = began
        self.at = after(began, options.deadline or 0)
        self._grace = options.grace_period_seconds

    @classmethod
    def of(cls, options: DrainOptions, began: datetime) -> "Deadline | None":
        return cls(options, began) if options.deadline else None

    def due(self, pod: Pod) -> datetime | None:
        """When the pod must be deleted, or None if it is stopping in time already."""
        if pod.deleted_at is None:
            return after(self.at, -self._full_grace(pod))
        # Kubernetes counts a shortened grace period from the first deletion, so an earlier cut could
        # end it at once. The extra second allows for the rounding of grace periods.
        return after(self.at, -_LAST_GRACE) if pod.deleted_at > after(self.at, 1) else None

    def grace(self, pod: Pod, now: datetime) -> int:
        """Never 0, with which Kubernetes would not wait for the containers to stop."""
        return max(1, min(self._full_grace(pod), round((self.at - now).total_seconds())))

    def latest_turn(self, pods: Iterable[Pod]) -> datetime:
        """When a node's turn begins at the latest: halfway to the first deletion, so that evictions get a chance."""
        first = min(filter(None, map(self.due, pods)), default=self.at)
        return after(self.began, (first - self.began).total_seconds() / 2)

    def allow_for(self, blocker: Blocker, pod: Pod) -> Blocker:
        """Waiting helps with whatever a deletion ends."""
        if pod.terminating or pod.unreadable or blocker.reason in _OUTLASTS_DELETION:
            return blocker
        due = format_time(max(self.due(pod) or self.at, self.began))
        message = f"{blocker.message:.520} If it is still there at {due}, the deadline deletes it."
        return blocker.model_copy(update={"waiting_helps": True, "message": message})

    def _full_grace(self, pod: Pod) -> int:
        return max(1, pod.grace_seconds if self._grace is None or self._grace < 0 else self._grace)
