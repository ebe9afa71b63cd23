"""Pods that come back to the cordoned node are evicted only a few times."""

from collections import Counter
from datetime import datetime

from app.cache.records.pods import Pod
from app.common.clock import Clock
from app.common.times import after
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.models import Blocker
from app.drain.node.pods import NodePods

MOST_RETURNS = 2  # for each pod that was there at first
# A scheduler that has missed the cordon catches up by itself, so its pods get a further try after each of these.
# They stay short, because the last one goes on after the scheduler has caught up.
RESTS = (5, 10, 20, *[40] * 7)


class ReturningPods:
    def __init__(self, cluster: Cluster, pods: NodePods, clock: Clock) -> None:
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
            return None
        owner = self._cluster.workload_name(pod)
        if self._pods.is_misplaced(pod):
            return explain.misplaced(pod, owner, self._rest_ends(pod))
        return explain.returning(pod, owner)

    def _rest_ends(self, pod: Pod) -> datetime | None:
        return self._too_many[pod.uid] if self._pods.is_misplaced(pod) else None


def _owner_key(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else pod.full_name
