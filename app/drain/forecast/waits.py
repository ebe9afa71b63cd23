"""Pods that a drain leaves alone for now: those that may finish, and those marked not to be disrupted."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from app.cache.records.keep import KEEP, keep_in_force
from app.cache.records.pods import Pod
from app.common.durations import parse_duration
from app.common.times import after, format_time
from app.drain import explain
from app.drain.health import is_active
from app.drain.models import Blocker, DrainOptions
from app.kube.selectors import parse_selector

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class Mark(NamedTuple):
    key: str
    until: datetime | None  # None if it never expires


class Wait(NamedTuple):
    blocker: Blocker
    until: datetime | None  # when the pod may be evicted, if that is known


def wait_for(pod: Pod, options: DrainOptions, now: datetime) -> Wait | None:
    if is_left_to_finish(pod, options):
        return Wait(_waiting_to_finish(pod, options), None)
    if options.honor_do_not_disrupt and (marks := marks_of(pod, now)):
        ends = [mark.until for mark in marks if mark.until]
        until = max(ends) if len(ends) == len(marks) else None
        return Wait(_do_not_disrupt(pod, marks, until), until)
    return None


def is_running_job(pod: Pod) -> bool:
    owner = pod.controller
    return owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job") and _is_running(pod)


def is_left_to_finish(pod: Pod, options: DrainOptions) -> bool:
    if options.wait_for_jobs and is_running_job(pod):
        return True
    selector = options.wait_for_pods
    return selector is not None and _is_running(pod) and parse_selector(selector).matches(pod.labels)


def _is_running(pod: Pod) -> bool:
    """A Pending pod has no work to lose, unless an init container has begun."""
    return is_active(pod) and (pod.phase != "Pending" or any(not each.state.waiting for each in pod.statuses))


def marks_of(pod: Pod, now: datetime) -> list[Mark]:
    """The marks that are in force."""
    if not pod.annotations or not is_active(pod):
        return []
    return [mark for mark in _written_marks(pod, now) if mark.until is None or now < mark.until]


def _written_marks(pod: Pod, now: datetime) -> Iterator[Mark]:
    """A value that is not understood protects the pod, as `true` does."""
    notes = pod.annotations
    if (value := notes.get(DO_NOT_DISRUPT, "false").strip()).lower() != "false":
        try:
            yield Mark(DO_NOT_DISRUPT, after(pod.started_at or pod.created_at, parse_duration(value)))
        except ValueError:
            yield Mark(DO_NOT_DISRUPT, None)
    if notes.get(SAFE_TO_EVICT, "").strip().lower() == "false":
        yield Mark(SAFE_TO_EVICT, None)
    if keep := keep_in_force(notes, now):
        yield Mark(KEEP, keep.until)


def ignored_marks(pod: Pod, options: DrainOptions, now: datetime) -> tuple[str, ...]:
    """A warning for each."""
    return tuple(
        f"{pod.full_name} is marked {mark.key}, which this drain ignores. Set honorDoNotDisrupt to wait for it."
        for mark in ([] if options.honor_do_not_disrupt else marks_of(pod, now))
    )


def _waiting_to_finish(pod: Pod, options: DrainOptions) -> Blocker:
    owner = pod.controller
    objects = [f"{owner.kind} {pod.namespace}/{owner.name}"] if owner else []
    if owner and owner.api_version == "apps/v1":
        message = (
            f"waitForPods matches this pod, and the pods of a {owner.kind} never finish. "
            "Change its labels, or remove it yourself."
        )
        return explain.blocked(pod, "WaitingToFinish", message, objects, helps=False)
    option = "waitForJobs" if options.wait_for_jobs and is_running_job(pod) else "waitForPods"
    message = f"This pod is left to finish by itself, because of {option}."
    return explain.blocked(pod, "WaitingToFinish", message, objects, helps=True)


def _do_not_disrupt(pod: Pod, marks: list[Mark], until: datetime | None) -> Blocker:
    keys = [mark.key for mark in marks]
    if until:
        outlook = f"until {format_time(until)}, and is evicted then."
    elif pod.can_finish:
        outlook = "and is left to finish by itself."
    else:
        outlook = "and never finishes by itself. Ask its owner to remove the mark or the pod."
    message = f"This pod is marked {' and '.join(keys)} {outlook}"
    return explain.blocked(pod, "DoNotDisrupt", message, keys, helps=bool(until) or pod.can_finish)
