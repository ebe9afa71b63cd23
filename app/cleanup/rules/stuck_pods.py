"""Pods that a broken kubelet never began to start."""

from datetime import datetime
from typing import Literal

from app.cache.kinds import PODS
from app.cache.records.pods import Pod
from app.cleanup.rule import KubeRule
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName, View
from app.common.durations import PositiveDuration
from app.common.times import after, format_time, is_plausible


def judge_creation(pod: Pod, timeout: float, now: datetime) -> Verdict | None:
    """None unless the pod is scheduled, at a known time, and its kubelet has said nothing."""
    if pod.statuses or not pod.node or pod.scheduled_at is None:
        return None
    if not is_plausible(pod.scheduled_at):
        return Unknown("The time at which it was scheduled cannot be true.")
    message = (
        f"It was scheduled to {pod.node} at {format_time(pod.scheduled_at)}, and has no container status."
    )
    return remove_at(after(pod.scheduled_at, timeout), now, Remove("ContainerCreationTimeout", message))


class StuckPods(KubeRule):
    type: Literal["stuckPods"]
    creation_timeout: PositiveDuration = 300
    """How long a scheduled pod may have no container status."""

    def targets(self) -> list[KindName]:
        return [PODS]

    def concerns(self, record: Pod) -> bool:
        return not record.statuses and not record.finished

    def judge(self, record: Pod, view: View, now: datetime) -> Verdict:
        return judge_creation(record, self.creation_timeout, now) or Keep("it is not waiting for a kubelet")
