"""Pods that come back to the cordoned node are evicted only a few times, and not before their owner has seen them."""

from collections import Counter
from datetime import datetime

from app.cache.cache import staleness
from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.common.times import after
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.health import is_active
from app.drain.models import Blocker, Drain
from app.drain.node.pods import NodePods

MOST_RETURNS = 2  # for each pod that was there at first
# A scheduler that has missed the cordon catches up by itself, so its pods get a further try after each of these.
# They stay short, because the last one goes on after the scheduler has caught up.
RESTS = (5, 10, 20, *[40] * 7)
COUNTED_WITHIN = 120.0  # after an outage, a controller may take this long to list the pods again


class ReturningPods:
    def __init__(self, drain: Drain, cluster: Cluster, pods: NodePods, clock: Clock) -> None:
        self._drain = drain
        self._cluster = cluster
        self._pods = pods
        self._clock = clock
        self._at_first: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()
        self._noted: set[str] = set()
        self._too_many: dict[str, datetime | None] = {}  # by pod UID: the end of its rest, if it gets one

    def note(self, pods: list[Pod]) -> None:
        if not self._at_first:
            self._at_first = Counter(map(_owner_key, pods))
        for pod in pods:
            if pod.uid not in self._noted:
                self._noted.add(pod.uid)
                owner = _owner_key(pod)
                further_try = self._seen[owner] // max(self._at_first[owner], 1) - 1 - MOST_RETURNS
                self._seen[owner] += 1
                if further_try >= len(RESTS):
                    self._too_many[pod.uid] = None
                elif further_try >= 0:
                    self._too_many[pod.uid] = after(self._clock.now(), RESTS[further_try])

    def is_left_alone(self, pod: Pod) -> bool:
        if pod.uid not in self._too_many or pod.finished:
            return False
        rest_ends = self._rest_ends(pod)
        return rest_ends is None or self._clock.now() < rest_ends

    def is_given_up(self, pod: Pod) -> bool:
        return self.is_left_alone(pod) and self._rest_ends(pod) is None

    def blocker(self, pod: Pod) -> Blocker | None:
        if not self.is_left_alone(pod):
            return self._uncounted(pod)
        owner = self._cluster.workload_name(pod)
        if self._pods.is_misplaced(pod):
            return explain.misplaced(pod, owner, self._rest_ends(pod))
        return explain.returning(pod, owner)

    def _uncounted(self, pod: Pod) -> Blocker | None:
        """A ReplicaSet's controller that never sees a pod which it made makes no other for five minutes or more."""
        began, until = self._drain.created_at, after(pod.created_at, COUNTED_WITHIN)
        # A pod's time has whole seconds, so in the drain's first second only its readiness tells.
        is_new = pod.created_at >= (began if pod.ready else began.replace(microsecond=0))
        if not is_new or self._clock.now() >= until or self._drain.request.deadline or self._is_counted(pod):
            return None
        return explain.uncounted(pod, self._cluster.workload_name(pod), until)

    def _is_counted(self, pod: Pod) -> bool:
        if pod.controller is None or pod.controller.kind != "ReplicaSet":
            return True
        if staleness(self._cluster.replica_sets):
            return False
        if (replica_set := self._cluster.controller_of(pod)) is None:
            return True
        active = list(filter(is_active, self._cluster.siblings(pod)))
        no_newer = sum(each.created_at <= pod.created_at for each in active)
        # An old count may include pods that have gone since, so the newest pod needs the full one.
        needs_full = no_newer == len(active) and not replica_set.creation_failure
        return replica_set.present >= max(no_newer, replica_set.replicas if needs_full else 0)

    def _rest_ends(self, pod: Pod) -> datetime | None:
        return self._too_many[pod.uid] if self._pods.is_misplaced(pod) else None


def _owner_key(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else pod.full_name
