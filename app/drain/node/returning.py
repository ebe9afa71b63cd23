"""Pods that come back to the cordoned node are evicted only a few times."""

from collections import Counter

from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.models import Blocker

MOST_RETURNS = 2  # for each pod that was there at first


class ReturningPods:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._at_first: Counter[str] = Counter()
        self._seen: Counter[str] = Counter()
        self._too_many: dict[str, bool] = {}  # by pod UID

    def note(self, pods: list[Pod]) -> None:
        if not self._at_first:
            self._at_first = Counter(map(_owner_key, pods))
        for pod in pods:
            if pod.uid not in self._too_many:
                owner = _owner_key(pod)
                self._seen[owner] += 1
                allowed = max(self._at_first[owner], 1) * (1 + MOST_RETURNS)
                self._too_many[pod.uid] = self._seen[owner] > allowed

    def is_left_alone(self, pod: Pod) -> bool:
        return self._too_many.get(pod.uid, False) and not pod.finished

    def blocker(self, pod: Pod) -> Blocker | None:
        if not self.is_left_alone(pod):
            return None
        return explain.returning(pod, self._cluster.workload_name(pod))


def _owner_key(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else pod.full_name
