"""Which pods go: the decisions of `kubectl drain` 1.34, with every reason instead of the first."""

from collections.abc import Container, Iterable
from datetime import datetime
from typing import NamedTuple

from app.cache.records.pods import Pod
from app.common.times import after
from app.drain.cluster import daemon_set_of
from app.drain.forecast.waits import ignored_marks, is_left_to_finish
from app.drain.models import Action, Blocker, BlockerReason, DrainRequest, listed
from app.kube.selectors import parse_selector

MIRROR = "kubernetes.io/config.mirror"
_SYSTEM_CRITICAL = 2_000_000_000
UNREADABLE = ("Unreadable",)  # such a pod is never evicted, and its node is not drained while it is there


class Refusal(NamedTuple):
    reason: BlockerReason
    message: str
    objects: tuple[str, ...] = ()


class Decision(NamedTuple):
    action: Action
    reasons: tuple[str, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    warnings: tuple[str, ...] = ()

    def blockers(self, pod: Pod) -> list[Blocker]:
        return [
            Blocker(
                node=pod.node,
                pod=pod.full_name,
                reason=refusal.reason,
                objects=list(refusal.objects),
                waiting_helps=False,
                message=refusal.message,
            )
            for refusal in self.refusals
        ]


def owner_of(pod: Pod) -> tuple[str, ...]:
    return (f"{owner.kind} {pod.namespace}/{owner.name}",) if (owner := pod.controller) else ()


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _SYSTEM_CRITICAL


def wait_ends_at(pod: Pod, request: DrainRequest) -> datetime | None:
    if pod.deleted_at and request.skip_wait_for_delete_timeout:
        return after(pod.deleted_at, request.skip_wait_for_delete_timeout)
    return None


def classify(
    pod: Pod, request: DrainRequest, missing_daemon_sets: Container[tuple[str, str]], now: datetime
) -> Decision:
    name = pod.full_name
    if request.pod_selector and not parse_selector(request.pod_selector).matches(pod.labels):
        return Decision("skip", ("NotSelected",))
    if (limit := wait_ends_at(pod, request)) and now > limit:
        warning = f"{name} is not confirmed stopped: it has been terminating past skipWaitForDeleteTimeout."
        return Decision("skip", ("Terminating",), warnings=(warning,))

    daemon_set = daemon_set_of(pod)
    exists = daemon_set and daemon_set not in missing_daemon_sets
    # Another API group's DaemonSet, such as OpenKruise's, would put its pod back as well.
    if request.ignore_daemon_sets and (exists or (not daemon_set and _is_daemon(pod))):
        return Decision("skip", ("DaemonSet",), warnings=(f"{name} stays, because a DaemonSet runs it.",))
    if exists:
        message = "A DaemonSet runs this pod and would recreate it. Set ignoreDaemonSets to leave it there."
        return Decision("refuse", ("DaemonSet",), (Refusal("DaemonSet", message, owner_of(pod)),))
    if MIRROR in pod.annotations and (request.force or not daemon_set):
        return Decision("skip", ("Mirror",))
    if pod.unreadable:
        return Decision("skip", UNREADABLE)
    if pod.finished:
        return Decision("evict", ("Finished",))
    # It is removed only once it has finished, when nothing is at risk. A deadline may not wait for that.
    if not request.deadline and is_left_to_finish(pod, request):
        return Decision("evict", warnings=ignored_marks(pod, request, now))

    risks: list[tuple[bool, Refusal, str]] = []
    if pod.has_empty_dir:
        message = "This pod's emptyDir data would be lost. Set deleteEmptyDirData to allow that."
        warning = f"{name} loses its emptyDir data."
        risks.append((request.delete_empty_dir_data, Refusal("LocalStorage", message), warning))
    if daemon_set or not pod.controller:
        cause = "its DaemonSet is missing" if daemon_set else "it has no controller"
        message = f"Nothing would recreate this pod, because {cause}. Set force to remove it anyway."
        warning = f"{name} will not be recreated, because {cause}."
        risks.append((request.force, Refusal("Unmanaged", message, owner_of(pod)), warning))
    refusals = tuple(refusal for allowed, refusal, _ in risks if not allowed)
    warnings = tuple(warning for allowed, _, warning in risks if allowed) + ignored_marks(pod, request, now)
    if refusals:
        return Decision("refuse", tuple(refusal.reason for refusal in refusals), refusals, warnings)
    return Decision("evict", tuple(refusal.reason for _, refusal, _ in risks), warnings=warnings)


def left_out(pods: Iterable[Pod], request: DrainRequest) -> list[Pod]:
    """The unfinished pods that stay only because `podSelector` does not match them."""
    selected = parse_selector(request.pod_selector).matches
    return [
        pod
        for pod in pods
        if not (selected(pod.labels) or pod.finished or _is_daemon(pod) or MIRROR in pod.annotations)
    ]


def left_out_warning(node: str, pods: list[Pod]) -> str:
    count = "1 pod stays" if len(pods) == 1 else f"{len(pods)} pods stay"
    return f"{count} on {node}, not matched by podSelector: {listed([pod.full_name for pod in pods], 5)}."


def _is_daemon(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet" and not pod.finished
