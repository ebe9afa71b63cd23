"""What can be told from a pod about whether it serves, or soon will."""

from datetime import datetime

from app.cache.records.pods import Pod
from app.common.times import after

STARTS_WITHIN = 600.0
_NORMAL_WAITS = ("ContainerCreating", "PodInitializing")


def is_active(pod: Pod) -> bool:
    """Whether its controller counts it as one of its replicas."""
    return not pod.terminating and not pod.finished


def is_serving(pod: Pod) -> bool:
    return pod.ready and is_active(pod)


def is_starting(pod: Pod, now: datetime) -> bool:
    """On a node, not Ready yet, and with no sign that it will not be."""
    if not pod.node or pod.ready or not is_active(pod):
        return False
    if now > after(pod.scheduled_at or pod.created_at, STARTS_WITHIN):
        return False
    for status in pod.statuses:
        if status.restart_count or (
            status.state.waiting and status.state.waiting.reason not in _NORMAL_WAITS
        ):
            return False
    # With no probe or readiness gate to wait for, a pod that runs and is not Ready is not warming up.
    return (
        pod.phase == "Pending"
        or pod.has_readiness_gates
        or any(container.probed for container in pod.containers)
    )
