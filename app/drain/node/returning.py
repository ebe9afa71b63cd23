"""Pods that come back to the cordoned node are evicted only a few times."""

from collections import Counter

from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.models import Blocker

MOST_RETURNS = 2  # for each pod that was there at first


class Returns:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._at_first: Counter[str] | None = None
        self._seen: Counter[str] = Counter()
        self._too_many: dict[str, bool] = {}  # by pod UID

    def note(self, pods: list[Pod]) -> None:
        if self._at_first is None:
            self._at_first = Counter(map(_lineage, pods))
        for pod in pods:
            if pod.uid not in self._too_many:
                lineage = _lineage(pod)
                self._seen[lineage] += 1
                self._too_many[pod.uid] = self._seen[lineage] > max(self._at_first[lineage], 1) * (
                    1 + MOST_RETURNS
                )

    def hold(self, pod: Pod) -> Blocker | None:
        if not self._too_many.get(pod.uid) or pod.finished:
            return None
        return explain.returning(pod, self._cluster.workload_name(pod))


def _lineage(pod: Pod) -> str:
    return pod.controller.uid if pod.controller else pod.full_name
