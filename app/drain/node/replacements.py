"""`waitForReplacements`: one pod of an owner at a time, the next when the replacement is Ready."""

from collections.abc import Container
from datetime import datetime

from app.cache.cache import staleness
from app.cache.records.pods import Pod
from app.drain import explain
from app.drain.cluster import Cluster
from app.drain.health import is_active, is_starting
from app.drain.models import Blocker, Drain
from app.kube.errors import KubeError


class Replacements:
    """It judges from the cluster's present state, so a restart or a second drain changes nothing."""

    def __init__(self, drain: Drain, cluster: Cluster, evicted: Container[str]) -> None:
        self._drain = drain
        self._cluster = cluster
        self._evicted = evicted
        self._sizes: dict[str, tuple[int, set[str]]] = {}  # as first seen, of owners with no replica count

    def blocker(self, pod: Pod, now: datetime) -> Blocker | None:
        cluster, owner = self._cluster, pod.controller
        if not self._drain.request.wait_for_replacements or owner is None or not is_active(pod):
            return None
        if why := staleness(*cluster.workload_stores):
            return explain.failed_request(pod.node, pod.full_name, KubeError(why))
        siblings = cluster.siblings(pod)
        present = [each for each in siblings if is_active(each) and each.uid not in self._evicted]
        if controller := cluster.controller_of(pod):
            size = controller.replicas
        else:  # such as a Job, which replaces no pod that has succeeded
            size, done = self._sizes.setdefault(owner.uid, (len(present), _succeeded(siblings)))
            size -= len(_succeeded(siblings) - done)
        # A pod that was broken before the drain began is nobody's replacement, and is not waited for.
        began = (self._drain.started_at or now).replace(microsecond=0)
        newcomers = [
            each
            for each in present
            if not each.ready and (each.node != pod.node or pod.ready)
            if each.created_at >= began or (each.node != pod.node and is_starting(each, now))
        ]
        waits = newcomers or len(present) < size
        return explain.awaiting_replacement(pod, newcomers, cluster, now) if waits else None


def _succeeded(pods: list[Pod]) -> set[str]:
    # An evicted pod is Succeeded too if it exits with 0 on SIGTERM, and its Job still replaces it.
    return {pod.uid for pod in pods if pod.phase == "Succeeded" and not pod.terminating}
